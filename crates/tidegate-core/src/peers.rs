//! The nodes, as far as this one must know what each can take.

use hashbrown::{HashMap, HashSet};
use tidegate_defs::{Name, Target, Work};

use crate::check::Block;
use crate::ids::{GateId, JobId};
use crate::state::{Packed, Status};
use crate::{Capacity, NodeId, Room, State};

/// Another node that is up and taking work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Peer {
    pub capacity: Capacity,
    /// The jobs that remote workers are waiting for there.
    pub polled: Vec<Name>,
    /// Those that they have asked for lately.
    pub asked: Vec<Name>,
    /// By connection.
    pub pools: Vec<(Name, Room)>,
}

/// What a node can run by itself.
#[derive(Debug)]
pub(crate) struct Abilities {
    pub(crate) capacity: Capacity,
    pub(crate) handlers: HashSet<JobId>,
    pub(crate) polled: HashSet<JobId>,
    asked: HashSet<JobId>,
    pub(crate) pools: HashMap<GateId, Room>,
    /// Holds the node's pause.
    pub(crate) gate: GateId,
    /// For each assignment that is bound to the node, how many it has now.
    pub(crate) slots: Vec<Option<u32>>,
    /// An assignment names it, so it takes only the runs of its assignments.
    pub(crate) is_named: bool,
}

/// The attempts that run in one node's ordinary slots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) slots: u32,
    pub(crate) commands: u32,
}

impl Abilities {
    pub(crate) fn new(
        Peer { capacity, polled, asked, pools }: &Peer,
        catalog: &mut crate::state::Catalog,
    ) -> Self {
        let mut ids = |jobs: &[Name]| jobs.iter().map(|job| catalog.intern_job(job)).collect();
        let (handlers, polled, asked) = (ids(&capacity.handlers), ids(polled), ids(asked));
        Self {
            capacity: capacity.clone(),
            handlers,
            polled,
            asked,
            pools: pools.iter().map(|(name, room)| (catalog.intern_pool(name), room.clone())).collect(),
            gate: catalog.intern_gate(&Target::node(capacity.name.clone())),
            slots: Vec::new(),
            is_named: false,
        }
    }

    pub(crate) fn has_slots_for(&self, work: &Work) -> bool {
        self.capacity.slots > 0 && (self.capacity.command_slots > 0 || !matches!(work, Work::Command(_)))
    }

    pub(crate) fn runs(&self, job: JobId, work: &Work) -> bool {
        match work {
            Work::Command(_) => self.capacity.runs_commands,
            Work::Http(_) => self.capacity.runs_http,
            Work::Sql(_) | Work::Publish(_) | Work::Transfer(_) => self.capacity.runs_connections,
            Work::Worker => self.handlers.contains(&job),
            Work::Steps(_) => false,
        }
    }
}

impl State {
    pub fn set_peers(&mut self, peers: Vec<Peer>) {
        if peers != self.host.known_peers {
            self.host.peers = peers.iter().map(|peer| Abilities::new(peer, &mut self.catalog)).collect();
            self.host.peers.iter_mut().for_each(|peer| self.placement.share_slots(peer));
            let is_known =
                |peer: &Peer| self.host.known_peers.iter().any(|known| known.capacity == peer.capacity);
            // Ticks may have waited for a node that isn't paused.
            if !peers.iter().all(is_known) {
                self.unstall_all();
            }
            self.host.known_peers = peers;
            self.queues.wake_takers();
            self.stir_readers();
        }
    }

    pub(crate) fn load_of(&self, node: NodeId) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    /// What keeps a node from running a run itself.
    pub(crate) fn obstacle(&self, node: &Abilities, ticket: &Packed, work: &Work) -> Option<Block> {
        let (capacity, load, seat) =
            (&node.capacity, self.load_of(node.capacity.node), self.seat(node, ticket));
        if !node.runs(ticket.job, work) {
            Some(Block::NoTaker)
        } else if seat == Err(Block::Unassigned) {
            Some(Block::Unassigned)
        } else if self.catalog[node.gate].pause.is_some() {
            Some(Block::NodePaused)
        } else if let Some(pool) = self.catalog[ticket.job].pool.filter(|pool| !self.has_room(node, *pool)) {
            Some(Block::Pool(pool))
        } else if let Err(block) = seat {
            Some(block)
        } else if load.slots >= capacity.slots {
            Some(Block::Slots)
        } else {
            (matches!(work, Work::Command(_)) && load.commands >= capacity.command_slots)
                .then_some(Block::CommandSlots)
        }
    }

    /// The other nodes that could start a run now.
    pub(crate) fn takers_elsewhere<'a>(&'a self, ticket: &'a Packed) -> impl Iterator<Item = &'a Abilities> {
        let work = self.catalog[ticket.job].definition.as_ref().map(|job| &job.work);
        let can_take = move |peer: &&Abilities| {
            work.is_some_and(|work| {
                self.obstacle(peer, ticket, work).is_none() || peer.polled.contains(&ticket.job)
            })
        };
        self.host.peers.iter().filter(can_take)
    }

    /// Whether some node or worker would take a run once it has room.
    pub(crate) fn has_place(&self, ticket: &Packed) -> bool {
        let (job, entry) = (ticket.job, &self.catalog[ticket.job]);
        let Some(work) = entry.definition.as_ref().map(|job| &job.work) else { return false };
        let would_take = |node: &Abilities| {
            node.runs(job, work)
                && node.has_slots_for(work)
                && self.catalog[node.gate].pause.is_none()
                && self.is_open_to(node, ticket)
                && entry.pool.is_none_or(|pool| !node.pools.get(&pool).is_some_and(Room::is_shut))
        };
        let mut nodes = self.host.peers.iter().chain((!self.host.draining).then_some(&self.host.own));
        let has_worker = || {
            self.host.was_asked_for(job, self.now.steady)
                || self.host.peers.iter().any(|peer| peer.asked.contains(&job) || peer.polled.contains(&job))
                || entry.count(Status::Running) > 0
        };
        matches!(work, Work::Steps(_))
            || nodes.any(would_take)
            || matches!(work, Work::Worker) && has_worker()
    }

    /// Commands are heavy, so they go to the node that has the fewest. Light work stays where it is.
    pub(crate) fn is_over_its_share(&self, ticket: &Packed) -> bool {
        let here = self.load_of(self.host.own.capacity.node).commands;
        self.takers_elsewhere(ticket).any(|peer| self.load_of(peer.capacity.node).commands < here)
    }
}
