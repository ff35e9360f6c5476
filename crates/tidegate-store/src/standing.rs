//! What has become of a run. Its row never changes: each turn logs its changes in one row, and
//! those are folded into blocks now and then. So a turn writes in one place, wherever its runs are.
//!
//! All of this is stored with postcard, which is positional: a change needs a new variant of `Stored`.

use serde::{Deserialize, Serialize};
use tidegate_core::{Outcome, Phase, Progress, RunState, Steady};
use tidegate_defs::{Json, Name, Time};

use crate::AttemptRow;

/// An attempt that finished its run, and said so little that it needs no row of its own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Brief {
    pub(crate) started_at: Time,
    pub(crate) node: Name,
    pub(crate) worker: Option<Name>,
    pub(crate) outcome: Outcome,
    pub(crate) message: Option<Name>,
    pub(crate) output: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    Submitted,
    Updated(Progress),
    /// `jobs` are the `job_bits` of its runs.
    Finished {
        state: RunState,
        attempts: u32,
        blocks: bool,
        jobs: i64,
        brief: Option<Brief>,
    },
    Replayed {
        order: Steady,
        expires_at: Time,
        progress: Progress,
    },
    Discarded {
        jobs: i64,
    },
}

/// The same step for consecutive runs of one block.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) first: u64,
    pub(crate) count: u16,
    pub(crate) step: Step,
}

impl Change {
    /// The final state that it gives its runs, and the bits of their jobs.
    pub(crate) fn ends(&self) -> Option<(RunState, i64)> {
        match self.step {
            Step::Finished { state, jobs, .. } => Some((state, jobs)),
            Step::Discarded { jobs } => Some((RunState::Cancelled, jobs)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// Absent while it is as its row has it.
    pub(crate) progress: Option<Progress>,
    /// Its place in lines and its expiry, once a replay has replaced those of its row.
    pub(crate) place: Option<(Steady, Time)>,
    pub(crate) end: Option<(RunState, Time)>,
    /// With their numbers and ends. Only a replay makes a second.
    briefs: Vec<(u32, Time, Brief)>,
}

impl Standing {
    pub(crate) fn take(&mut self, step: &Step, at: Time) {
        match *step {
            Step::Submitted => *self = Self::default(),
            Step::Updated(progress) => self.progress = Some(progress),
            Step::Finished { state, attempts, blocks, ref brief, .. } => {
                let phase = if blocks { Phase::Blocking } else { Phase::Open };
                self.progress = Some(Progress { phase, attempts, ..Progress::default() });
                self.end = Some((state, at));
                self.briefs.extend(brief.clone().map(|brief| (attempts, at, brief)));
            }
            Step::Replayed { order, expires_at, progress } => {
                (self.progress, self.place, self.end) = (Some(progress), Some((order, expires_at)), None);
            }
            Step::Discarded { .. } => {
                self.progress = Some(Progress { attempts: self.attempts(), ..Progress::default() });
                self.end = Some((RunState::Cancelled, at));
            }
        }
    }

    /// Whether nodes hold a ticket for it: it is unfinished, or blocks an ordered line.
    pub(crate) fn is_open(&self) -> bool {
        self.end.is_none() || self.progress.is_some_and(|progress| progress.phase == Phase::Blocking)
    }

    /// How many have ended.
    pub(crate) fn attempts(&self) -> u32 {
        self.progress.map_or(0, |progress| progress.attempts)
    }

    /// The attempts that have no row.
    pub(crate) fn briefs(&self) -> impl DoubleEndedIterator<Item = AttemptRow> {
        self.briefs.iter().map(|(number, ended_at, brief)| AttemptRow {
            number: *number,
            started_at: brief.started_at,
            ended_at: *ended_at,
            node: brief.node.clone(),
            worker: brief.worker.clone(),
            outcome: brief.outcome,
            message: brief.message.as_deref().map(Into::into),
            output: brief.output.as_deref().map(Json::from_stored),
        })
    }

    /// Its last attempt, if that has no row.
    pub(crate) fn last_brief(&self) -> Option<AttemptRow> {
        self.briefs().next_back().filter(|brief| brief.number == self.attempts())
    }
}
