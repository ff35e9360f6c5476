//! Pause, resume and stop.

use tidegate_defs::{EventKind, Key, Name, Target, TargetKind, Time, check_name};

use super::Turn;
use crate::state::{Packed, Status};
use crate::{Fact, Pause, Phase, Progress, Record, RecordId, Refusal, RunId, Trip};

impl Turn<'_> {
    pub fn pause(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        if self.set_pause(target, user)? {
            self.audit(EventKind::Pause, target, user, format!("{} is paused", target.in_words()));
        }
        Ok(())
    }

    /// Pauses, and asks the attempts in flight to stop. With `force`, they and requests are ended.
    pub fn stop(&mut self, target: &Target, force: bool, user: &Name) -> Result<(), Refusal> {
        let is_new = self.set_pause(target, user)?;
        let runs: Vec<RunId> = self.state.attempts_under(target).collect();
        let before = self.facts.len();
        for &run in &runs {
            let ticket = *self.state.tickets.get(run).expect("an attempt has a ticket");
            // Nothing can ask a remote system to stop, and a held run begins no step anyway.
            if matches!(ticket.phase, Phase::Open | Phase::Deferred | Phase::Overdue) {
                self.set_phase(run, &ticket, Phase::Stopping);
            }
        }
        if force {
            self.decide(Fact::Forced(target.clone()));
        }
        if is_new || self.facts.len() > before {
            let has_steps = |run: &RunId| self.state.graphs.open.get(run).is_some();
            let how = match force {
                true => "ended by force",
                false if runs.iter().any(has_steps) => {
                    "asked to stop, those with steps once their steps have ended"
                }
                false => "asked to stop",
            };
            let message = format!(
                "{} is paused, and its attempts in flight ({}) are {how}",
                target.in_words(),
                runs.len()
            );
            self.audit(EventKind::Stop, target, user, message);
        }
        Ok(())
    }

    /// Also closes its breakers, clears their samples, and ends the deferrals that have closed it.
    pub fn resume(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        let is_paused = self.is_paused(target)?;
        let Some(id) = self.state.catalog.find_gate(target) else { return Ok(()) };
        let (state, gate) = (&*self.state, &self.state.catalog[id]);
        let mut closed: Vec<_> =
            gate.closed_keys.keys().cloned().map(Some).chain(gate.closed_until.map(|_| None)).collect();
        closed.sort();
        let keys = gate.health.key_trips.keys().map(Some).chain([None]);
        let mut trips: Vec<(Option<Key>, Trip)> =
            keys.filter_map(|key| Some((key.cloned(), gate.trip(key)?.clone()))).collect();
        trips.sort_by(|left, right| left.0.cmp(&right.0));
        let mut facts = Vec::new();
        if !closed.is_empty() || !trips.is_empty() {
            let is_deferred = |ticket: &Packed| {
                (ticket.phase, ticket.status) == (Phase::Deferred, Status::Retrying)
                    && state.catalog[ticket.job].gates.contains(&id)
            };
            for (run, ticket) in state.tickets.range(0..=u64::MAX).filter(|(_, ticket)| is_deferred(ticket)) {
                let progress = Progress { not_before: Time::ZERO, ..ticket.progress() };
                facts.push(Fact::Updated { run, progress, ending: None });
            }
        }
        facts.extend(closed.into_iter().map(|key| Fact::Removed(RecordId::Closure(target.clone(), key))));
        facts.extend(is_paused.then(|| Fact::Removed(RecordId::Pause(target.clone()))));
        self.audit(EventKind::Resume, target, user, format!("{} is resumed", target.in_words()));
        trips
            .into_iter()
            .for_each(|(key, trip)| self.end_trip(id, key, &trip, &format!("{user} resumed it")));
        facts.into_iter().chain([Fact::Cleared(target.clone())]).for_each(|fact| self.decide(fact));
        Ok(())
    }

    /// False if it was paused already.
    fn set_pause(&mut self, target: &Target, user: &Name) -> Result<bool, Refusal> {
        let is_new = !self.is_paused(target)?;
        if is_new {
            self.decide(Fact::Put(Record::Pause(
                target.clone(),
                Pause { by: user.clone(), at: self.now().wall },
            )));
        }
        Ok(is_new)
    }

    fn is_paused(&self, target: &Target) -> Result<bool, Refusal> {
        match target.kind {
            // One that has yet to start can be paused.
            TargetKind::Node => {
                check_name(&target.name).map_err(|mistake| Refusal::Invalid(mistake.to_string()))?
            }
            kind if kind > TargetKind::Node => {
                return Err(Refusal::Invalid(format!("{} can't be paused", target.in_words())));
            }
            _ if self.state.exists(target) => {}
            _ => return Err(Refusal::undefined(target.clone(), &self.state.definitions.definitions)),
        }
        Ok(self.state.pause_of(target).is_some())
    }
}
