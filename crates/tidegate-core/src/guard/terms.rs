//! What passes between the state and the guard: terms one way, and asks the other.

use std::time::Duration;

use tidegate_defs::{Definitions, Limits, OnTimeout, Target};

use super::contact::Footing;
use super::door::BRIEFLY;
use super::{Ask, Guard, PathId};
use crate::arrivals::Arrivals;
use crate::breaker::Window;
use crate::share::{SLOTS, UNCOUNTED, UNITS};
use crate::{ReasonCode, Steady, Trip};

const USUAL_MAX_WAIT: Duration = Duration::from_secs(1);

/// All that the guard knows of a gate. Pairs are of slots and of a rate's units.
#[derive(Debug, Clone, Default)]
pub(crate) struct DoorTerms {
    pub(crate) limits: Limits,
    /// It wins over one that a route has from the definitions.
    pub(crate) policy_timeout: Option<Option<Duration>>,
    pub(crate) is_paused: bool,
    /// The start and end of the present one or the next, so that it holds with the store down too.
    pub(crate) blackout: Option<[Steady; 2]>,
    pub(crate) deferred_until: Option<Steady>,
    pub(crate) trip: Option<Trip>,
    /// Until when this node has the right to probe.
    pub(crate) claim: Option<Steady>,
    /// When an operator last cleared its samples, and last ended its requests.
    pub(crate) reset_at: Steady,
    pub(crate) cut_at: Steady,
    /// Zero for what is not limited.
    pub(crate) whole: [u32; 2],
    pub(crate) allowed: [u32; 2],
    /// For when the node is cut off.
    pub(crate) equal: [u32; 2],
    /// The node has asked for more, and others have as good a claim.
    pub(crate) is_rationed: [bool; 2],
    pub(crate) nodes: u32,
    pub(crate) runs: u32,
    /// When the rate will have made up for the starts of runs.
    pub(crate) runs_paid_at: Steady,
    pub(crate) held_elsewhere: u32,
    /// Runs or other nodes could use what this node holds.
    pub(crate) is_contested: bool,
    /// The state must hear of its requests, not only of its trips.
    pub(crate) is_watched: bool,
    /// The last of the guard's news that has been committed.
    pub(crate) heard: u64,
}

impl DoorTerms {
    pub(super) fn closure(&self, now: Steady) -> Option<(ReasonCode, &'static str, Option<Steady>)> {
        if self.is_paused {
            Some((ReasonCode::Paused, "is paused", None))
        } else if let Some([_, end]) = self.blackout.filter(|[start, end]| (*start..*end).contains(&now)) {
            Some((ReasonCode::Blackout, "is in a blackout", Some(end)))
        } else if self.deferred_until.is_some_and(|until| until > now) {
            Some((ReasonCode::Deferred, "is closed: the backend asked for a pause", self.deferred_until))
        } else if self.limits.concurrency == Some(0) {
            Some((ReasonCode::Concurrency, "is closed: its limit is 0", None))
        } else {
            self.limits
                .rate
                .filter(|rate| rate.is_closed())
                .map(|_| (ReasonCode::Concurrency, "is closed: its rate is 0", None))
        }
    }
}

impl Guard {
    pub(crate) fn set_routes(&mut self, definitions: &Definitions) {
        self.paths.iter_mut().for_each(|path| path.doors.clear());
        for (name, route) in &definitions.routes {
            let targets = std::iter::once(Target::route(name.clone()))
                .chain(route.gates.iter().cloned().map(Target::gate));
            let (path, doors) = (self.path_id(name), targets.map(|target| self.door_id(&target)).collect());
            self.paths[path.0].doors = doors;
            self.paths[path.0].is_served |= self.serves_proxied && route.proxy.is_some();
        }
        self.dirty.extend(0..self.doors.len() as u32);
        self.link();
        self.count_in_new_doors();
    }

    /// A request in flight counts against the gates that its route has gained, as an attempt does.
    fn count_in_new_doors(&mut self) {
        for (_, call) in &mut self.calls {
            let path = self.path_ids[&self.doors[call.doors[0] as usize].target.name];
            for id in &self.paths[path.0].doors {
                if !call.doors.contains(id) {
                    call.doors.push(*id);
                    self.doors[*id as usize].in_flight += 1;
                }
            }
        }
    }

    /// Tells each door of the routes that are served through it.
    pub(super) fn link(&mut self) {
        self.doors.iter_mut().for_each(|door| (door.paths, door.is_relinked) = (Vec::new(), true));
        for (index, path) in
            self.paths.iter().enumerate().filter(|(_, path)| path.is_served && !self.is_closed)
        {
            path.doors.iter().for_each(|id| self.doors[*id as usize].paths.push(PathId(index)));
        }
    }

    /// The gates to confer about. A review adds those with recent requests.
    pub(crate) fn begin_conferring(&mut self, is_review: bool, now: Steady) -> Vec<Target> {
        if is_review {
            self.look_for_hangs(now);
            self.dirty.append(&mut self.active);
        }
        std::mem::take(&mut self.dirty).into_iter().map(|id| self.doors[id as usize].target.clone()).collect()
    }

    /// The state is up to date. Gives until when other nodes may be using more than they hold.
    pub(crate) fn settle(&mut self, now: Steady) -> Option<Steady> {
        let before = self.contact.footing(now);
        let until = self.contact.settle(now);
        if self.contact.footing(now) != before {
            self.dirty.extend(0..self.doors.len() as u32);
        }
        until
    }

    pub(crate) fn adopt(&mut self, target: &Target, terms: DoorTerms, now: Steady) {
        let (id, footing) = (self.door_id(target), self.contact.footing(now));
        let door = &mut self.doors[id as usize];
        door.news.retain(|(number, _)| *number > terms.heard);
        let was_open = door.trip.as_ref().is_some_and(Trip::is_breaker);
        let is_reset = terms.reset_at > door.terms.reset_at;
        // What the guard has decided since stands until the domain has heard of it.
        if door.news.is_empty()
            && (!door.is_untold || terms.trip.is_some() || is_reset)
            && footing != Footing::Equal
        {
            (door.trip, door.is_untold) = (terms.trip.clone(), false);
        }
        if door.trip.take_if(|trip| !trip.stands(&terms.limits, false)).is_some() {
            door.is_untold = false;
        }
        if is_reset || was_open && door.trip.is_none() {
            door.window = Window::starting(now);
        }
        if terms.cut_at > door.terms.cut_at {
            self.cuts.extend(&door.paths);
        }
        let times = |terms: &DoorTerms| {
            (terms.limits.max_wait, terms.limits.timeout, terms.limits.on_timeout, terms.policy_timeout)
        };
        let (owing, is_retimed) = (door.drain(footing, now), times(&terms) != times(&door.terms));
        let (reset_at, cut_at) =
            (terms.reset_at.max(door.terms.reset_at), terms.cut_at.max(door.terms.cut_at));
        door.terms = DoorTerms { reset_at, cut_at, ..terms };
        door.units = owing.max(door.allowed(UNITS, Footing::Granted));
        door.reopen_if_drained();
        for path in if is_retimed || door.is_relinked { door.paths.clone() } else { Vec::new() } {
            let path = &mut self.paths[path.0];
            let terms = || path.doors.iter().map(|id| &self.doors[*id as usize].terms);
            let max_wait = terms().find_map(|terms| terms.limits.max_wait).unwrap_or(USUAL_MAX_WAIT);
            // A timeout that only tells of slow runs must end no request.
            let notifies = terms().find_map(|terms| terms.limits.on_timeout) == Some(OnTimeout::Notify);
            let defined =
                terms().filter(|terms| terms.policy_timeout.is_none()).find_map(|terms| terms.limits.timeout);
            let timeout = terms().find_map(|terms| terms.policy_timeout).filter(|_| !notifies).or(defined);
            (path.max_wait, path.timeout) = (max_wait, timeout.flatten());
        }
        self.doors[id as usize].is_relinked = false;
    }

    /// Has the next review include the gate.
    pub(crate) fn review(&mut self, target: &Target) {
        let id = self.door_id(target);
        self.active.insert(id);
    }

    /// Call this once every door has its terms.
    pub(crate) fn serve_waiting(&mut self, now: Steady) {
        self.serve(now);
    }

    /// Also gives when to ask again, if the answer can change with no request coming or going.
    pub(crate) fn ask(&mut self, target: &Target, now: Steady) -> (Ask, Option<Steady>) {
        let (id, footing) = (self.door_id(target), self.contact.footing(now));
        let (owing, wants_probe) = (self.doors[id as usize].drain(footing, now), self.wants_probe(id, now));
        let demand = self.demand(id);
        let door = &mut self.doors[id as usize];
        let waits_since =
            door.paths.iter().filter_map(|path| Some(self.paths[path.0].queue.front()?.since)).min();
        door.tell_of_overload(now);
        if let Some((_, window)) = door.terms.limits.notification()
            && now >= door.counted.1 + Arrivals::step(window)
        {
            door.counted = (door.arrivals.count(window, now), now);
        }
        let arrivals = door.terms.limits.notify_rate.map(|_| door.counted.0).unwrap_or_default();
        // What owes for earlier starts is kept until it has drained, but isn't asked for.
        let wanted = door.note_demand(if waits_since.is_some() { demand } else { [demand[SLOTS], 0] }, now);
        door.asked = wanted;
        let allowed = |which| door.allowed(which, footing).max(door.allowed(which, Footing::Granted));
        let is_unlimited = door.terms.limits.concurrency.is_none() && !door.paths.is_empty();
        let floor = [
            if is_unlimited { UNCOUNTED } else { door.in_flight.max(allowed(SLOTS)) },
            door.units.max(owing).max(allowed(UNITS)),
        ];

        let is_counting = door
            .terms
            .limits
            .notification()
            .is_some_and(|(_, window)| door.arrivals.count(window, now).most > 0);
        let is_busy = door.in_flight > 0
            || waits_since.is_some()
            || wanted != [0; 2]
            || is_counting
            || arrivals.most > 0;
        door.is_active = door.terms.is_watched && is_busy || door.is_untold;
        let drained_at = door.rate(footing, now).filter(|_| owing > door.allowed(UNITS, footing));
        let drained_at = drained_at.and_then(|(rate, _)| door.bucket.free_at(rate, owing, 1));
        let again = door.is_active.then_some(now + BRIEFLY).into_iter().chain(drained_at).min();
        self.active.extend(again.map(|_| id));
        let (news, is_leaving) = (door.news.iter().cloned().collect(), door.paths.is_empty());
        (Ask { floor, wanted, waits_since, arrivals, is_leaving, wants_probe, news }, again)
    }
}
