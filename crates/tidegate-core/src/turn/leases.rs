//! What time does to an attempt: its timeout, a remote worker's lease, and a handler that won't stop.

use tidegate_defs::{EventKind, OnTimeout, Target, Terms, Work, show_duration};

use super::Turn;
use crate::state::Packed;
use crate::{Event, Fact, Phase, Report, RunId, Token, Verdict};

/// Told to a worker whose attempts are never counted as lost.
pub const ENDLESS_LEASE: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

impl Turn<'_> {
    /// Extends the leases of those attempts that are still in flight.
    pub fn renew(&mut self, holding: &[Token]) {
        let runs: Vec<RunId> =
            holding.iter().filter(|token| self.state.holds(token)).map(|token| token.run).collect();
        if !runs.is_empty() {
            self.decide(Fact::Renewed(runs));
        }
    }

    pub(super) fn judge_lease(&mut self, run: RunId) {
        let (now, listening_since) = (self.now().steady, self.state.listening_since);
        let Some(attempt) = self.state.attempts.get(&run) else { return };
        if attempt.is_unremarked && attempt.timeout_at().is_some_and(|at| at <= now) {
            return self.mark_overdue(run);
        } else if attempt.is_awaiting && attempt.forced.is_some() {
            return self.abandon(run, Verdict::Stopped);
        } else if attempt.is_awaiting && attempt.stop_at().is_some_and(|at| at <= now) {
            return self.abandon(run, Verdict::TimedOut);
        } else if attempt.is_awaiting || attempt.grant.is_graph {
            return self.state.arm_lease(run);
        }
        let (token, grant) = (attempt.token, attempt.grant.clone());
        let Some(worker) = &grant.worker else { return self.judge_handler(run) };
        let (terms, lease_end) = (&grant.terms, attempt.lease_end(listening_since));
        let (report, until) = if lease_end.is_some_and(|end| end <= now) {
            let silence = show_duration(terms.lost_after.unwrap_or_default());
            (
                Report::new(token, Verdict::Lost).saying(format!("worker {worker} was silent for {silence}")),
                now,
            )
        } else if attempt.given_up_at(listening_since).is_some_and(|at| at <= now) {
            let verdict = if attempt.cancelled.or(attempt.forced).is_some() {
                Verdict::Stopped
            } else {
                Verdict::TimedOut
            };
            let message = match attempt.forced {
                Some(_) => format!("taken from worker {worker} by force"),
                None => format!("worker {worker} did not stop within {}", show_duration(terms.stop_grace)),
            };
            // It may not have heard yet, and may go on for as long as its lease.
            (Report::new(token, verdict).saying(message), lease_end.unwrap_or(now + ENDLESS_LEASE))
        } else {
            return self.state.arm_lease(run);
        };
        let until = until.max(now + terms.linger);
        self.end_attempt(report, grant, Some(until));
    }

    fn mark_overdue(&mut self, run: RunId) {
        let ticket = *self.state.tickets.get(run).expect("an attempt has a ticket");
        let terms = self.state.attempts.get(&run).expect("it was just judged").grant.terms.clone();
        self.announce_timeout(run, &ticket, &terms);
        let phase = if ticket.phase == Phase::Awaiting { Phase::AwaitingLate } else { Phase::Overdue };
        self.set_phase(run, &ticket, phase);
    }

    pub(super) fn announce_timeout(&mut self, run: RunId, ticket: &Packed, terms: &Terms) {
        let (attempt, timeout) = (ticket.attempts + 1, show_duration(terms.timeout.unwrap_or_default()));
        let then = if terms.on_timeout == OnTimeout::Notify { ", and goes on" } else { "" };
        let message = format!("attempt {attempt} of run {run} timed out after {timeout}{then}");
        self.events.push(self.event_of_run(EventKind::RunTimeout, run, ticket, message));
    }

    /// A handler that blocks its thread can be ended only with its process.
    fn judge_handler(&mut self, run: RunId) {
        let (state, now) = (&*self.state, self.now().steady);
        let attempt = state.attempts.get(&run).expect("it was just judged");
        if attempt.stuck_at(state.listening_since).is_none_or(|at| at > now) {
            return self.state.arm_lease(run);
        }
        let (job, node) = (&state.catalog[attempt.hold.job], &state.host.own.capacity.name);
        let is_handler = job.definition.as_ref().is_none_or(|job| matches!(job.work, Work::Worker));
        if state.is_here(attempt) && is_handler && !attempt.grant.is_process && !state.host.must_restart {
            let message = format!("node {node} restarts, since run {run} of job {} won't stop", job.name);
            let event = Event::new(EventKind::NodeRestarting, Target::job(job.name.clone()), message);
            self.events.push(Event { run: Some(run), ..event });
            (self.state.host.must_restart, self.state.host.draining) = (true, true);
        }
    }
}
