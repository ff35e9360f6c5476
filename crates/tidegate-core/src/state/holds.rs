//! Attempts in flight and lingering. A gate's use is derived from these and nothing else.

use std::sync::Arc;

use tidegate_defs::{Name, Target, TargetKind};

use super::catalog::{GateList, counts_keys};
use super::{Packed, State, Status};
use crate::ids::{JobId, KeyId};
use crate::peers::Load;
use crate::queues::Scope;
use crate::{Grant, Linger, Phase, RunId, Sample, Steady, Token};

/// One slot in each of some gates.
#[derive(Debug, Clone)]
pub(crate) struct Hold {
    pub(crate) job: JobId,
    pub(crate) key: KeyId,
    pub(crate) gates: GateList,
}

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) token: Token,
    pub(crate) grant: Arc<Grant>,
    pub(crate) hold: Hold,
    pub(crate) renewed: Steady,
    /// When this node learned of a cancel, and of a `stop --force`.
    pub(crate) cancelled: Option<Steady>,
    pub(crate) forced: Option<Steady>,
    /// Its holder has been asked to stop.
    pub(crate) is_asked: bool,
    /// Its timeout has been published.
    pub(crate) is_overdue: bool,
    /// Its timeout would be news.
    pub(crate) is_unremarked: bool,
    pub(crate) is_awaiting: bool,
    /// Held between its steps, which puts off its timeout.
    pub(super) is_held: bool,
    /// When its timeout began to count, if that was after its start.
    pub(super) released: Option<Steady>,
    pub(super) alarm: Option<Steady>,
}

#[derive(Debug)]
pub(crate) struct Lingering {
    pub(crate) record: Linger,
    pub(crate) hold: Hold,
}

impl Attempt {
    /// Whether it has one of a node's slots, and so ends with that node.
    pub(crate) fn is_in_node(&self) -> bool {
        self.grant.worker.is_none() && !self.grant.is_graph && !self.is_awaiting
    }
}

impl State {
    pub(super) fn start_attempt(&mut self, token: Token, grant: &Arc<Grant>) {
        // A stored turn lists all of its starts until the last of them ends.
        let is_next =
            |ticket: &&Packed| ticket.attempts + 1 == token.attempt && ticket.status != Status::Blocking;
        let Some(&ticket) = self.tickets.get(token.run).filter(is_next) else { return };
        self.set_ticket(token.run, ticket.with_progress(ticket.progress(), true, self.now.wall));
        let hold = self.take_hold(ticket.job, ticket.key, grant.own_gates(), false, grant.turn);
        *self.open_turns.get_or_insert_with(grant.turn, || 0) += 1;
        if grant.is_graph && self.graphs.open.get(&token.run).is_none() {
            self.graphs.unopened.insert(token.run);
        } else if grant.worker.is_none() && !grant.is_graph {
            self.load(grant);
        }
        if grant.terms.is_async {
            self.count_awaiting(token.run, 1);
        }
        let (renewed, grant) = (self.now.steady, grant.clone());
        let (is_timed, began) =
            (grant.worker.is_some() || grant.terms.timeout.is_some(), grant.started.steady);
        if self.catalog[ticket.job].has_breakers {
            let limits = hold.gates.iter().map(|gate| &self.catalog[*gate].limits);
            let times = limits
                .flat_map(|limits| [limits.breaker, limits.key_breaker])
                .filter_map(|each| each?.average_time);
            times.min().inspect(|time| self.watch_by(began + *time));
        }
        let (cancelled, forced, alarm) = (None, None, None);
        let attempt = Attempt {
            token,
            grant,
            hold,
            renewed,
            cancelled,
            forced,
            is_asked: false,
            is_overdue: false,
            is_unremarked: true,
            is_awaiting: false,
            is_held: false,
            released: self.graphs.open.get(&token.run).and_then(|graph| graph.released),
            alarm,
        };
        self.attempts.get_or_insert_with(token.run, || attempt);
        if is_timed || ticket.phase != Phase::Open {
            self.enter_phase(token.run, ticket.phase);
        }
    }

    pub(super) fn end_attempt(&mut self, run: RunId) {
        let Some(attempt) = self.attempts.remove(&run) else { return };
        let (is_in_node, Attempt { grant, hold, alarm, .. }) = (attempt.is_in_node(), attempt);
        self.release_hold(&hold, false);
        // For the average that a gate shows. One with a breaker has been told how the attempt went.
        let sample = Sample::new(self.now.steady.since(grant.started.steady), false);
        for id in &hold.gates {
            let gate = &mut self.catalog[*id];
            if gate.limits.breaker.is_none() {
                gate.health.window.push(sample, grant.started.steady, None);
            }
        }
        alarm.inspect(|at| self.alarms.leases.unset(*at, run));
        let open = self.open_turns.get_mut(&grant.turn).expect("an attempt keeps its turn open");
        *open -= 1;
        if *open == 0 {
            self.open_turns.remove(&grant.turn);
            self.outbox.closed_turns.push(grant.turn);
        }
        if grant.terms.is_async {
            self.count_awaiting(run, -1);
        }
        if is_in_node {
            self.unload(&grant);
        } else if grant.is_graph {
            self.graphs.unopened.remove(&run);
            self.queues.wake(Scope::Job(hold.job));
        }
    }

    fn load(&mut self, grant: &Grant) {
        self.count_connection(grant, 1);
        if grant.is_extra || grant.assignment.is_some() {
            self.count_seat(grant, 1);
        }
        if !grant.is_extra {
            let load = self.loads.get_or_insert_with(grant.node, Load::default);
            *load = Load { slots: load.slots + 1, commands: load.commands + u32::from(grant.is_process) };
        }
        if grant.is_process {
            self.queues.wake(Scope::CommandSlots);
        }
    }

    pub(super) fn unload(&mut self, grant: &Grant) {
        self.count_connection(grant, -1);
        if grant.is_extra || grant.assignment.is_some() {
            self.count_seat(grant, -1);
        }
        if grant.is_extra {
            return;
        }
        let load = self.loads.get_mut(&grant.node).expect("an attempt is in its node's load");
        let before = *load;
        *load = Load { slots: before.slots - 1, commands: before.commands - u32::from(grant.is_process) };
        if before.slots == 1 {
            self.loads.remove(&grant.node);
        }
        if grant.node == self.host.own.capacity.node {
            self.queues.wake(Scope::Slots);
        } else if self
            .host
            .peers
            .iter()
            .any(|peer| peer.capacity.node == grant.node && peer.capacity.slots == before.slots)
        {
            self.queues.wake_takers();
        }
        if grant.is_process {
            self.queues.wake(Scope::CommandSlots);
        }
    }

    /// Jobs take turns across nodes too, and a slot that was left to another node has been taken.
    pub(super) fn note_start_elsewhere(&mut self, run: RunId) {
        let Some(&ticket @ Packed { job, .. }) = self.tickets.get(run) else { return };
        self.queues.count_turn(self.catalog.flow(&ticket));
        for index in 0..self.catalog[job].gates.len() {
            let gate = self.catalog[job].gates[index];
            if self.catalog[gate].reserved.take_if(|reserved| reserved.job == job).is_some() {
                self.queues.wake(Scope::Gate(gate));
                self.queues.wake_stream(self.catalog.stream(&ticket));
            }
        }
    }

    /// The runs that have an attempt in flight through a gate, or in a node.
    pub(crate) fn attempts_under(&self, target: &Target) -> impl Iterator<Item = RunId> {
        let gate = self.catalog.find_gate(target);
        let is_under = move |attempt: &Attempt| match target.kind {
            TargetKind::Node => attempt.is_in_node() && attempt.grant.node_name == target.name,
            _ => gate.is_some_and(|gate| attempt.hold.gates.contains(&gate)),
        };
        self.attempts.iter().filter(move |(_, attempt)| is_under(attempt)).map(|(run, _)| *run)
    }

    /// Whether the attempt runs in this process.
    pub(crate) fn is_here(&self, attempt: &Attempt) -> bool {
        attempt.is_in_node() && attempt.grant.node == self.host.own.capacity.node
    }

    pub(super) fn start_linger(&mut self, token: Token, record: &Linger) {
        let (job, key) = (self.catalog.intern_job(&record.job), self.keys.acquire(&record.key));
        let hold = self.take_hold(job, key, &record.gates, true, 0);
        self.lingers.get_or_insert_with(token, || Lingering { record: record.clone(), hold });
    }

    pub(super) fn end_linger(&mut self, token: Token) {
        if let Some(Lingering { hold, .. }) = self.lingers.remove(&token) {
            self.release_hold(&hold, true);
            self.keys.release(hold.key);
        }
    }

    /// Work counts against the gates that it started under, and any that its job has gained since.
    /// `turn` is the one that started it, or zero for any earlier one.
    pub(super) fn take_hold(
        &mut self,
        job: JobId,
        key: KeyId,
        started_under: &[Name],
        lingers: bool,
        turn: u64,
    ) -> Hold {
        let mut gates = GateList::from_slice(&self.catalog[job].gates);
        if self.catalog[job].definition.as_ref().is_none_or(|job| job.terms.gates != started_under) {
            gates.extend(
                started_under.iter().map(|name| self.catalog.intern_gate(&Target::gate(name.clone()))),
            );
            gates.sort();
            gates.dedup();
        }
        for &id in &gates {
            let gate = &mut self.catalog[id];
            gate.in_use += 1;
            gate.peak = gate.peak.max(gate.in_use);
            gate.lingering += u32::from(lingers);
            if counts_keys(&gate.limits) {
                self.change_key_use(id, key, |used| used.in_use += 1);
            }
            self.touch(id);
        }
        self.hold_exclusions(job, key, turn);
        Hold { job, key, gates }
    }

    pub(super) fn release_hold(&mut self, hold: &Hold, lingers: bool) {
        self.release_exclusions(hold);
        for &id in &hold.gates {
            let gate = &mut self.catalog[id];
            gate.in_use -= 1;
            gate.lingering -= u32::from(lingers);
            if gate.limits.concurrency.is_some() {
                self.queues.wake(Scope::Gate(id));
            }
            if counts_keys(&gate.limits) {
                self.change_key_use(id, hold.key, |used| used.in_use -= 1);
                self.queues.wake_key(id, hold.key);
            }
            self.touch(id);
        }
    }
}
