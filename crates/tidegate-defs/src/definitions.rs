//! A checked set of definitions, and what differs between two.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::{Table, Value};

use crate::{
    Assignment, Calendar, Calendars, Checked, Connection, Diagnostics, Exclusion, Job, Layer, Mistake, Name,
    Route, Settings, Source, SourceFile, Sources, Target, TargetKind, parse,
};

#[derive(Debug, Clone, Default)]
pub struct Definitions {
    pub settings: Settings,
    pub jobs: BTreeMap<Name, Arc<Job>>,
    pub gates: BTreeMap<Name, Arc<Gate>>,
    pub routes: BTreeMap<Name, Arc<Route>>,
    pub sources: BTreeMap<Name, Arc<Source>>,
    pub connections: BTreeMap<Name, Arc<Connection>>,
    pub calendars: Calendars,
    pub exclusions: BTreeMap<Name, Arc<Exclusion>>,
    pub assignments: BTreeMap<Name, Arc<Assignment>>,
    /// The top-level keys that `settings` came from.
    pub(crate) table: Table,
}

#[derive(Debug, Clone)]
pub struct Gate {
    pub layer: Layer,
    pub(crate) table: Table,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Change {
    pub kind: ChangeKind,
    /// Like `job/NAME`, or `settings`.
    pub subject: String,
    /// For each key that differs, a line like `concurrency: 5 -> 10`.
    pub details: Vec<String>,
}

impl Definitions {
    /// Checks definitions that stand alone.
    pub fn parse(sources: &Sources) -> Result<Checked, Diagnostics> {
        parse::parse(sources, Self::default())
    }

    /// These definitions with those of `sources` added or replaced.
    pub fn extended(&self, sources: &Sources) -> Result<Checked, Diagnostics> {
        parse::parse(sources, self.clone())
    }

    /// The gate keys of a job, gate or route.
    pub fn layer(&self, Target { kind, name }: &Target) -> Option<&Layer> {
        match kind {
            TargetKind::Job => self.jobs.get(name).map(|job| &job.layer),
            TargetKind::Gate => self.gates.get(name).map(|gate| &gate.layer),
            TargetKind::Route => self.routes.get(name).map(|route| &route.layer),
            _ => None,
        }
    }

    /// The shared gates that a job or a route passes.
    pub fn gates_of(&self, Target { kind, name }: &Target) -> &[Name] {
        match kind {
            TargetKind::Job => self.jobs.get(name).map_or(&[], |job| &job.terms.gates),
            TargetKind::Route => self.routes.get(name).map_or(&[], |route| &route.gates),
            _ => &[],
        }
    }

    pub fn has(&self, target: &Target) -> bool {
        match target.kind {
            TargetKind::Source => self.sources.contains_key(&target.name),
            TargetKind::Connection => self.connections.contains_key(&target.name),
            TargetKind::Calendar => self.calendars.contains_key(&target.name),
            _ => self.layer(target).is_some(),
        }
    }

    pub fn calendar(&self, name: &str) -> Result<&Arc<Calendar>, Mistake> {
        self.calendars.get(name).ok_or_else(|| self.undefined(&Target::calendar(name)))
    }

    pub(crate) fn undefined(&self, target: &Target) -> Mistake {
        let fix = match self.nearest(target) {
            Some(known) => format!("did you mean \"{known}\"?"),
            None => format!("define it with a [{}.{}] table", target.kind, target.name),
        };
        Mistake::new(format!("there is no {} {:?}", target.kind, target.name), fix)
    }

    /// Whether there is nothing to run or to guard.
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.routes.is_empty()
    }

    /// The defined name that `target` is most likely a misspelling of.
    pub fn nearest(&self, target: &Target) -> Option<&str> {
        let names = self.entries().filter(|(kind, ..)| *kind == target.kind);
        crate::nearest(&target.name, names.map(|(_, name, _)| name.as_str()))
    }

    /// One TOML document that means the same from any folder. This is the stored form.
    pub fn to_toml(&self) -> String {
        let mut document = self.table.clone();
        for (target, table) in self.tables() {
            let section = document.entry(target.kind.to_string()).or_insert_with(|| Table::new().into());
            if let Value::Table(section) = section {
                section.insert(target.name.into(), table.clone().into());
            }
        }
        document.to_string()
    }

    /// Equal for equal definitions. It is stored, so how it is made can never change.
    pub fn fingerprint(&self) -> u64 {
        self.to_toml()
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }

    pub fn changes_to(&self, new: &Self) -> Vec<Change> {
        let (before, after) = (self.tables(), new.tables());
        let mut changes: Vec<Change> =
            changed("settings".into(), &self.table, &new.table).into_iter().collect();
        for target in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let whole = |kind| Some(Change { kind, subject: target.to_string(), details: Vec::new() });
            changes.extend(match (before.get(target), after.get(target)) {
                (Some(before), Some(after)) => changed(target.to_string(), before, after),
                (None, _) => whole(ChangeKind::Added),
                (_, None) => whole(ChangeKind::Removed),
            });
        }
        changes
    }

    /// What `extended` carried over from `base`, because its files did not define it.
    pub fn inherited_from(&self, base: &Self) -> Vec<Target> {
        let (ours, theirs) = (self.tables(), base.tables());
        let is_shared = |(target, table): &(Target, &Table)| {
            theirs.get(target).is_some_and(|old| std::ptr::eq(*old, *table))
        };
        ours.into_iter().filter(is_shared).map(|(target, _)| target).collect()
    }

    fn tables(&self) -> BTreeMap<Target, &Table> {
        self.entries().map(|(kind, name, table)| (Target { kind, name: name.clone() }, table)).collect()
    }

    fn entries(&self) -> impl Iterator<Item = (TargetKind, &Name, &Table)> {
        (self.jobs.iter().map(|(name, job)| (TargetKind::Job, name, &job.table)))
            .chain(self.gates.iter().map(|(name, gate)| (TargetKind::Gate, name, &gate.table)))
            .chain(self.routes.iter().map(|(name, route)| (TargetKind::Route, name, &route.table)))
            .chain(self.sources.iter().map(|(name, source)| (TargetKind::Source, name, &source.table)))
            .chain(self.connections.iter().map(|(name, each)| (TargetKind::Connection, name, &each.table)))
            .chain(self.calendars.iter().map(|(name, each)| (TargetKind::Calendar, name, &each.table)))
            .chain(self.exclusions.iter().map(|(name, each)| (TargetKind::Exclusion, name, &each.table)))
            .chain(self.assignments.iter().map(|(name, each)| (TargetKind::Assignment, name, &each.table)))
    }
}

fn changed(subject: String, before: &Table, after: &Table) -> Option<Change> {
    let mut details = Vec::new();
    differences("", before, after, &mut details);
    (!details.is_empty()).then_some(Change { kind: ChangeKind::Changed, subject, details })
}

fn differences(path: &str, before: &Table, after: &Table, lines: &mut Vec<String>) {
    let shown = |value: Option<&Value>| value.map_or_else(|| "(unset)".into(), Value::to_string);
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        match (before.get(key), after.get(key)) {
            (Some(Value::Table(before)), Some(Value::Table(after))) => {
                differences(&format!("{path}{key}."), before, after, lines);
            }
            (before, after) if before != after && key == "ics_events" => {
                lines.push(format!("{path}ics: its events have changed"));
            }
            // It may hold a password, and changes are logged.
            (before, after) if before != after && key == "url" && path.is_empty() => {
                lines.push("url has changed".into())
            }
            (before, after) if before != after => {
                lines.push(format!("{path}{key}: {} -> {}", shown(before), shown(after)));
            }
            _ => {}
        }
    }
}

impl Serialize for Definitions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_toml())
    }
}

impl<'de> Deserialize<'de> for Definitions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source =
            SourceFile { name: "stored definitions".into(), text: String::deserialize(deserializer)? };
        let parsed = parse::parse_stored(&Sources { files: vec![source], ..Sources::default() });
        parsed.map(|checked| checked.definitions).map_err(serde::de::Error::custom)
    }
}
