//! Every job and gate that the node has heard of, defined or not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;
use strum::EnumCount;
use tidegate_defs::{Job, Key, Limits, Name, Period, Rate, Steps, Target, Time};

use super::exclusions::Membership;
use super::health::Health;
use super::routed::Routed;
use super::schedules::Planned;
use super::{Packed, Status};
use crate::ids::{GateId, JobId, StreamId, UserId};
use crate::queues::FlowId;
use crate::share::UNITS;
use crate::{Bucket, Measure, Pause, RunId, Served, Steady, TemporaryLimit};

pub(crate) type GateList = SmallVec<[GateId; 4]>;

#[derive(Debug)]
pub(crate) struct JobEntry {
    pub(crate) name: Name,
    pub(crate) definition: Option<Arc<Job>>,
    /// Its own gate first, then the shared ones.
    pub(crate) gates: GateList,
    pub(crate) has_breakers: bool,
    /// Its connection, which is interned as a gate although it has no limits of that kind.
    pub(crate) pool: Option<GateId>,
    pub(crate) counts: [u64; Status::COUNT],
    pub(crate) schedules: BTreeMap<Name, Planned>,
    /// For the runs of every user who is not in `by_user`.
    pub(crate) stream: StreamId,
    pub(crate) by_user: Vec<(UserId, StreamId)>,
    pub(crate) exclusions: Vec<Membership>,
    pub(crate) served: HashMap<Option<Key>, Served>,
    /// Earlier steps, by the last run that has them.
    pub(crate) plans: BTreeMap<RunId, Steps>,
}

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) job: JobId,
    pub(crate) matching: usize,
}

impl JobEntry {
    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamId> {
        std::iter::once(self.stream).chain(self.by_user.iter().map(|(_, stream)| *stream))
    }

    pub(crate) fn count(&self, status: Status) -> u64 {
        self.counts[status as usize]
    }

    /// Whether a tick would overlap a run. One that is held, or not due yet, is in nobody's way.
    pub(crate) fn is_active(&self) -> bool {
        [Status::Retrying, Status::Waiting, Status::Running, Status::Awaiting, Status::Suspended]
            .into_iter()
            .any(|status| self.count(status) > 0)
    }
}

#[derive(Debug)]
pub(crate) struct GateEntry {
    pub(crate) target: Target,
    pub(crate) limits: Limits,
    /// Attempts in flight, and those lingering.
    pub(crate) in_use: u32,
    /// The most that `in_use` has been since this node last read it.
    pub(crate) peak: u32,
    pub(crate) lingering: u32,
    pub(crate) waiting: u32,
    pub(crate) pause: Option<Pause>,
    /// The one that is on, or else the next, with its calendar.
    pub(crate) blackout: Option<(Name, Period)>,
    /// It has a blackout or a shift.
    pub(crate) follows_calendars: bool,
    pub(crate) closed_until: Option<Steady>,
    pub(crate) closed_keys: HashMap<Key, Steady>,
    pub(crate) buckets: HashMap<Measure, Bucket>,
    pub(crate) reserved: Option<Reserved>,
    pub(crate) policy: Option<Name>,
    /// By the key that each tightens.
    pub(crate) temporary: BTreeMap<Name, TemporaryLimit>,
    pub(crate) health: Health,
    /// For a shared gate: some job passes it.
    pub(crate) has_jobs: bool,
    /// Absent unless requests pass it, or have.
    pub(crate) routed: Option<Box<Routed>>,
    /// When an operator last ended all that was in flight.
    pub(crate) cut_at: Steady,
}

/// A slot that this node leaves to a run that ranks higher, and that only another node can take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reserved {
    pub(crate) job: JobId,
    pub(crate) priority: u8,
    pub(crate) until: Steady,
}

impl GateEntry {
    pub(crate) fn is_blacked_out(&self, now: Time) -> bool {
        self.blackout.as_ref().is_some_and(|(_, period)| period.start <= now)
    }

    /// The rate and burst that runs have of a measure.
    pub(crate) fn rate(&self, measure: &Measure) -> Option<(Rate, u32)> {
        let limits = &self.limits;
        match measure {
            Measure::Starts => limits.rate.map(|rate| {
                let whole = limits.burst_of(rate);
                let (held, claimed) =
                    self.routed.as_ref().map_or((0, 0), |routed| (routed.held[UNITS], routed.claimed[UNITS]));
                (rate.part(whole.saturating_sub(held), whole), whole.saturating_sub(claimed))
            }),
            Measure::KeyStarts(_) => limits.key_rate.map(|rate| (rate, limits.burst_of(rate))),
            Measure::Cost => limits.cost_rate.map(|rate| (rate, limits.cost_burst_of(rate))),
        }
    }

    /// What a start would take from each of the gate's rates.
    pub(crate) fn charges(&self, key: &Key, cost: u32) -> impl Iterator<Item = Charge> {
        let Limits { rate, cost_rate, key_rate, .. } = &self.limits;
        let measures = [
            rate.map(|_| (Measure::Starts, 1)),
            cost_rate.map(|_| (Measure::Cost, cost)),
            key_rate.map(|_| (Measure::KeyStarts(key.clone()), 1)),
        ];
        measures.into_iter().flatten().filter_map(|(measure, amount)| {
            let ((rate, burst), bucket) = (self.rate(&measure)?, self.buckets.get(&measure).copied());
            Some(Charge { measure, amount, rate, burst, bucket: bucket.unwrap_or_default() })
        })
    }

    pub(crate) fn has_rates(&self) -> bool {
        self.limits.rate.is_some() || self.limits.cost_rate.is_some() || self.limits.key_rate.is_some()
    }
}

pub(crate) struct Charge {
    pub(crate) measure: Measure,
    pub(crate) amount: u32,
    pub(crate) rate: Rate,
    pub(crate) burst: u32,
    pub(crate) bucket: Bucket,
}

/// Use by key is counted only on gates that limit it.
pub(crate) fn counts_keys(limits: &Limits) -> bool {
    limits.ordered || limits.key_concurrency.is_some() || limits.key_max_waiting.is_some()
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) jobs: Vec<JobEntry>,
    pub(crate) gates: Vec<GateEntry>,
    /// Those with `notify_rate` or `reopen_at`.
    pub(crate) watched: BTreeSet<GateId>,
    pub(crate) streams: Vec<Stream>,
    pub(crate) users: Vec<Name>,
    pub(crate) has_steps: bool,
    user_ids: HashMap<Name, UserId>,
    stream_ids: HashMap<(JobId, UserId), StreamId>,
    job_ids: HashMap<Name, JobId>,
    gate_ids: HashMap<Target, GateId>,
}

impl Catalog {
    pub(crate) fn find_job(&self, name: &str) -> Option<JobId> {
        self.job_ids.get(name).copied()
    }

    pub(crate) fn find_gate(&self, target: &Target) -> Option<GateId> {
        self.gate_ids.get(target).copied()
    }

    pub(crate) fn job_ids(&self) -> impl Iterator<Item = JobId> + use<> {
        (0..self.jobs.len() as u32).map(JobId)
    }

    pub(crate) fn intern_job(&mut self, name: &Name) -> JobId {
        self.find_job(name).unwrap_or_else(|| {
            let (id, own) = (JobId(self.jobs.len() as u32), self.intern_gate(&Target::job(name.clone())));
            self.jobs.push(JobEntry {
                name: name.clone(),
                definition: None,
                gates: GateList::from_slice(&[own]),
                has_breakers: false,
                pool: None,
                counts: Default::default(),
                schedules: BTreeMap::new(),
                stream: StreamId(self.streams.len() as u32),
                by_user: Vec::new(),
                exclusions: Vec::new(),
                served: HashMap::new(),
                plans: BTreeMap::new(),
            });
            self.streams.push(Stream { job: id, matching: 0 });
            self.job_ids.insert(name.clone(), id);
            id
        })
    }

    pub(crate) fn intern_user(&mut self, name: &Name) -> UserId {
        *self.user_ids.entry_ref(name).or_insert_with(|| {
            self.users.push(name.clone());
            UserId(self.users.len() as u32 - 1)
        })
    }

    pub(crate) fn intern_stream(&mut self, job: JobId, user: UserId) -> StreamId {
        *self.stream_ids.entry((job, user)).or_insert_with(|| {
            self.streams.push(Stream { job, matching: 0 });
            StreamId(self.streams.len() as u32 - 1)
        })
    }

    pub(crate) fn stream(&self, ticket: &Packed) -> StreamId {
        let job = &self[ticket.job];
        job.by_user.iter().find(|(user, _)| *user == ticket.user).map_or(job.stream, |(_, stream)| *stream)
    }

    pub(crate) fn flow(&self, ticket: &Packed) -> FlowId {
        FlowId::new(self.stream(ticket), ticket.priority)
    }

    pub(crate) fn intern_gate(&mut self, target: &Target) -> GateId {
        self.find_gate(target).unwrap_or_else(|| {
            let id = GateId(self.gates.len() as u32);
            self.gates.push(GateEntry {
                target: target.clone(),
                limits: Limits::default(),
                in_use: 0,
                peak: 0,
                lingering: 0,
                waiting: 0,
                pause: None,
                blackout: None,
                follows_calendars: false,
                closed_until: None,
                closed_keys: HashMap::new(),
                buckets: HashMap::new(),
                reserved: None,
                policy: None,
                temporary: BTreeMap::new(),
                health: Health::default(),
                has_jobs: false,
                routed: None,
                cut_at: Steady(0),
            });
            self.gate_ids.insert(target.clone(), id);
            id
        })
    }

    pub(crate) fn intern_pool(&mut self, connection: &Name) -> GateId {
        self.intern_gate(&Target::connection(connection.clone()))
    }

    pub(crate) fn gate_mut(&mut self, target: &Target) -> &mut GateEntry {
        let id = self.intern_gate(target);
        &mut self[id]
    }
}

impl Index<JobId> for Catalog {
    type Output = JobEntry;

    fn index(&self, job: JobId) -> &JobEntry {
        &self.jobs[job.0 as usize]
    }
}

impl IndexMut<JobId> for Catalog {
    fn index_mut(&mut self, job: JobId) -> &mut JobEntry {
        &mut self.jobs[job.0 as usize]
    }
}

impl Index<GateId> for Catalog {
    type Output = GateEntry;

    fn index(&self, gate: GateId) -> &GateEntry {
        &self.gates[gate.0 as usize]
    }
}

impl IndexMut<GateId> for Catalog {
    fn index_mut(&mut self, gate: GateId) -> &mut GateEntry {
        &mut self.gates[gate.0 as usize]
    }
}
