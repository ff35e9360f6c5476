//! What queries give.

use tidegate_core::{Outcome, RunId, RunState};
use tidegate_defs::{Json, Key, Name, Time};

#[derive(Debug, Clone)]
pub struct RunRow {
    pub id: RunId,
    pub job: Name,
    pub key: Key,
    pub priority: u8,
    pub cost: u32,
    pub user: Name,
    pub idempotency_key: Option<Name>,
    pub submitted_at: Time,
    pub scheduled_at: Time,
    /// Attempts that have ended.
    pub attempts: u32,
    /// What the last of them said.
    pub message: Option<String>,
    /// The final state and its time. Only memory knows the state of an unfinished run.
    pub ended: Option<(RunState, Time)>,
}

#[derive(Debug, Clone)]
pub struct AttemptRow {
    pub number: u32,
    pub started_at: Time,
    pub ended_at: Time,
    pub node: Name,
    pub worker: Option<Name>,
    pub outcome: Outcome,
    pub message: Option<String>,
    pub output: Option<Json>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Total {
    pub job: Name,
    pub state: RunState,
    pub count: u64,
}
