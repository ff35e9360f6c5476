//! The other nodes, as far as this one must leave work to them.

use hashbrown::HashSet;
use tidegate_defs::{Name, Target, Work};

use crate::check::Block;
use crate::ids::{GateId, JobId};
use crate::{Capacity, NodeId, State};

/// Another node that is up and taking work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    pub capacity: Capacity,
    /// The jobs that remote workers are waiting for there.
    pub polled: Vec<Name>,
}

/// What a node can run by itself.
#[derive(Debug)]
pub(crate) struct Abilities {
    pub(crate) capacity: Capacity,
    pub(crate) handlers: HashSet<JobId>,
    pub(crate) polled: HashSet<JobId>,
    /// Holds the node's pause.
    pub(crate) gate: GateId,
}

/// The attempts that run in one node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) slots: u32,
    pub(crate) commands: u32,
}

impl Abilities {
    pub(crate) fn new(Peer { capacity, polled }: &Peer, catalog: &mut crate::state::Catalog) -> Self {
        let mut ids = |jobs: &[Name]| jobs.iter().map(|job| catalog.intern_job(job)).collect();
        let (handlers, polled) = (ids(&capacity.handlers), ids(polled));
        Self {
            capacity: capacity.clone(),
            handlers,
            polled,
            gate: catalog.intern_gate(&Target::node(capacity.name.clone())),
        }
    }
}

impl State {
    pub fn set_peers(&mut self, peers: Vec<Peer>) {
        if peers != self.host.known_peers {
            self.host.peers = peers.iter().map(|peer| Abilities::new(peer, &mut self.catalog)).collect();
            self.host.known_peers = peers;
            self.queues.wake_takers();
        }
    }

    pub(crate) fn load_of(&self, node: NodeId) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    /// What keeps a node from running one more of the job's runs itself.
    pub(crate) fn obstacle(&self, node: &Abilities, job: JobId, work: &Work) -> Option<Block> {
        let (capacity, load) = (&node.capacity, self.load_of(node.capacity.node));
        let runs_it = match work {
            Work::Command(_) => capacity.runs_commands,
            Work::Http(_) => capacity.runs_http,
            Work::Worker => node.handlers.contains(&job),
        };
        if !runs_it {
            Some(Block::NoTaker)
        } else if self.catalog[node.gate].pause.is_some() {
            Some(Block::NodePaused)
        } else if load.slots >= capacity.slots {
            Some(Block::Slots)
        } else {
            (matches!(work, Work::Command(_)) && load.commands >= capacity.command_slots)
                .then_some(Block::CommandSlots)
        }
    }

    /// The other nodes that could start a run of the job now.
    pub(crate) fn takers_elsewhere(&self, job: JobId) -> impl Iterator<Item = &Abilities> {
        let work = self.catalog[job].definition.as_ref().map(|job| &job.work);
        let can_take = move |peer: &&Abilities| {
            work.is_some_and(|work| self.obstacle(peer, job, work).is_none() || peer.polled.contains(&job))
        };
        self.host.peers.iter().filter(can_take)
    }

    /// Commands are heavy, so they go to the node that has the fewest. Light work stays where it is.
    pub(crate) fn is_over_its_share(&self, job: JobId) -> bool {
        let here = self.load_of(self.host.own.capacity.node).commands;
        self.takers_elsewhere(job).any(|peer| self.load_of(peer.capacity.node).commands < here)
    }
}
