//! Requests keep to the same limits as runs, and breakers open, hold and probe.

use tidegate_core::{Cause, Fact, Record, RecordId};

use super::{Checker, Promise, Taken, Violation, ensure};
use crate::backend::Backend;
use crate::rules::{Breaker, LEASE, LONGEST_REQUEST, Rules, SAMPLES};
use crate::{Micros, SECOND};

/// After a long absence, how long a node may go on with an equal share.
const SETTLING: Micros = 2 * SECOND;
/// How long after the last request, or the last absence, runs may still be held back for requests.
const AFTERMATH: Micros = 9 * SECOND;

pub(super) struct Admitted {
    gates: Vec<String>,
    node: usize,
    ends_at: Micros,
}

/// A gate that has shut by itself.
pub(super) struct Shut {
    is_breaker: bool,
    /// No probe may start earlier.
    probe_at: Micros,
}

impl Checker {
    pub(crate) fn route_names(&self) -> Vec<String> {
        self.rules.routes.keys().cloned().collect()
    }

    /// How many requests the route must admit at once when nothing else goes on.
    pub(crate) fn capacity_of(&self, route: &str) -> usize {
        let gates = self.rules.routes[route].iter().map(|gate| &self.rules.gates[gate]);
        let rates = |gate: &crate::rules::Gate| gate.rate.map(|_| gate.burst.unwrap_or(1) as usize);
        gates.flat_map(|gate| [gate.concurrency, rates(gate)]).flatten().min().unwrap_or(20)
    }

    pub(crate) fn note_traffic(&mut self, now: Micros) {
        self.disturbed_until = self.disturbed_until.max(now + AFTERMATH);
    }

    /// A node that is away for its lease serves on an equal share. That may pass a limit.
    pub(crate) fn note_absence(&mut self, from: Micros, until: Micros) {
        self.note_traffic(until + SETTLING + LONGEST_REQUEST);
        // A node that is cut off again before the shares are agreed stays on its equal share.
        if self.equal_shares.iter().any(|span| (span.start..span.end - LONGEST_REQUEST).contains(&from)) {
            self.equal_shares.push(from..until + SETTLING + LONGEST_REQUEST);
        } else if until - from >= LEASE && self.nodes.len() > 1 {
            self.equal_shares.push(from + LEASE..until + SETTLING + LONGEST_REQUEST);
        }
    }

    pub(crate) fn requests_died(&mut self, node: usize) {
        self.requests.retain(|request| request.node != node);
    }

    pub(super) fn may_be_on_equal_shares(&self, now: Micros) -> bool {
        !self.rules.routes.is_empty() && self.equal_shares.iter().any(|span| span.contains(&now))
    }

    pub(super) fn requests_in(&self, gate: &String, now: Micros) -> usize {
        self.requests.iter().filter(|request| request.ends_at > now && request.gates.contains(gate)).count()
    }

    /// `known` are the rules as the node last heard them.
    #[expect(clippy::too_many_arguments)]
    pub(crate) fn check_request(
        &mut self,
        route: &str,
        node: usize,
        known: &Rules,
        is_away: bool,
        ends_at: Micros,
        backend: &Backend,
        now: Micros,
    ) -> Result<(), Violation> {
        let (gates, is_current) = (known.routes[route].clone(), known.version == self.rules.version);
        let is_exact = is_current && !self.may_be_on_equal_shares(now);
        for name in gates.iter().filter(|_| is_exact) {
            let gate = self.rules.gates[name].clone();
            let in_use = self.requests_in(name, now)
                + backend.running(now).filter(|work| work.job.gates.contains(name)).count();
            ensure(gate.concurrency.is_none_or(|limit| in_use < limit), Promise::Limit, || {
                format!("a request on node {node} joined {in_use} in {name}: {gate:?}")
            })?;
            ensure(self.within_rate(name, &gate, now), Promise::Rate, || {
                format!("a request on node {node} passed the rate of {name}: {gate:?}")
            })?;
            self.taken.entry(name.clone()).or_default().push(Taken { at: now, key: None, cost: 0 });
            if !is_away {
                ensure(!self.is_shut(name, None, now), Promise::Limit, || {
                    format!("a request passed {name} while it was shut")
                })?;
                self.check_probe(name, None, now)?;
            }
        }
        self.requests.retain(|request| request.ends_at > now);
        self.requests.push(Admitted { gates, node, ends_at });
        Ok(())
    }

    fn breaker(&self, gate: &String, key: Option<&String>) -> Option<Breaker> {
        self.rules
            .gates
            .get(gate)
            .and_then(|gate| if key.is_some() { gate.key_breaker } else { gate.breaker })
    }

    /// Whether the gate or the key has shut by itself, and then whether by a breaker.
    pub(super) fn shut(&self, gate: &String, key: Option<&String>) -> Option<bool> {
        let shut = self.shut.get(&(gate.clone(), key.cloned()))?;
        (!shut.is_breaker || self.breaker(gate, key).is_some()).then_some(shut.is_breaker)
    }

    /// What starts through an open breaker is its one probe for `reopen_after`.
    pub(super) fn check_probe(
        &mut self,
        gate: &String,
        key: Option<&String>,
        now: Micros,
    ) -> Result<(), Violation> {
        let Some(breaker) = self.breaker(gate, key).filter(|_| self.shut(gate, key) == Some(true)) else {
            return Ok(());
        };
        let shut = self.shut.get_mut(&(gate.clone(), key.cloned())).expect("just found");
        let after = breaker.reopen_after.filter(|_| now >= shut.probe_at);
        ensure(after.is_some(), Promise::Breaker, || {
            format!("{gate} was passed with its breaker open for {key:?}")
        })?;
        shut.probe_at = now + after.unwrap_or_default();
        Ok(())
    }

    pub(super) fn note_breakers(&mut self, fact: &Fact, now: Micros) {
        match fact {
            Fact::Put(Record::Trip(gate, key, trip)) => {
                let (gate, key) = (gate.to_string(), key.as_ref().map(ToString::to_string));
                let wait = self
                    .breaker(&gate, key.as_ref())
                    .and_then(|breaker| breaker.reopen_after)
                    .unwrap_or_default();
                let new = Shut { is_breaker: trip.cause != Cause::Concurrency, probe_at: now + wait };
                match self
                    .shut
                    .get_mut(&(gate.clone(), key.clone()))
                    .filter(|old| old.is_breaker == new.is_breaker)
                {
                    // A probe that ended with no verdict makes way for another.
                    Some(old) if trip.waits_from.0 == 0 => old.probe_at = 0,
                    Some(_) => {}
                    None => drop(self.shut.insert((gate, key), new)),
                }
            }
            Fact::Removed(RecordId::Trip(gate, key)) => {
                self.shut.remove(&(gate.to_string(), key.as_ref().map(ToString::to_string)));
                self.forget_samples(now);
            }
            Fact::Cleared(_) => self.forget_samples(now),
            Fact::Put(Record::Definitions(_)) => {
                self.shut.values_mut().for_each(|shut| shut.probe_at = 0);
                self.forget_samples(now);
            }
            _ => {}
        }
    }

    /// Samples are not stored, so a node that loads its state has none.
    pub(crate) fn forget_samples(&mut self, now: Micros) {
        (self.failures, self.sampling_since) = (Default::default(), now);
    }

    /// A whole window of failures must have opened the breaker.
    pub(super) fn note_ending(
        &mut self,
        job: &str,
        began: Micros,
        has_failed: bool,
    ) -> Result<(), Violation> {
        let is_plain = self.rules.gates_of(job).all(|(_, gate)| gate.key_breaker.is_none())
            && began > self.sampling_since;
        for (name, gate) in
            self.rules.gates.iter().filter(|(_, gate)| gate.breaker.is_some_and(|each| each.by_failures))
        {
            let count = self.failures.entry(name.clone()).or_default();
            if !has_failed {
                *count = 0;
            } else if is_plain && self.rules.passes(job, name) {
                *count += 1;
            }
            let is_open = self.shut.get(&(name.clone(), None)).is_some_and(|shut| shut.is_breaker);
            ensure(*count < SAMPLES || is_open, Promise::Breaker, || {
                format!("{name} stays closed: {gate:?}")
            })?;
        }
        Ok(())
    }

    /// Whether requests, or a breaker, may be why a run of this key waits at the gate.
    pub(super) fn is_contended(&self, gate: &String, key: &String, now: Micros) -> bool {
        self.shut(gate, None).or(self.shut(gate, Some(key))).is_some()
            || self.has_had_routes && now < self.disturbed_until
    }
}
