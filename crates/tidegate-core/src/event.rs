//! Things that an operator may want to hear of.

use tidegate_defs::Name;

use crate::RunId;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    /// Like `job/sync`.
    pub subject: String,
    pub run: Option<RunId>,
    /// The operator who did it.
    pub user: Option<Name>,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum EventKind {
    #[strum(to_string = "run.failed")]
    RunFailed,
    #[strum(to_string = "run.timeout")]
    RunTimeout,
    #[strum(to_string = "key.blocked")]
    KeyBlocked,
    #[strum(to_string = "schedule.skipped")]
    ScheduleSkipped,
    #[strum(to_string = "schedule.blocked")]
    ScheduleBlocked,
    #[strum(to_string = "node.lost")]
    NodeLost,
    #[strum(to_string = "store.failover")]
    Failover,
    #[strum(to_string = "operator.{0}")]
    Operator(&'static str),
}
