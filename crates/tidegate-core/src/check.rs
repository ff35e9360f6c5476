//! The reasons against starting a run. Admission parks on the first, and `why` tells them all, so
//! the two can't disagree.

use std::ops::ControlFlow;

use tidegate_defs::{Key, Rate, Time, Work};

use crate::ids::{GateId, JobId};
use crate::queues::Scope;
use crate::share::SLOTS;
use crate::state::{Packed, Reserved, State, Status};
use crate::{Measure, PollId, RunId, Steady};

/// Runs with steps take no slot, so something else must keep a backlog of them from all starting.
pub(crate) const MOST_PARENTS: u64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Block {
    /// Holds back every run of the gate.
    Gate(GateId, Rule),
    /// Holds back the gate's runs with this run's key.
    Key(GateId, Rule),
    /// Holds back every run of this run's job.
    Exclusion(GateId, Rule),
    Undefined,
    NoTaker,
    /// Assignments keep the run and the node apart.
    Unassigned,
    /// With the run's matching.
    AssignmentFull(usize),
    /// With the assignment.
    Awaiting(usize),
    Parents,
    Draining,
    CutOff,
    Recovering,
    NodePaused,
    Slots,
    CommandSlots,
    /// The node's pool for the job's connection has no room.
    Pool(GateId),
    /// Another node has fewer commands.
    OverShare,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    Paused,
    Blackout {
        until: Time,
    },
    /// Another job's attempts hold the exclusion.
    Excluded {
        job: JobId,
        count: u32,
    },
    /// It is another run's turn at the exclusion. That is looked at again at `until`.
    GivesWay {
        to: RunId,
        until: Steady,
    },
    Deferred {
        until: Steady,
    },
    /// With when the next probe may start.
    Tripped {
        until: Option<Steady>,
    },
    /// What runs don't use of a limit is kept for requests.
    Kept {
        is_rate: bool,
    },
    /// After an outage, until the nodes have said what their requests are using.
    Unsettled {
        until: Steady,
    },
    Full {
        in_use: u32,
        limit: u32,
    },
    Rate {
        rate: Rate,
        is_cost: bool,
        until: Option<Steady>,
    },
    Behind {
        head: RunId,
    },
    /// The last slot is left to another node.
    Reserved {
        job: JobId,
        until: Steady,
    },
    /// The run is first in line, but an attempt with its key is in flight or lingering.
    LineBusy,
}

impl Rule {
    pub(crate) fn until(self) -> Option<Steady> {
        match self {
            Self::Deferred { until }
            | Self::GivesWay { until, .. }
            | Self::Reserved { until, .. }
            | Self::Unsettled { until } => Some(until),
            Self::Rate { until, .. } | Self::Tripped { until } => until,
            _ => None,
        }
    }
}

impl Block {
    /// Whether another node may well have no such obstacle, for as long as this one does.
    pub(crate) fn is_of_this_node(self) -> bool {
        matches!(self, Self::NoTaker | Self::Unassigned | Self::AssignmentFull(_) | Self::Pool(_))
    }

    pub(crate) fn is_want_of_slots(self) -> bool {
        matches!(self, Self::Slots | Self::CommandSlots | Self::OverShare | Self::AssignmentFull(_))
    }

    /// What a flow that this blocks waits for.
    pub(crate) fn scope(self, job: JobId) -> Scope {
        match self {
            Self::Gate(gate, _) | Self::Key(gate, _) => Scope::Gate(gate),
            Self::Exclusion(gate, _) => Scope::Exclusion(gate),
            Self::AssignmentFull(matching) => Scope::Assigned(matching),
            Self::Awaiting(assignment) => Scope::Awaiting(assignment),
            Self::Undefined
            | Self::Unassigned
            | Self::Parents
            | Self::NoTaker
            | Self::Draining
            | Self::CutOff
            | Self::Recovering
            | Self::NodePaused => Scope::Job(job),
            Self::Slots => Scope::Slots,
            Self::Pool(pool) => Scope::Pool(pool),
            Self::CommandSlots | Self::OverShare => Scope::CommandSlots,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Taker {
    Node,
    Poll(PollId),
    /// For a run with steps.
    Domain,
}

impl State {
    /// Gives `found` each reason until it breaks. Those that stop a whole flow come first, and
    /// exclusions last, so that only a run that could otherwise start waits on one.
    pub(crate) fn check<B>(
        &self,
        run: RunId,
        ticket: &Packed,
        mut found: impl FnMut(Block) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.check_limits(run, ticket, &mut found)?;
        self.check_exclusions(ticket, found)
    }

    pub(crate) fn check_limits<B>(
        &self,
        run: RunId,
        ticket: &Packed,
        mut found: impl FnMut(Block) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let gates = &self.catalog[ticket.job].gates;
        for &gate in gates {
            self.check_gate(gate, ticket, |rule| found(Block::Gate(gate, rule)))?;
        }
        if !self.placement.assignments.is_empty()
            && self.catalog[ticket.job].definition.as_ref().is_some_and(|job| job.terms.is_async)
        {
            for &at in &self.matching(ticket).all {
                let assigned = &self.placement.assignments[at];
                if assigned.awaiting_limit().is_some_and(|limit| assigned.awaiting >= limit) {
                    found(Block::Awaiting(at))?;
                }
            }
        }
        if let Err(block) = self.taker(ticket) {
            found(block)?;
        }
        for &gate in gates {
            self.check_key(gate, run, ticket, |rule| found(Block::Key(gate, rule)))?;
        }
        ControlFlow::Continue(())
    }

    pub(crate) fn taker(&self, ticket: &Packed) -> Result<Taker, Block> {
        let (host, job) = (&self.host, ticket.job);
        let work = &self.catalog[job].definition.as_ref().ok_or(Block::Undefined)?.work;
        match self.obstacle(&host.own, ticket, work) {
            _ if self.recovery.is_some() => Err(Block::Recovering),
            _ if host.draining => Err(Block::Draining),
            _ if host.cut_off => Err(Block::CutOff),
            _ if matches!(work, Work::Steps(_)) => (self.catalog[job].count(Status::Running) < MOST_PARENTS)
                .then_some(Taker::Domain)
                .ok_or(Block::Parents),
            None if matches!(work, Work::Command(_)) && self.is_over_its_share(ticket) => {
                Err(Block::OverShare)
            }
            None => Ok(Taker::Node),
            Some(obstacle) => {
                host.poll_for(job).filter(|_| matches!(work, Work::Worker)).map(Taker::Poll).ok_or(obstacle)
            }
        }
    }

    fn check_gate<B>(
        &self,
        id: GateId,
        ticket: &Packed,
        mut found: impl FnMut(Rule) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let gate = &self.catalog[id];
        if gate.pause.is_some() {
            found(Rule::Paused)?;
        }
        if let Some((_, period)) = gate.blackout.as_ref().filter(|_| gate.is_blacked_out(self.now.wall)) {
            found(Rule::Blackout { until: period.end })?;
        }
        if let Some(until) = gate.closed_until.filter(|until| *until > self.now.steady) {
            found(Rule::Deferred { until })?;
        }
        if gate.health.trip.is_some() {
            self.check_trip(id, None, &mut found)?;
        }
        let kept = gate.routed.as_ref().map_or(0, |routed| routed.claimed[SLOTS]);
        if let Some(until) =
            self.conference.unsettled_until.filter(|until| gate.routed.is_some() && *until > self.now.steady)
        {
            found(Rule::Unsettled { until })?;
        }
        if let Some(limit) =
            gate.limits.concurrency.filter(|limit| gate.in_use.saturating_add(kept) >= *limit)
        {
            found(if gate.in_use >= limit {
                Rule::Full { in_use: gate.in_use, limit }
            } else {
                Rule::Kept { is_rate: false }
            })?;
        } else if let Some(Reserved { job, priority, until }) = gate.reserved
            && (job != ticket.job && priority >= ticket.priority && until > self.now.steady)
            && gate.limits.concurrency == Some(kept.saturating_add(gate.in_use + 1))
        {
            found(Rule::Reserved { job, until })?;
        }
        self.check_rates(id, ticket, false, found)
    }

    fn check_key<B>(
        &self,
        id: GateId,
        run: RunId,
        ticket: &Packed,
        mut found: impl FnMut(Rule) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let gate = &self.catalog[id];
        if gate.limits.ordered || gate.limits.key_concurrency.is_some() {
            let used = self.key_use.get(&(id, ticket.key));
            let in_use = used.map_or(0, |used| used.in_use);
            match used.and_then(|used| used.line.head()).map(|head| head.run()) {
                Some(head) if head != run => found(Rule::Behind { head })?,
                Some(_) if in_use > 0 => found(Rule::LineBusy)?,
                _ => {}
            }
            if let Some(limit) = gate.limits.key_concurrency.filter(|limit| in_use >= *limit) {
                found(Rule::Full { in_use, limit })?;
            }
        }
        if let Some(&until) = gate.closed_keys.get(self.keys.text(ticket.key))
            && until > self.now.steady
        {
            found(Rule::Deferred { until })?;
        }
        if !gate.health.key_trips.is_empty() {
            self.check_trip(id, Some(self.keys.text(ticket.key)), &mut found)?;
        }
        self.check_rates(id, ticket, true, found)
    }

    fn check_trip<B>(
        &self,
        id: GateId,
        key: Option<&Key>,
        mut found: impl FnMut(Rule) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let gate = &self.catalog[id];
        match gate.trip(key).map(|trip| trip.probe_at(&gate.limits, key.is_some())) {
            Some(until) if until.is_none_or(|until| until > self.now.steady) => {
                found(Rule::Tripped { until })
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn check_rates<B>(
        &self,
        id: GateId,
        ticket: &Packed,
        keyed: bool,
        mut found: impl FnMut(Rule) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let gate = &self.catalog[id];
        if gate.has_rates() {
            let charges = gate.charges(self.keys.text(ticket.key), ticket.cost);
            for charge in charges.filter(|charge| matches!(charge.measure, Measure::KeyStarts(_)) == keyed) {
                let until = charge.bucket.free_at(charge.rate, charge.burst, charge.amount);
                let rate =
                    gate.limits.rate.filter(|_| charge.measure == Measure::Starts).unwrap_or(charge.rate);
                if charge.burst == 0 && !rate.is_closed() {
                    found(Rule::Kept { is_rate: true })?;
                } else if until.is_none_or(|until| until > self.now.steady) {
                    found(Rule::Rate { rate, is_cost: charge.measure == Measure::Cost, until })?;
                }
            }
        }
        ControlFlow::Continue(())
    }
}
