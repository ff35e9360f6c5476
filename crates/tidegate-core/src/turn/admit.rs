//! Starting every run that can start.

use std::ops::ControlFlow;
use std::sync::Arc;

use hashbrown::HashMap;

use tidegate_defs::{Name, Terms, Work};

use super::{STEPS_PER_TURN, Start, Turn};
use crate::check::{Block, Rule, Taker};
use crate::ids::GateId;
use crate::queues::Candidate;
use crate::state::{Packed, Reserved};
use crate::{Fact, Grant, MeterId, Record, RunId};

/// Long enough for another node to hear of a free slot, even by polling.
const ROOM_LEFT_FOR: std::time::Duration = std::time::Duration::from_millis(250);

/// By the terms, which jobs that are alike share, and whether the work is a process.
type Grants = HashMap<(*const Terms, bool, Seat), Arc<Grant>>;

/// Where a run starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Seat {
    taker: Taker,
    assignment: Option<usize>,
    is_extra: bool,
}

impl Turn<'_> {
    pub(super) fn admit(&mut self) -> Vec<Start> {
        let (mut starts, mut grants) = (Vec::with_capacity(self.facts.len()), Grants::new());
        let mut steps = STEPS_PER_TURN;
        while let Some((run, ticket, assignment)) = self.state.next_starved() {
            if ticket.expires_at <= self.now().wall {
                self.expire(run);
            } else {
                let seat = Seat { taker: Taker::Node, assignment, is_extra: true };
                starts.extend(self.start(run, &ticket, seat, &mut grants));
                self.state.placement.next_stream += 1;
            }
        }
        while let Some((candidate, ticket)) = self.next_startable(&mut steps) {
            if ticket.expires_at <= self.now().wall {
                self.expire(candidate.run);
            } else {
                let taker = self.state.taker(&ticket).expect("the check found a taker");
                let assignment = self
                    .state
                    .seat(&self.state.host.own, &ticket)
                    .ok()
                    .flatten()
                    .filter(|_| taker == Taker::Node);
                starts.extend(self.start(
                    candidate.run,
                    &ticket,
                    Seat { taker, assignment, is_extra: false },
                    &mut grants,
                ));
                self.state.queues.started(candidate);
                // The inputs of a turn's starts are all in memory at once.
                steps = steps.saturating_sub(ticket.size.into());
            }
        }
        starts
    }

    /// Parks whatever is blocked, up to the first run that isn't.
    pub(super) fn next_startable(&mut self, steps: &mut usize) -> Option<(Candidate, Packed)> {
        while *steps > 0 && self.state.has_demand() {
            *steps -= 1;
            let candidate = self.state.queues.next()?;
            let ticket = *self.state.tickets.get(candidate.run).expect("a queued run has a ticket");
            match self.state.check(candidate.run, &ticket, ControlFlow::Break).break_value() {
                Some(block)
                    if block.is_of_this_node() && self.state.takers_elsewhere(&ticket).next().is_some() =>
                {
                    self.leave_room(candidate, &ticket, block)
                }
                Some(block) => self.park(candidate, &ticket, block),
                None => return Some((candidate, ticket)),
            }
        }
        None
    }

    /// A node that frees a slot would otherwise always fill it again itself, whatever ranks higher.
    fn leave_room(&mut self, candidate: Candidate, ticket: &Packed, here: Block) {
        let state = &mut *self.state;
        let limited = |gate: &GateId| state.catalog[*gate].limits.concurrency.is_some();
        let gates: Vec<GateId> = state.catalog[ticket.job].gates.iter().copied().filter(limited).collect();
        // After a clock was set back, the other nodes may not think that the run is due.
        if gates.is_empty() || ticket.not_before > state.now.wall {
            return self.park(candidate, ticket, here);
        }
        let by_key = |block| {
            if block == here { ControlFlow::Continue(()) } else { ControlFlow::Break(block) }
        };
        if let Some(block) = state.check(candidate.run, ticket, by_key).break_value() {
            return self.park(candidate, ticket, block);
        }
        let until = state.now.steady + ROOM_LEFT_FOR;
        for gate in gates {
            state.catalog[gate].reserved =
                Some(Reserved { job: ticket.job, priority: ticket.priority, until });
        }
        state.alarms.flows.set(until, here.scope(ticket.job));
        self.park(candidate, ticket, here);
        // If two nodes each leave the slot to the other, this decides it the next time.
        self.state.queues.count_turn(candidate.flow);
    }

    pub(super) fn grant(&self, terms: &Arc<Terms>, worker: Option<Name>) -> Grant {
        let (state, capacity) = (&*self.state, &self.state.host.own.capacity);
        Grant {
            turn: state.head.turn + 1,
            node: capacity.node,
            node_name: capacity.name.clone(),
            worker,
            is_process: false,
            is_graph: false,
            assignment: None,
            is_extra: false,
            started: state.now,
            terms: terms.clone(),
        }
    }

    fn park(&mut self, candidate: Candidate, ticket: &Packed, block: Block) {
        // The rival may in turn be giving way to another of the flow's keys, which must come up.
        if matches!(block, Block::Exclusion(_, Rule::GivesWay { .. })) && self.state.ranks_by_key(ticket) {
            self.state.queues.pass_over(candidate);
        }
        let (queues, alarms) = (&mut self.state.queues, &mut self.state.alarms);
        if let Block::Key(gate, rule) = block {
            queues.park_lane(candidate, gate);
            rule.until().inspect(|until| alarms.lanes.set(*until, (gate, ticket.key)));
            return;
        }
        let scope = block.scope(ticket.job);
        queues.park_flow(candidate, scope);
        if let Block::Gate(_, rule) | Block::Exclusion(_, rule) = block {
            rule.until().inspect(|until| alarms.flows.set(*until, scope));
        }
    }

    /// A run with steps gives the node nothing to do.
    fn start(&mut self, run: RunId, ticket: &Packed, seat: Seat, grants: &mut Grants) -> Option<Start> {
        self.charge(ticket);
        let job = self.state.catalog[ticket.job].definition.clone().expect("the check found a definition");
        if self.state.catalog[ticket.job].has_breakers {
            self.note_probe(ticket, &job.terms);
        }
        let poll = if let Taker::Poll(poll) = seat.taker { Some(poll) } else { None };
        let is_process = matches!(job.work, Work::Command(_));
        let grant = grants.entry((Arc::as_ptr(&job.terms), is_process, seat)).or_insert_with(|| {
            let worker = poll.map(|poll| self.state.host.worker(poll).clone());
            Arc::new(Grant {
                is_process,
                is_graph: seat.taker == Taker::Domain,
                assignment: seat.assignment.map(|at| self.state.placement.assignments[at].name.clone()),
                is_extra: seat.is_extra,
                ..self.grant(&job.terms, worker)
            })
        });
        poll.inspect(|poll| self.state.host.give_to(*poll, ticket.size));
        let token = self.token(run, ticket.attempts + 1, &job.terms);
        let key = self.state.keys.text(ticket.key).clone();
        self.decide(Fact::Started { token, grant: grant.clone() });
        (seat.taker != Taker::Domain).then_some(Start { token, job, key, poll })
    }

    /// Takes the start from every rate that it passes.
    fn charge(&mut self, ticket: &Packed) {
        let state = &*self.state;
        let gates = state.catalog[ticket.job].gates.iter().map(|gate| &state.catalog[*gate]);
        let mut records = Vec::new();
        for gate in gates.filter(|gate| gate.has_rates()) {
            records.extend(gate.charges(state.keys.text(ticket.key), ticket.cost).map(|charge| {
                let bucket = charge.bucket.take(charge.rate, charge.amount, state.now.steady);
                Record::Meter(MeterId { target: gate.target.clone(), measure: charge.measure }, bucket)
            }));
        }
        records.into_iter().for_each(|record| self.decide(Fact::Put(record)));
    }
}
