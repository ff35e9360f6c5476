//! Small pieces that many pages use.

use std::fmt::Display;
use std::time::Duration;

use maud::{Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tidegate::defs::{parse_duration, show_duration};
use tidegate::{Reason, RunId, RunState, Time};

use super::ROOT;

pub(super) const PAGE: usize = 100;

/// The script replaces what is inside, so a field that is typed in belongs outside.
pub(super) fn live(id: &str, content: Markup) -> Markup {
    html! { div id=(id) data-live { (content) } }
}

pub(super) fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h2 { (title) } (content) } }
}

/// A heading that ends in `#` is over numbers.
pub(super) fn table(headings: &[&str], when_empty: &str, rows: impl IntoIterator<Item = Markup>) -> Markup {
    let rows: Vec<Markup> = rows.into_iter().collect();
    let labels: Vec<Markup> = headings.iter().map(|each| html! { (each.trim_end_matches('#')) }).collect();
    html! {
        @if rows.is_empty() { p.empty { (when_empty) } } @else {
            div.scroll { table {
                thead { tr { @for (each, label) in headings.iter().zip(&labels) { th.n[each.ends_with('#')] { (label) } } } }
                tbody { @for row in rows { tr { (labelled(&row, &labels)) } } }
            } }
        }
    }
}

/// A phone shows no row of headings, so each cell carries its own. Text is escaped, so only a cell has `<td`.
fn labelled(row: &Markup, labels: &[Markup]) -> Markup {
    let cells = row.0.split("<td").skip(1).enumerate().map(|(at, cell)| {
        format!("<td data-label=\"{}\"{cell}", labels.get(at).map_or("", |label| &label.0))
    });
    PreEscaped(cells.collect())
}

pub(super) fn grouped(count: impl Into<u64>) -> String {
    let digits = count.into().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(super) fn number(count: impl Into<u64>) -> Markup {
    let count = count.into();
    html! { td.n.faint[count == 0] { (grouped(count)) } }
}

pub(super) fn tile(label: &str, value: impl Display) -> Markup {
    html! { div.tile { span { (label) } strong { (value) } } }
}

pub(super) fn span(ms: f64) -> String {
    show_duration(Duration::from_secs_f64(ms.max(0.0) / 1e3))
}

pub(super) fn when(time: Time) -> Markup {
    let now = Time::now();
    let whole = |span: Duration| show_duration(Duration::from_secs(span.as_secs().max(1)));
    html! {
        time datetime=(time) title=(time) {
            @if time > now { "in " (whole(time.since(now))) } @else { (whole(now.since(time))) " ago" }
        }
    }
}

pub(super) fn utc(time: Time) -> String {
    time.timestamp().to_string().chars().take(16).collect::<String>().replace('T', " ")
}

pub(super) fn badge(tone: &str, text: impl Display) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub(super) fn tone(state: RunState) -> &'static str {
    match state {
        RunState::Succeeded => "good",
        RunState::Failed | RunState::Expired => "bad",
        RunState::Running | RunState::Awaiting => "busy",
        RunState::Waiting | RunState::Held => "warn",
        RunState::Scheduled | RunState::Cancelled => "plain",
    }
}

pub(super) fn meter(used: impl Into<u64>, limit: Option<u64>) -> Markup {
    let used = used.into();
    html! {
        span.meter {
            @if let Some(limit) = limit { progress value=(used) max=(limit.max(1)) {} (used) " of " (limit) }
            @else { (used) }
        }
    }
}

/// To the page of a subject such as `job/sync`, if it has one.
pub(super) fn link(subject: &str, text: &str) -> Markup {
    let path = match subject.split_once('/') {
        Some((kind @ ("job" | "gate" | "route" | "run"), name)) => {
            format!("{kind}s/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
        }
        Some(("source" | "connection", _)) => "connections".into(),
        Some(("node" | "assignment" | "exclusion", _)) => "nodes".into(),
        Some(("policy", _)) => "policies".into(),
        _ => return html! { (text) },
    };
    html! { a href={ (ROOT) "/" (path) } { (text) } }
}

pub(super) fn named(kind: &str, name: &str) -> Markup {
    link(&format!("{kind}/{name}"), name)
}

pub(super) fn run_link(run: RunId) -> Markup {
    named("run", &run.to_string())
}

pub(super) fn address(path: &str, query: impl Serialize) -> String {
    format!("{ROOT}{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

pub(super) fn reasons(reasons: &[Reason]) -> Markup {
    html! {
        ul.reasons { @for Reason { subject, message, until, .. } in reasons { li {
            @let in_words = subject.replacen('/', " ", 1);
            @if let Some((before, after)) = message.split_once(&in_words) {
                (before) (link(subject, &in_words)) (after)
            } @else { (message) }
            @if let Some(until) = until.filter(|_| !has_duration(message)) { span.faint { "; ends " (when(until)) } }
        } } }
    }
}

/// Most messages say how long is left. The code can't tell which, since a step's quotes another run's.
fn has_duration(message: &str) -> bool {
    message
        .split([' ', ':', ';'])
        .any(|word| word.ends_with(char::is_alphabetic) && parse_duration(word).is_ok())
}

/// A form that `changes` carries out. With `question`, the script asks first.
pub(super) fn change(what: &str, target: &str, question: Option<&str>, fields: Markup) -> Markup {
    html! {
        form.row method="post" data-change=(what) data-ask=[question] {
            input type="hidden" name="what" value=(what);
            input type="hidden" name="target" value=(target);
            (fields)
        }
    }
}

pub(super) fn button(what: &str, target: &str, label: &str) -> Markup {
    change(what, target, None, html! { button { (label) } })
}

pub(super) fn switch(target: &str, is_stopped: bool) -> Markup {
    if is_stopped { button("resume", target, "Resume") } else { button("pause", target, "Pause") }
}

pub(super) fn field(label: &str, name: &str, value: &str, example: &str) -> Markup {
    html! { label { (label) input name=(name) value=(value) placeholder=(example) autocomplete="off"; } }
}

/// The empty option stands for any.
pub(super) fn choice(label: &str, name: &str, chosen: &str, options: &[&str]) -> Markup {
    html! {
        label { (label) select name=(name) { @for each in options {
            option value=(each) selected[*each == chosen] { (if each.is_empty() { "any" } else { each }) }
        } } }
    }
}

/// A form sends its empty fields too.
pub(super) fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Spaces are part of a key.
pub(super) fn given_key(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// Narrows a long list by name, since a page shows only the first of it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    pub(super) name: String,
}

impl Search {
    pub(super) fn form(&self) -> Markup {
        html! { form.row.filters role="search" { (field("Name", "name", &self.name, "Press / to search")) button { "Search" } } }
    }

    pub(super) fn finds(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.name.trim().to_lowercase())
    }

    pub(super) fn table(
        &self,
        headings: &[&str],
        when_empty: &str,
        mut rows: impl Iterator<Item = Markup>,
    ) -> Markup {
        let when_empty = if self.name.is_empty() { when_empty } else { "No name matches." };
        html! {
            (table(headings, when_empty, rows.by_ref().take(PAGE)))
            @if rows.next().is_some() { p.empty { "These are the first " (PAGE) ". Search for the others." } }
        }
    }
}
