//! What a turn decided. Facts are the only way that the state changes.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Json, Name, Target, Time};

use crate::{Ending, Grant, Now, Progress, Record, RecordId, RunId, RunState, Sample, Ticket, Token, Trace};

/// The fields that serde skips are for the tables. A node that follows has no use for them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Fact {
    Submitted {
        run: RunId,
        ticket: Ticket,
        #[serde(skip)]
        payload: Payload,
    },
    Started {
        token: Token,
        grant: Arc<Grant>,
    },
    /// Remote workers still hold these runs' attempts. This and the next three change no table.
    Renewed(Vec<RunId>),
    /// How an attempt that is about to end went, for its breakers.
    Sampled(RunId, Sample),
    /// An operator has cleared a gate's samples.
    Cleared(Target),
    /// An operator has ended all that is in flight through a gate or on a node.
    Forced(Target),
    /// The run goes on. If `progress.attempts` has grown, its attempt has ended.
    Updated {
        run: RunId,
        progress: Progress,
        #[serde(skip)]
        ending: Option<Ending>,
    },
    Finished {
        run: RunId,
        job: Name,
        state: RunState,
        attempts: u32,
        /// It failed, and stays at the head of its ordered lines.
        blocks: bool,
        #[serde(skip)]
        spent: Spent,
        #[serde(skip)]
        ending: Option<Ending>,
    },
    Replayed {
        run: RunId,
        was: RunState,
        ticket: Ticket,
    },
    /// A failed run is given up, and counts as cancelled.
    Discarded {
        run: RunId,
        job: Name,
    },
    Put(Record),
    Removed(RecordId),
}

/// The part of a submission that stays in the store.
#[derive(Debug, Clone, Default)]
pub struct Payload {
    pub input: Json,
    pub scheduled_at: Time,
    pub idempotency_key: Option<Name>,
    pub trace: Option<Box<Trace>>,
}

/// What a finished run adds to reports.
#[derive(Debug, Clone, Default)]
pub struct Spent {
    pub user: Name,
    /// Empty for none.
    pub assignment: Name,
    /// From when it was due to the start of its last attempt, and how long that took.
    pub times: Option<(Duration, Duration)>,
}

/// Where a domain stands after a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub turn: u64,
    pub last_run: u64,
    pub now: Now,
}

impl Head {
    /// Of a domain in which nothing has happened.
    pub fn first(wall: Time) -> Self {
        Self { turn: 0, last_run: 0, now: Now { wall, steady: crate::Steady(wall.0) } }
    }
}
