//! The domain in memory. The store is the truth, and this is an index of it.

mod apply;
mod calendars;
mod catalog;
mod deadlines;
mod define;
mod exclusions;
mod graphs;
mod health;
mod holds;
mod intake;
mod placement;
mod pools;
mod records;
mod routed;
mod schedules;
mod tickets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use catalog::{Catalog, Reserved};
pub use define::Origin;
pub(crate) use health::Finding;
pub(crate) use holds::{Attempt, Lingering};
pub use pools::Room;
use rand::SeedableRng;
use rand::rngs::StdRng;
use routed::Conference;
pub(crate) use schedules::ScheduleId;
pub(crate) use tickets::{KeyUse, Packed, Status};
use tidegate_defs::{Name, Policy, Time};

use crate::collections::{Keys, Paged, Table, Timers};
use crate::host::Host;
use crate::ids::{GateId, JobId, KeyId};
use crate::peers::{Abilities, Load};
use crate::queues::{Queues, Scope};
use crate::{
    Answer, Capacity, Credential, Fact, Head, NodeId, Now, Peer, PollId, Progress, RecordId, RunId, Steady,
    Token, Urgency, Versioned,
};

#[derive(Debug)]
pub struct State {
    pub(crate) head: Head,
    pub(crate) now: Now,
    pub(crate) definitions: Arc<Versioned>,
    pub(crate) credentials: BTreeMap<Name, Arc<Credential>>,
    pub(crate) policies: BTreeMap<Name, Policy>,
    pub(crate) last_event: u64,
    /// Each event source's cursor.
    pub(crate) feeds: BTreeMap<Name, u64>,
    pub(crate) intake: intake::Intake,
    pub(crate) catalog: Catalog,
    pub(crate) keys: Keys,
    pub(crate) tickets: Paged<Packed>,
    /// Runs that count against the domain's `max_waiting`.
    pub(crate) waiting: u64,
    pub(crate) key_use: Table<(GateId, KeyId), KeyUse>,
    pub(crate) attempts: Table<RunId, Attempt>,
    pub(crate) lingers: Table<Token, Lingering>,
    /// How many attempts of each turn are in flight, since a turn's starts are stored together.
    pub(crate) open_turns: Table<u64, u32>,
    pub(crate) holders: Table<(GateId, KeyId), exclusions::Holders>,
    pub(crate) graphs: graphs::Graphs,
    pub(crate) seal: Option<[u64; 2]>,
    pub(crate) answers: Table<RunId, Answer>,
    /// The runs that a `deadline` is waiting for.
    pub(crate) ticks_in_flight: Table<RunId, ScheduleId>,
    pub(crate) almanac: calendars::Almanac,
    pub(crate) placement: placement::Placement,

    pub(crate) loads: Table<NodeId, Load>,
    /// How many of a node's attempts have a connection of a pool.
    pub(crate) pool_use: Table<(NodeId, GateId), u32>,
    /// After a failover, the nodes that have not declared their attempts yet.
    pub(crate) recovery: Option<Vec<NodeId>>,
    pub(crate) is_backup: bool,

    // The rest is this node's own.
    pub(crate) host: Host,
    pub(crate) conference: Conference,
    pub(crate) queues: Queues,
    pub(crate) alarms: Alarms,
    pub(crate) outbox: Outbox,
    /// Since when this node has been able to hear renewals.
    pub(crate) listening_since: Steady,
    pub(crate) random: StdRng,
}

#[derive(Debug, Default)]
pub(crate) struct Alarms {
    pub(crate) due: Timers<Time, RunId>,
    pub(crate) expiries: Timers<Time, RunId>,
    pub(crate) ticks: Timers<Time, ScheduleId>,
    pub(crate) deadlines: Timers<Time, ScheduleId>,
    /// Schedules with a tick that waits for a resume, or for a blackout or a run to end.
    pub(crate) stalled: BTreeSet<ScheduleId>,
    /// When to look for starved runs.
    pub(crate) starvation: Option<Steady>,
    pub(crate) flows: Timers<Steady, Scope>,
    pub(crate) lanes: Timers<Steady, (GateId, KeyId)>,
    pub(crate) leases: Timers<Steady, RunId>,
    pub(crate) records: Timers<Steady, RecordId>,
    /// When to look for `findings`.
    pub(crate) watch: Option<Steady>,
    /// Sources whose job has no room, and when each tries again.
    pub(crate) full_sources: BTreeSet<Name>,
    pub(crate) sources: Timers<Steady, Name>,
}

/// What applying facts left for the node to do.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub(crate) stops: Vec<(Token, Urgency)>,
    pub(crate) closed_turns: Vec<u64>,
}

impl State {
    /// An empty domain. `restore` fills it from the store.
    pub fn new(head: Head, now: Now, capacity: Capacity, seed: [u8; 32]) -> Self {
        let mut catalog = Catalog::default();
        let own = Abilities::new(&Peer { capacity, ..Peer::default() }, &mut catalog);
        Self {
            head,
            now,
            definitions: Arc::default(),
            credentials: BTreeMap::new(),
            policies: BTreeMap::new(),
            last_event: 0,
            feeds: BTreeMap::new(),
            conference: Conference::default(),
            catalog,
            keys: Keys::default(),
            tickets: Paged::default(),
            waiting: 0,
            key_use: Table::default(),
            attempts: Table::default(),
            lingers: Table::default(),
            open_turns: Table::default(),
            holders: Table::default(),
            graphs: Default::default(),
            seal: None,
            answers: Table::default(),
            ticks_in_flight: Table::default(),
            almanac: Default::default(),
            placement: Default::default(),
            loads: Table::default(),
            pool_use: Table::default(),
            intake: Default::default(),
            recovery: None,
            is_backup: false,
            host: Host::new(own),
            queues: Queues::default(),
            alarms: Alarms::default(),
            outbox: Outbox::default(),
            listening_since: now.steady,
            random: StdRng::from_seed(seed),
        }
    }

    /// Applies a stored record, run or start. Runs must come before their starts.
    pub fn restore(&mut self, fact: &Fact) {
        self.apply(fact);
    }

    /// Applies a turn that another node took.
    pub fn follow(&mut self, head: Head, facts: &[Fact]) {
        self.set_clock(Now { wall: head.now.wall, steady: head.now.steady.max(self.now.steady) });
        for fact in facts {
            match fact {
                Fact::Started { token, .. } => self.note_start_elsewhere(token.run),
                Fact::Submitted { ticket, .. } => {
                    let job = self.catalog.intern_job(&ticket.job);
                    self.note_arrival(job);
                }
                // This node was counted as lost, and what it still runs is no longer its own.
                Fact::Finished { run, attempts, .. }
                | Fact::Updated { run, progress: Progress { attempts, .. }, .. } => {
                    let own = self
                        .attempts
                        .get(run)
                        .filter(|each| self.is_here(each) && each.token.attempt <= *attempts);
                    self.outbox.stops.extend(own.map(|attempt| (attempt.token, Urgency::Insist)));
                }
                _ => {}
            }
            self.apply(fact);
        }
        self.outbox.closed_turns.clear();
        self.head = head;
    }

    /// The attempts whose holders are to be told to stop, since the last turn or the last call.
    pub fn take_stops(&mut self) -> Vec<(Token, Urgency)> {
        std::mem::take(&mut self.outbox.stops)
    }

    /// False when no run of any job could start here.
    pub(crate) fn has_demand(&self) -> bool {
        let has_slot = self.load_of(self.host.own.capacity.node).slots < self.host.own.capacity.slots;
        !self.host.draining
            && !self.host.cut_off
            && self.recovery.is_none()
            && (has_slot || self.host.has_polls() || self.catalog.has_steps)
    }

    /// While its heartbeats are not getting through, a node starts nothing.
    pub fn set_cut_off(&mut self, cut_off: bool) {
        self.host.cut_off = cut_off;
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn last_event(&self) -> u64 {
        self.last_event
    }

    /// Whether a handler won't stop, and only a restart of the process can end it.
    pub fn must_restart(&self) -> bool {
        self.host.must_restart
    }

    pub fn definitions(&self) -> &Arc<Versioned> {
        &self.definitions
    }

    pub fn credentials(&self) -> impl Iterator<Item = &Arc<Credential>> {
        self.credentials.values()
    }

    /// How long until a turn has something to do with no new input.
    pub fn next_turn(&self, now: Now) -> Option<Duration> {
        let has_business = !self.conference.agenda.is_empty()
            || !self.conference.touched.is_empty()
            || !self.graphs.unopened.is_empty()
            || self.almanac.has_news
            || self.unfed_after().is_some();
        if has_business || self.queues.has_ready() && self.has_demand() {
            return Some(Duration::ZERO);
        }
        let Alarms {
            due,
            expiries,
            ticks,
            deadlines,
            flows,
            lanes,
            leases,
            records,
            watch,
            sources,
            starvation,
            ..
        } = &self.alarms;
        let wall = [due.next(), expiries.next(), ticks.next(), deadlines.next(), self.calendars_change_at()];
        let wall = wall.into_iter().flatten().map(|at| at.since(now.wall));
        // Runs that another node submitted have set no alarm here.
        let is_unwatched = self.waiting > 0 && self.placement.patience.is_some();
        let steady = [
            starvation.or(is_unwatched.then_some(now.steady)),
            flows.next(),
            lanes.next(),
            leases.next(),
            records.next(),
            *watch,
            sources.next(),
            self.conference.review_at,
            self.intake.review_at,
        ];
        let steady = steady.into_iter().flatten();
        wall.chain(steady.map(|at| at.since(now.steady))).min()
    }

    /// From now on nothing starts on this node, and it submits no ticks.
    pub fn drain(&mut self) {
        self.host.draining = true;
        self.stir_readers();
    }

    /// Offers a remote worker's room for up to `room` runs of these jobs.
    pub fn open_poll(&mut self, poll: PollId, worker: Name, jobs: &[Name], room: u32) {
        let jobs: Vec<JobId> = jobs.iter().filter_map(|job| self.catalog.find_job(job)).collect();
        if room > 0 {
            self.host.asked.extend(jobs.iter().map(|job| (*job, self.now.steady)));
            let streams = jobs.iter().flat_map(|job| self.catalog[*job].streams());
            streams.for_each(|stream| self.queues.wake_stream(stream));
            self.host.open_poll(poll, worker, jobs, room);
        }
    }

    pub fn close_poll(&mut self, poll: PollId) {
        self.host.close_poll(poll);
    }

    /// Renewals could not be heard until `now`, so the silence before it loses nobody a lease.
    pub fn resume_listening(&mut self, now: Steady) {
        self.listening_since = now;
    }

    /// For views that tell of times.
    pub fn at(&mut self, now: Now) -> &Self {
        self.set_clock(now);
        self
    }

    pub(crate) fn set_clock(&mut self, now: Now) {
        let before = std::mem::replace(&mut self.now, now);
        if now.wall < before.wall.minus(crate::clock::CLOCK_CORRECTION) {
            self.arm_all_schedules();
        }
        self.follow_calendars();
    }
}
