//! A turn's facts, folded into sets of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_core::{
    Decided, Ending, Event, Fact, Grant, Head, Payload, Progress, Record, RecordId, RunId, RunState, Start,
    Ticket, Token,
};

use crate::{Material, StoreError, Tally};

/// How much of the end of an attempt's log is kept.
pub const LOG_BYTES: usize = 1 << 20;

/// History is indexed by blocks of this many ids, so that finishing a run updates no index.
pub(crate) const BLOCK: u64 = 256;
/// More than a turn finishes, so that sweeping between turns keeps up.
pub(crate) const BLOCKS_PER_SWEEP: usize = 64;

/// Two bits of a block's filter of the jobs that it has. They are stored, so this can never change.
pub(crate) fn job_bits(job: &str) -> i64 {
    let hash = job
        .bytes()
        .fold(0u64, |hash, byte| (hash.rotate_left(5) ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    1 << (hash >> 58) | 1 << (hash >> 52 & 63)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogChunk {
    pub run: RunId,
    pub attempt: u32,
    /// Of its first byte, in all that the attempt wrote.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Finish<'a> {
    pub(crate) run: RunId,
    pub(crate) state: RunState,
    pub(crate) attempts: u32,
    pub(crate) blocks: bool,
    pub(crate) ending: Option<&'a Ending>,
}

impl Finish<'_> {
    /// Whether the two add the same columns to their runs.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let columns = |&Self { state, attempts, ending, .. }| {
            let attempt = ending.map(|Ending { grant, outcome, output, message }| {
                (grant.started.wall, &grant.node_name, &grant.worker, outcome, output, message)
            });
            (state, attempts, attempt)
        };
        columns(self) == columns(other)
    }
}

/// Cuts sorted items into stretches of consecutive ids that are `alike`, each with its first and
/// last id. One statement over a stretch is much cheaper than one for each row.
pub(crate) fn stretches<T>(
    items: &[T],
    id: impl Fn(&T) -> RunId + Copy,
    alike: impl Fn(&T, &T) -> bool,
) -> impl Iterator<Item = (u64, u64, &T)> {
    let stretches = items.chunk_by(move |left, right| id(left).0 + 1 == id(right).0 && alike(left, right));
    stretches.map(move |stretch| (id(&stretch[0]).0, id(&stretch[stretch.len() - 1]).0, &stretch[0]))
}

/// The sets are written in the order of these fields, which is the only order in which one turn
/// can change a run.
#[derive(Debug)]
pub struct Batch<'a> {
    pub(crate) head: Head,
    pub(crate) facts: &'a [Fact],
    /// The starts whose material the node needs.
    wanted: &'a [Start],
    /// The turn took mail, which must stay taken even if it was all repeats.
    pub took_mail: bool,
    pub(crate) discarded: Vec<RunId>,
    pub(crate) replayed: Vec<(RunId, &'a Ticket)>,
    /// In the order of their ids, which have no gaps.
    pub(crate) submitted: Vec<(RunId, &'a Ticket, &'a Payload)>,
    pub(crate) updated: BTreeMap<RunId, Progress>,
    /// Attempts after which the run goes on, with their numbers.
    pub(crate) retried: Vec<(RunId, u32, &'a Ending)>,
    pub(crate) finished: Vec<Finish<'a>>,
    pub(crate) started: Vec<(Token, &'a Arc<Grant>)>,
    pub(crate) closed_turns: &'a [u64],
    /// `None` removes.
    pub(crate) records: BTreeMap<RecordId, Option<&'a Record>>,
    pub tally: Tally,
    /// The blocks that have gained a finished run, with the `job_bits` of those runs.
    pub(crate) blocks: BTreeMap<(RunState, u64), i64>,
    pub(crate) logs: &'a [LogChunk],
    pub(crate) events: &'a [Event],
}

impl<'a> Batch<'a> {
    pub fn new(decided: &'a Decided, logs: &'a [LogChunk]) -> Self {
        let mut batch = Self {
            head: decided.head,
            facts: &decided.facts,
            wanted: &decided.starts,
            took_mail: false,
            discarded: Vec::new(),
            replayed: Vec::new(),
            submitted: Vec::new(),
            updated: BTreeMap::new(),
            retried: Vec::new(),
            finished: Vec::new(),
            started: Vec::with_capacity(decided.starts.len()),
            closed_turns: &decided.closed_turns,
            records: BTreeMap::new(),
            tally: Tally::default(),
            blocks: BTreeMap::new(),
            events: &decided.events,
            logs,
        };
        decided.facts.iter().for_each(|fact| batch.fold(fact));
        batch.finished.sort_unstable_by_key(|finish| finish.run);
        batch
    }

    fn fold(&mut self, fact: &'a Fact) {
        match fact {
            Fact::Submitted { run, ticket, payload } => {
                self.submitted.push((*run, ticket, payload));
                if !ticket.key.is_empty() {
                    self.tally.submit(*run, &ticket.key);
                }
            }
            Fact::Started { token, grant } => self.started.push((*token, grant)),
            Fact::Renewed(_) | Fact::Sampled(..) | Fact::Cleared(_) | Fact::Forced(_) => {}
            Fact::Updated { run, progress, ending } => {
                self.updated.insert(*run, *progress);
                self.retried.extend(ending.as_ref().map(|ending| (*run, progress.attempts, ending)));
            }
            &Fact::Finished { run, ref job, state, attempts, blocks, ref spent, ref ending } => {
                self.tally.finish(job, state, spent, self.head.now.wall);
                self.finished.push(Finish { run, state, attempts, blocks, ending: ending.as_ref() });
                self.enter_history(run, job, state);
            }
            Fact::Replayed { run, was, ticket } => {
                self.replayed.push((*run, ticket));
                self.tally.corrections.push((ticket.job.clone(), *was, -1));
            }
            Fact::Discarded { run, job } => {
                self.discarded.push(*run);
                self.tally
                    .corrections
                    .extend([(job.clone(), RunState::Failed, -1), (job.clone(), RunState::Cancelled, 1)]);
                self.enter_history(*run, job, RunState::Cancelled);
            }
            Fact::Put(record) => drop(self.records.insert(record.id(), Some(record))),
            Fact::Removed(id) => drop(self.records.insert(id.clone(), None)),
        }
    }

    fn enter_history(&mut self, run: RunId, job: &'a str, state: RunState) {
        *self.blocks.entry((state, run.0 / BLOCK)).or_default() |= job_bits(job);
    }

    /// Whether no table changes.
    pub fn is_empty(&self) -> bool {
        self.submitted.is_empty()
            && self.updated.is_empty()
            && self.started.is_empty()
            && self.tally.weight() == 0
            && self.records.is_empty()
            && self.logs.is_empty()
    }

    /// The material of each start, in order. `read` gets the runs that earlier turns submitted,
    /// sorted, and gives theirs in that order.
    pub(crate) fn materials(
        &self,
        read: impl FnOnce(&[RunId]) -> Result<Vec<Material>, StoreError>,
    ) -> Result<Vec<Material>, StoreError> {
        let first_new = self.submitted.first().map_or(u64::MAX, |(run, ..)| run.0);
        let mut materials: Vec<Option<Material>> = Vec::with_capacity(self.wanted.len());
        let mut stored = Vec::new();
        for (place, Start { token, .. }) in self.wanted.iter().enumerate() {
            let new = token.run.0.checked_sub(first_new).map(|index| self.submitted[index as usize].2);
            materials.push(new.map(|new| Material {
                input: new.input.clone(),
                scheduled_at: new.scheduled_at,
                trace: new.trace.clone(),
            }));
            stored.extend(new.is_none().then_some((token.run, place)));
        }
        stored.sort_unstable();
        let found = read(&stored.iter().map(|(run, _)| *run).collect::<Vec<_>>())?;
        if found.len() != stored.len() {
            return Err(StoreError::Unreadable("a run that was to start has no row".into()));
        }
        stored.iter().zip(found).for_each(|((_, place), material)| materials[*place] = Some(material));
        Ok(materials.into_iter().flatten().collect())
    }
}

pub(crate) fn expiry(ticket: &Ticket) -> Option<i64> {
    (ticket.expires_at != tidegate_defs::Time::NEVER).then_some(ticket.expires_at.0)
}

pub(crate) fn encode_record(record: &Record) -> String {
    serde_json::to_string(record).expect("records are plain data")
}

pub(crate) fn decode_record(body: &str) -> Result<Fact, StoreError> {
    serde_json::from_str(body)
        .map(Fact::Put)
        .map_err(|error| StoreError::Unreadable(format!("a record: {error}")))
}
