//! Admitting a request, keeping it waiting, or refusing it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use tidegate_defs::{Target, show_duration};

use super::contact::Footing;
use super::door::Door;
use super::{Call, Doors, Guard, Pass, PathId};
use crate::share::{SLOTS, UNCOUNTED, UNITS};
use crate::{ReasonCode, Steady};

/// However short `max_wait` is, a request gives the domain this long to move a share to its node.
const TIME_TO_ASK: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaiterId(PathId, u64);

#[derive(Debug)]
pub(super) struct Waiter {
    id: WaiterId,
    pub(super) since: Steady,
    /// When it will `poll` without being woken.
    alarm: Steady,
}

#[derive(Debug)]
pub enum Entry {
    Admitted(Pass),
    Refused(Refused),
    /// Poll it at this time or when it is woken, or abandon it.
    Waiting(WaiterId, Steady),
}

/// Why a request was not let through. It names no operator, since anyone may be shown it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: ReasonCode,
    /// Like `gate/erp`.
    pub subject: String,
    pub message: String,
    /// When the reason ends, if that is known.
    pub retry_after: Option<Duration>,
}

impl Refused {
    fn new(
        code: ReasonCode,
        target: &Target,
        state: impl std::fmt::Display,
        retry_after: Option<Duration>,
    ) -> Self {
        Self {
            code,
            subject: target.to_string(),
            message: format!("{} {state}", target.in_words()),
            retry_after,
        }
    }
}

/// In the order in which they are looked for, over all of a route's gates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Closed,
    /// A request would pass `concurrency` on a gate with `reopen_at`.
    Overload,
    Full,
    Rate(Option<Steady>),
    /// The breaker may be probed, once the domain has said by whom.
    Probe,
}

impl Door {
    fn obstacle(&self, footing: Footing, now: Steady) -> Option<Obstacle> {
        let (terms, limits) = (&self.terms, &self.terms.limits);
        let may_probe = self.has_claim(now) || footing == Footing::Equal;
        let is_shut = self.trip.as_ref().is_some_and(|trip| {
            !self.has_claim(now) && trip.probe_at(limits, false).is_none_or(|at| at > now)
        });
        if is_shut || terms.closure(now).is_some() || self.paths.is_empty() {
            return Some(Obstacle::Closed);
        }
        if let Some(limit) = limits.concurrency.filter(|_| self.in_flight >= self.allowed(SLOTS, footing)) {
            let is_over =
                limits.reopen_at.is_some() && self.trip.is_none() && self.in_flight + terms.runs >= limit;
            return Some(if is_over { Obstacle::Overload } else { Obstacle::Full });
        }
        if let Some((rate, burst)) = self.rate(footing, now) {
            let until = self.bucket.free_at(rate, burst, 1).filter(|_| burst > 0);
            if until.is_none_or(|until| until > now) {
                return Some(Obstacle::Rate(until));
            }
        }
        (self.trip.is_some() && !may_probe).then_some(Obstacle::Probe)
    }

    fn has_claim(&self, now: Steady) -> bool {
        self.terms.claim.is_some_and(|until| until > now) && self.terms.claim != self.used_claim
    }

    /// Whether the domain may yet give the node more.
    fn may_grow(&self, which: usize) -> bool {
        let taken = if which == SLOTS { self.terms.runs } else { 0 };
        self.terms.allowed[which] + taken < self.terms.whole[which] && !self.terms.is_rationed[which]
    }

    fn patience_with(&self, obstacle: Obstacle, max_wait: Duration) -> Duration {
        match obstacle {
            Obstacle::Closed | Obstacle::Overload => Duration::ZERO,
            Obstacle::Full if self.terms.limits.reopen_at.is_some() => TIME_TO_ASK,
            Obstacle::Full if !self.may_grow(SLOTS) => max_wait,
            Obstacle::Rate(_) if !self.may_grow(UNITS) => max_wait,
            _ => max_wait.max(TIME_TO_ASK),
        }
    }

    fn refusal(&self, obstacle: Obstacle, now: Steady) -> Refused {
        let (limits, target) = (&self.terms.limits, &self.target);
        let wait = |until: Option<Steady>| until.map(|until| until.since(now));
        match (self.terms.closure(now), &self.trip, obstacle) {
            (Some((code, state, until)), ..) => Refused::new(code, target, state, wait(until)),
            _ if self.paths.is_empty() => {
                Refused::new(ReasonCode::Draining, target, "is no longer served here", None)
            }
            (_, Some(trip), _) => {
                let code = if trip.is_breaker() { ReasonCode::Breaker } else { ReasonCode::Overloaded };
                let state = format_args!("is blocked: {}; {}", trip.detail, trip.outlook(limits, false, now));
                let probe_at = trip.probe_at(limits, false).filter(|_| trip.waits_from <= now);
                Refused::new(code, target, state, wait(probe_at))
            }
            (.., Obstacle::Rate(until)) => {
                let rate = limits.rate.expect("only a rate is in the way so");
                let one_start = rate.period().div_f64(rate.millionths() as f64 / 1e6);
                let state = format_args!("is at its rate of {rate}");
                Refused::new(ReasonCode::Rate, target, state, wait(until).or(Some(one_start)))
            }
            _ => {
                let state = format_args!("is full: its limit is {}", self.terms.whole[SLOTS]);
                Refused::new(ReasonCode::Concurrency, target, state, None)
            }
        }
    }
}

impl Guard {
    /// Takes all of the route's gates or none.
    pub fn enter(&mut self, path: PathId, now: Steady) -> Entry {
        if self.paths[path.0].doors.is_empty() {
            let (name, _) = self.path_ids.iter().find(|(_, id)| **id == path).expect("a path has a name");
            let target = Target::route(name.clone());
            return Entry::Refused(Refused::new(ReasonCode::Undefined, &target, "is not defined", None));
        }
        self.serve(now);
        let is_clear = self.paths[path.0].queue.is_empty() && self.obstacle(path, now).is_none();
        let entry =
            if is_clear { Entry::Admitted(self.admit(path, now)) } else { self.join_queue(path, now) };
        for index in 0..self.paths[path.0].doors.len() {
            let id = self.paths[path.0].doors[index];
            if self.doors[id as usize].terms.is_watched {
                self.note_arrival(id, matches!(entry, Entry::Waiting(..)), now);
            }
        }
        entry
    }

    pub fn poll(&mut self, id: WaiterId, now: Steady) -> Entry {
        self.serve(now);
        if let Some(answer) = self.answers.remove(&id) {
            return answer.map_or_else(Entry::Refused, Entry::Admitted);
        }
        let (max_wait, place) =
            (self.paths[id.0.0].max_wait, self.place_of(id).expect("it has no answer yet"));
        let waiter = &mut self.paths[id.0.0].queue[place];
        // Whoever comes to the head of the queue is woken if its time is sooner than this.
        if place > 0 && waiter.alarm <= now {
            waiter.alarm = (waiter.since + max_wait).max(now + TIME_TO_ASK);
        }
        Entry::Waiting(id, waiter.alarm)
    }

    /// The request has gone. It may have been admitted a moment ago.
    pub fn abandon(&mut self, id: WaiterId, now: Steady) {
        match (self.answers.remove(&id), self.place_of(id)) {
            (Some(Ok(pass)), _) => self.leave(pass, || now),
            (_, Some(place)) => {
                self.paths[id.0.0].queue.remove(place);
                self.serve(now);
            }
            _ => {}
        }
    }

    fn place_of(&self, id: WaiterId) -> Option<usize> {
        self.paths[id.0.0].queue.binary_search_by_key(&id, |waiter| waiter.id).ok()
    }

    fn join_queue(&mut self, path: PathId, now: Steady) -> Entry {
        let (queued, own) =
            (self.paths[path.0].queue.len(), &self.doors[self.paths[path.0].doors[0] as usize]);
        if let Some(most) = own.terms.limits.max_waiting.filter(|most| queued >= (*most).max(1) as usize) {
            let state = format_args!("has {queued} requests waiting, and its limit is {most}");
            return Entry::Refused(Refused::new(ReasonCode::Concurrency, &own.target, state, None));
        }
        self.waiters_made += 1;
        let id = WaiterId(path, self.waiters_made);
        self.paths[path.0].queue.push_back(Waiter { id, since: now, alarm: now });
        self.crowded.insert(path);
        self.poll(id, now)
    }

    /// Answers every waiter that can be answered, the longest waiting first.
    #[inline]
    pub(super) fn serve(&mut self, now: Steady) {
        if !self.crowded.is_empty() {
            self.serve_crowd(now);
        }
    }

    fn serve_crowd(&mut self, now: Steady) {
        let head = |guard: &Self, path: PathId| {
            Reverse((guard.paths[path.0].queue.front().map(|head| head.id.1), path))
        };
        let mut heads: BinaryHeap<_> = self.crowded.iter().map(|path| head(self, *path)).collect();
        while let Some(Reverse((_, path))) = heads.pop() {
            if self.serve_head(path, now) {
                heads.push(head(self, path));
            }
        }
    }

    /// False if the head stays, or there is none.
    fn serve_head(&mut self, path: PathId, now: Steady) -> bool {
        let Some(&Waiter { id, since, .. }) = self.paths[path.0].queue.front() else {
            self.crowded.remove(&path);
            return false;
        };
        let answer = match self.obstacle(path, now) {
            None if self.paths[path.0].doors.is_empty() => {
                let message = format!("the route was removed after {}", show_duration(now.since(since)));
                Err(Refused {
                    code: ReasonCode::Undefined,
                    subject: "route".into(),
                    message,
                    retry_after: None,
                })
            }
            None => Ok(self.admit(path, now)),
            Some((obstacle, door_id)) => {
                let door = &mut self.doors[door_id as usize];
                let deadline = since + door.patience_with(obstacle, self.paths[path.0].max_wait);
                if deadline > now {
                    let free_at = if let Obstacle::Rate(until) = obstacle { until } else { None };
                    let alarm =
                        free_at.into_iter().chain(self.contact.equal_at(now)).fold(deadline, Steady::min);
                    let head = &mut self.paths[path.0].queue[0];
                    self.woken.extend((alarm < head.alarm).then_some(id));
                    head.alarm = if head.alarm <= now { alarm } else { alarm.min(head.alarm) };
                    return false;
                }
                // Other nodes were asked for a slot, and have none to spare.
                let is_over = door.terms.limits.reopen_at.is_some()
                    && door.trip.is_none()
                    && (door.terms.whole[SLOTS]..UNCOUNTED).contains(&door.in_flight_anywhere())
                    && self.contact.footing(now) == Footing::Granted;
                if (obstacle == Obstacle::Overload || obstacle == Obstacle::Full && is_over)
                    && door.overload(now)
                {
                    self.dirty.insert(door_id);
                }
                Err(door.refusal(obstacle, now))
            }
        };
        self.paths[path.0].queue.pop_front();
        self.answers.insert(id, answer);
        self.woken.push(id);
        true
    }

    fn obstacle(&self, path: PathId, now: Steady) -> Option<(Obstacle, u32)> {
        let footing = self.contact.footing(now);
        let doors = self.paths[path.0].doors.iter();
        doors.filter_map(|id| Some((self.doors[*id as usize].obstacle(footing, now)?, *id))).min()
    }

    fn admit(&mut self, path: PathId, now: Steady) -> Pass {
        let (path, footing, mut probes) = (&self.paths[path.0], self.contact.footing(now), Doors::new());
        for id in &path.doors {
            let door = &mut self.doors[*id as usize];
            door.in_flight += 1;
            if let Some((rate, _)) = door.rate(footing, now) {
                door.bucket = door.bucket.take(rate, 1, now);
            }
            if let Some((trip, breaker)) = door.trip.as_ref().zip(door.terms.limits.breaker.as_ref()) {
                (door.trip, door.used_claim) =
                    (Some(trip.probing(breaker, path.timeout, now)), door.terms.claim);
                probes.push(*id);
            }
        }
        // `clone` would go item by item.
        Pass(self.calls.insert(Call { doors: Doors::from_slice(&path.doors), began: Some(now), probes }))
    }

    /// Whether a request waits for nothing but the right to probe, here or at another of its gates.
    pub(super) fn wants_probe(&self, id: u32, now: Steady) -> bool {
        let (door, is_waiting) =
            (&self.doors[id as usize], |path: &PathId| !self.paths[path.0].queue.is_empty());
        door.obstacle(self.contact.footing(now), now) == Some(Obstacle::Probe)
            && door.paths.iter().any(is_waiting)
    }

    fn note_arrival(&mut self, id: u32, is_waiting: bool, now: Steady) {
        let demand = self.doors[id as usize].terms.is_contested.then(|| self.demand(id));
        let door = &mut self.doors[id as usize];
        if let Some((_, window)) = door.terms.limits.notification() {
            door.arrivals.add(window, now);
        }
        let wanted = demand.map_or([0; 2], |demand| door.note_demand(demand, now));
        // Even with no room now, or a run would take the next slot that comes free.
        let needs = |which: usize| {
            wanted[which] > door.terms.allowed[which]
                && (door.may_grow(which) || wanted[which] > door.asked[which])
        };
        if !door.is_active || is_waiting && (needs(SLOTS) || needs(UNITS) || door.trip.is_some()) {
            door.is_active = true;
            self.dirty.insert(id);
        }
    }

    /// What is in use, and what waits. A queue counts only as far as its other gates would let it
    /// through, or it would keep from runs what it can't use.
    pub(super) fn demand(&self, id: u32) -> [u32; 2] {
        let room = |other: &Door| {
            let used = [other.in_flight, other.bucket.units()];
            let limited = [SLOTS, UNITS].into_iter().filter(|which| other.terms.whole[*which] > 0);
            limited.map(|which| other.terms.whole[which].saturating_sub(used[which]).max(1)).min()
        };
        let door = &self.doors[id as usize];
        let waiting =
            self.crowded.iter().map(|path| &self.paths[path.0]).filter(|path| path.doors.contains(&id));
        let queued = waiting.map(|path| {
            path.doors
                .iter()
                .filter_map(|other| room(&self.doors[*other as usize]))
                .fold(path.queue.len() as u32, u32::min)
        });
        let queued: u32 = queued.sum();
        [door.in_flight + queued, door.bucket.units().saturating_add(queued)]
    }
}
