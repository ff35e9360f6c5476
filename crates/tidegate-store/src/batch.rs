//! A turn's facts, gathered into sets of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_core::{
    Decided, Ending, Event, Fact, Grant, Head, Payload, Record, RecordId, RunId, RunState, Start, Ticket,
    Token,
};
use tidegate_defs::Json;

use crate::block::{BLOCK, job_bits};
use crate::packed::pack;
use crate::standing::{Brief, Change, Step};
use crate::{Material, StoreError, Tally};

/// How much of the end of an attempt's log is kept.
pub const LOG_BYTES: usize = 1 << 20;

/// The most output and message that a run's last attempt may have, and still need no row.
const BRIEF_BYTES: usize = 100;
/// Later attempts have rows, or a run that is replayed again and again would swell its block.
const BRIEF_ATTEMPTS: u32 = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogChunk {
    pub run: RunId,
    pub attempt: u32,
    /// Of its first byte, in all that the attempt wrote.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

struct Finish<'a> {
    run: RunId,
    jobs: i64,
    state: RunState,
    attempts: u32,
    blocks: bool,
    brief: Option<&'a Ending>,
}

impl Finish<'_> {
    fn leads_to(&self, next: &Self) -> bool {
        let columns = |&Self { state, attempts, blocks, brief, .. }| {
            let attempt = brief.map(|Ending { grant, outcome, output, message }| {
                (grant.started.wall, &grant.node_name, &grant.worker, outcome, output, message)
            });
            (state, attempts, blocks, attempt)
        };
        self.run.0 + 1 == next.run.0 && !next.run.0.is_multiple_of(BLOCK) && columns(self) == columns(next)
    }
}

fn finish_alike(stretch: &[Finish]) -> Change {
    let Finish { run, state, attempts, blocks, brief, .. } = stretch[0];
    let brief = brief.map(|Ending { grant, outcome, output, message }| Brief {
        started_at: grant.started.wall,
        node: grant.node_name.clone(),
        worker: grant.worker.clone(),
        outcome: *outcome,
        message: message.as_deref().map(Into::into),
        output: output.as_ref().map(|output| output.as_str().into()),
    });
    let jobs = stretch.iter().fold(0, |jobs, finish| jobs | finish.jobs);
    Change {
        first: run.0,
        count: stretch.len() as u16,
        step: Step::Finished { state, attempts, blocks, jobs, brief },
    }
}

fn is_brief(ending: &Ending, number: u32) -> bool {
    let output = ending.output.as_ref().map_or("", Json::as_str);
    number <= BRIEF_ATTEMPTS && output.len() + ending.message.as_ref().map_or(0, String::len) <= BRIEF_BYTES
}

/// A row of `tallies`.
pub(crate) struct Logged {
    pub(crate) first_run: u64,
    pub(crate) last_run: u64,
    pub(crate) tally: Vec<u8>,
    pub(crate) changes: Vec<u8>,
}

#[derive(Debug)]
pub struct Batch<'a> {
    pub(crate) head: Head,
    pub(crate) facts: &'a [Fact],
    /// The starts whose material the node needs.
    wanted: &'a [Start],
    /// The turn took mail, which must stay taken even if it was all repeats.
    pub took_mail: bool,
    /// In the order of their ids, which have no gaps.
    pub(crate) submitted: Vec<(RunId, &'a Ticket, &'a Payload)>,
    pub(crate) changes: Vec<Change>,
    /// Those that have ended and get a row, with their numbers.
    pub(crate) attempts: Vec<(RunId, u32, &'a Ending)>,
    pub(crate) started: Vec<(Token, &'a Arc<Grant>)>,
    pub(crate) closed_turns: &'a [u64],
    /// `None` removes.
    pub(crate) records: BTreeMap<RecordId, Option<&'a Record>>,
    pub tally: Tally,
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
            submitted: Vec::new(),
            changes: Vec::new(),
            attempts: Vec::new(),
            started: Vec::with_capacity(decided.starts.len()),
            closed_turns: &decided.closed_turns,
            records: BTreeMap::new(),
            tally: Tally::default(),
            events: &decided.events,
            logs,
        };
        let mut finished = Vec::with_capacity(decided.starts.len());
        decided.facts.iter().for_each(|fact| batch.add(fact, &mut finished));
        // Finishing is the last that a turn can do to a run, so these may be put in order.
        finished.sort_by_key(|finish| finish.run);
        batch.changes.extend(finished.chunk_by(Finish::leads_to).map(finish_alike));
        batch
    }

    fn add(&mut self, fact: &'a Fact, finished: &mut Vec<Finish<'a>>) {
        match fact {
            Fact::Submitted { run, ticket, payload } => {
                self.submitted.push((*run, ticket, payload));
                self.change(*run, Step::Submitted);
                if !ticket.key.is_empty() {
                    self.tally.submit(*run, &ticket.key);
                }
            }
            Fact::Started { token, grant } => self.started.push((*token, grant)),
            Fact::Renewed(_) | Fact::Sampled(..) | Fact::Cleared(_) | Fact::Forced(_) => {}
            Fact::Updated { run, progress, ending } => {
                self.change(*run, Step::Updated(*progress));
                self.attempts.extend(ending.as_ref().map(|ending| (*run, progress.attempts, ending)));
            }
            &Fact::Finished { run, ref job, state, attempts, blocks, ref spent, ref ending } => {
                self.tally.finish(job, state, spent, self.head.now.wall);
                let brief = ending.as_ref().filter(|ending| is_brief(ending, attempts));
                finished.push(Finish { run, jobs: job_bits(job), state, attempts, blocks, brief });
                self.attempts
                    .extend(ending.as_ref().filter(|_| brief.is_none()).map(|each| (run, attempts, each)));
            }
            Fact::Replayed { run, was, ticket } => {
                let Ticket { order, expires_at, progress, .. } = *ticket;
                self.change(*run, Step::Replayed { order, expires_at, progress });
                self.tally.corrections.push((ticket.job.clone(), *was, -1));
            }
            Fact::Discarded { run, job } => {
                self.change(*run, Step::Discarded { jobs: job_bits(job) });
                self.tally
                    .corrections
                    .extend([(job.clone(), RunState::Failed, -1), (job.clone(), RunState::Cancelled, 1)]);
            }
            Fact::Put(record) => drop(self.records.insert(record.id(), Some(record))),
            Fact::Removed(id) => drop(self.records.insert(id.clone(), None)),
        }
    }

    fn change(&mut self, RunId(id): RunId, step: Step) {
        match (self.changes.last_mut(), &step) {
            (Some(Change { first, count, step: Step::Submitted }), Step::Submitted)
                if *first + u64::from(*count) == id && !id.is_multiple_of(BLOCK) =>
            {
                *count += 1
            }
            _ => self.changes.push(Change { first: id, count: 1, step }),
        }
    }

    /// Whether no table changes.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.started.is_empty() && self.records.is_empty() && self.logs.is_empty()
    }

    pub(crate) fn logged(&self) -> Option<Logged> {
        Some(Logged {
            first_run: self.changes.iter().map(|change| change.first).min()?,
            last_run: self.changes.iter().map(|change| change.first + u64::from(change.count) - 1).max()?,
            tally: pack(&self.tally),
            changes: pack(&(self.head.now.wall, &self.changes)),
        })
    }

    /// The material of each start, in order. `read` gets the ranges of the runs that earlier turns
    /// submitted, and gives theirs in the order of their ids.
    pub(crate) fn materials(
        &self,
        read: impl FnOnce(&[(u64, u64)]) -> Result<Vec<Material>, StoreError>,
    ) -> Result<Vec<Material>, StoreError> {
        let first_new = self.submitted.first().map_or(u64::MAX, |(run, ..)| run.0);
        let mut materials: Vec<Option<Material>> = Vec::with_capacity(self.wanted.len());
        let mut stored = Vec::with_capacity(self.wanted.len());
        for (place, Start { token, .. }) in self.wanted.iter().enumerate() {
            let new = token.run.0.checked_sub(first_new).map(|index| self.submitted[index as usize].2);
            materials.push(new.map(|new| Material {
                input: new.input.clone(),
                scheduled_at: new.scheduled_at,
                trace: new.trace.clone(),
            }));
            stored.extend(new.is_none().then_some((token.run.0, place)));
        }
        stored.sort_unstable();
        let found = read(&crate::sql::ranges(stored.iter().map(|(id, _)| *id)))?;
        crate::load::check_rows(found.len(), stored.len())?;
        stored.iter().zip(found).for_each(|((_, place), material)| materials[*place] = Some(material));
        Ok(materials.into_iter().map(|material| material.expect("it was new, or has been read")).collect())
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
