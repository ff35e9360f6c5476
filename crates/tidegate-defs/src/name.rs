//! Names of jobs and gates, and suggestions for misspelt ones.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::Mistake;

/// The name of a job, gate, node, worker or user.
pub type Name = CompactString;

/// What groups runs for ordering and per-key limits. Runs without one share the empty key.
pub type Key = CompactString;

const MAX_NAME_BYTES: usize = 100;

/// Names appear in URLs and on command lines, so they need no quoting in either.
pub fn check_name(name: &str) -> Result<(), Mistake> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    let plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each));
    if starts_well && plain && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(Mistake::new(
        format!("{name:?} is not a valid name"),
        format!(
            "use up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
        ),
    ))
}

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_NAME_BYTES {
        return None;
    }
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.8)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum TargetKind {
    Job,
    Gate,
    Route,
    Source,
    Node,
    /// This and the rest are defined, but can't be paused.
    Calendar,
    Exclusion,
    Assignment,
    Connection,
}

/// Something that can be paused, written like `job/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Target {
    pub kind: TargetKind,
    pub name: Name,
}

impl Target {
    pub fn job(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Job, name: name.into() }
    }

    pub fn gate(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Gate, name: name.into() }
    }

    pub fn route(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Route, name: name.into() }
    }

    pub fn source(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Source, name: name.into() }
    }

    pub fn node(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Node, name: name.into() }
    }

    pub fn calendar(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Calendar, name: name.into() }
    }

    pub fn connection(name: impl Into<Name>) -> Self {
        Self { kind: TargetKind::Connection, name: name.into() }
    }

    pub fn has_limits(&self) -> bool {
        matches!(self.kind, TargetKind::Job | TargetKind::Gate | TargetKind::Route)
    }

    /// As it reads in a sentence: "gate erp".
    pub fn in_words(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.kind, self.name)
    }
}

impl FromStr for Target {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let parts = text.split_once('/').and_then(|(kind, name)| Some((kind.parse().ok()?, name)));
        let (kind, name) = parts.filter(|(kind, _)| *kind <= TargetKind::Node).ok_or_else(|| {
            Mistake::new(
                format!("{text:?} does not say what it is"),
                "write job/NAME, gate/NAME, route/NAME, source/NAME or node/NAME",
            )
        })?;

        Ok(Self { kind, name: name.into() })
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl TryFrom<String> for Target {
    type Error = Mistake;

    fn try_from(text: String) -> Result<Self, Mistake> {
        text.parse()
    }
}
