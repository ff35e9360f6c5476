//! What a gate has seen of its backend and its callers, and what that calls for.

use std::collections::BTreeMap;
use std::time::Duration;

use hashbrown::HashMap;
use tidegate_defs::{Breaker, Key};

use super::State;
use super::catalog::GateEntry;
use crate::arrivals::Arrivals;
use crate::breaker::Window;
use crate::ids::{GateId, JobId, KeyId};
use crate::share::SLOTS;
use crate::{RunId, Sample, Steady, Trip};

/// A key's samples and its open breaker are forgotten after this long with no call.
pub(super) const KEY_MEMORY: Duration = Duration::from_secs(3600);
const KEYS_REMEMBERED: usize = 50_000;
const SHORTEST_WATCH: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(crate) struct Health {
    pub(crate) trip: Option<Trip>,
    pub(crate) key_trips: HashMap<Key, Trip>,
    /// `rate.above` has been published, and `rate.below` not yet.
    pub(crate) is_above: bool,
    // The rest is not stored.
    pub(crate) window: Window,
    /// Each with when it was last used.
    key_windows: HashMap<Key, (Window, Steady)>,
    pub(super) arrivals: Arrivals,
    pub(super) counting_since: Steady,
}

impl Health {
    pub(super) fn clear(&mut self, key: Option<&Key>, now: Steady) {
        match key {
            Some(key) => drop(self.key_windows.insert(key.clone(), (Window::starting(now), now))),
            None => self.window = Window::starting(now),
        }
    }

    pub(super) fn clear_all(&mut self, now: Steady) {
        self.key_windows = HashMap::new();
        self.clear(None, now);
    }

    pub(crate) fn judge(
        &self,
        key: Option<&Key>,
        breaker: &Breaker,
        hanging: &[Steady],
        now: Steady,
    ) -> Option<Trip> {
        let unseen = Window::starting(self.window.since);
        let window =
            key.map_or(&self.window, |key| self.key_windows.get(key).map_or(&unseen, |(window, _)| window));
        window.judge(breaker, hanging, now)
    }

    fn push_for_key(&mut self, key: &Key, sample: Sample, began: Steady, breaker: &Breaker, now: Steady) {
        if self.key_windows.len() >= 2 * KEYS_REMEMBERED {
            self.key_windows
                .retain(|_, (window, used)| now.since(*used) < KEY_MEMORY && !window.is_spotless(breaker));
            let mut uses: Vec<Steady> = self.key_windows.values().map(|(_, used)| *used).collect();
            uses.sort_unstable();
            let oldest = uses.len().checked_sub(KEYS_REMEMBERED).map_or(Steady(0), |place| uses[place]);
            self.key_windows.retain(|_, (_, used)| *used > oldest);
        }
        let (window, used) =
            self.key_windows.entry(key.clone()).or_insert((Window::starting(self.window.since), now));
        window.push(sample, began, Some(breaker));
        *used = now;
    }
}

impl GateEntry {
    /// The trip that shuts the gate, or one key of it.
    pub(crate) fn trip(&self, key: Option<&Key>) -> Option<&Trip> {
        let trip = key.map_or(self.health.trip.as_ref(), |key| self.health.key_trips.get(key));
        trip.filter(|trip| trip.stands(&self.limits, key.is_some()))
    }

    pub(crate) fn has_open_breaker(&self, key: Option<&Key>) -> bool {
        self.trip(key).is_some_and(Trip::is_breaker)
    }
}

/// Something that time or traffic has made true, and that a turn must record.
#[derive(Debug)]
pub(crate) enum Finding {
    Tripped(GateId, Option<Key>, Trip),
    Drained(GateId),
    /// Whether arrivals are now above the rate, and how many there are.
    Crossed(GateId, bool, u64),
}

impl State {
    pub(crate) fn watch_by(&mut self, at: Steady) {
        self.alarms.watch = Some(self.alarms.watch.map_or(at, |set| set.min(at)));
    }

    pub(crate) fn note_arrival(&mut self, job: JobId) {
        for index in 0..self.catalog[job].gates.len() {
            let id = self.catalog[job].gates[index];
            if let Some((_, window)) = self.catalog[id].limits.notification() {
                self.catalog[id].health.arrivals.add(window, self.now.steady);
                self.watch_by(self.now.steady + Arrivals::step(window));
            }
        }
    }

    /// One key that is down must not take its whole gate with it.
    fn is_quarantined(&self, gates: &[GateId], key: KeyId) -> bool {
        gates.iter().any(|gate| self.catalog[*gate].has_open_breaker(Some(self.keys.text(key))))
    }

    pub(super) fn take_sample(&mut self, run: RunId, sample: Sample) {
        let Some(attempt) = self.attempts.get(&run) else { return };
        let (began, hold) = (attempt.grant.started.steady, &attempt.hold);
        let (is_quarantined, key) = (self.is_quarantined(&hold.gates, hold.key), self.keys.text(hold.key));
        for id in &hold.gates {
            let gate = &mut self.catalog[*id];
            if let Some(breaker) =
                gate.limits.breaker.filter(|_| !is_quarantined && !gate.has_open_breaker(None))
            {
                gate.health.window.push(sample, began, Some(&breaker));
            }
            if let Some(breaker) = gate.limits.key_breaker.filter(|_| !gate.has_open_breaker(Some(key))) {
                gate.health.push_for_key(key, sample, began, &breaker, self.now.steady);
            }
        }
    }

    /// Also sets the time to look again.
    pub(crate) fn findings(&mut self) -> Vec<Finding> {
        let (now, mut findings) = (self.now.steady, Vec::new());
        let mut again = self.find_hangs(&mut findings);
        for &id in &self.catalog.watched {
            let gate = &self.catalog[id];
            let shares = || gate.routed.iter().flat_map(|routed| routed.shares.values());
            // A guard that has the gate to itself knows sooner and better.
            let in_flight = shares().map(|share| share.held[SLOTS]).fold(gate.in_use, u32::saturating_add);
            if shares().count() != 1
                && gate.trip(None).is_some_and(|trip| trip.ends_at(&gate.limits, in_flight))
            {
                findings.push(Finding::Drained(id));
            }
            let Some((rate, window)) = gate.limits.notification() else { continue };
            let own = gate.health.arrivals.count(window, now);
            let (count, most) =
                (shares().fold(own, |sum, share| sum.and(share.arrivals)), rate.count_in(window));
            let has_watched = now >= gate.health.counting_since + window;
            match gate.health.is_above {
                false if count.least > most => findings.push(Finding::Crossed(id, true, count.least)),
                true if count.most <= most && has_watched => {
                    findings.push(Finding::Crossed(id, false, count.most))
                }
                _ => {}
            }
            if own.most > 0 || !has_watched {
                again = again.into_iter().chain([now + Arrivals::step(window)]).min();
            }
        }
        self.alarms.watch = again.map(|at| at.max(now + SHORTEST_WATCH));
        findings
    }

    fn find_hangs(&self, findings: &mut Vec<Finding>) -> Option<Steady> {
        let (now, mut again) = (self.now.steady, None::<Steady>);
        let mut hanging = BTreeMap::<(GateId, Option<&Key>), Vec<Steady>>::new();
        for (_, attempt) in self.attempts.iter().filter(|(_, each)| self.catalog[each.hold.job].has_breakers)
        {
            let (began, hold) = (attempt.grant.started.steady, &attempt.hold);
            let is_quarantined = self.is_quarantined(&hold.gates, hold.key);
            for (id, key) in
                hold.gates.iter().flat_map(|id| [(*id, None), (*id, Some(self.keys.text(hold.key)))])
            {
                let gate = &self.catalog[id];
                let most = gate.limits.breaker_for(key.is_some()).and_then(|breaker| breaker.average_time);
                let Some(most) = most else { continue };
                again = again.into_iter().chain([(began + most).max(now + most / 8)]).min();
                if now.since(began) > most
                    && !gate.has_open_breaker(key)
                    && (key.is_some() || !is_quarantined)
                {
                    hanging.entry((id, key)).or_default().push(began);
                }
            }
        }
        findings.extend(hanging.into_iter().filter_map(|((id, key), hanging)| {
            let gate = &self.catalog[id];
            let trip = gate.health.judge(key, gate.limits.breaker_for(key.is_some())?, &hanging, now)?;
            Some(Finding::Tripped(id, key.cloned(), trip))
        }));
        again
    }
}
