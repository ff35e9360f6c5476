//! What this node can take on: its slots, its handlers, and the workers polling it.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;
use tidegate_defs::Name;

use crate::NodeId;
use crate::ids::JobId;

#[derive(Debug, Clone)]
pub struct Capacity {
    pub node: NodeId,
    pub name: Name,
    pub slots: u32,
    /// How many of the slots may run processes.
    pub command_slots: u32,
    pub runs_commands: bool,
    pub runs_http: bool,
    pub runs_schedules: bool,
    /// The `worker` jobs that have a handler in this process.
    pub handlers: Vec<Name>,
}

/// One waiting call of a remote worker. Lower ids are served first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PollId(pub u64);

#[derive(Debug)]
struct Poll {
    worker: Name,
    jobs: Vec<JobId>,
    room: u32,
}

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) capacity: Capacity,
    pub(crate) handlers: HashSet<JobId>,
    pub(crate) draining: bool,
    pub(crate) slots_used: u32,
    pub(crate) command_slots_used: u32,
    polls: BTreeMap<PollId, Poll>,
    polls_by_job: BTreeSet<(JobId, PollId)>,
}

impl Host {
    pub(crate) fn new(capacity: Capacity, handlers: HashSet<JobId>) -> Self {
        let (polls, polls_by_job) = Default::default();
        Self {
            capacity,
            handlers,
            draining: false,
            slots_used: 0,
            command_slots_used: 0,
            polls,
            polls_by_job,
        }
    }

    pub(crate) fn has_slot(&self) -> bool {
        self.slots_used < self.capacity.slots
    }

    /// False when no run of any job could start here.
    pub(crate) fn has_demand(&self) -> bool {
        !self.draining && (self.has_slot() || !self.polls.is_empty())
    }

    pub(crate) fn poll_for(&self, job: JobId) -> Option<PollId> {
        self.polls_by_job.range((job, PollId(0))..=(job, PollId(u64::MAX))).next().map(|(_, poll)| *poll)
    }

    pub(crate) fn worker(&self, poll: PollId) -> &Name {
        &self.polls[&poll].worker
    }

    pub(crate) fn open_poll(&mut self, id: PollId, worker: Name, jobs: Vec<JobId>, room: u32) {
        self.polls_by_job.extend(jobs.iter().map(|job| (*job, id)));
        self.polls.insert(id, Poll { worker, jobs, room });
    }

    pub(crate) fn close_poll(&mut self, id: PollId) {
        for job in self.polls.remove(&id).map(|poll| poll.jobs).unwrap_or_default() {
            self.polls_by_job.remove(&(job, id));
        }
    }

    pub(crate) fn give_to(&mut self, id: PollId) {
        let poll = self.polls.get_mut(&id).expect("only an open poll is offered work");
        poll.room -= 1;
        if poll.room == 0 {
            self.close_poll(id);
        }
    }
}
