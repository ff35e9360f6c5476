//! Which node reads each source outside Tidegate, and what those have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidegate_defs::{Name, Source, Target};

use super::State;
use crate::peers::Abilities;
use crate::{NodeId, Reader, RecordId, Steady};

/// Nodes that have just started don't know of each other yet, and would pass a source to and fro.
const LEFT_ALONE_FOR: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(crate) struct Intake {
    pub(crate) readers: BTreeMap<Name, Reader>,
    pub(crate) seen: BTreeMap<Name, BTreeSet<Name>>,
    /// When to look for sources that have no reader.
    pub(crate) review_at: Option<Steady>,
    has_news: bool,
}

impl State {
    pub(crate) fn stir_readers(&mut self) {
        self.intake.review_at = Some(self.now.steady).filter(|_| self.host.own.capacity.reads_sources);
        self.intake.has_news = true;
    }

    pub(super) fn set_reader(&mut self, source: &Name, reader: Option<Reader>) {
        match reader {
            Some(reader) => self.intake.readers.insert(source.clone(), reader),
            None => self.intake.readers.remove(source),
        };
        self.stir_readers();
    }

    fn may_read(&self, node: &Abilities, source: &Source) -> bool {
        let capacity = &node.capacity;
        capacity.reads_sources
            && source.events().is_none()
            && self.catalog[node.gate].pause.is_none()
            && (source.nodes.is_empty() || capacity.is_among(&source.nodes))
    }

    /// Those that this node may read, and that no other is reading.
    pub(crate) fn sources_to_claim(&mut self) -> Vec<Name> {
        let now = self.now.steady;
        if self.intake.review_at.is_none_or(|at| at > now) {
            return Vec::new();
        }
        let (own, sources) = (&self.host.own, self.definitions.definitions.sources.values());
        let free_at = |source: &Arc<Source>| {
            let Some(reader) = self.intake.readers.get(&source.name) else {
                return Some((now, source.name.clone()));
            };
            let mut nodes = self.host.peers.iter().chain([own]);
            let is_read = nodes.any(|node| node.capacity.node == reader.node && self.may_read(node, source));
            (!is_read).then(|| (reader.since + LEFT_ALONE_FOR, source.name.clone()))
        };
        let free: Vec<_> = sources
            .filter(|source| !self.host.draining && self.may_read(own, source))
            .filter_map(free_at)
            .collect();
        self.intake.review_at = free.iter().map(|(at, _)| *at).min();
        free.into_iter().filter(|(at, _)| *at <= now).map(|(_, source)| source).collect()
    }

    pub(crate) fn is_reading(&self, source: &Source) -> bool {
        self.reader_of(&source.name) == Some(self.host.own.capacity.node)
            && !self.host.draining
            && self.may_read(&self.host.own, source)
            && self.pause_of(&Target::source(source.name.clone())).is_none()
    }

    /// The sources that this node is to read, if those may have changed since the last call.
    pub fn take_reading(&mut self) -> Option<Vec<Arc<Source>>> {
        let has_news = std::mem::take(&mut self.intake.has_news);
        let sources = self.definitions.definitions.sources.values();
        has_news.then(|| sources.filter(|source| self.is_reading(source)).cloned().collect())
    }

    /// By the limits in force.
    pub fn is_ordered(&self, job: &str) -> bool {
        let mut gates = self.catalog.find_job(job).into_iter().flat_map(|job| &self.catalog[job].gates);
        gates.any(|gate| self.catalog[*gate].limits.ordered)
    }

    pub fn reader_of(&self, source: &Name) -> Option<NodeId> {
        self.intake.readers.get(source).map(|reader| reader.node)
    }

    pub fn seen_by(&self, source: &Name) -> impl Iterator<Item = &Name> {
        self.intake.seen.get(source).into_iter().flatten()
    }

    pub(crate) fn records_of_former_sources(&self) -> impl Iterator<Item = RecordId> {
        let is_gone = |source: &&Name| !self.definitions.definitions.sources.contains_key(*source);
        let seen = self.intake.seen.keys().filter(is_gone);
        let seen = seen
            .flat_map(|source| self.seen_by(source).map(|each| RecordId::Seen(source.clone(), each.clone())));
        seen.chain(self.intake.readers.keys().filter(is_gone).cloned().map(RecordId::Reader))
    }
}
