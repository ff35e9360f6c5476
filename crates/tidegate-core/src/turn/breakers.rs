//! Opening and closing breakers, and the other things that a gate notices by itself.

use std::time::Duration;

use tidegate_defs::{EventKind, Key, Terms, show_duration};

use super::Turn;
use crate::ids::GateId;
use crate::state::{Finding, Packed, Status};
use crate::{Event, Fact, Grant, Phase, Progress, Record, RecordId, RunId, Sample, Trip, Verdict};

/// Runs whose probes failed become due this far apart, and after any that has not been tried. So
/// some runs that always fail can't keep a breaker open.
const PROBE_SPACING: Duration = Duration::from_millis(20);
const PROBES_REMEMBERED: usize = 32;

/// What an open breaker means for an attempt that has failed.
pub(super) struct Excuse {
    /// For a probe, how long until it may be tried again.
    pub(super) pause: Option<Duration>,
}

impl Turn<'_> {
    /// Tells the attempt's breakers how it went. A failure uses no attempt while one of them is open.
    pub(super) fn sample(
        &mut self,
        run: RunId,
        ticket: &Packed,
        verdict: Verdict,
        grant: &Grant,
        is_overdue: bool,
    ) -> Option<Excuse> {
        let (now, began) = (self.now().steady, grant.started.steady);
        let has_failed = match verdict {
            Verdict::Succeeded | Verdict::Failed => Some(is_overdue),
            Verdict::Retry | Verdict::TimedOut => Some(true),
            Verdict::Deferred(_)
            | Verdict::Stopped
            | Verdict::Lost
            | Verdict::Undelivered
            | Verdict::Awaiting => None,
        };
        let sample = has_failed.map(|has_failed| Sample::new(now.since(began), has_failed));
        sample.inspect(|sample| self.decide(Fact::Sampled(run, *sample)));
        let (mut is_open, mut pause) = (false, None);
        for (id, key) in self.breakers_of(ticket) {
            let gate = &self.state.catalog[id];
            let breaker = *gate.limits.breaker_for(key.is_some()).expect("just listed");
            // Nothing but a probe starts while a breaker is open.
            match gate.trip(key.as_ref()).filter(|trip| trip.is_breaker()).cloned() {
                Some(trip) if began <= trip.since => {}
                Some(_) if sample.is_some_and(|sample| sample.is_healthy(&breaker)) => {
                    self.reopen(id, key.clone())
                }
                Some(trip) => {
                    pause =
                        pause.max(self.fail_probe(id, key.clone(), trip.probed(sample.is_some(), now), run))
                }
                None => {
                    let found = gate.health.judge(key.as_ref(), &breaker, &[], now);
                    found.into_iter().for_each(|trip| self.trip(id, key.clone(), trip));
                }
            }
            is_open |= self.state.catalog[id].has_open_breaker(key.as_ref());
        }
        (is_open && matches!(verdict, Verdict::Retry | Verdict::TimedOut)).then_some(Excuse { pause })
    }

    /// A run that starts through an open breaker is its probe.
    pub(super) fn note_probe(&mut self, ticket: &Packed, terms: &Terms) {
        for (id, key) in self.breakers_of(ticket) {
            let gate = &self.state.catalog[id];
            if let Some((trip, breaker)) = gate.trip(key.as_ref()).zip(gate.limits.breaker_for(key.is_some()))
            {
                let trip = trip.probing(breaker, terms.timeout, self.now().steady);
                self.put_trip(id, key, trip);
            }
        }
    }

    fn breakers_of(&self, ticket: &Packed) -> Vec<(GateId, Option<Key>)> {
        let (catalog, key) = (&self.state.catalog, self.state.keys.text(ticket.key));
        let all = catalog[ticket.job].gates.iter().flat_map(|id| [(*id, Some(key)), (*id, None)]);
        let set = all.filter(|(id, key)| catalog[*id].limits.breaker_for(key.is_some()).is_some());
        set.map(|(id, key)| (id, key.cloned())).collect()
    }

    /// Gives how long the run should wait.
    fn fail_probe(&mut self, id: GateId, key: Option<Key>, mut trip: Trip, run: RunId) -> Option<Duration> {
        let is_idle = |ticket: &Packed| matches!(ticket.status, Status::Waiting | Status::Retrying);
        trip.tried.retain(|tried| *tried != run && self.state.tickets.get(*tried).is_some_and(is_idle));
        trip.tried.drain(..trip.tried.len().saturating_sub(PROBES_REMEMBERED));
        let probe_at = trip.probe_at(&self.state.catalog[id].limits, key.is_some());
        let wait = probe_at.map(|at| at.since(self.now().steady)).filter(|wait| !wait.is_zero());
        for (place, (&run, wait)) in (1..).zip(trip.tried.iter().zip(wait.into_iter().cycle())) {
            let progress = self.state.tickets.get(run).expect("just kept").progress();
            let not_before = self.now().wall + wait + PROBE_SPACING * place;
            let progress = Progress { phase: Phase::Deferred, not_before, ..progress };
            self.decide(Fact::Updated { run, progress, ending: None });
        }
        trip.tried.push(run);
        let last = PROBE_SPACING * trip.tried.len() as u32;
        self.put_trip(id, key, trip);
        wait.map(|wait| wait + last)
    }

    pub(super) fn put_trip(&mut self, id: GateId, key: Option<Key>, trip: Trip) {
        self.decide(Fact::Put(Record::Trip(self.state.catalog[id].target.clone(), key, trip)));
    }

    pub(super) fn trip(&mut self, id: GateId, key: Option<Key>, trip: Trip) {
        let outlook = trip.outlook(&self.state.catalog[id].limits, key.is_some(), self.now().steady);
        let kind = if key.is_some() { EventKind::KeyBlocked } else { EventKind::GateBlocked };
        self.tell_of_gate(kind, id, key.as_ref(), &trip, format!("is blocked: {}; {outlook}", trip.detail));
        self.put_trip(id, key, trip);
    }

    pub(super) fn reopen(&mut self, id: GateId, key: Option<Key>) {
        let Some(trip) = self.state.catalog[id].trip(key.as_ref()).cloned() else { return };
        let how = if trip.is_breaker() { "a probe succeeded" } else { "enough requests have ended" };
        self.end_trip(id, key, &trip, how);
    }

    pub(super) fn end_trip(&mut self, id: GateId, key: Option<Key>, trip: &Trip, how: &str) {
        let state = format!(
            "is no longer blocked, after {}: {how}",
            show_duration(self.now().steady.since(trip.since))
        );
        let kind = if key.is_some() { EventKind::KeyReopened } else { EventKind::GateReopened };
        self.tell_of_gate(kind, id, key.as_ref(), trip, state);
        self.decide(Fact::Removed(RecordId::Trip(self.state.catalog[id].target.clone(), key)));
    }

    fn tell_of_gate(&mut self, kind: EventKind, id: GateId, key: Option<&Key>, trip: &Trip, state: String) {
        let target = &self.state.catalog[id].target;
        let of_key = key.map(|key| format!("key {key:?} of ")).unwrap_or_default();
        let event = Event::new(kind, target, format!("{of_key}{} {state}", target.in_words()));
        self.events.push(Event { key: key.cloned(), cause: Some(trip.cause), ..event });
    }

    pub(super) fn record_findings(&mut self) {
        for finding in self.state.findings() {
            match finding {
                Finding::Tripped(id, key, trip) => self.trip(id, key, trip),
                Finding::Drained(id) => self.reopen(id, None),
                Finding::Crossed(id, is_above, count) => {
                    let (target, limits) =
                        (self.state.catalog[id].target.clone(), &self.state.catalog[id].limits);
                    let (rate, window) = limits.notification().expect("only such a gate is counted");
                    let (kind, word, fact) = match is_above {
                        true => (EventKind::RateAbove, "above", Fact::Put(Record::Above(target.clone()))),
                        false => (
                            EventKind::RateBelow,
                            "back within",
                            Fact::Removed(RecordId::Above(target.clone())),
                        ),
                    };
                    let (what, window) = (target.in_words(), show_duration(window));
                    let message = format!("{what} is {word} {rate}: {count} arrived in the last {window}");
                    self.events.push(Event::new(kind, target, message));
                    self.decide(fact);
                }
            }
        }
    }
}
