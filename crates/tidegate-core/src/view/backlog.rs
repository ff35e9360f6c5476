//! What an operator asks of a whole job: what it waits for, and who could run it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidegate_defs::{Name, Target, TargetKind, Work};

use crate::ids::JobId;
use crate::peers::Abilities;
use crate::state::{Packed, Status};
use crate::{Reason, RunId, State};

/// The heads of this many lanes stand for a backlog.
const RUNS_ASKED: usize = 20;
const LEAST_LANES_READ: usize = 10_000;

/// A gate's use, for a chart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    /// The most since the last reading.
    pub in_use: u32,
    pub waiting: u32,
    pub limit: Option<u32>,
}

/// The runs that stand for a job's backlog.
pub struct Front {
    pub job: Name,
    /// How long the first in line has been due.
    pub longest_wait: Option<Duration>,
    runs: Vec<RunId>,
}

impl State {
    /// Those of all jobs are found together, since parked lanes are not kept by job.
    pub fn fronts<'a>(&self, jobs: impl Iterator<Item = &'a Name>) -> Vec<Front> {
        let (mut found, mut all_parked) = (BTreeMap::<JobId, (&Name, Vec<RunId>)>::new(), BTreeSet::new());
        for (job, name) in jobs.filter_map(|name| Some((self.catalog.find_job(name)?, name))) {
            let runs: Vec<RunId> = self.first_waiting(job, None).collect();
            all_parked
                .extend((runs.is_empty() && self.catalog[job].count(Status::Waiting) > 0).then_some(job));
            found.insert(job, (name, runs));
        }
        let mut without = all_parked.len();
        for (index, head) in self.queues.parked_heads(RUNS_ASKED).enumerate() {
            if all_parked.is_empty() || (without == 0 && index >= LEAST_LANES_READ) {
                break;
            }
            let job =
                head.and_then(|run| Some(self.tickets.get(run)?.job)).filter(|job| all_parked.contains(job));
            if let Some((_, runs)) = job.and_then(|job| found.get_mut(&job)) {
                without -= usize::from(runs.is_empty());
                runs.extend(head);
            }
        }
        let front = |(job, runs): (&Name, Vec<RunId>)| {
            let tickets = runs.iter().filter_map(|run| self.tickets.get(*run));
            let longest_wait = tickets.map(|ticket| self.now.steady.since(ticket.order)).max();
            Front { job: job.clone(), longest_wait, runs }
        };
        found.into_values().map(front).collect()
    }

    /// One reason for each thing that holds back the runs at the front, the commonest first.
    pub fn backlog_reasons(&self, front: &Front) -> Vec<Reason> {
        let mut found: Vec<(Reason, usize)> = Vec::new();
        for reason in front.runs.iter().take(RUNS_ASKED).flat_map(|run| self.reasons(*run)) {
            match found
                .iter_mut()
                .find(|(known, _)| (known.code, &known.subject) == (reason.code, &reason.subject))
            {
                Some((_, count)) => *count += 1,
                None => found.push((reason, 1)),
            }
        }
        found.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        found.into_iter().map(|(reason, _)| reason).collect()
    }

    /// The nodes that are up and would run a job's runs in some shift. `None` for a job that needs none.
    pub fn nodes_for(&self, job: &str) -> Option<Vec<&Name>> {
        let id = self.catalog.find_job(job)?;
        let work = Some(&self.catalog[id].definition.as_ref()?.work)
            .filter(|work| !matches!(work, Work::Steps(_)))?;
        let matching = self.usual_matching(id);
        let is_open = |node: &&Abilities| {
            let is_bound = matching.usable.iter().any(|at| node.slots[*at].is_some());
            node.runs(id, work)
                && node.has_slots_for(work)
                && (is_bound || !node.is_named && !matching.is_exclusive)
        };
        Some(
            self.host
                .peers
                .iter()
                .chain([&self.host.own])
                .filter(is_open)
                .map(|node| &node.capacity.name)
                .collect(),
        )
    }

    /// Whether an operator has paused every node that would run the job.
    pub(crate) fn has_only_paused_nodes(&self, job: JobId) -> bool {
        let nodes = self.nodes_for(&self.catalog[job].name).unwrap_or_default();
        let is_paused = |name: &&Name| self.pause_of(&Target::node((*name).clone())).is_some();
        // Remote workers go on.
        let is_for_workers =
            self.catalog[job].definition.as_ref().is_some_and(|job| matches!(job.work, Work::Worker));
        // Where assignments tell users apart, a tick may have other nodes than most runs.
        let is_alike = self.catalog[job].by_user.is_empty();
        !nodes.is_empty() && is_alike && !is_for_workers && nodes.iter().all(is_paused)
    }

    /// By remote worker, the attempts that it holds.
    pub fn held_by_workers(&self) -> BTreeMap<&Name, u32> {
        let mut held = BTreeMap::new();
        for worker in self
            .attempts
            .iter()
            .filter(|(_, each)| !each.is_awaiting)
            .filter_map(|(_, each)| each.grant.worker.as_ref())
        {
            *held.entry(worker).or_default() += 1;
        }
        held
    }

    pub fn waiting(&self) -> u64 {
        self.catalog.jobs.iter().map(|job| job.count(Status::Waiting)).sum()
    }

    /// Of every job, gate and route.
    pub fn take_readings(&mut self) -> impl Iterator<Item = (&Target, Reading)> {
        let definitions = &self.definitions.definitions;
        let gates = self.catalog.gates.iter_mut().filter(|gate| gate.target.kind <= TargetKind::Route);
        gates.filter(|gate| gate.peak > 0 || definitions.has(&gate.target)).map(|gate| {
            let in_use = std::mem::replace(&mut gate.peak, gate.in_use);
            (&gate.target, Reading { in_use, waiting: gate.waiting, limit: gate.limits.concurrency })
        })
    }

    /// What a run that is about to finish adds to reports.
    pub(crate) fn spent(&self, ticket: &Packed, grant: Option<&crate::Grant>) -> crate::Spent {
        let matched =
            || self.matching(ticket).usable.first().map(|at| self.placement.assignments[*at].name.clone());
        crate::Spent {
            user: self.catalog.users[ticket.user.0 as usize].clone(),
            assignment: grant.and_then(|grant| grant.assignment.clone()).or_else(matched).unwrap_or_default(),
            times: grant.map(|grant| {
                (grant.started.steady.since(ticket.order), self.now.steady.since(grant.started.steady))
            }),
        }
    }
}
