//! Starting every run that can start.

use std::ops::ControlFlow;
use std::sync::Arc;

use hashbrown::HashMap;
use rand::Rng;
use tidegate_defs::Work;

use super::{STEPS_PER_TURN, Start, Turn};
use crate::check::{Block, Taker};
use crate::ids::JobId;
use crate::queues::Candidate;
use crate::state::Packed;
use crate::{Fact, Grant, MeterId, Record, RunId, Token};

type Grants = HashMap<(JobId, Taker), Arc<Grant>>;

impl Turn<'_> {
    pub(super) fn admit(&mut self) -> Vec<Start> {
        let (mut starts, mut grants) = (Vec::new(), Grants::new());
        for _ in 0..STEPS_PER_TURN {
            let Some(candidate) = self.state.host.has_demand().then(|| self.state.queues.next()).flatten()
            else {
                break;
            };
            let ticket = *self.state.tickets.get(candidate.run).expect("a queued run has a ticket");
            if ticket.expires_at <= self.now().wall {
                self.expire(candidate.run);
            } else if let Some(block) =
                self.state.check(candidate.run, &ticket, ControlFlow::Break).break_value()
            {
                self.park(candidate, &ticket, block);
            } else {
                starts.push(self.start(candidate.run, &ticket, &mut grants));
                self.state.queues.started(candidate);
            }
        }
        starts
    }

    fn park(&mut self, candidate: Candidate, ticket: &Packed, block: Block) {
        let (queues, alarms) = (&mut self.state.queues, &mut self.state.alarms);
        if let Block::Key(gate, rule) = block {
            queues.park_lane(candidate, gate);
            rule.until().inspect(|until| alarms.lanes.set(*until, (gate, ticket.key)));
            return;
        }
        let scope = block.scope(ticket.job);
        queues.park_flow(candidate, scope);
        if let Block::Gate(_, rule) = block {
            rule.until().inspect(|until| alarms.flows.set(*until, scope));
        }
    }

    fn start(&mut self, run: RunId, ticket: &Packed, grants: &mut Grants) -> Start {
        self.charge(ticket);
        let state = &mut *self.state;
        let taker = state.taker(ticket.job).expect("the check found a taker");
        let job = state.catalog[ticket.job].definition.clone().expect("the check found a definition");
        let poll = if let Taker::Poll(poll) = taker { Some(poll) } else { None };
        let grant = grants.entry((ticket.job, taker)).or_insert_with(|| {
            Arc::new(Grant {
                turn: state.head.turn + 1,
                node: state.host.capacity.node,
                node_name: state.host.capacity.name.clone(),
                worker: poll.map(|poll| state.host.worker(poll).clone()),
                is_process: matches!(job.work, Work::Command(_)),
                started: state.now,
                terms: job.terms.clone(),
            })
        });
        poll.inspect(|poll| state.host.give_to(*poll));
        let token = Token { run, attempt: ticket.attempts + 1, secret: state.random.next_u64() };
        let key = state.keys.text(ticket.key).clone();
        self.decide(Fact::Started { token, grant: grant.clone() });
        Start { token, job, key, poll }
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
