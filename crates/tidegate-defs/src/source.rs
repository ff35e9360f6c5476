//! What turns outside things into runs.

use crate::{Definitions, EventFilter, Name};

#[derive(Debug, Clone)]
pub struct Source {
    pub name: Name,
    pub job: Name,
    pub events: EventFilter,
    pub(crate) table: toml::Table,
}

impl Source {
    /// Alerts must not feed on alerts for ever. So what becomes of a job that events feed is heard
    /// only by a source that names it, and only one step deep.
    pub fn hears(&self, kind: &str, subject: &str, definitions: &Definitions) -> bool {
        let feeders = |job: &str| {
            let job = Name::from(job);
            definitions.sources.values().filter(move |source| source.job == job)
        };
        let names_an_alert = |source: &Self| source.named_jobs().any(|job| feeders(job).next().is_some());
        let is_safe = |job: &str| {
            let is_named = job != self.job && self.named_jobs().any(|named| named == job);
            feeders(job).all(|feeder| is_named && !names_an_alert(feeder))
        };
        self.events.admits(kind, subject)
            && (kind.starts_with("operator.") || subject.strip_prefix("job/").is_none_or(is_safe))
    }

    fn named_jobs(&self) -> impl Iterator<Item = &str> {
        self.events.subjects.iter().filter_map(|subject| subject.strip_prefix("job/"))
    }
}
