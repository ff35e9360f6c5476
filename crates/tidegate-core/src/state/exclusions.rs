//! Who holds each exclusion, and whose turn it is.
//!
//! A job that holds one gives way to any run with a claim to it. When it is free, the job that was
//! served longest ago goes first. That order is stored and is the same for every exclusion, so no
//! two nodes, and no circle of jobs, can each wait for the other.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tidegate_defs::{Key, MAX_PRIORITY, Name, Target, TargetKind};

use super::holds::Hold;
use super::{Packed, State, Status};
use crate::check::{Block, Rule};
use crate::ids::{GateId, JobId, KeyId};
use crate::queues::{FlowId, Scope};
use crate::{RunId, Steady};

/// A run that waits longer than this for a rate lets the other jobs go on meanwhile.
const SHORT_WAIT: Duration = Duration::from_secs(60);
/// Too many things can end a claim for each to wake those who gave way, so they look again.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const LOOK_AGAIN_BY_KEY: Duration = Duration::from_secs(2);
/// How many keys of a flow are asked for a claim. Admission sets aside those that are blocked.
const LANES_ASKED: usize = 16;

/// A job's part in one exclusion.
#[derive(Debug, Clone)]
pub(crate) struct Membership {
    /// Names the exclusion, and is what its waiters are parked on.
    pub(crate) gate: GateId,
    pub(crate) by_key: bool,
    jobs: Arc<[JobId]>,
}

impl Membership {
    fn place(&self, key: KeyId) -> (GateId, KeyId) {
        (self.gate, if self.by_key { key } else { KeyId::NONE })
    }
}

#[derive(Debug)]
pub(crate) struct Holder {
    job: JobId,
    count: u32,
    /// All that can start in the turn that takes an exclusion do so.
    since_turn: u64,
}

#[derive(PartialEq)]
enum Claim {
    Stands,
    NotThisRun,
    /// The job's other runs need not be asked, at every start of its rival.
    NotThisJob,
}

/// More than one only when the definitions have changed under them.
pub(crate) type Holders = SmallVec<[Holder; 1]>;

impl State {
    /// After the definitions have changed.
    pub(super) fn link_exclusions(&mut self) {
        self.catalog.jobs.iter_mut().for_each(|job| job.exclusions.clear());
        for (name, exclusion) in &self.definitions.definitions.exclusions {
            let gate = self.catalog.intern_gate(&Target { kind: TargetKind::Exclusion, name: name.clone() });
            let jobs: Arc<[JobId]> = exclusion.jobs.iter().map(|job| self.catalog.intern_job(job)).collect();
            for job in jobs.iter() {
                self.catalog[*job].exclusions.push(Membership {
                    gate,
                    by_key: exclusion.by_key,
                    jobs: jobs.clone(),
                });
            }
        }
        self.holders = Default::default();
        let attempts = self.attempts.iter().map(|(_, attempt)| &attempt.hold);
        let holds = attempts.chain(self.lingers.iter().map(|(_, each)| &each.hold));
        for (job, key) in holds.map(|hold| (hold.job, hold.key)).collect::<Vec<_>>() {
            self.hold_exclusions(job, key, 0);
        }
    }

    pub(super) fn hold_exclusions(&mut self, job: JobId, key: KeyId, turn: u64) {
        for member in &self.catalog[job].exclusions {
            let holders = self.holders.get_or_insert_with(member.place(key), Holders::new);
            match holders.iter_mut().find(|holder| holder.job == job) {
                Some(holder) => holder.count += 1,
                None => holders.push(Holder { job, count: 1, since_turn: turn }),
            }
        }
    }

    pub(super) fn release_exclusions(&mut self, &Hold { job, key, .. }: &Hold) {
        let mut is_freed = false;
        for member in &self.catalog[job].exclusions {
            let holders = self.holders.get_mut(&member.place(key)).expect("a hold is counted");
            let at = holders.iter().position(|holder| holder.job == job).expect("a hold is counted");
            holders[at].count -= 1;
            if holders[at].count == 0 {
                holders.remove(at);
                is_freed = true;
            }
            if holders.is_empty() {
                self.holders.remove(&member.place(key));
            }
        }
        if is_freed {
            self.wake_rivals(job, key);
        }
    }

    pub(super) fn wake_rivals(&mut self, job: JobId, key: KeyId) {
        for member in &self.catalog[job].exclusions {
            match member.by_key {
                true => self.queues.wake_key(member.gate, key),
                false => self.queues.wake(Scope::Exclusion(member.gate)),
            }
        }
    }

    pub(crate) fn check_exclusions<B>(
        &self,
        ticket: &Packed,
        mut found: impl FnMut(Block) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        for member in &self.catalog[ticket.job].exclusions {
            let holders = self.holders.get(&member.place(ticket.key)).map_or(&[][..], Holders::as_slice);
            let rule = match holders.iter().find(|holder| holder.job != ticket.job) {
                Some(holder) => Some(Rule::Excluded { job: holder.job, count: holder.count }),
                None if holders.first().is_some_and(|own| own.since_turn > self.head.turn) => None,
                None => self.claimant(member, ticket, !holders.is_empty()).map(|to| {
                    // On a grid, so that one alarm serves all who wait.
                    let step = if member.by_key { LOOK_AGAIN_BY_KEY } else { LOOK_AGAIN }.as_micros() as i64;
                    Rule::GivesWay { to, until: Steady((self.now.steady.0 / step + 1) * step) }
                }),
            };
            if let Some(rule) = rule {
                found(if member.by_key {
                    Block::Key(member.gate, rule)
                } else {
                    Block::Exclusion(member.gate, rule)
                })?;
            }
        }
        ControlFlow::Continue(())
    }

    /// A run of another job that goes before this one.
    fn claimant(&self, member: &Membership, ticket: &Packed, is_holder: bool) -> Option<RunId> {
        let rank = self.rank(ticket);
        let claim = |run: RunId| {
            let rival = self.tickets.get(run).expect("a queued run has a ticket");
            (is_holder || self.rank(rival) < rank).then(|| (run, self.claim(run, rival, member.by_key)))
        };
        member.jobs.iter().filter(|job| **job != ticket.job).find_map(|job| {
            let mut claims = self.first_waiting(*job, member.by_key.then_some(ticket.key)).filter_map(claim);
            let (run, claim) = claims.find(|(_, claim)| *claim != Claim::NotThisRun)?;
            (claim == Claim::Stands).then_some(run)
        })
    }

    /// The heads of a job's lanes: those of one key, or else the first few.
    pub(crate) fn first_waiting(&self, job: JobId, key: Option<KeyId>) -> impl Iterator<Item = RunId> {
        let streams =
            self.catalog[job].streams().filter(move |_| self.catalog[job].count(Status::Waiting) > 0);
        let flows =
            streams.flat_map(|stream| (0..=MAX_PRIORITY).map(move |priority| FlowId::new(stream, priority)));
        flows.flat_map(move |flow| self.queues.heads(flow, key).take(LANES_ASKED))
    }

    /// The lowest goes first.
    fn rank(&self, ticket: &Packed) -> (u64, &Name) {
        (self.served_in(ticket, false).max(self.served_in(ticket, true)), &self.catalog[ticket.job].name)
    }

    /// Whether runs of its job with other keys may rank before it.
    pub(crate) fn ranks_by_key(&self, ticket: &Packed) -> bool {
        self.served_in(ticket, true) > self.served_in(ticket, false)
    }

    /// The turn in which the run's job was last served: for its key, or for all.
    fn served_in(&self, ticket: &Packed, by_key: bool) -> u64 {
        let key = by_key.then(|| self.keys.text(ticket.key).clone());
        self.catalog[ticket.job].served.get(&key).map_or(0, |served| served.turn)
    }

    /// Whether a run waits only for things that end by themselves, and soon or once others stop.
    /// What a run with steps holds is not among them: its steps may be the ones giving way.
    ///
    /// A run that only its key holds back has no claim for all keys. Nodes that could start it have set
    /// its lane aside, and the others must agree with them.
    fn claim(&self, run: RunId, ticket: &Packed, by_key: bool) -> Claim {
        let has_parent = |gate: GateId| {
            let mut parents = self.graphs.open.iter().map(|(run, _)| run).chain(&self.graphs.unopened);
            parents
                .any(|run| self.attempts.get(run).is_some_and(|attempt| attempt.hold.gates.contains(&gate)))
        };
        let passes = |gate, rule| match rule {
            Rule::Full { limit, .. } => limit > 0 && !has_parent(gate),
            Rule::LineBusy | Rule::Kept { is_rate: false } => !has_parent(gate),
            Rule::Rate { until, .. } => until.is_some_and(|until| until <= self.now.steady + SHORT_WAIT),
            Rule::Reserved { .. } => true,
            _ => false,
        };
        let lapses = self.check_limits(run, ticket, |block| match block {
            Block::Gate(gate, rule) if !passes(gate, rule) => ControlFlow::Break(Claim::NotThisJob),
            Block::Undefined | Block::Parents => ControlFlow::Break(Claim::NotThisJob),
            Block::Key(gate, rule) if !by_key || !passes(gate, rule) => ControlFlow::Break(Claim::NotThisRun),
            Block::Awaiting(at) if self.placement.assignments[at].awaiting_limit() == Some(0) => {
                ControlFlow::Break(Claim::NotThisRun)
            }
            _ => ControlFlow::Continue(()),
        });
        let is_kept_out = |member: &Membership| {
            let holders = self.holders.get(&member.place(ticket.key)).into_iter().flatten();
            holders.filter(|holder| holder.job != ticket.job).any(|holder| {
                member.by_key && !by_key
                    || self.catalog[holder.job].definition.as_ref().is_none_or(|job| job.steps().is_some())
            })
        };
        match lapses.break_value() {
            Some(lapse) => lapse,
            None if self.has_place(ticket) => {
                if self.catalog[ticket.job].exclusions.iter().any(is_kept_out) {
                    Claim::NotThisRun
                } else {
                    Claim::Stands
                }
            }
            None if self.catalog[ticket.job].by_user.is_empty() => Claim::NotThisJob,
            None => Claim::NotThisRun,
        }
    }

    /// For which of a job's exclusions another job is waiting: `None` for all keys, or this key.
    pub(crate) fn contested(&self, job: JobId, key: KeyId) -> SmallVec<[Option<Key>; 2]> {
        let has_rival = |member: &&Membership| {
            let mut rivals = member.jobs.iter().filter(|rival| **rival != job);
            match member.by_key {
                true => rivals.any(|rival| self.first_waiting(*rival, Some(key)).next().is_some()),
                false => rivals.any(|rival| self.catalog[*rival].count(Status::Waiting) > 0),
            }
        };
        let members = self.catalog[job].exclusions.iter().filter(has_rival);
        members.map(|member| member.by_key.then(|| self.keys.text(key).clone())).collect()
    }

    /// The jobs that hold an exclusion, each with its attempts in flight and lingering.
    pub fn holders_of(&self, exclusion: &Name) -> BTreeMap<Name, u32> {
        let gate = self.catalog.find_gate(&Target { kind: TargetKind::Exclusion, name: exclusion.clone() });
        let mut counts = BTreeMap::new();
        for holder in
            self.holders.iter().filter(|((its, _), _)| Some(*its) == gate).flat_map(|(_, holders)| holders)
        {
            *counts.entry(self.catalog[holder.job].name.clone()).or_default() += holder.count;
        }
        counts
    }

    /// A job's place in the order is kept for as long as it has a run waiting.
    pub(super) fn end_of_served(&self, job: &Name, key: &Option<Key>) -> Option<Steady> {
        let job = self.catalog.find_job(job)?;
        let until = self.catalog[job].served.get(key)?.until;
        let is_waiting = match key {
            Some(key) => {
                self.keys.find(key).is_some_and(|key| self.first_waiting(job, Some(key)).next().is_some())
            }
            None => self.catalog[job].count(Status::Waiting) > 0,
        };
        Some(if is_waiting && until <= self.now.steady { self.now.steady + SHORT_WAIT } else { until })
    }
}
