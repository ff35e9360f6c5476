//! The leases of remote workers.

use tidegate_defs::show_duration;

use super::Turn;
use crate::{Fact, Report, RunId, Token, Verdict};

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
        let (token, grant) = (attempt.token, attempt.grant.clone());
        let (terms, worker) = (&grant.terms, grant.worker.as_deref().unwrap_or_default());
        let lease_end = attempt.lease_end(listening_since);
        let (report, until) = if lease_end.is_some_and(|end| end <= now) {
            let silence = show_duration(terms.lost_after.unwrap_or_default());
            (
                Report::new(token, Verdict::Lost).saying(format!("worker {worker} was silent for {silence}")),
                now,
            )
        } else if attempt.forced_at(listening_since).is_some_and(|at| at <= now) {
            let verdict = if attempt.cancelled.is_some() { Verdict::Stopped } else { Verdict::TimedOut };
            let message = format!("worker {worker} did not stop within {}", show_duration(terms.stop_grace));
            // It may not have heard yet, and may go on for as long as its lease.
            (Report::new(token, verdict).saying(message), lease_end.unwrap_or(now + ENDLESS_LEASE))
        } else {
            if attempt.stop_at().is_some_and(|at| at <= now) {
                self.state.outbox.stops.push(token);
            }
            return self.state.arm_lease(run);
        };
        let until = until.max(now + terms.linger);
        self.end_attempt(report, grant, Some(until));
    }
}
