//! Printing. Results go to stdout, and remarks about them to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tidegate::defs::show_duration;
use tidegate::{RunState, Time};

const CELL_CHARS: usize = 100;

/// Unlike `println!`, a closed pipe is an error and not a panic.
pub fn say(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string()));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?)
}

/// Keys, errors and outputs come from users, and must not drive the terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|each: char| each.is_control() && each != '\n' && each != '\t', "\u{fffd}")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|text| cell(&text))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    say(table.trim_fmt())
}

fn cell(text: &str) -> String {
    let line = harmless(&text.replace(['\n', '\r', '\t'], " "));
    if line.chars().count() > CELL_CHARS { format!("{line:.*}…", CELL_CHARS - 1) } else { line }
}

pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// "3m ago" or "in 2h".
pub fn relative(time: Time) -> String {
    let now = Time::now();
    if time > now {
        format!("in {}", show_duration(time.since(now)))
    } else {
        format!("{} ago", show_duration(now.since(time)))
    }
}

/// To the second, in the user's zone.
pub fn local(time: Time) -> String {
    time.timestamp()
        .to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

/// As `local`, with how long ago that is.
pub fn moment(time: Time) -> String {
    format!("{} ({})", local(time), relative(time))
}

/// "is waiting", "has failed".
pub fn predicate(state: RunState) -> String {
    let has = matches!(state, RunState::Succeeded | RunState::Failed | RunState::Expired);
    format!("{} {state}", if has { "has" } else { "is" })
}

pub fn count(count: impl TryInto<u64> + Display + Copy, noun: &str) -> String {
    format!("{count} {noun}{}", if count.try_into().ok() == Some(1) { "" } else { "s" })
}

/// Drawn on stderr, and only if that is a terminal.
pub fn progress(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let template =
        if total.is_some() { "{msg} {wide_bar} {human_pos}/{human_len} {eta}" } else { "{msg} {human_pos}" };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_message(doing).with_finish(indicatif::ProgressFinish::AndClear)
}
