//! What operators do to runs.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tidegate_defs::{EventKind, Name, Time};

use super::Turn;
use crate::state::{Packed, Status};
use crate::{Fact, Phase, Progress, RecordId, Refusal, RunId, RunState, Ticket};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Cancel,
    Hold,
    Release,
    Replay,
    Discard,
}

impl Action {
    /// The states that it changes.
    pub fn applies_to(self) -> &'static [RunState] {
        use RunState::{Cancelled, Expired, Failed, Held, Running, Scheduled, Waiting};
        match self {
            Self::Cancel => &[Scheduled, Waiting, Held, Running],
            Self::Hold => &[Scheduled, Waiting],
            Self::Release => &[Held],
            Self::Replay => &[Failed, Cancelled, Expired],
            Self::Discard => &[Failed],
        }
    }

    /// The states that it changes when runs are chosen by job, and no state is named.
    pub fn usual_states(self) -> &'static [RunState] {
        if self == Self::Replay { &[RunState::Failed] } else { self.applies_to() }
    }

    /// Whether a run in this state is as the action would leave it, so that a repeat is no error.
    fn is_done(self, state: RunState) -> bool {
        match self {
            Self::Cancel | Self::Discard => state == RunState::Cancelled,
            Self::Hold => state == RunState::Held,
            Self::Release => !state.is_final(),
            Self::Replay => false,
        }
    }

    fn event(self) -> EventKind {
        match self {
            Self::Cancel => EventKind::Cancel,
            Self::Hold => EventKind::Hold,
            Self::Release => EventKind::Release,
            Self::Replay => EventKind::Replay,
            Self::Discard => EventKind::Discard,
        }
    }

    pub(crate) fn hint(self, state: RunState) -> &'static str {
        match (self, state) {
            (Self::Cancel, RunState::Failed) => "; discard it instead",
            (Self::Discard, _) if !state.is_final() => "; cancel it instead",
            (Self::Replay, RunState::Succeeded) => "; submit a new run instead",
            _ => "",
        }
    }
}

/// A run from the history, fetched because an action names it.
#[derive(Debug, Clone)]
pub struct Finished {
    pub state: RunState,
    pub ticket: Ticket,
}

impl Turn<'_> {
    /// Gives, for each run, whether it changed. If `only` lists states, runs in others are left alone.
    ///
    /// `history` is from before the turn, so this must be the turn's first input, and called once.
    pub fn act(
        &mut self,
        action: Action,
        runs: &[RunId],
        only: &[RunState],
        mut history: HashMap<RunId, Finished>,
        user: &Name,
    ) -> Vec<Result<bool, Refusal>> {
        assert!(self.facts.is_empty(), "an action must be the first input of its turn");
        let mut seen = hashbrown::HashSet::new();
        let results: Vec<_> = (runs.iter())
            .map(|run| {
                if seen.insert(*run) {
                    self.act_on(*run, action, only, history.remove(run))
                } else {
                    Ok(false)
                }
            })
            .collect();
        let changed: Vec<&RunId> =
            runs.iter().zip(&results).filter(|(_, done)| **done == Ok(true)).map(|(run, _)| run).collect();
        match changed[..] {
            [] => {}
            [run] => {
                self.audit(action.event(), format!("run/{run}"), user, format!("{action} of run {run}"));
                self.events.last_mut().expect("just added").run = Some(*run);
            }
            [first, .., last] => {
                let message = format!("{action} of {} runs, from {first} to {last}", changed.len());
                self.audit(action.event(), "runs", user, message);
            }
        }
        results
    }

    /// The operator knows that the run's earlier attempts have stopped.
    fn end_lingers(&mut self, run: RunId) -> bool {
        let tokens: Vec<_> =
            self.state.lingers.iter().map(|(token, _)| *token).filter(|token| token.run == run).collect();
        tokens.iter().for_each(|token| self.decide(Fact::Removed(RecordId::Linger(*token))));
        !tokens.is_empty()
    }

    fn act_on(
        &mut self,
        run: RunId,
        action: Action,
        only: &[RunState],
        past: Option<Finished>,
    ) -> Result<bool, Refusal> {
        let live = self.state.tickets.get(run).copied();
        let (state, ticket) = match (live, past) {
            (Some(packed), _) => (packed.status.state(), self.state.unpack(&packed)),
            (None, Some(past)) => (past.state, past.ticket),
            (None, None) => return Err(Refusal::NoSuchRun(run)),
        };
        if action == Action::Release && only.is_empty() && state.is_final() && self.end_lingers(run) {
            return Ok(true);
        }
        let has_moved_on = !only.is_empty() && !only.contains(&state);
        if has_moved_on || ticket.progress.phase == Phase::Cancelling && action == Action::Cancel {
            return Ok(false);
        } else if !action.applies_to().contains(&state) {
            return if action.is_done(state) {
                Ok(false)
            } else {
                Err(Refusal::WrongState { run, action, state })
            };
        }
        let update =
            |phase| Fact::Updated { run, progress: Progress { phase, ..ticket.progress }, ending: None };
        match action {
            Action::Cancel if state == RunState::Running => self.decide(update(Phase::Cancelling)),
            Action::Cancel => self.finish_unstarted(run, RunState::Cancelled),
            Action::Hold => self.decide(update(Phase::Held)),
            Action::Release => self.decide(update(Phase::Open)),
            Action::Discard => self.decide(Fact::Discarded { run, job: ticket.job }),
            Action::Replay => {
                // Only a run that held its line keeps its place: the lines of the others have moved on.
                let held_its_line = matches!(live, Some(Packed { status: Status::Blocking, .. }));
                let order = if held_its_line { ticket.order } else { self.now().steady };
                let progress = Progress { attempts: ticket.progress.attempts, ..Progress::default() };
                let ticket = Ticket { order, expires_at: Time::NEVER, progress, ..ticket };
                self.decide(Fact::Replayed { run, was: state, ticket });
            }
        }
        Ok(true)
    }
}
