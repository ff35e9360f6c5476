//! What operators do to runs.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tidegate_defs::{EventKind, Name, Time};

use super::Turn;
use crate::state::{Packed, Status};
use crate::{Fact, Phase, Progress, Refusal, RunId, RunState, Ticket, Verdict};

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
    pub fn usual_states(self) -> &'static [RunState] {
        if self == Self::Replay { &[RunState::Failed] } else { self.applies_to() }
    }

    /// Whether a run in this state is as the action would leave it, so that a repeat is no error.
    fn is_done(self, state: RunState) -> bool {
        match self {
            Self::Cancel | Self::Discard => state == RunState::Cancelled,
            Self::Hold => state == RunState::Held,
            Self::Release => !state.is_final(),
            Self::Retry => matches!(state, RunState::Waiting | RunState::Running),
            Self::Replay => false,
        }
    }

    fn event(self) -> EventKind {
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
        tokens.iter().for_each(|token| self.end_linger(*token));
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
        } else if action == Action::Replay
            && ticket.user.starts_with("source/")
            && ticket.user.ends_with(super::intake::UNREADABLE)
        {
            return Err(Refusal::Invalid(format!(
                "run {run} only keeps what could not be read; send that again, corrected, and discard the run"
            )));
        } else if action == Action::Hold && live.is_some() && self.hold(run) {
            return Ok(true);
        } else if !action.applies_to().contains(&state) {
            return if action.is_done(state) {
                Ok(false)
            } else {
                Err(Refusal::WrongState { run, action, state })
            };
        }
        match action {
            Action::Cancel => self.cancel(run),
            Action::Hold => unreachable!("it has been held"),
            Action::Release => self.release(run),
            // It is not due yet, and that is no pause.
            Action::Retry if ticket.progress.attempts == 0 => return Ok(false),
            Action::Retry => {
                let progress = Progress { not_before: self.now().wall, ..ticket.progress };
                self.decide(Fact::Updated { run, progress, ending: None });
            }
            Action::Discard => self.decide(Fact::Discarded { run, job: ticket.job }),
            Action::Replay => self.replay(run, state, ticket),
        }
        Ok(true)
    }

    fn set_phase(&mut self, run: RunId, ticket: &Packed, phase: Phase) {
        self.decide(Fact::Updated { run, progress: Progress { phase, ..ticket.progress() }, ending: None });
    }

    /// Does nothing to a run that is cancelling, or has finished.
    pub(super) fn cancel(&mut self, run: RunId) {
        match self.state.tickets.get(run).copied() {
            Some(ticket) if ticket.status.is_pending() => self.finish_unstarted(run, RunState::Cancelled),
            Some(ticket) if ticket.status.has_attempt() && ticket.phase != Phase::Cancelling => {
                self.set_phase(run, &ticket, Phase::Cancelling);
                if ticket.status == Status::Awaiting {
                    self.abandon(run, Verdict::Stopped);
                }
            }
            _ => {}
        }
    }

    /// False for a run that can't be held. One with steps can be, between them.
    pub(super) fn hold(&mut self, run: RunId) -> bool {
        let Some(&ticket) = self.state.tickets.get(run) else { return false };
        let can_be_held = match self.state.attempts.get(&run) {
            Some(attempt) => {
                attempt.grant.is_graph
                    && ticket.status == Status::Running
                    && attempt.stop_at().is_none_or(|at| at > self.now().steady)
            }
            None => Action::Hold.applies_to().contains(&ticket.status.state()),
        };
        if can_be_held {
            self.set_phase(run, &ticket, Phase::Held);
        }
        can_be_held
    }

    pub(super) fn replay(&mut self, run: RunId, was: RunState, ticket: Ticket) {
        // Only a run that held its line keeps its place: the lines of the others have moved on.
        let order = self.state.tickets.get(run).map_or(self.now().steady, |blocking| blocking.order);
        let progress = Progress { attempts: ticket.progress.attempts, ..Progress::default() };
        let ticket = Ticket { order, expires_at: Time::NEVER, progress, ..ticket };
        self.decide(Fact::Replayed { run, was, ticket });
    }
}
