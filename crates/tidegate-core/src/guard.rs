//! One node's decisions about live requests. It works within the terms that the state gives it, and
//! needs no turn to admit a request.

mod contact;
mod door;
mod queue;
mod terms;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use contact::Contact;
use door::Door;
pub(crate) use door::{Ask, News};
use hashbrown::HashMap;
use queue::Waiter;
pub use queue::{Entry, Refused, WaiterId};
use serde::{Deserialize, Serialize};
use slab::Slab;
use smallvec::SmallVec;
pub(crate) use terms::DoorTerms;
use tidegate_defs::{Definitions, Name, Target};

use crate::{Sample, Steady, Timing};

type Doors = SmallVec<[u32; 4]>;

/// Names a route within one guard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PathId(usize);

/// A request that has been admitted. It must be given back to `Guard::leave`.
#[derive(Debug, PartialEq, Eq)]
pub struct Pass(usize);

/// The requests through one gate of one node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub in_flight: u32,
    pub queued: u32,
    pub timing: Timing,
}

#[derive(Debug, Default)]
struct Path {
    /// Its own gate first. Empty for a route that is not defined.
    doors: Doors,
    /// Something on this node sends requests through it.
    is_served: bool,
    max_wait: Duration,
    timeout: Option<Duration>,
    queue: VecDeque<Waiter>,
}

#[derive(Debug)]
struct Call {
    doors: Doors,
    /// Absent once it has been answered, and while it waits for its own client.
    began: Option<Steady>,
    /// The doors that it probes, until it has been answered.
    probes: Doors,
}

#[derive(Debug, Default)]
pub struct Guard {
    doors: Vec<Door>,
    door_ids: HashMap<Target, u32>,
    paths: Vec<Path>,
    path_ids: HashMap<Name, PathId>,
    calls: Slab<Call>,
    /// The paths that have a queue.
    crowded: BTreeSet<PathId>,
    answers: HashMap<WaiterId, Result<Pass, Refused>>,
    waiters_made: u64,
    woken: Vec<WaiterId>,
    contact: Contact,
    /// Doors that the state should hear of now, and those that it should look at now and then.
    dirty: BTreeSet<u32>,
    active: BTreeSet<u32>,
    /// Routes that an operator has stopped by force since the last `take_cuts`.
    cuts: Vec<PathId>,
    /// It serves every route that has an upstream.
    serves_proxied: bool,
    is_closed: bool,
}

impl Guard {
    /// From now on the node takes a share of the route's gates.
    pub fn serve_route(&mut self, route: &Name) -> PathId {
        let id = self.path_id(route);
        if !std::mem::replace(&mut self.paths[id.0].is_served, true) {
            self.dirty.extend(&self.paths[id.0].doors);
            self.link();
        }
        id
    }

    /// Serves every route that has an upstream, and each that is given one later.
    pub fn serve_proxied(&mut self, definitions: &Definitions) {
        self.serves_proxied = true;
        self.set_routes(definitions);
    }

    /// Refuses every request from now on, so that the shares can be given back.
    pub fn close(&mut self, now: Steady) {
        self.is_closed = true;
        self.dirty.extend(0..self.doors.len() as u32);
        self.link();
        self.serve(now);
    }

    /// Whether the state should `confer` soon.
    #[inline]
    pub fn has_news(&self) -> bool {
        !self.dirty.is_empty()
    }

    #[inline]
    pub fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    /// The waiters to `poll`.
    pub fn take_woken(&mut self) -> Vec<WaiterId> {
        std::mem::take(&mut self.woken)
    }

    /// The routes whose requests in flight are to be ended.
    pub fn take_cuts(&mut self) -> Vec<PathId> {
        std::mem::take(&mut self.cuts)
    }

    /// For a whole request, with its body.
    pub fn timeout(&self, path: PathId) -> Option<Duration> {
        self.paths[path.0].timeout
    }

    /// Timings are left out for gates that have had no answer `since`.
    pub fn traffic(&self, since: Steady) -> impl Iterator<Item = (&Target, Traffic)> {
        let all = self.doors.iter().map(move |door| {
            let timing = if door.answered_at >= since { door.window.timing() } else { Timing::default() };
            let queued = door.paths.iter().map(|path| self.paths[path.0].queue.len() as u32).sum();
            (&door.target, Traffic { in_flight: door.in_flight, queued, timing })
        });
        all.filter(|(_, traffic)| *traffic != Traffic::default())
    }

    /// Stops a call's clock while its client is sending, or starts it afresh. A slow client must
    /// not look like a slow backend.
    pub fn set_clock(&mut self, pass: &Pass, began: Option<Steady>) {
        self.calls[pass.0].began = began;
    }

    /// The backend has answered, or has failed to. The call keeps its slots.
    pub fn answer(&mut self, pass: &Pass, has_failed: bool, now: Steady) {
        let call = &mut self.calls[pass.0];
        let (began, probes) = (call.began.take().unwrap_or(now), std::mem::take(&mut call.probes));
        let sample = Sample::new(now.since(began), has_failed);
        for id in &call.doors {
            if self.doors[*id as usize].hear(sample, began, probes.contains(id), now) {
                self.dirty.insert(*id);
            }
        }
        self.serve(now);
    }

    /// A call that was answered well has failed after all.
    pub fn retract(&mut self, pass: &Pass, now: Steady) {
        for id in &self.calls[pass.0].doors {
            let door = &mut self.doors[*id as usize];
            door.window.retract();
            self.dirty.extend(door.judge(&[], now).then_some(id));
        }
        self.serve(now);
    }

    /// `now` is asked for only if it is needed, since reading a clock costs as much as all the rest.
    pub fn leave(&mut self, pass: Pass, now: impl Fn() -> Steady) {
        let Call { doors, probes, .. } = self.calls.remove(pass.0);
        for &id in &doors {
            if self.doors[id as usize].release(probes.contains(&id)) {
                self.dirty.insert(id);
            }
        }
        if !self.crowded.is_empty() {
            self.serve(now());
        }
    }

    /// Counts the calls that hang.
    fn look_for_hangs(&mut self, now: Steady) {
        let mut hanging = HashMap::<u32, Vec<Steady>>::new();
        for (began, doors) in self.calls.iter().filter_map(|(_, call)| Some((call.began?, &call.doors))) {
            let is_late =
                |id: &&u32| self.doors[**id as usize].patience().is_some_and(|most| now.since(began) > most);
            doors.iter().filter(is_late).for_each(|id| hanging.entry(*id).or_default().push(began));
        }
        for (id, hanging) in hanging {
            if self.doors[id as usize].judge(&hanging, now) {
                self.dirty.insert(id);
            }
        }
    }

    fn path_id(&mut self, route: &Name) -> PathId {
        *self.path_ids.entry(route.clone()).or_insert_with(|| {
            self.paths.push(Path::default());
            PathId(self.paths.len() - 1)
        })
    }

    fn door_id(&mut self, target: &Target) -> u32 {
        *self.door_ids.entry(target.clone()).or_insert_with(|| {
            self.doors.push(Door::new(target.clone()));
            self.doors.len() as u32 - 1
        })
    }
}
