//! When an attempt in flight must stop, and when it counts as lost.

use std::time::Duration;

use tidegate_defs::OnTimeout;

use super::{Attempt, State};
use crate::{Phase, RunId, Steady, Urgency};

/// How long a handler has, once it has been forced, before it counts as stuck.
const TIME_TO_END: Duration = Duration::from_secs(2);

impl Attempt {
    pub(crate) fn timeout_at(&self) -> Option<Steady> {
        self.grant
            .terms
            .timeout
            .filter(|_| !self.is_held)
            .map(|timeout| self.released.unwrap_or(self.grant.started.steady) + timeout)
    }

    /// From when its holder has `stop_grace` to stop.
    pub(crate) fn stop_at(&self) -> Option<Steady> {
        let timeout = self.timeout_at().filter(|_| self.grant.terms.on_timeout != OnTimeout::Notify);
        timeout.into_iter().chain(self.cancelled).min()
    }

    /// When a handler that is still running is reason to restart its node.
    pub(crate) fn stuck_at(&self, listening_since: Steady) -> Option<Steady> {
        let terms = &self.grant.terms;
        let timeout = self.timeout_at().filter(|_| terms.on_timeout == OnTimeout::Restart);
        timeout
            .map(|at| at + terms.stop_grace)
            .into_iter()
            .chain(self.forced)
            .min()
            .map(|at| at.max(listening_since) + TIME_TO_END)
    }

    pub(crate) fn lease_end(&self, listening_since: Steady) -> Option<Steady> {
        self.grant.terms.lost_after.map(|lease| self.renewed.max(listening_since) + lease)
    }

    /// A worker can't be told to stop while nobody listens, so its grace starts no earlier.
    pub(crate) fn given_up_at(&self, listening_since: Steady) -> Option<Steady> {
        self.forced.or(self.stop_at().map(|asked| asked.max(listening_since) + self.grant.terms.stop_grace))
    }
}

impl State {
    /// What the phase of its run means to an attempt in flight.
    pub(super) fn enter_phase(&mut self, run: RunId, phase: Phase) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        attempt.is_overdue |= matches!(phase, Phase::Overdue | Phase::AwaitingLate);
        attempt.is_unremarked &= !attempt.is_overdue && phase != Phase::Cancelling;
        // Marking it as overdue would take the place of either phase.
        let only_notifies = attempt.grant.is_graph && attempt.grant.terms.on_timeout == OnTimeout::Notify;
        attempt.is_held = phase == Phase::Held || phase == Phase::Stopping && only_notifies;
        match phase {
            Phase::Awaiting | Phase::AwaitingLate => {
                let had_slot = attempt.is_in_node().then(|| attempt.grant.clone());
                attempt.is_awaiting = true;
                had_slot.inspect(|grant| self.unload(grant));
                self.arm_lease(run);
            }
            Phase::Cancelling => {
                attempt.cancelled.get_or_insert(self.now.steady);
                self.tell_to_stop(run, Urgency::Insist);
            }
            Phase::Overdue if attempt.stop_at().is_some() => self.tell_to_stop(run, Urgency::Insist),
            Phase::Stopping => self.tell_to_stop(run, Urgency::Ask),
            _ => self.arm_lease(run),
        }
    }

    pub(super) fn tell_to_stop(&mut self, run: RunId, urgency: Urgency) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        attempt.is_asked = true;
        attempt.forced = attempt.forced.or((urgency == Urgency::Force).then_some(self.now.steady));
        self.outbox.stops.push((attempt.token, urgency));
        self.arm_lease(run);
    }

    /// Sets an attempt's alarm to the next time that something could end or stop it.
    pub(crate) fn arm_lease(&mut self, run: RunId) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        let ends = match attempt.grant.worker {
            _ if attempt.is_awaiting => [attempt.stop_at(), attempt.forced],
            _ if attempt.grant.is_graph => [None; 2],
            Some(_) => [attempt.lease_end(self.listening_since), attempt.given_up_at(self.listening_since)],
            None => [
                attempt
                    .stuck_at(self.listening_since)
                    .filter(|_| attempt.grant.node == self.host.own.capacity.node),
                None,
            ],
        };
        let next =
            ends.into_iter().flatten().chain(attempt.timeout_at().filter(|_| attempt.is_unremarked)).min();
        std::mem::replace(&mut attempt.alarm, next).inspect(|at| self.alarms.leases.unset(*at, run));
        next.inspect(|at| self.alarms.leases.set(*at, run));
    }
}
