//! Tickets, and the counts, lines and queues that follow from them.

use tidegate_defs::{Limits, Time};

use super::State;
use super::catalog::counts_keys;
use crate::collections::{Line, Position};
use crate::ids::{GateId, JobId, KeyId, UserId};
use crate::{Phase, Progress, RunId, RunState, Steady, Ticket};

/// A `Ticket` in 56 bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Packed {
    pub(crate) order: Steady,
    pub(crate) not_before: Time,
    pub(crate) expires_at: Time,
    pub(crate) job: JobId,
    pub(crate) key: KeyId,
    pub(crate) user: UserId,
    pub(crate) cost: u32,
    pub(crate) attempts: u32,
    pub(crate) used: u32,
    pub(crate) priority: u8,
    pub(crate) size: u8,
    pub(crate) phase: Phase,
    pub(crate) status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumCount, strum::VariantArray)]
pub(crate) enum Status {
    /// Submitted for later.
    Delayed,
    /// Between attempts.
    Retrying,
    Waiting,
    Held,
    Running,
    Awaiting,
    /// Held between its steps.
    Suspended,
    Blocking,
}

impl Status {
    pub(crate) fn state(self) -> RunState {
        match self {
            Self::Delayed | Self::Retrying => RunState::Scheduled,
            Self::Waiting => RunState::Waiting,
            Self::Held | Self::Suspended => RunState::Held,
            Self::Awaiting => RunState::Awaiting,
            Self::Running => RunState::Running,
            Self::Blocking => RunState::Failed,
        }
    }

    /// Whether it counts against `max_waiting`, and can expire.
    pub(crate) fn is_pending(self) -> bool {
        !self.has_attempt() && self != Self::Blocking
    }

    pub(crate) fn has_attempt(self) -> bool {
        matches!(self, Self::Running | Self::Awaiting | Self::Suspended)
    }
}

impl Packed {
    pub(crate) fn progress(&self) -> Progress {
        Progress { phase: self.phase, not_before: self.not_before, attempts: self.attempts, used: self.used }
    }

    pub(super) fn with_progress(self, progress: Progress, running: bool, now: Time) -> Self {
        let Progress { phase, not_before, attempts, used } = progress;
        let status = match phase {
            Phase::Awaiting | Phase::AwaitingLate if running => Status::Awaiting,
            Phase::Held if running => Status::Suspended,
            _ if running => Status::Running,
            Phase::Held => Status::Held,
            Phase::Blocking => Status::Blocking,
            _ if not_before <= now => Status::Waiting,
            _ if attempts == 0 => Status::Delayed,
            _ => Status::Retrying,
        };
        let expires_at = if phase == Phase::Blocking { Time::NEVER } else { self.expires_at };
        Self { phase, not_before, expires_at, attempts, used, status, ..self }
    }

    pub(crate) fn position(&self, run: RunId) -> Position {
        Position::new(self.order, run)
    }

    /// Held, retrying and running runs all keep their place in an ordered line.
    fn place_in(&self, limits: &Limits, run: RunId) -> Option<Position> {
        let in_line =
            if self.status == Status::Blocking { limits.blocks_on_failure() } else { limits.ordered };
        in_line.then(|| self.position(run))
    }
}

/// One key's use of one gate.
#[derive(Debug, Default)]
pub(crate) struct KeyUse {
    pub(crate) line: Line,
    pub(crate) in_use: u32,
    pub(crate) waiting: u32,
}

impl State {
    pub(super) fn add_ticket(&mut self, run: RunId, ticket: &Ticket) {
        let Ticket { priority, size, cost, order, expires_at, progress, .. } = *ticket;
        let packed = Packed {
            job: self.catalog.intern_job(&ticket.job),
            key: self.keys.acquire(&ticket.key),
            user: self.catalog.intern_user(&ticket.user),
            size,
            priority,
            cost,
            order,
            expires_at,
            not_before: Time::ZERO,
            attempts: 0,
            used: 0,
            phase: Phase::Open,
            status: Status::Waiting,
        };
        if let Some(replaced) = self.set_ticket(run, packed.with_progress(progress, false, self.now.wall)) {
            self.keys.release(replaced.key);
        }
    }

    pub(crate) fn set_ticket(&mut self, run: RunId, ticket: Packed) -> Option<Packed> {
        let before = self.tickets.insert(run, ticket);
        self.relink(run, before.as_ref(), Some(&ticket));
        before
    }

    pub(super) fn remove_ticket(&mut self, run: RunId) {
        if let Some(before) = self.tickets.remove(run) {
            self.relink(run, Some(&before), None);
            self.keys.release(before.key);
        }
    }

    pub(crate) fn unpack(&self, packed: &Packed) -> Ticket {
        let Packed { priority, size, cost, order, expires_at, .. } = *packed;
        let (job, key) = (self.catalog[packed.job].name.clone(), self.keys.text(packed.key).clone());
        let user = self.catalog.users[packed.user.0 as usize].clone();
        Ticket { job, key, user, size, priority, cost, order, expires_at, progress: packed.progress() }
    }

    fn relink(&mut self, run: RunId, before: Option<&Packed>, after: Option<&Packed>) {
        before.inspect(|ticket| self.dequeue(run, ticket));
        after.inspect(|ticket| self.enqueue(run, ticket));
        self.regate(run, before, after);
        // Its claim has ended without its taking the exclusion.
        if let Some(&Packed { job, key, status: Status::Waiting, .. }) = before
            && after.is_none_or(|ticket| !ticket.status.has_attempt())
        {
            self.wake_rivals(job, key);
        }
        if let Some(Packed { job, .. }) = before
            && !self.alarms.stalled.is_empty()
            && !self.catalog[*job].is_active()
        {
            self.unstall(*job);
        }
    }

    fn enqueue(&mut self, run: RunId, ticket: &Packed) {
        self.catalog[ticket.job].counts[ticket.status as usize] += 1;
        match ticket.status {
            Status::Waiting => {
                self.queues.insert(self.catalog.flow(ticket), ticket.key, ticket.position(run))
            }
            Status::Delayed | Status::Retrying => self.alarms.due.set(ticket.not_before, run),
            _ => {}
        }
        if ticket.status.is_pending() {
            self.waiting += 1;
            if ticket.expires_at != Time::NEVER {
                self.alarms.expiries.set(ticket.expires_at, run);
            }
        }
    }

    fn dequeue(&mut self, run: RunId, ticket: &Packed) {
        self.catalog[ticket.job].counts[ticket.status as usize] -= 1;
        match ticket.status {
            Status::Waiting => {
                self.queues.remove(self.catalog.flow(ticket), ticket.key, ticket.position(run))
            }
            Status::Delayed | Status::Retrying => self.alarms.due.unset(ticket.not_before, run),
            _ => {}
        }
        if ticket.status.is_pending() {
            self.waiting -= 1;
            if ticket.expires_at != Time::NEVER {
                self.alarms.expiries.unset(ticket.expires_at, run);
            }
        }
    }

    /// Brings each of the run's gates from how it counted `before` to how it counts `after`.
    pub(super) fn regate(&mut self, run: RunId, before: Option<&Packed>, after: Option<&Packed>) {
        let Some(&Packed { job, key, .. }) = after.or(before) else { return };
        let pending =
            |ticket: Option<&Packed>| i32::from(ticket.is_some_and(|ticket| ticket.status.is_pending()));
        let change = pending(after) - pending(before);
        for index in 0..self.catalog[job].gates.len() {
            let id = self.catalog[job].gates[index];
            let gate = &mut self.catalog[id];
            gate.waiting = gate.waiting.strict_add_signed(change);
            if !counts_keys(&gate.limits) {
                continue;
            }
            let place = |ticket: Option<&Packed>| ticket?.place_in(&gate.limits, run);
            let (left, joined) = (place(before), place(after));
            self.change_key_use(id, key, |used| {
                used.waiting = used.waiting.strict_add_signed(change);
                if left != joined {
                    left.inspect(|position| used.line.remove(*position));
                    joined.inspect(|position| used.line.insert(*position));
                }
            });
            if left.is_some() && left != joined {
                self.queues.wake_key(id, key);
            }
        }
    }

    pub(super) fn change_key_use(&mut self, gate: GateId, key: KeyId, change: impl FnOnce(&mut KeyUse)) {
        let used = self.key_use.get_or_insert_with((gate, key), KeyUse::default);
        change(used);
        if used.in_use == 0 && used.waiting == 0 && used.line.is_empty() {
            self.key_use.remove(&(gate, key));
        }
    }
}
