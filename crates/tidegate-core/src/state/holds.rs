//! Attempts in flight and lingering. A gate's use is derived from these and nothing else.

use std::sync::Arc;

use std::time::Duration;

use tidegate_defs::{Name, OnTimeout, Target, TargetKind};

use super::catalog::{GateList, counts_keys};
use super::{Packed, State, Status};
use crate::ids::{JobId, KeyId};
use crate::peers::Load;
use crate::queues::Scope;
use crate::{Grant, Linger, Phase, RunId, Sample, Steady, Token, Urgency};

/// How long a handler has, once it has been forced, before it counts as stuck.
const TIME_TO_END: Duration = Duration::from_secs(2);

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
    is_held: bool,
    /// When its timeout began to count, if that was after its start.
    pub(super) released: Option<Steady>,
    alarm: Option<Steady>,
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

    pub(crate) fn timeout_at(&self) -> Option<Steady> {
        self.grant
            .terms
            .timeout
            .filter(|_| !self.is_held)
            .map(|timeout| self.released.unwrap_or(self.grant.started.steady) + timeout)
    }

    /// From when its holder has `stop_grace` to stop.
    pub(crate) fn stop_at(&self) -> Option<Steady> {
        let timeout = self.timeout_at().filter(|_| self.grant.terms.on_timeout != OnTimeout::Notify);
        timeout.into_iter().chain(self.cancelled).min()
    }

    /// When a handler that is still running is reason to restart its node.
    pub(crate) fn stuck_at(&self, listening_since: Steady) -> Option<Steady> {
        let terms = &self.grant.terms;
        let timeout = self.timeout_at().filter(|_| terms.on_timeout == OnTimeout::Restart);
        timeout
            .map(|at| at + terms.stop_grace)
            .into_iter()
            .chain(self.forced)
            .min()
            .map(|at| at.max(listening_since) + TIME_TO_END)
    }

    pub(crate) fn lease_end(&self, listening_since: Steady) -> Option<Steady> {
        self.grant.terms.lost_after.map(|lease| self.renewed.max(listening_since) + lease)
    }

    /// A worker can't be told to stop while nobody listens, so its grace starts no earlier.
    pub(crate) fn given_up_at(&self, listening_since: Steady) -> Option<Steady> {
        self.forced.or(self.stop_at().map(|asked| asked.max(listening_since) + self.grant.terms.stop_grace))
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

    fn unload(&mut self, grant: &Grant) {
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

    /// What the phase of its run means to an attempt in flight.
    pub(super) fn enter_phase(&mut self, run: RunId, phase: Phase) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        attempt.is_overdue |= matches!(phase, Phase::Overdue | Phase::AwaitingLate);
        attempt.is_unremarked &= !attempt.is_overdue && phase != Phase::Cancelling;
        // Marking it as overdue would take the place of either phase.
        let only_notifies = attempt.grant.is_graph && attempt.grant.terms.on_timeout == OnTimeout::Notify;
        attempt.is_held = phase == Phase::Held || phase == Phase::Stopping && only_notifies;
        match phase {
            Phase::Awaiting | Phase::AwaitingLate => {
                let had_slot = attempt.is_in_node().then(|| attempt.grant.clone());
                attempt.is_awaiting = true;
                had_slot.inspect(|grant| self.unload(grant));
                self.arm_lease(run);
            }
            Phase::Cancelling => {
                attempt.cancelled.get_or_insert(self.now.steady);
                self.tell_to_stop(run, Urgency::Insist);
            }
            Phase::Overdue if attempt.stop_at().is_some() => self.tell_to_stop(run, Urgency::Insist),
            Phase::Stopping => self.tell_to_stop(run, Urgency::Ask),
            _ => self.arm_lease(run),
        }
    }

    pub(super) fn tell_to_stop(&mut self, run: RunId, urgency: Urgency) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        attempt.is_asked = true;
        attempt.forced = attempt.forced.or((urgency == Urgency::Force).then_some(self.now.steady));
        self.outbox.stops.push((attempt.token, urgency));
        self.arm_lease(run);
    }

    /// Sets an attempt's alarm to the next time that something could end or stop it.
    pub(crate) fn arm_lease(&mut self, run: RunId) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        let ends = match attempt.grant.worker {
            _ if attempt.is_awaiting => [attempt.stop_at(), attempt.forced],
            _ if attempt.grant.is_graph => [None; 2],
            Some(_) => [attempt.lease_end(self.listening_since), attempt.given_up_at(self.listening_since)],
            None => [
                attempt
                    .stuck_at(self.listening_since)
                    .filter(|_| attempt.grant.node == self.host.own.capacity.node),
                None,
            ],
        };
        let next =
            ends.into_iter().flatten().chain(attempt.timeout_at().filter(|_| attempt.is_unremarked)).min();
        std::mem::replace(&mut attempt.alarm, next).inspect(|at| self.alarms.leases.unset(*at, run));
        next.inspect(|at| self.alarms.leases.set(*at, run));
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
