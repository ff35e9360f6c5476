//! The types of Tidegate's events, and choosing among them.

use strum::VariantNames;

use crate::{Mistake, nearest};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum EventKind {
    #[strum(serialize = "run.failed")]
    RunFailed,
    #[strum(serialize = "run.expired")]
    RunExpired,
    #[strum(serialize = "run.timeout")]
    RunTimeout,
    #[strum(serialize = "run.finished_late")]
    RunFinishedLate,
    #[strum(serialize = "gate.blocked")]
    GateBlocked,
    #[strum(serialize = "gate.reopened")]
    GateReopened,
    #[strum(serialize = "key.blocked")]
    KeyBlocked,
    #[strum(serialize = "key.reopened")]
    KeyReopened,
    #[strum(serialize = "rate.above")]
    RateAbove,
    #[strum(serialize = "rate.below")]
    RateBelow,
    #[strum(serialize = "limit.ended")]
    LimitEnded,
    #[strum(serialize = "schedule.skipped")]
    ScheduleSkipped,
    #[strum(serialize = "schedule.blocked")]
    ScheduleBlocked,
    #[strum(serialize = "schedule.overdue")]
    ScheduleOverdue,
    #[strum(serialize = "calendar.ended")]
    CalendarEnded,
    #[strum(serialize = "connection.down")]
    ConnectionDown,
    #[strum(serialize = "connection.up")]
    ConnectionUp,
    #[strum(serialize = "source.failing")]
    SourceFailing,
    #[strum(serialize = "source.recovered")]
    SourceRecovered,
    #[strum(serialize = "node.lost")]
    NodeLost,
    #[strum(serialize = "node.restarting")]
    NodeRestarting,
    #[strum(serialize = "store.failover")]
    Failover,
    #[strum(serialize = "operator.apply")]
    Apply,
    #[strum(serialize = "operator.backup")]
    Backup,
    #[strum(serialize = "operator.cancel")]
    Cancel,
    #[strum(serialize = "operator.hold")]
    Hold,
    #[strum(serialize = "operator.release")]
    Release,
    #[strum(serialize = "operator.replay")]
    Replay,
    #[strum(serialize = "operator.discard")]
    Discard,
    #[strum(serialize = "operator.retry")]
    Retry,
    #[strum(serialize = "operator.pause")]
    Pause,
    #[strum(serialize = "operator.resume")]
    Resume,
    #[strum(serialize = "operator.stop")]
    Stop,
    #[strum(serialize = "operator.limit")]
    Limit,
    #[strum(serialize = "operator.policy_set")]
    PolicySet,
    #[strum(serialize = "operator.policy_delete")]
    PolicyDelete,
    #[strum(serialize = "operator.policy_attach")]
    PolicyAttach,
    #[strum(serialize = "operator.policy_detach")]
    PolicyDetach,
    #[strum(serialize = "operator.schedule_set")]
    ScheduleSet,
    #[strum(serialize = "operator.schedule_delete")]
    ScheduleDelete,
    #[strum(serialize = "operator.token_create")]
    TokenCreate,
    #[strum(serialize = "operator.token_revoke")]
    TokenRevoke,
}

/// Each pattern is a whole word, or its start and a `*`. An empty list admits anything.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventFilter {
    pub types: Vec<String>,
    pub subjects: Vec<String>,
}

impl EventFilter {
    pub fn admits(&self, kind: &str, subject: &str) -> bool {
        let any = |patterns: &[String], word| {
            patterns.is_empty() || patterns.iter().any(|each| matches(each, word))
        };
        any(&self.types, kind) && any(&self.subjects, subject)
    }

    /// A misspelt type would never match, and nobody would be told.
    pub fn read_type(text: &str) -> Result<String, Mistake> {
        let pattern = text.trim().to_lowercase();
        if EventKind::VARIANTS.iter().any(|kind| matches(&pattern, kind)) {
            return Ok(pattern);
        }
        let fix = match nearest(&pattern, EventKind::VARIANTS.iter().copied()) {
            Some(kind) => format!("did you mean \"{kind}\"?"),
            None => "write one like \"run.failed\", \"gate.*\" or \"*\"".into(),
        };
        Err(Mistake::new(format!("no event has the type {text:?}"), fix))
    }

    pub fn read_subject(text: &str) -> Result<String, Mistake> {
        let text = text.trim();
        let is_bare = ["definitions", "store", "runs"].contains(&text) || text.ends_with('*');
        match text.split_once('/') {
            Some((kind, name)) => Ok(format!("{}/{name}", kind.to_lowercase())),
            None if is_bare => Ok(text.into()),
            None => Err(Mistake::new(
                format!("{text:?} does not say what it is"),
                "write a subject like \"gate/erp\" or \"job/sync-*\"",
            )),
        }
    }
}

fn matches(pattern: &str, word: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == word, |start| word.starts_with(start))
}
