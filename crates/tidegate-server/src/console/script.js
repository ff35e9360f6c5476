// @ts-check
// Refreshes a page's live parts, and sends its forms.
"use strict";

const REFRESH_MS = 2000;
const FOCUSABLE = "a, button, input:not([type=hidden])";
const root = document.documentElement;
/** @type {Map<string, string>} What each live part last came as. */
const shown = new Map();
/** @type {number} Counts refreshes, so that a slow one can't undo a later one. */
let latest = 0;
/** @type {number | undefined} */
let toastTimer;

root.dataset.theme = localStorage.getItem("theme") ?? "";

/** @type {(within: ParentNode) => HTMLInputElement[]} */
const boxes = (within) => Array.from(within.querySelectorAll("input[type=checkbox][name=id]"));

/** Keeps the reader's choices, focus and sideways scrolling.
 * @type {(part: Element, fresh: Element) => void} */
function replace(part, fresh) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(part, true);
  if (isSelected || part.matches(":active") || shown.get(part.id) === fresh.innerHTML) return;
  shown.set(part.id, fresh.innerHTML);
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const sameAs = (/** @type {Element} */ each) => `${each.outerHTML}${each.closest("form[data-change]")?.querySelector("[name=target]")?.outerHTML}`;
  const mark = focused && sameAs(focused);
  const scrolling = () => Array.from(part.querySelectorAll(".scroll, .graph, .tail, pre"));
  const offsets = scrolling().map((each) => [each.scrollLeft, each.scrollTop]);
  part.replaceChildren(...fresh.childNodes);
  scrolling().forEach((each, index) => each.scrollTo(offsets[index]?.[0] ?? 0, offsets[index]?.[1] ?? 0));
  const again = Array.from(part.querySelectorAll(FOCUSABLE)).find((each) => mark && sameAs(each) === mark);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @type {() => Promise<void>} */
async function refresh() {
  const parts = document.querySelectorAll("[data-live]");
  if (document.hidden || parts.length === 0) return;
  const own = ++latest;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) }).catch(() => null);
  if (response?.status === 401) return location.reload();
  const text = response?.ok ? await response.text().catch(() => null) : null;
  if (own !== latest) return;
  document.getElementById("stale")?.toggleAttribute("hidden", text !== null);
  const page = new DOMParser().parseFromString(text ?? "", "text/html");
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    // A list stands still while runs in it are chosen.
    if (fresh && !boxes(part).some((box) => box.checked)) replace(part, fresh);
  }
}

/** @type {(message: string, isBad: boolean) => void} */
function toast(message, isBad) {
  const box = document.getElementById("toast");
  if (!box) return;
  box.textContent = message;
  box.className = isBad ? "bad" : "good";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), isBad ? 12000 : 4000);
}

/** @type {(path: string, body: object) => Promise<Response>} */
function post(path, body) {
  const headers = { "content-type": "application/json", "tidegate-proof": document.body.dataset.proof ?? "" };
  return fetch(`/console/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
}

/** @type {(form: HTMLFormElement, button: HTMLElement | null) => Promise<void>} */
async function send(form, button) {
  if (form.ariaBusy === "true" || (form.dataset.ask && !confirm(form.dataset.ask))) return;
  const fields = new FormData(form, button);
  const ids = fields.getAll("id").map(Number);
  form.ariaBusy = "true";
  try {
    const response = await post("change", { ...Object.fromEntries(fields), ids });
    const answer = await response.json();
    if (!response.ok) return toast(answer.detail, true);
    if (answer.next) {
      sessionStorage.setItem("toast", answer.message);
      return location.assign(answer.next);
    }
    toast(answer.message, false);
    form.reset();
    await refresh();
  } catch {
    toast("The node did not answer, so the change may or may not have been made.", true);
  } finally {
    form.ariaBusy = null;
  }
}

addEventListener("submit", (event) => {
  if (event.target instanceof HTMLFormElement && event.target.dataset.change) {
    event.preventDefault();
    send(event.target, event.submitter);
  }
});

addEventListener("click", async ({ target }) => {
  if (target instanceof HTMLInputElement && target.id === "choose-all") {
    boxes(document).forEach((box) => (box.checked = target.checked));
  } else if (target instanceof HTMLElement && target.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
  } else if (target instanceof HTMLElement && target.id === "sign-out") {
    await post("sign-out", {});
    location.reload();
  }
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[role=search] input");
  const isTyping = document.activeElement?.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

addEventListener("DOMContentLoaded", async () => {
  toast(sessionStorage.getItem("toast") ?? "", false);
  sessionStorage.removeItem("toast");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    await refresh();
  }
});
