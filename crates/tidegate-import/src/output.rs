//! The definitions and remarks so far.

use std::collections::HashSet;

use tidegate_defs::{Definitions, SourceFile, Sources};
use toml_edit::{DocumentMut, Item, Table, Value};

use crate::old::Old;
use crate::{ImportError, Imported, Input, Remark, Verdict};

/// Leaves room in a name's 100 bytes for a number.
const LONGEST_NAME: usize = 90;

pub(crate) struct Output {
    document: DocumentMut,
    names: HashSet<String>,
    remarks: Vec<Remark>,
    nodes: Option<u32>,
}

impl Output {
    pub fn new(nodes: Option<u32>) -> Self {
        Self { document: DocumentMut::new(), names: HashSet::new(), remarks: Vec::new(), nodes }
    }

    /// A valid name like `wanted`, which nothing else of its kind has.
    pub fn name(&mut self, kind: &str, wanted: &str) -> String {
        let words = wanted.split(|each: char| !each.is_ascii_alphanumeric() && !"_.".contains(each));
        let joined = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        let plain = joined.trim_start_matches(['-', '_', '.']);
        let base = if plain.is_empty() { kind } else { &plain[..plain.len().min(LONGEST_NAME)] };
        let (mut name, mut count) = (base.to_owned(), 1);
        while !self.names.insert(format!("{kind}/{name}")) {
            count += 1;
            name = format!("{base}-{count}");
        }
        name
    }

    pub fn define(&mut self, kind: &str, name: &str, table: Table) {
        let section = self.document.entry(kind).or_insert_with(|| {
            let mut section = Table::new();
            section.set_implicit(true);
            Item::Table(section)
        });
        section[name] = Item::Table(table);
    }

    pub fn define_pools(&mut self, table: Table) {
        self.document["pool"] = Item::Table(table);
    }

    /// One server's limit as the whole domain's.
    pub fn for_domain(&self, limit: i64) -> i64 {
        limit.saturating_mul(self.nodes.unwrap_or(1).into()).min(u32::MAX.into())
    }

    /// Explains `for_domain`, at the end of a remark.
    pub fn domain_note(&self) -> String {
        match self.nodes {
            None => ", for the whole domain; --nodes N multiplies it".into(),
            Some(1) => String::new(),
            Some(nodes) => format!(", for {nodes} servers"),
        }
    }

    pub fn remark(&mut self, file: &str, setting: &str, verdict: Verdict, detail: impl Into<String>) {
        self.remarks.push(Remark {
            file: file.into(),
            setting: setting.into(),
            verdict,
            detail: detail.into(),
        });
    }

    pub fn mapped(&mut self, old: &Old, detail: impl Into<String>) {
        self.remark(&old.file, &old.label, Verdict::Mapped, detail);
    }

    pub fn not_needed(&mut self, old: &Old, detail: impl Into<String>) {
        self.remark(&old.file, &old.label, Verdict::NotNeeded, detail);
    }

    pub fn needs_person(&mut self, old: &Old, detail: impl Into<String>) {
        self.remark(&old.file, &old.label, Verdict::NeedsPerson, detail);
    }

    pub fn unknown(&mut self, old: &Old) {
        self.needs_person(old, "left out: Tidegate has no setting that is known to match it");
    }

    pub fn finish(mut self, inputs: &[Input]) -> Result<Imported, ImportError> {
        let definitions = self.document.to_string();
        if let Some(cause) = first_mistake(&definitions) {
            let files: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
            return Err(ImportError::file(
                &files.join(", "),
                format!("the result would not pass `check`: {cause}"),
            ));
        }
        self.remarks.sort_by_key(|remark| inputs.iter().position(|input| input.name == remark.file));
        Ok(Imported { definitions, remarks: self.remarks })
    }
}

/// Sets a key, and gives it as a remark quotes it.
pub(crate) fn set(table: &mut Table, key: &str, value: impl Into<Value>) -> String {
    let value = value.into();
    let shown = format!("{key} = {value}");
    table.insert(key, Item::Value(value));
    shown
}

pub(crate) fn first_mistake(definitions: &str) -> Option<String> {
    let files = vec![SourceFile { name: "import".into(), text: definitions.into() }];
    let found = Definitions::parse(&Sources { files, ..Sources::default() }).err()?;
    found.0.into_iter().find(|each| !each.warning).map(|mistake| mistake.cause)
}
