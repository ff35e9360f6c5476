//! A crontab's command, with its shell and what `%` gives it on stdin.

use toml_edit::{Array, Table};

use crate::output::set;

const USUAL_SHELL: &str = "/bin/sh";

pub(super) fn write(job: &mut Table, shell: Option<&str>, text: &str) {
    let shell = shell.unwrap_or(USUAL_SHELL);
    let (line, stdin) = split(text);
    // A shell of its own, so that the pipe feeds the whole line, whatever is in it.
    let nested = format!("{} -c {}", quoted(shell), quoted(&line));
    match stdin {
        Some(stdin) => set(job, "shell", format!("printf %s {} | {nested}", quoted(&stdin))),
        None if shell == USUAL_SHELL => set(job, "shell", line),
        // The arguments of `command` are templates, and `shell` is not.
        None if nested.contains("{{") => set(job, "shell", format!("exec {nested}")),
        None => set(job, "command", Array::from_iter([shell, "-c", &line])),
    };
}

/// The program that does its work, past what only prepares for that.
pub(super) fn program(text: &str) -> &str {
    let is_preamble =
        |part: &&str| matches!(part.split_whitespace().next(), Some("cd" | "." | "source" | "test" | "["));
    let main = text.split("&&").find(|part| !is_preamble(part)).unwrap_or(text);
    let mut words =
        main.split('%').next().unwrap_or_default().split_whitespace().filter(|word| !word.contains('='));
    let first = words.next().unwrap_or_default();
    let is_wrapper = ["flock", "nice", "ionice", "timeout", "chronic"]
        .contains(&first.rsplit('/').next().unwrap_or(first));
    let is_program = |word: &&str| word.contains('/') && !word.contains("lock");
    words.find(is_program).filter(|_| is_wrapper).unwrap_or(first)
}

/// Whether a `%` ends it inside brackets or quotes, as in `$(date +%F)`.
pub(super) fn is_cut_short(text: &str) -> bool {
    let (line, stdin) = split(text);
    let count = |sought: char| line.matches(sought).count();
    stdin.is_some()
        && (count('(') > count(')') || ['"', '\'', '`'].into_iter().any(|quote| count(quote) % 2 == 1))
}

/// The first `%` that isn't escaped ends the command.
fn split(text: &str) -> (String, Option<String>) {
    let (mut line, mut rest) = (String::new(), text.chars());
    while let Some(each) = rest.next() {
        match each {
            '%' => break,
            '\\' => match rest.next() {
                Some('%') => line.push('%'),
                next => line.extend(['\\'].into_iter().chain(next)),
            },
            _ => line.push(each),
        }
    }
    (line, Some(rest.as_str()).filter(|rest| !rest.is_empty()).map(stdin))
}

/// Each later one is a newline, and cron ends the text with one.
fn stdin(text: &str) -> String {
    let lines = text.split("\\%").map(|part| part.replace('%', "\n")).collect::<Vec<_>>().join("%");
    if lines.ends_with('\n') { lines } else { lines + "\n" }
}

fn quoted(text: &str) -> String {
    let is_plain = text.chars().all(|each| each.is_ascii_alphanumeric() || "/._-".contains(each));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
