//! What operators can do to runs, and to which.

use serde::{Deserialize, Serialize};
use tidegate_defs::{EventKind, Json};

use crate::{RunState, Ticket};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Cancel,
    Hold,
    Release,
    /// Ends the pause before a run's next attempt.
    Retry,
    Replay,
    Discard,
}

impl Action {
    /// The states that it changes.
    pub fn applies_to(self) -> &'static [RunState] {
        use RunState::{Awaiting, Cancelled, Expired, Failed, Held, Running, Scheduled, Waiting};
        match self {
            Self::Cancel => &[Scheduled, Waiting, Held, Running, Awaiting],
            Self::Hold => &[Scheduled, Waiting],
            Self::Release => &[Held],
            Self::Retry => &[Scheduled],
            Self::Replay => &[Failed, Cancelled, Expired],
            Self::Discard => &[Failed],
        }
    }

    /// The states that it changes when runs are chosen by job, and no state is named.
    pub fn usual_states(self, has_steps: bool) -> &'static [RunState] {
        match self {
            Self::Replay => &[RunState::Failed],
            // It can be held between two steps.
            Self::Hold if has_steps => &[RunState::Scheduled, RunState::Waiting, RunState::Running],
            _ => self.applies_to(),
        }
    }

    /// Whether a run in this state is as the action would leave it, so that a repeat is no error.
    pub(crate) fn is_done(self, state: RunState) -> bool {
        match self {
            Self::Cancel | Self::Discard => state == RunState::Cancelled,
            Self::Hold => state == RunState::Held,
            Self::Release => !state.is_final(),
            Self::Retry => matches!(state, RunState::Waiting | RunState::Running),
            Self::Replay => false,
        }
    }

    pub(crate) fn event(self) -> EventKind {
        match self {
            Self::Cancel => EventKind::Cancel,
            Self::Hold => EventKind::Hold,
            Self::Release => EventKind::Release,
            Self::Retry => EventKind::Retry,
            Self::Replay => EventKind::Replay,
            Self::Discard => EventKind::Discard,
        }
    }

    pub(crate) fn hint(self, state: RunState) -> &'static str {
        match (self, state) {
            (Self::Cancel, RunState::Failed) => "; discard it instead",
            (Self::Discard, _) if !state.is_final() => "; cancel it instead",
            (Self::Replay, RunState::Succeeded) => "; submit a new run instead",
            (Self::Replay, RunState::Scheduled) => "; to end a pause between attempts, use retry",
            (Self::Retry, RunState::Failed) => "; replay it instead",
            _ => "",
        }
    }
}

/// A run from the history, fetched because an action names it.
#[derive(Debug, Clone)]
pub struct Finished {
    pub state: RunState,
    pub ticket: Ticket,
    /// It has never been checked against its job.
    pub is_unchecked: bool,
    /// Only of such a run, and only of so many in one turn.
    pub input: Option<Json>,
}
