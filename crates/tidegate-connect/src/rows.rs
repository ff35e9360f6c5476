//! A statement's result, as JSON text that keeps every digit.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tidegate_defs::Param;

#[derive(Debug, Default)]
pub struct Rows {
    /// The rows that it gave, or else those that it changed.
    pub count: u64,
    /// No two are the same.
    pub columns: Vec<String>,
    pub cells: Vec<Vec<String>>,
    /// There were more than `cells` has.
    pub is_cut: bool,
    is_binary: Vec<bool>,
    bytes: usize,
}

impl Rows {
    /// Each with whether it holds bytes.
    pub(crate) fn name_columns(&mut self, names: impl Iterator<Item = (String, bool)>) {
        for (name, is_binary) in names {
            self.is_binary.push(is_binary);
            let numbered = (2..).map(|number| format!("{name}_{number}"));
            let free =
                std::iter::once(name.clone()).chain(numbered).find(|each| !self.columns.contains(each));
            self.columns.extend(free);
        }
    }

    pub(crate) fn keep(&mut self, row: Vec<String>, most_bytes: usize) {
        self.bytes +=
            row.iter().zip(&self.columns).map(|(cell, name)| cell.len() + name.len() + 4).sum::<usize>();
        // A source must be given the first, or it would never get past it.
        self.is_cut |= self.bytes > most_bytes && !self.cells.is_empty();
        if !self.is_cut {
            self.cells.push(row);
        }
    }

    pub(crate) fn number(&self) -> Option<u64> {
        self.cells.first()?.first()?.parse().ok()
    }

    /// A cell of a column, to bind again.
    pub fn param(&self, column: usize, cell: &str) -> Param {
        let bytes =
            self.is_binary[column].then(|| BASE64_STANDARD.decode(cell.trim_matches('"')).ok()).flatten();
        bytes.map_or_else(|| Param::of_json(cell), Param::Bytes)
    }

    /// Each row as an object.
    pub fn objects(&self) -> impl Iterator<Item = String> {
        let names: Vec<String> = self.columns.iter().map(|name| text(name)).collect();
        self.cells.iter().map(move |row| {
            let mut object = String::from("{");
            for (at, (name, cell)) in names.iter().zip(row).enumerate() {
                object.extend([if at == 0 { "" } else { "," }, name, ":", cell]);
            }
            object + "}"
        })
    }
}

pub(crate) fn text(text: &str) -> String {
    serde_json::to_string(text).expect("text is plain data")
}

pub(crate) fn bytes(bytes: &[u8]) -> String {
    format!("\"{}\"", BASE64_STANDARD.encode(bytes))
}
