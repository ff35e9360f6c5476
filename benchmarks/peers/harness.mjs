// The scenarios that the Node drivers share. Usage: node DRIVER.mjs SCENARIO COUNT
import { fork } from "node:child_process";
import { once } from "node:events";
import { setImmediate as yieldNow, setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {{ id: number }} Input
 * @typedef {(input: Input) => void | Promise<void>} Handler
 * @typedef {{ figure: number, faults?: string[] }} Outcome
 * @typedef {{ handled: number, mostRunning: number, outOfOrder: number }} Witness
 * @typedef {import("node:child_process").ChildProcess} Child
 *
 * @typedef {object} Queue
 * @property {(input: Input) => Promise<unknown>} add
 * @property {(inputs: Input[]) => Promise<unknown>} addMany
 * @property {() => Promise<number>} unfinished How many jobs the store has that haven't succeeded.
 * @property {() => Promise<unknown>} [prepare] Untimed work between loading and draining.
 *
 * @typedef {object} Peer
 * @property {string[]} scenarios
 * @property {number} workers How many processes drain. Each witnesses only its own limit and order.
 * @property {() => Promise<Queue>} open
 * @property {(handler: Handler) => unknown} work
 */

export const [scenario, countText, role] = process.argv.slice(2);
export const STORE = process.env.STORE ?? fail("STORE must be the URL of an empty store");
export const KEYS = 1000;
export const LIMIT = 64;
const COUNT = Number(countText);
const BATCH = 1000;
const CALLERS = 64;
// Workers report after this many jobs, so that polling the store slows only the very end.
const TICK = 500;
const GIVE_UP_AFTER_MS = 60_000;

/** @type {(message: string) => never} */
function fail(message) {
  throw new Error(message);
}

/** @type {(jobs: number, began: number) => number} */
const perSecond = (jobs, began) => (jobs * 1000) / (performance.now() - began);

/**
 * The handler makes the same checks as the one that Tidegate is measured with.
 * @param {Peer} peer
 */
function beWorker(peer) {
  /** @type {Witness} */
  const witness = { handled: 0, mostRunning: 0, outOfOrder: 0 };
  const nextOfKey = new Uint32Array(KEYS);
  let running = 0;
  /** @type {Handler} */
  const handle = ({ id }) => {
    if (scenario === "ordered" && nextOfKey[id % KEYS]++ !== Math.floor(id / KEYS)) witness.outOfOrder++;
    if (++witness.handled % TICK === 0) process.send?.("tick");
  };
  /** @type {Handler} */
  const handleCounted = async (input) => {
    witness.mostRunning = Math.max(witness.mostRunning, ++running);
    // Without this no two would overlap, and the count would show nothing.
    await yieldNow();
    running--;
    handle(input);
  };
  process.on("disconnect", () => process.exit());
  process.on("message", (message) => {
    if (message === "go") peer.work(scenario === "limited" ? handleCounted : handle);
    else process.send?.(witness);
  });
  process.send?.("ready");
}

/** @type {(worker: Child) => Promise<Witness>} */
const witnessOf = (worker) =>
  new Promise((resolve) => {
    worker.on("message", (message) => message !== "tick" && resolve(/** @type {Witness} */ (message)));
    worker.send("report");
  });

/** @type {(queue: Queue, jobs: number) => Promise<void>} */
async function ensureStored(queue, jobs) {
  const stored = await queue.unfinished();
  if (stored !== jobs) fail(`the store has ${stored} of ${jobs} jobs`);
}

/** @type {(queue: Queue) => Promise<Outcome>} */
async function bulk(queue) {
  const began = performance.now();
  for (let first = 0; first < COUNT; first += BATCH) {
    const length = Math.min(BATCH, COUNT - first);
    await queue.addMany(Array.from({ length }, (_, index) => ({ id: first + index })));
  }
  const figure = perSecond(COUNT, began);
  await ensureStored(queue, COUNT);
  return { figure };
}

/** @type {(queue: Queue) => Promise<Outcome>} */
async function single(queue) {
  /** @type {(call: () => Promise<unknown>) => Promise<unknown>} */
  const callers = (call) => Promise.all(Array.from({ length: CALLERS }, call));
  // Connecting isn't timed.
  await callers(() => queue.add({ id: -1 }));
  let next = 0;
  const began = performance.now();
  await callers(async () => {
    while (next < COUNT) await queue.add({ id: next++ });
  });
  const figure = perSecond(COUNT, began);
  await ensureStored(queue, CALLERS + COUNT);
  return { figure };
}

/** @type {(queue: Queue, processes: number) => Promise<Outcome>} */
async function drain(queue, processes) {
  await bulk(queue);
  await queue.prepare?.();
  const workers = Array.from({ length: processes }, () =>
    fork(process.argv[1], [scenario, countText, "worker"]).on("exit", () => fail("a worker died")),
  );
  await Promise.all(workers.map((worker) => once(worker, "message")));

  let ticksToCome = Math.floor(COUNT / TICK) - (processes - 1);
  const nearlyDone = new Promise((resolve) => {
    for (const worker of workers) worker.on("message", () => --ticksToCome <= 0 && resolve(null));
  });
  const began = performance.now();
  for (const worker of workers) worker.send("go");
  if (ticksToCome > 0) await Promise.race([nearlyDone, sleep(GIVE_UP_AFTER_MS)]);
  let left;
  while ((left = await queue.unfinished()) > 0 && performance.now() - began < GIVE_UP_AFTER_MS) {
    await sleep(5);
  }
  const figure = perSecond(COUNT - left, began);

  const witnesses = await Promise.all(workers.map(witnessOf));
  /** @type {(field: keyof Witness) => number} */
  const total = (field) => witnesses.reduce((sum, witness) => sum + witness[field], 0);
  const faults = [];
  if (left > 0) faults.push(`left ${left} of ${COUNT} jobs unfinished`);
  else if (total("handled") !== COUNT) faults.push(`made ${total("handled")} calls for ${COUNT} jobs`);
  if (total("mostRunning") > LIMIT) faults.push(`ran ${total("mostRunning")} at once, not ${LIMIT}`);
  if (total("outOfOrder") > 0) faults.push(`ran ${total("outOfOrder")} of ${COUNT} jobs out of order`);
  return { figure, faults };
}

/** @type {(peer: Peer) => Promise<void>} */
export async function bench(peer) {
  if (role === "worker") return beWorker(peer);
  if (!peer.scenarios.includes(scenario) || !(COUNT > 0)) fail(`usage: ${peer.scenarios.join("|")} COUNT`);
  const measure = scenario === "bulk" ? bulk : scenario === "single" ? single : drain;
  console.log(JSON.stringify(await measure(await peer.open(), peer.workers)));
  process.exit();
}
