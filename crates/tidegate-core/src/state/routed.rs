//! The gates that requests pass: who holds what, and what this node's guard may do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidegate_defs::Target;

use super::State;
use super::catalog::GateEntry;
use crate::guard::{Ask, DoorTerms};
use crate::ids::GateId;
use crate::queues::Scope;
use crate::share::{SLOTS, Shares, UNCOUNTED, UNITS, divide};
use crate::{Guard, Measure, NodeId, Now, Share, Steady, Versioned};

#[derive(Debug, Default)]
pub(crate) struct Routed {
    pub(crate) shares: Shares,
    pub(crate) has_routes: bool,
    /// The greatest `reserve` of its routes, for a gate that sets none.
    pub(crate) reserve: Option<u32>,
    pub(crate) held: [u32; 2],
    /// What runs must leave: all that is held, is owed to a node, or is reserved.
    pub(crate) claimed: [u32; 2],
    /// The last of the guard's news that a turn has taken.
    pub(crate) heard: u64,
}

impl Routed {
    fn held_elsewhere(&self, own: NodeId, which: usize) -> u32 {
        let others = self.shares.iter().filter(|(node, _)| **node != own);
        others.map(|(_, share)| share.held[which]).fold(0, u32::saturating_add)
    }
}

/// This node's dealings with its guard.
#[derive(Debug, Default)]
pub(crate) struct Conference {
    /// Gates whose terms may have changed.
    pub(crate) touched: BTreeSet<GateId>,
    /// Asks that need a turn.
    pub(crate) agenda: BTreeMap<GateId, Ask>,
    pub(crate) review_at: Option<Steady>,
    /// Until then, nodes that were cut off may be using more than they hold.
    pub(crate) unsettled_until: Option<Steady>,
    definitions: Option<Arc<Versioned>>,
}

impl GateEntry {
    /// The slots and the units of its rate. Zero for what is not limited.
    pub(crate) fn whole(&self) -> [u32; 2] {
        let units = self.limits.rate.filter(|rate| !rate.is_closed()).map(|rate| self.limits.burst_of(rate));
        [self.limits.concurrency, units].map(|count| count.unwrap_or(0).min(UNCOUNTED / 2))
    }

    /// What is kept for requests even when there are none.
    fn kept(&self, routed: &Routed) -> [u32; 2] {
        let whole = self.whole();
        let reserve = self.limits.reserve.or(routed.reserve).unwrap_or(whole[SLOTS].div_ceil(5));
        match (routed.has_routes, self.has_jobs) {
            (false, _) => [0; 2],
            (true, false) => whole,
            // A rate that is kept is lost, and a request gets its turn in time without that.
            (true, true) => [reserve.min(whole[SLOTS].saturating_sub(1)), 0],
        }
    }

    /// What each node should have, in the order of their ids.
    pub(crate) fn targets(&self, routed: &Routed, shares: &Shares) -> Vec<[u32; 2]> {
        let (mut whole, kept) = (self.whole(), self.kept(routed));
        // With every share drained to what is in flight, their sum says when to reopen.
        if shares.len() > 1 && self.health.trip.as_ref().is_some_and(|trip| !trip.is_breaker()) {
            whole[SLOTS] = 0;
        }
        let [slots, units] = [SLOTS, UNITS].map(|which| divide(shares, which, whole[which], kept[which]));
        slots.into_iter().zip(units).map(Into::into).collect()
    }

    fn target_of(&self, routed: &Routed, shares: &Shares, node: NodeId) -> [u32; 2] {
        let place = shares.keys().position(|each| *each == node);
        place.map_or([0; 2], |place| self.targets(routed, shares)[place])
    }

    /// The units that owe for runs' starts.
    fn owing(&self, now: Steady) -> u32 {
        let bucket = self.buckets.get(&Measure::Starts).zip(self.rate(&Measure::Starts));
        bucket.map_or(0, |(bucket, (rate, _))| bucket.take(rate, 0, now).units())
    }
}

impl State {
    /// Gives the guard the terms that have been committed, and notes what it needs a turn for. A
    /// node calls this after every turn that it takes or follows, and when the guard has news.
    pub fn confer(&mut self, guard: &mut Guard, now: Now) {
        self.set_clock(now);
        let now = now.steady;
        if !self.conference.definitions.as_ref().is_some_and(|known| Arc::ptr_eq(known, &self.definitions)) {
            guard.set_routes(&self.definitions.definitions);
            self.conference.definitions = Some(self.definitions.clone());
        }
        self.conference.unsettled_until = guard.settle(now);
        let is_review = self.conference.review_at.take_if(|at| *at <= now).is_some();
        let mut gates = std::mem::take(&mut self.conference.touched);
        gates.extend(
            guard.begin_conferring(is_review, now).iter().map(|target| self.catalog.intern_gate(target)),
        );
        gates.iter().for_each(|id| guard.adopt(&self.catalog[*id].target, self.door_terms(*id), now));
        guard.serve_waiting(now);
        let mut again = self.conference.unsettled_until;
        for id in gates {
            let (ask, ask_again) = guard.ask(&self.catalog[id].target, now);
            let freed_at = self.next_unit_at(id).inspect(|_| guard.review(&self.catalog[id].target));
            again = [again, ask_again, freed_at].into_iter().flatten().min();
            if ask.wants_probe && self.may_probe(id)
                || !ask.news.is_empty()
                || self.next_share(id, &ask).is_some()
            {
                self.conference.agenda.insert(id, ask);
            } else {
                self.conference.agenda.remove(&id);
            }
        }
        self.conference.review_at = [self.conference.review_at, again].into_iter().flatten().min();
    }

    /// Whether `confer` has anything to do, beside the guard's own news.
    pub fn must_confer(&self, now: Now) -> bool {
        let Conference { touched, review_at, definitions, .. } = &self.conference;
        !touched.is_empty()
            || review_at.is_some_and(|at| at <= now.steady)
            || !definitions.as_ref().is_some_and(|known| Arc::ptr_eq(known, &self.definitions))
    }

    pub(crate) fn may_probe(&self, id: GateId) -> bool {
        let gate = &self.catalog[id];
        gate.trip(None)
            .and_then(|trip| trip.probe_at(&gate.limits, false))
            .is_some_and(|at| at <= self.now.steady)
    }

    /// What this node's share should become, if that differs in a way that matters. The inner
    /// `None` gives it up.
    pub(crate) fn next_share(&self, id: GateId, ask: &Ask) -> Option<Option<Share>> {
        let (gate, own, unrouted) = (&self.catalog[id], self.host.own.capacity.node, Routed::default());
        let routed = gate.routed.as_deref().unwrap_or(&unrouted);
        let (whole, old) = (gate.whole(), routed.shares.get(&own));
        let floor = [ask.floor[SLOTS], if whole[UNITS] > 0 { ask.floor[UNITS] } else { 0 }];
        if ask.is_leaving && floor[SLOTS] == 0 {
            return old.map(|_| None);
        }
        let Ask { wanted, waits_since, arrivals, is_leaving, .. } = *ask;
        let held = old.map_or([0; 2], Share::counted);
        let (mut shares, mut new) =
            (routed.shares.clone(), Share { held, wanted, waits_since, arrivals, is_leaving });
        shares.insert(own, new.clone());
        let (target, runs) =
            (gate.target_of(routed, &shares, own), [gate.in_use, gate.owing(self.now.steady)]);
        let may_grow = self.recovery.is_none() && self.conference.unsettled_until.is_none();
        new.held = [SLOTS, UNITS].map(|which| {
            let room =
                whole[which].saturating_sub(routed.held_elsewhere(own, which).saturating_add(runs[which]));
            target[which].min(if may_grow { room } else { held[which].min(room) }).max(floor[which])
        });
        let is_short = |share: &Share| [SLOTS, UNITS].map(|which| share.wanted[which] > target[which]);
        let is_same = old.is_some_and(|old| {
            (old.held, old.arrivals, old.is_leaving, is_short(old))
                == (new.held, arrivals, is_leaving, is_short(&new))
                && gate.target_of(routed, &routed.shares, own) == target
        });
        (!is_same).then_some(Some(new))
    }

    /// When a unit that this node is owed will have been paid for by runs.
    fn next_unit_at(&self, id: GateId) -> Option<Steady> {
        let (gate, own) = (&self.catalog[id], self.host.own.capacity.node);
        let (routed, owing) = (gate.routed.as_deref()?, gate.owing(self.now.steady));
        let is_owed = owing > 0
            && routed.shares.get(&own)?.held[UNITS] < gate.target_of(routed, &routed.shares, own)[UNITS];
        let (rate, _) = gate.rate(&Measure::Starts).filter(|_| is_owed)?;
        gate.buckets.get(&Measure::Starts)?.free_at(rate, owing, 1)
    }

    fn door_terms(&self, id: GateId) -> DoorTerms {
        let (gate, own, unrouted) = (&self.catalog[id], self.host.own.capacity.node, Routed::default());
        let routed = gate.routed.as_deref().unwrap_or(&unrouted);
        let (whole, target) = (gate.whole(), gate.target_of(routed, &routed.shares, own));
        let share = routed.shares.get(&own).cloned().unwrap_or_default();
        let (held, wanted) = (share.counted(), share.wanted);
        let others = || routed.shares.iter().filter(|(node, share)| **node != own && !share.is_leaving);
        let (nodes, rank) =
            (others().count() as u32 + 1, others().filter(|(node, _)| **node < own).count() as u32);
        let free = whole[SLOTS].saturating_sub(gate.in_use);
        // Less than it holds only after a limit has been lowered, or a node has come back.
        // What is owed drains only through units that no node holds.
        let room = [(SLOTS, free), (UNITS, whole[UNITS].saturating_sub(gate.owing(self.now.steady)))]
            .map(|(which, free)| free.saturating_sub(routed.held_elsewhere(own, which)));
        let (trip, is_contested) =
            (gate.trip(None), (gate.has_jobs || nodes > 1) && whole != [0; 2] || held != whole);
        DoorTerms {
            limits: gate.limits.clone(),
            policy_timeout: gate
                .policy
                .as_ref()
                .and_then(|name| self.policies.get(name)?.layer.limits().timeout),
            is_paused: gate.pause.is_some(),
            blackout: gate.blackout.as_ref().map(|(_, period)| {
                [period.start, period.end].map(|at| self.now.steady + at.since(self.now.wall))
            }),
            deferred_until: gate.closed_until,
            trip: trip.cloned(),
            // The breaker may have been made manual since.
            claim: trip
                .filter(|trip| trip.prober == Some(own) && trip.probe_at(&gate.limits, false).is_some())
                .map(|trip| trip.waits_from),
            reset_at: gate.health.window.since,
            cut_at: gate.cut_at,
            whole,
            allowed: [SLOTS, UNITS].map(|which| held[which].min(target[which]).min(room[which])),
            equal: [
                free / nodes + u32::from(rank < free % nodes),
                (whole[UNITS] / nodes).max(1).min(whole[UNITS]),
            ],
            is_rationed: [SLOTS, UNITS]
                .map(|which| wanted[which] > target[which] && held[which] >= target[which]),
            nodes,
            runs: gate.in_use,
            runs_paid_at: gate.buckets.get(&Measure::Starts).map_or(Steady(0), |bucket| {
                bucket.empty_at(gate.rate(&Measure::Starts).map(|(rate, _)| rate))
            }),
            held_elsewhere: routed.held_elsewhere(own, SLOTS),
            is_contested,
            is_watched: is_contested
                || gate.limits.notify_rate.is_some()
                || gate
                    .limits
                    .breaker
                    .is_some_and(|breaker| breaker.average_time.is_some() || trip.is_some()),
            heard: routed.heard,
        }
    }

    pub(super) fn set_share(&mut self, target: &Target, node: NodeId, share: Option<&Share>) {
        let id = self.catalog.intern_gate(target);
        let shares = &mut self.catalog[id].routed.get_or_insert_default().shares;
        let before = match share {
            Some(share) => shares.insert(node, share.clone()),
            None => shares.remove(&node),
        };
        if before.unwrap_or_default().arrivals != share.map(|share| share.arrivals).unwrap_or_default() {
            self.watch_by(self.now.steady);
        }
        self.reopen(id);
    }

    /// Something about the gate has changed, for its runs and for its requests.
    pub(super) fn reopen(&mut self, id: GateId) {
        self.queues.wake(Scope::Gate(id));
        let gate = &self.catalog[id];
        let Some(routed) = gate.routed.as_deref() else { return };
        let (targets, kept) = (gate.targets(routed, &routed.shares), gate.kept(routed));
        let sum = |each: &dyn Fn(&Share, &[u32; 2]) -> u32| {
            routed
                .shares
                .values()
                .zip(&targets)
                .map(|(share, target)| each(share, target))
                .fold(0, u32::saturating_add)
        };
        let held = [SLOTS, UNITS].map(|which| sum(&|share, _| share.held[which]));
        let claimed = [SLOTS, UNITS]
            .map(|which| sum(&|share, target| share.held[which].max(target[which])).max(kept[which]));
        let routed = self.catalog[id].routed.as_mut().expect("just read");
        (routed.held, routed.claimed) = (held, claimed);
        self.touch(id);
    }

    pub(super) fn touch(&mut self, id: GateId) {
        let gate = &self.catalog[id];
        if gate.routed.is_some() {
            self.conference.touched.insert(id);
            if gate.health.trip.is_some() {
                self.watch_by(self.now.steady);
            }
        }
    }
}
