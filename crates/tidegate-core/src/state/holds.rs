//! Attempts in flight and lingering. A gate's use is derived from these and nothing else.

use std::sync::Arc;

use tidegate_defs::{Name, Target};

use super::catalog::{GateList, counts_keys};
use super::{Packed, State, Status};
use crate::ids::{JobId, KeyId};
use crate::peers::Load;
use crate::queues::{FlowId, Scope};
use crate::{Grant, Linger, Phase, RunId, Steady, Token};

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
    /// When this node learned of a cancel.
    pub(crate) cancelled: Option<Steady>,
    alarm: Option<Steady>,
}

#[derive(Debug)]
pub(crate) struct Lingering {
    pub(crate) record: Linger,
    pub(crate) hold: Hold,
}

impl Attempt {
    pub(crate) fn timeout_at(&self) -> Option<Steady> {
        self.grant.terms.timeout.map(|timeout| self.grant.started.steady + timeout)
    }

    /// From when its holder is told to stop.
    pub(crate) fn stop_at(&self) -> Option<Steady> {
        self.timeout_at().into_iter().chain(self.cancelled).min()
    }

    pub(crate) fn lease_end(&self, listening_since: Steady) -> Option<Steady> {
        self.grant.terms.lost_after.map(|lease| self.renewed.max(listening_since) + lease)
    }

    /// A worker can't be told to stop while nobody listens, so its grace starts no earlier.
    pub(crate) fn forced_at(&self, listening_since: Steady) -> Option<Steady> {
        self.stop_at().map(|asked| asked.max(listening_since) + self.grant.terms.stop_grace)
    }
}

impl State {
    pub(super) fn start_attempt(&mut self, token: Token, grant: &Arc<Grant>) {
        // A stored turn lists all of its starts until the last of them ends.
        let is_next =
            |ticket: &&Packed| ticket.attempts + 1 == token.attempt && ticket.status != Status::Blocking;
        let Some(&ticket) = self.tickets.get(token.run).filter(is_next) else { return };
        self.set_ticket(token.run, Packed { status: Status::Running, ..ticket });
        let hold = self.take_hold(ticket.job, ticket.key, &grant.terms.gates, false);
        *self.open_turns.get_or_insert_with(grant.turn, || 0) += 1;
        if grant.worker.is_none() {
            let load = self.loads.get_or_insert_with(grant.node, Load::default);
            *load = Load { slots: load.slots + 1, commands: load.commands + u32::from(grant.is_process) };
            if grant.is_process {
                self.queues.wake(Scope::CommandSlots);
            }
        }
        let (renewed, grant) = (self.now.steady, grant.clone());
        let is_remote = grant.worker.is_some();
        let attempt = Attempt { token, grant, hold, renewed, cancelled: None, alarm: None };
        self.attempts.get_or_insert_with(token.run, || attempt);
        if ticket.phase == Phase::Cancelling {
            self.ask_to_stop(token.run);
        } else if is_remote {
            self.arm_lease(token.run);
        }
    }

    pub(super) fn end_attempt(&mut self, run: RunId) {
        let Some(Attempt { grant, hold, alarm, .. }) = self.attempts.remove(&run) else { return };
        self.release_hold(&hold, false);
        alarm.inspect(|at| self.alarms.leases.unset(*at, run));
        let open = self.open_turns.get_mut(&grant.turn).expect("an attempt keeps its turn open");
        *open -= 1;
        if *open == 0 {
            self.open_turns.remove(&grant.turn);
            self.outbox.closed_turns.push(grant.turn);
        }
        if grant.worker.is_none() {
            self.unload(&grant);
        }
    }

    fn unload(&mut self, grant: &Grant) {
        let load = self.loads.get_mut(&grant.node).expect("an attempt is in its node's load");
        let before = *load;
        *load = Load { slots: before.slots - 1, commands: before.commands - u32::from(grant.is_process) };
        if before.slots == 1 {
            self.loads.remove(&grant.node);
        }
        if self.is_here(grant) {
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
        let Some(&Packed { job, priority, .. }) = self.tickets.get(run) else { return };
        self.queues.count_turn(FlowId::new(job, priority));
        for index in 0..self.catalog[job].gates.len() {
            let gate = self.catalog[job].gates[index];
            if self.catalog[gate].reserved.take_if(|reserved| reserved.job == job).is_some() {
                self.queues.wake(Scope::Gate(gate));
                self.queues.wake(Scope::Job(job));
            }
        }
    }

    pub(super) fn ask_to_stop(&mut self, run: RunId) {
        let Some(attempt) = self.attempts.get_mut(&run) else { return };
        attempt.cancelled.get_or_insert(self.now.steady);
        self.outbox.stops.push(attempt.token);
        self.arm_lease(run);
    }

    /// Sets the alarm of a remote attempt to the next time that something could end or stop it.
    pub(crate) fn arm_lease(&mut self, run: RunId) {
        let Some(attempt) = self.attempts.get_mut(&run).filter(|attempt| attempt.grant.worker.is_some())
        else {
            return;
        };
        let timeout = attempt.timeout_at().filter(|at| *at > self.now.steady);
        let times =
            [attempt.lease_end(self.listening_since), timeout, attempt.forced_at(self.listening_since)];
        let next = times.into_iter().flatten().min();
        std::mem::replace(&mut attempt.alarm, next).inspect(|at| self.alarms.leases.unset(*at, run));
        next.inspect(|at| self.alarms.leases.set(*at, run));
    }

    /// Whether the attempts run in this process.
    pub(crate) fn is_here(&self, grant: &Grant) -> bool {
        grant.worker.is_none() && grant.node == self.host.own.capacity.node
    }

    pub(super) fn start_linger(&mut self, token: Token, record: &Linger) {
        let (job, key) = (self.catalog.intern_job(&record.job), self.keys.acquire(&record.key));
        let hold = self.take_hold(job, key, &record.gates, true);
        self.lingers.get_or_insert_with(token, || Lingering { record: record.clone(), hold });
    }

    pub(super) fn end_linger(&mut self, token: Token) {
        if let Some(Lingering { hold, .. }) = self.lingers.remove(&token) {
            self.release_hold(&hold, true);
            self.keys.release(hold.key);
        }
    }

    /// Work counts against the gates that it started under, and any that its job has gained since.
    pub(super) fn take_hold(
        &mut self,
        job: JobId,
        key: KeyId,
        started_under: &[Name],
        lingers: bool,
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
            gate.lingering += u32::from(lingers);
            if counts_keys(&gate.limits) {
                self.change_key_use(id, key, |used| used.in_use += 1);
            }
        }
        Hold { job, key, gates }
    }

    pub(super) fn release_hold(&mut self, hold: &Hold, lingers: bool) {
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
        }
    }
}
