//! What turns outside things into runs.

use std::time::Duration;

use globset::GlobSet;

use crate::{Definitions, EventFilter, Name};

#[derive(Debug, Clone)]
pub struct Source {
    pub name: Name,
    pub job: Name,
    pub feed: Feed,
    /// Absent for events and for a local directory.
    pub connection: Option<Name>,
    /// The names or labels of the nodes that may read it. Empty is any.
    pub nodes: Vec<Name>,
    pub format: Format,
    /// The input says where the body came from, too.
    pub envelope: bool,
    /// The column, or the field of a JSON message, that a redelivery is known by.
    pub id: Option<String>,
    pub poll_min: Duration,
    pub poll_max: Duration,
    pub(crate) table: toml::Table,
}

#[derive(Debug, Clone)]
pub enum Feed {
    Events(EventFilter),
    Queue(String),
    Topic {
        filter: String,
        client_id: Option<String>,
    },
    Directory(Directory),
    /// `after` is run for each row that has become a run.
    Query {
        statement: String,
        after: Option<String>,
    },
}

#[derive(Debug, Clone)]
pub struct Directory {
    pub path: String,
    pub(crate) patterns: Option<GlobSet>,
    /// How long a file must stay unchanged.
    pub settle: Duration,
    /// A file is whole once another is there with this added to its name.
    pub marker: Option<String>,
    pub after: After,
    /// From `path`, unless it is absolute.
    pub move_to: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Format {
    Json,
    Text,
    Base64,
    /// For a file that the job reads itself.
    Path,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum After {
    Move,
    Delete,
    Keep,
}

impl Directory {
    /// Hidden names, and those that programs give to what they are still writing, are never taken.
    pub fn admits(&self, name: &str) -> bool {
        const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", "~"];
        let lower = name.to_lowercase();
        !name.starts_with('.')
            && !UNFINISHED.iter().any(|end| lower.ends_with(end))
            && self.marker.as_ref().is_none_or(|marker| !name.ends_with(marker))
            && self.patterns.as_ref().is_none_or(|patterns| patterns.is_match(name))
    }
}

impl Source {
    pub fn events(&self) -> Option<&EventFilter> {
        if let Feed::Events(filter) = &self.feed { Some(filter) } else { None }
    }

    /// It has one of its pool's connections for as long as it reads.
    pub fn is_subscriber(&self) -> bool {
        matches!(self.feed, Feed::Queue(_) | Feed::Topic { .. })
    }

    pub fn is_query(&self) -> bool {
        matches!(self.feed, Feed::Query { .. })
    }

    /// What it has taken stays where it was, and so must be remembered.
    pub fn remembers(&self) -> bool {
        matches!(
            self.feed,
            Feed::Query { after: None, .. } | Feed::Directory(Directory { after: After::Keep, .. })
        )
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.table == other.table
    }

    /// The key that says what it reads, and its value.
    pub fn origin(&self) -> (&'static str, String) {
        match &self.feed {
            Feed::Events(filter) => ("events", filter.types.join(", ")),
            Feed::Queue(queue) => ("queue", queue.clone()),
            Feed::Topic { filter, .. } => ("topic", filter.clone()),
            Feed::Directory(directory) => ("directory", directory.path.clone()),
            Feed::Query { statement, .. } => ("query", statement.clone()),
        }
    }

    /// Alerts must not feed on alerts for ever. So what becomes of a job that events feed is heard
    /// only by a source that names it, and only one step deep.
    pub fn hears(&self, kind: &str, subject: &str, definitions: &Definitions) -> bool {
        let feeders = |job: &str| {
            let job = Name::from(job);
            definitions
                .sources
                .values()
                .filter(move |source| source.events().is_some() && source.leads_to(&job, definitions))
        };
        let names_an_alert = |source: &Self| source.named_jobs().any(|job| feeders(job).next().is_some());
        let is_safe = |job: &str| {
            let is_named = !self.leads_to(job, definitions) && self.named_jobs().any(|named| named == job);
            feeders(job).all(|feeder| is_named && !names_an_alert(feeder))
        };
        self.events().is_some_and(|events| events.admits(kind, subject))
            && (kind.starts_with("operator.") || subject.strip_prefix("job/").is_none_or(is_safe))
    }

    /// Whether the job is its own, or one of that job's steps at any depth.
    fn leads_to(&self, job: &str, definitions: &Definitions) -> bool {
        let (mut left, mut seen) = (vec![&self.job], std::collections::BTreeSet::new());
        while let Some(next) = left.pop() {
            if next == job {
                return true;
            }
            let steps = definitions
                .jobs
                .get(next)
                .and_then(|job| job.steps())
                .into_iter()
                .flat_map(|steps| steps.list.iter());
            left.extend(steps.map(|step| &step.job).filter(|job| seen.insert(*job)));
        }
        false
    }

    fn named_jobs(&self) -> impl Iterator<Item = &str> {
        let subjects = self.events().into_iter().flat_map(|events| &events.subjects);
        subjects.filter_map(|subject| subject.strip_prefix("job/"))
    }
}
