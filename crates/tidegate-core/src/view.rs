//! Reading the state.

mod backlog;

pub use backlog::{Front, Reading};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::{
    Json, Key, Name, Period, Policy, Schedule, Setting, Target, TargetKind, Time, Workshift,
};

use crate::state::{Packed, Status};
use crate::{Cause, Grant, NodeId, Origin, Pause, RunId, RunState, State, Ticket, Timing, Token};

/// How many tickets one call looks at, so that a search delays no turn for long.
const MAX_SCANNED: usize = 100_000;

/// Runs by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Counts {
    pub scheduled: u64,
    pub waiting: u64,
    pub held: u64,
    pub running: u64,
    pub awaiting: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub expired: u64,
}

impl Counts {
    pub fn of(&mut self, state: RunState) -> &mut u64 {
        match state {
            RunState::Scheduled => &mut self.scheduled,
            RunState::Waiting => &mut self.waiting,
            RunState::Held => &mut self.held,
            RunState::Running => &mut self.running,
            RunState::Awaiting => &mut self.awaiting,
            RunState::Succeeded => &mut self.succeeded,
            RunState::Failed => &mut self.failed,
            RunState::Cancelled => &mut self.cancelled,
            RunState::Expired => &mut self.expired,
        }
    }

    pub fn unfinished(&self) -> u64 {
        self.scheduled + self.waiting + self.held + self.running + self.awaiting
    }
}

/// A run that has a ticket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Live {
    pub state: RunState,
    pub ticket: Ticket,
    pub attempt: Option<InFlight>,
    /// How far its steps have come.
    pub steps: Option<Json>,
}

#[derive(Debug, Clone)]
pub struct ScheduleUse<'a> {
    pub schedule: &'a Arc<Schedule>,
    /// It was made through the API.
    pub is_named: bool,
    pub next: Option<Time>,
    pub skipped: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AssignmentUse {
    pub name: Name,
    /// Absent while it is closed.
    pub shift: Option<Workshift>,
    pub next_shift: Option<Time>,
    pub awaiting: u32,
    /// Each node that is up and bound to it, with its slots in use and in all.
    pub nodes: Vec<(Name, u32, u32)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InFlight {
    pub token: Token,
    pub grant: Arc<Grant>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GateUse {
    pub in_flight: u32,
    pub lingering: u32,
    pub waiting: u32,
    pub pause: Option<Pause>,
    /// Until when it is in one.
    pub blackout: Option<Time>,
    pub closed_until: Option<Time>,
    pub blocked: Option<Blocked>,
    /// The keys whose breakers are open.
    pub blocked_keys: u32,
    /// Of its latest attempts.
    pub timing: Timing,
    pub policy: Option<Name>,
}

/// A gate that has shut by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Blocked {
    pub cause: Cause,
    /// What was measured, and what will open it again.
    pub message: String,
    pub since: Time,
    pub probe_at: Option<Time>,
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub job: Option<Name>,
    pub key: Option<Key>,
    /// Empty is any.
    pub states: Vec<RunState>,
}

impl Filter {
    pub fn admits(&self, state: RunState) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }
}

/// One step of a search through ids.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    pub found: Vec<RunId>,
    /// The last id looked at, if the search stopped before the end of its range.
    pub stopped_at: Option<RunId>,
}

impl State {
    pub fn state_of(&self, run: RunId) -> Option<RunState> {
        self.tickets.get(run).map(|ticket| ticket.status.state())
    }

    pub fn live(&self, run: RunId) -> Option<Live> {
        let packed = self.tickets.get(run)?;
        let attempt =
            self.attempts.get(&run).map(|each| InFlight { token: each.token, grant: each.grant.clone() });
        let steps = self.graphs.open.get(&run).map(|graph| graph.shown());
        Some(Live { state: packed.status.state(), ticket: self.unpack(packed), attempt, steps })
    }

    /// Whether the token's attempt is in flight.
    pub fn holds(&self, token: &Token) -> bool {
        self.attempts.get(&token.run).is_some_and(|attempt| attempt.token == *token)
    }

    /// How long a worker that asks for these jobs, and holds these attempts, may stay silent.
    pub fn shortest_lease(&self, jobs: &[Name], holding: &[Token]) -> Option<Duration> {
        let asked = jobs.iter().filter_map(|job| Some(&self.definitions.definitions.jobs.get(job)?.terms));
        let held = holding.iter().filter_map(|token| Some(&self.attempts.get(&token.run)?.grant.terms));
        asked.chain(held).filter_map(|terms| terms.lost_after).min()
    }

    /// Whether the token's attempt has been asked to stop.
    pub fn must_stop(&self, token: &Token) -> bool {
        let attempt = self.attempts.get(&token.run).filter(|attempt| attempt.token == *token);
        attempt.is_some_and(|attempt| attempt.is_asked)
    }

    pub fn slots_in_use(&self, node: NodeId) -> u32 {
        self.load_of(node).slots
    }

    pub fn pause_of(&self, target: &Target) -> Option<&Pause> {
        self.catalog[self.catalog.find_gate(target)?].pause.as_ref()
    }

    /// The jobs that remote workers are waiting for on this node.
    pub fn polled_jobs(&self) -> Vec<Name> {
        self.host.polled_jobs().into_iter().map(|job| self.catalog[job].name.clone()).collect()
    }

    /// Those that they have asked for lately.
    pub fn asked_jobs(&self) -> Vec<Name> {
        let asked = self.host.asked.keys().filter(|job| self.host.was_asked_for(**job, self.now.steady));
        asked
            .map(|job| &self.catalog[*job])
            .filter(|job| !job.exclusions.is_empty())
            .map(|job| job.name.clone())
            .collect()
    }

    /// Jobs that are defined or have runs, with their unfinished runs counted.
    pub fn jobs(&self) -> impl Iterator<Item = (&Name, Counts)> {
        self.catalog.jobs.iter().filter_map(|job| Some((&job.name, self.counts(&job.name)?)))
    }

    /// `None` for a job with no definition and no unfinished runs.
    pub fn counts(&self, job: &str) -> Option<Counts> {
        let job = &self.catalog[self.catalog.find_job(job)?];
        let counts = Counts {
            scheduled: job.count(Status::Delayed) + job.count(Status::Retrying),
            waiting: job.count(Status::Waiting),
            held: job.count(Status::Held) + job.count(Status::Suspended),
            awaiting: job.count(Status::Awaiting),
            running: job.count(Status::Running),
            ..Counts::default()
        };
        (job.definition.is_some() || counts.unfinished() > 0).then_some(counts)
    }

    pub fn schedules(&self, job: &str) -> impl Iterator<Item = ScheduleUse<'_>> {
        let planned =
            self.catalog.find_job(job).into_iter().flat_map(|job| self.catalog[job].schedules.values());
        planned.filter_map(|each| {
            let (schedule, skipped) = (each.schedule()?, each.cursor.as_ref()?.skipped);
            Some(ScheduleUse { schedule, is_named: each.named.is_some(), next: each.next, skipped })
        })
    }

    /// A calendar's present period, or else its next.
    pub fn period(&self, calendar: &Name) -> Option<Period> {
        self.almanac.period(calendar)
    }

    pub fn now(&self) -> Time {
        self.now.wall
    }

    pub fn assignments(&self) -> impl Iterator<Item = AssignmentUse> {
        self.placement.assignments.iter().enumerate().map(|(at, assigned)| {
            let nodes = self.host.peers.iter().chain([&self.host.own]).filter_map(|node| {
                let in_use = self.placement.in_use(node.capacity.node, Some(at), false);
                Some((node.capacity.name.clone(), in_use, node.slots[at]?))
            });
            let mut nodes: Vec<_> = nodes.collect();
            nodes.sort();
            let (name, shift) = (assigned.name.clone(), assigned.shift.clone());
            AssignmentUse { name, shift, next_shift: self.next_shift(at), awaiting: assigned.awaiting, nodes }
        })
    }

    /// A job exists for as long as it has runs.
    pub fn exists(&self, target: &Target) -> bool {
        self.definitions.definitions.has(target)
            || target.kind == TargetKind::Job && self.counts(&target.name).is_some()
    }

    /// How many attempts are in flight through a gate, or in a node.
    pub fn running_under(&self, target: &Target) -> u32 {
        self.attempts_under(target).count() as u32
    }

    pub fn policies(&self) -> impl Iterator<Item = (&Name, &Policy)> {
        self.policies.iter()
    }

    pub fn attached_to(&self, policy: &Name) -> impl Iterator<Item = &Target> {
        self.catalog
            .gates
            .iter()
            .filter(move |gate| gate.policy.as_ref() == Some(policy))
            .map(|gate| &gate.target)
    }

    /// The settings in force on a gate. A job's or a route's include a timeout from a shared gate's policy.
    pub fn settings(&self, target: &Target) -> Vec<(Setting, Origin)> {
        let Some(id) = self.catalog.find_gate(target) else { return Vec::new() };
        let is_timeout = |setting: &Setting| matches!(setting, Setting::Timeout(_) | Setting::OnTimeout(_));
        let mut settings = self.stack(id, true).settings;
        let shared = self.definitions.definitions.gates_of(target).iter().cloned().map(Target::gate);
        for gate in shared.filter_map(|gate| self.catalog.find_gate(&gate)) {
            for (new, origin) in
                self.stack(gate, false).settings.into_iter().filter(|(new, _)| is_timeout(new))
            {
                settings.retain(|(old, origin)| old.key() != new.key() || *origin != Origin::Definitions);
                if settings.iter().all(|(old, _)| old.key() != new.key()) {
                    settings.push((new, origin));
                }
            }
        }
        settings.into_iter().map(|(setting, origin)| (setting.clone(), origin)).collect()
    }

    /// How many events a source has yet to look at.
    pub fn unfed(&self, source: &Name) -> u64 {
        self.feeds.get(source).map_or(0, |cursor| self.last_event.saturating_sub(*cursor))
    }

    pub fn gate_use(&self, target: &Target) -> Option<GateUse> {
        let gate = &self.catalog[self.catalog.find_gate(target).filter(|_| self.exists(target))?];
        let blocked = gate.trip(None).map(|trip| Blocked {
            cause: trip.cause,
            message: format!("{}; {}", trip.detail, trip.outlook(&gate.limits, false, self.now.steady)),
            since: self.now.wall.minus(self.now.steady.since(trip.since)),
            probe_at: trip.probe_at(&gate.limits, false).map(|at| self.now.wall_at(at)),
        });
        Some(GateUse {
            in_flight: gate.in_use - gate.lingering,
            lingering: gate.lingering,
            waiting: gate.waiting,
            pause: gate.pause.clone(),
            blackout: gate
                .blackout
                .as_ref()
                .filter(|_| gate.is_blacked_out(self.now.wall))
                .map(|(_, period)| period.end),
            closed_until: gate.closed_until.map(|until| self.now.wall_at(until)),
            blocked,
            blocked_keys: gate.health.key_trips.len() as u32,
            timing: gate.health.window.timing(),
            policy: gate.policy.clone(),
        })
    }

    /// Finds up to `limit` unfinished runs among `ids`.
    pub fn scan(&self, filter: &Filter, ids: RangeInclusive<u64>, newest_first: bool, limit: usize) -> Scan {
        let job = filter.job.as_ref().map(|job| self.catalog.find_job(job));
        let key = filter.key.as_ref().map(|key| self.keys.find(key));
        let wanted = |status: Status| status != Status::Blocking && filter.admits(status.state());
        let statuses = <Status as strum::VariantArray>::VARIANTS;
        let jobs = self.catalog.job_ids().filter(|id| job.is_none_or(|job| job == Some(*id)));
        let mut counts = jobs.flat_map(|id| {
            statuses.iter().map(move |status| wanted(*status) && self.catalog[id].count(*status) > 0)
        });
        if key == Some(None) || !counts.any(|some| some) {
            return Scan::default();
        }
        let matches = |ticket: &Packed| {
            wanted(ticket.status)
                && job.is_none_or(|job| job == Some(ticket.job))
                && key.is_none_or(|key| key == Some(ticket.key))
        };
        let (mut tickets, mut found) = (self.tickets.range(ids), Vec::new());
        let next = || if newest_first { tickets.next_back() } else { tickets.next() };
        for (looked_at, (run, ticket)) in std::iter::from_fn(next).enumerate() {
            found.extend(matches(ticket).then_some(run));
            if found.len() >= limit || looked_at >= MAX_SCANNED {
                return Scan { found, stopped_at: Some(run) };
            }
        }
        Scan { found, stopped_at: None }
    }
}
