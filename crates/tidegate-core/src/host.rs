//! What this node can take on: its slots, its handlers, and the workers polling it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidegate_defs::Name;

use crate::ids::JobId;
use crate::peers::Abilities;
use crate::{NodeId, Peer, Steady};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub node: NodeId,
    pub name: Name,
    pub labels: Vec<Name>,
    pub slots: u32,
    /// How many of the slots may run processes.
    pub command_slots: u32,
    pub runs_commands: bool,
    pub runs_http: bool,
    /// `sql`, `publish` and `transfer` jobs.
    pub runs_connections: bool,
    pub runs_schedules: bool,
    /// Those outside Tidegate. Any node reads events.
    pub reads_sources: bool,
    /// The `worker` jobs that have a handler in this process.
    pub handlers: Vec<Name>,
}

impl Capacity {
    /// Whether any of these is the node's name, or one of its labels.
    pub(crate) fn is_among(&self, names: &[Name]) -> bool {
        names.iter().any(|name| *name == self.name || self.labels.contains(name))
    }
}

/// One waiting call of a remote worker. Lower ids are served first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PollId(pub u64);

#[derive(Debug)]
struct Poll {
    worker: Name,
    jobs: Vec<JobId>,
    room: u32,
    /// The sizes of the inputs that it has been given.
    given: u32,
}

/// A worker that has not asked for this long may have gone.
const ASKED_LATELY: std::time::Duration = std::time::Duration::from_secs(10);

/// 16 MiB of inputs, in the units of a ticket's size.
const LARGEST_ANSWER: u32 = 2048;

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) own: Abilities,
    pub(crate) peers: Vec<Abilities>,
    pub(crate) known_peers: Vec<Peer>,
    pub(crate) draining: bool,
    /// Its heartbeats are not getting through, so it would have to stop what it started.
    pub(crate) cut_off: bool,
    pub(crate) must_restart: bool,
    /// When a worker last asked for each job.
    pub(crate) asked: BTreeMap<JobId, Steady>,
    polls: BTreeMap<PollId, Poll>,
    polls_by_job: BTreeSet<(JobId, PollId)>,
}

impl Host {
    pub(crate) fn new(own: Abilities) -> Self {
        let (peers, known_peers, polls, polls_by_job) = Default::default();
        Self {
            own,
            peers,
            known_peers,
            draining: false,
            cut_off: false,
            must_restart: false,
            asked: BTreeMap::new(),
            polls,
            polls_by_job,
        }
    }

    pub(crate) fn has_polls(&self) -> bool {
        !self.polls.is_empty()
    }

    pub(crate) fn polled_jobs(&self) -> BTreeSet<JobId> {
        self.polls_by_job.iter().map(|(job, _)| *job).collect()
    }

    pub(crate) fn poll_for(&self, job: JobId) -> Option<PollId> {
        self.polls_by_job.range((job, PollId(0))..=(job, PollId(u64::MAX))).next().map(|(_, poll)| *poll)
    }

    pub(crate) fn was_asked_for(&self, job: JobId, now: Steady) -> bool {
        self.poll_for(job).is_some() || self.asked.get(&job).is_some_and(|at| now < *at + ASKED_LATELY)
    }

    pub(crate) fn worker(&self, poll: PollId) -> &Name {
        &self.polls[&poll].worker
    }

    pub(crate) fn open_poll(&mut self, id: PollId, worker: Name, jobs: Vec<JobId>, room: u32) {
        self.polls_by_job.extend(jobs.iter().map(|job| (*job, id)));
        self.polls.insert(id, Poll { worker, jobs, room, given: 0 });
    }

    pub(crate) fn close_poll(&mut self, id: PollId) {
        for job in self.polls.remove(&id).map(|poll| poll.jobs).unwrap_or_default() {
            self.polls_by_job.remove(&(job, id));
        }
    }

    pub(crate) fn give_to(&mut self, id: PollId, size: u8) {
        let poll = self.polls.get_mut(&id).expect("only an open poll is offered work");
        poll.room -= 1;
        poll.given += u32::from(size);
        if poll.room == 0 || poll.given >= LARGEST_ANSWER {
            self.close_poll(id);
        }
    }
}
