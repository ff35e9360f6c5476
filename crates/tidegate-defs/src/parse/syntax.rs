//! Reading a file as TOML, with hints for the slips that people make.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::field::File;
use crate::Mistake;

const MAX_DEPTH: usize = 40;

pub(super) fn syntax(file: &File) -> Option<Spanned<DeValue<'_>>> {
    let (table, mut errors) = DeTable::parse_recoverable(&file.text);
    let line_of = |error: &toml::de::Error| {
        file.text[..file.text.floor_char_boundary(error.span().map_or(0, |span| span.start))].rfind('\n')
    };
    // One slip makes several errors on its line, and the first says it best.
    errors.dedup_by_key(|error| line_of(error));
    for error in &errors {
        let line = file.text[line_of(error).map_or(0, |newline| newline + 1)..]
            .split('\n')
            .next()
            .unwrap_or_default();
        let fix = if error.message().contains("duplicate") {
            "keep one of the two"
        } else if line.contains('\r') {
            "the file's lines end with a lone carriage return; save it with LF or CRLF"
        } else if line.contains(|each: char| !each.is_ascii() && each.is_whitespace() || each == '\u{200b}') {
            "the line has a no-break or invisible space; type it again with plain spaces"
        } else if error.message().contains("escape") {
            "put text that has a backslash in single quotes, as in 'C:\\in'"
        } else if line.starts_with("```") {
            "remove the Markdown fence"
        } else {
            "this is TOML syntax: text goes in straight quotes, as in rate = \"30/s\""
        };
        file.report(error.span().unwrap_or(0..0), Mistake::new(error.message(), fix), false);
    }
    let whole = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    if let Some(deepest) = too_deep(&whole, MAX_DEPTH) {
        file.report(
            deepest,
            Mistake::new(format!("this is nested over {MAX_DEPTH} deep"), "make it flatter"),
            false,
        );
        dismantle(whole);
        return None;
    }
    errors.is_empty().then_some(whole)
}

/// The parser limits brackets and dotted keys, but not the two together.
fn too_deep(value: &Spanned<DeValue>, room: usize) -> Option<std::ops::Range<usize>> {
    match value.get_ref() {
        _ if room == 0 => Some(value.span()),
        DeValue::Table(table) => table.values().find_map(|each| too_deep(each, room - 1)),
        DeValue::Array(items) => items.iter().find_map(|each| too_deep(each, room - 1)),
        _ => None,
    }
}

/// Dropping it whole would recurse as deep as it goes.
fn dismantle(value: Spanned<DeValue>) {
    let mut left = vec![value];
    while let Some(value) = left.pop() {
        match value.into_inner() {
            DeValue::Table(table) => left.extend(table.into_iter().map(|(_, each)| each)),
            DeValue::Array(items) => left.extend(items),
            _ => {}
        }
    }
}
