//! What operators do to runs.

use std::collections::HashMap;

use tidegate_defs::{EventKind, Json, Name, Time, USUAL_PRIORITY};

use super::Turn;
use crate::state::{Packed, Status};
use crate::{Action, Fact, Finished, Phase, Progress, Refusal, RunId, RunState, Submission, Ticket, Verdict};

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
        assert!(self.has_changed_no_run(), "an action must be the first input of its turn");
        let mut seen = hashbrown::HashSet::new();
        let results: Vec<_> = (runs.iter())
            .map(|run| {
                if seen.insert(*run) {
                    self.act_on(*run, action, only, history.remove(run), user)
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

    fn is_async(&self, job: &Name) -> bool {
        self.state.definitions.definitions.jobs.get(job).is_some_and(|job| job.terms.is_async)
    }

    fn act_on(
        &mut self,
        run: RunId,
        action: Action,
        only: &[RunState],
        past: Option<Finished>,
        user: &Name,
    ) -> Result<bool, Refusal> {
        let live = self.state.tickets.get(run).copied();
        let (state, ticket, unchecked) = match (live, past) {
            (Some(packed), _) => (packed.status.state(), self.state.unpack(&packed), None),
            (None, Some(past)) => (past.state, past.ticket, past.is_unchecked.then_some(past.input)),
            (None, None) => return Err(Refusal::NoSuchRun(run)),
        };
        // What an `async` run lingers in may be the very slot that its next attempt waits for.
        let may_vouch = state.is_final() || state != RunState::Held && self.is_async(&ticket.job);
        if action == Action::Release && only.is_empty() && may_vouch && self.end_lingers(run) {
            return Ok(true);
        }
        let has_moved_on = !only.is_empty() && !only.contains(&state);
        if has_moved_on || ticket.progress.phase == Phase::Cancelling && action == Action::Cancel {
            return Ok(false);
        } else if action == Action::Replay && super::intake::is_unreadable(&ticket.user) {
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
            Action::Replay if let Some(input) = unchecked => {
                self.check_and_replay(run, state, ticket, input, user)?
            }
            Action::Replay => self.replay(run, state, ticket),
        }
        Ok(true)
    }

    pub(super) fn set_phase(&mut self, run: RunId, ticket: &Packed, phase: Phase) {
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

    /// A run's key, cost and priority never change, so if its job gives it others, a new run takes its place.
    fn check_and_replay(
        &mut self,
        run: RunId,
        was: RunState,
        ticket: Ticket,
        input: Option<Json>,
        user: &Name,
    ) -> Result<(), Refusal> {
        if was != RunState::Failed {
            return Err(Refusal::Invalid(format!("run {run} has been discarded, or submitted anew already")));
        }
        let too_much =
            || Refusal::Invalid(format!("run {run} is past what one call can check; replay it by its id"));
        let input = input.ok_or_else(too_much)?;
        let state = &*self.state;
        let has_template =
            state.definitions.definitions.jobs.get(&ticket.job).is_some_and(|job| job.has_key_template());
        let key = Some(ticket.key.clone()).filter(|key| !has_template && !key.is_empty());
        let priority = Some(ticket.priority).filter(|priority| *priority != USUAL_PRIORITY);
        let submission =
            Submission { job: ticket.job.clone(), input, key, priority, ..Submission::default() };
        let prepared = submission.prepare(&state.definitions)?;
        if prepared.placed.key == ticket.key
            && (prepared.placed.cost, prepared.priority) == (ticket.cost, ticket.priority)
        {
            self.replay(run, was, ticket);
            return Ok(());
        }
        let new = RunId(state.head.last_run + 1);
        self.add(new, prepared, &ticket.user);
        self.audit(
            EventKind::Replay,
            format!("run/{run}"),
            user,
            format!("run {run} is submitted anew, as run {new}"),
        );
        self.decide(Fact::Discarded { run, job: ticket.job });
        Ok(())
    }

    pub(super) fn replay(&mut self, run: RunId, was: RunState, ticket: Ticket) {
        // Only a run that held its line keeps its place: the lines of the others have moved on.
        let order = self.state.tickets.get(run).map_or(self.now().steady, |blocking| blocking.order);
        let progress = Progress { attempts: ticket.progress.attempts, ..Progress::default() };
        let ticket = Ticket { order, expires_at: Time::NEVER, progress, ..ticket };
        self.decide(Fact::Replayed { run, was, ticket });
    }
}
