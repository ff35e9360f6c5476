//! Every decision. Nothing here waits, reads a clock or touches a connection.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::{Error, Settings, Stats};

/// Long enough that a load which comes in bursts doesn't reopen its connections for each.
const SURPLUS_IDLE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Open<C> {
    pub(crate) connection: C,
    pub(crate) born: Instant,
}

struct Idle<C> {
    open: Open<C>,
    since: Instant,
}

pub(crate) type Answer<C> = Result<Open<C>, Error>;

struct Waiter<C> {
    id: u64,
    since: Instant,
    reply: oneshot::Sender<Answer<C>>,
}

/// What has been decided, and counted, but is still to be done.
pub(crate) enum Order<C> {
    Connect,
    Check(Open<C>),
    Close(C),
}

pub(crate) struct Ledger<C> {
    name: String,
    pub(crate) settings: Settings,
    /// The latest last, and lent first, so that those that aren't needed grow idle enough to close.
    idle: VecDeque<Idle<C>>,
    waiters: VecDeque<Waiter<C>>,
    next_id: u64,
    /// Its `idle` and `waiting` are not kept up.
    stats: Stats,
    /// While connects fail, one is tried at a time: when, and after how long a pause.
    retry: Option<(Instant, Duration)>,
    /// When `expire` must next be called. It may be early, but is never late.
    pub(crate) alarm: Option<Instant>,
    pub(crate) is_closed: bool,
    /// One is to be opened although nobody waits.
    pub(crate) wants_spare: bool,
    pub(crate) orders: Vec<Order<C>>,
}

impl<C> Ledger<C> {
    pub(crate) fn new(name: String, settings: Settings) -> Self {
        let (idle, waiters, stats, orders) = Default::default();
        Self {
            name,
            settings,
            idle,
            waiters,
            next_id: 0,
            stats,
            retry: None,
            alarm: None,
            is_closed: false,
            wants_spare: false,
            orders,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats { idle: self.idle.len(), waiting: self.waiters.len(), ..self.stats.clone() }
    }

    pub(crate) fn total(&self) -> usize {
        self.stats.total() + self.idle.len()
    }

    /// Those that are open, and not on their way out.
    fn kept(&self) -> usize {
        self.stats.in_use + self.stats.checking + self.idle.len()
    }

    /// A connection for a caller who has nobody to wait behind.
    pub(crate) fn take(&mut self, now: Instant) -> Option<Open<C>> {
        let is_ready = |idle: &Idle<C>| !self.must_check(idle, now) && !self.is_spent(&idle.open, now);
        self.idle.back().filter(|idle| self.waiters.is_empty() && is_ready(idle))?;
        (self.stats.in_use, self.stats.checkouts) = (self.stats.in_use + 1, self.stats.checkouts + 1);
        self.idle.pop_back().map(|idle| idle.open)
    }

    pub(crate) fn join(&mut self, reply: oneshot::Sender<Answer<C>>, now: Instant) -> u64 {
        self.next_id += 1;
        self.waiters.push_back(Waiter { id: self.next_id, since: now, reply });
        self.next_id
    }

    pub(crate) fn leave(&mut self, id: u64) {
        if let Ok(at) = self.waiters.binary_search_by_key(&id, |waiter| waiter.id) {
            self.waiters.remove(at);
        }
    }

    pub(crate) fn take_back(&mut self, open: Open<C>, is_clean: bool, now: Instant) {
        self.stats.in_use -= 1;
        if is_clean && !self.is_spent(&open, now) {
            self.idle.push_back(Idle { open, since: now })
        } else {
            self.close(open)
        }
    }

    pub(crate) fn connected(&mut self, result: Result<C, String>, now: Instant) {
        (self.stats.opening, self.wants_spare) = (self.stats.opening - 1, false);
        match result {
            Ok(connection) => {
                (self.retry, self.stats.last_failure) = (None, None);
                self.stats.opened += 1;
                self.offer(Open { connection, born: now }, now);
            }
            Err(cause) => {
                // Connects that began together fail together, and count as one.
                let pause = match self.retry {
                    Some((at, pause)) if at <= now => (pause * 2).min(SLOWEST_RETRY),
                    retry => retry.map_or(FIRST_RETRY, |(_, pause)| pause),
                };
                (self.retry, self.stats.last_failure) = (Some((now + pause, pause)), Some(cause));
                self.stats.failed_connects += 1;
            }
        }
    }

    pub(crate) fn checked(&mut self, open: Open<C>, has_passed: bool, now: Instant) {
        self.stats.checking -= 1;
        self.stats.failed_checks += u64::from(!has_passed);
        if has_passed { self.offer(open, now) } else { self.close(open) }
    }

    pub(crate) fn closed(&mut self) {
        self.stats.closing -= 1;
    }

    /// Lends a connection that is known to work to the longest waiting, or else keeps it.
    fn offer(&mut self, mut open: Open<C>, now: Instant) {
        if self.is_closed || self.kept() >= self.settings.max {
            return self.close(open);
        }
        while let Some(Waiter { since, reply, .. }) = self.waiters.pop_front() {
            let Err(Ok(refused)) = reply.send(Ok(open)) else {
                (self.stats.in_use, self.stats.checkouts) = (self.stats.in_use + 1, self.stats.checkouts + 1);
                self.stats.waited += now.saturating_duration_since(since);
                return;
            };
            open = refused;
        }
        self.idle.push_back(Idle { open, since: now });
    }

    fn close(&mut self, open: Open<C>) {
        self.stats.closing += 1;
        self.orders.push(Order::Close(open.connection));
    }

    fn must_check(&self, idle: &Idle<C>, now: Instant) -> bool {
        self.settings.check_after.is_some_and(|after| now.saturating_duration_since(idle.since) >= after)
    }

    fn is_spent(&self, open: &Open<C>, now: Instant) -> bool {
        self.settings.max_age.is_some_and(|age| now.saturating_duration_since(open.born) >= age)
    }

    /// After any change.
    pub(crate) fn serve(&mut self, now: Instant) {
        let most = if self.is_closed { 0 } else { self.settings.max };
        while self.kept() > most
            && let Some(idle) = self.idle.pop_front()
        {
            self.close(idle.open);
        }
        if self.is_closed {
            return self
                .waiters
                .drain(..)
                .for_each(|waiter| drop(waiter.reply.send(Err(Error::Closed(self.name.clone())))));
        }
        // A check that hangs must not keep a waiter from a connection that needs none.
        while let Some(needs_check) =
            self.idle.back().filter(|_| !self.waiters.is_empty()).map(|idle| self.must_check(idle, now))
            && (!needs_check || self.waiters.len() > self.stats.checking)
            && let Some(Idle { open, .. }) = self.idle.pop_back()
        {
            if self.is_spent(&open, now) {
                self.close(open);
            } else if needs_check {
                self.stats.checking += 1;
                self.orders.push(Order::Check(open));
            } else {
                self.offer(open, now);
            }
        }
        while self.wants_more() && self.retry.is_none_or(|(at, _)| at <= now && self.stats.opening == 0) {
            self.stats.opening += 1;
            self.orders.push(Order::Connect);
        }
    }

    fn wants_more(&self) -> bool {
        let is_wanted = self.waiters.len() > self.stats.opening + self.stats.checking
            || self.wants_spare && self.stats.opening == 0;
        is_wanted && self.total() < self.settings.max
    }

    /// Does what time has made due.
    pub(crate) fn expire(&mut self, now: Instant) {
        while self.first_timeout().is_some_and(|at| at <= now) {
            self.stats.timeouts += 1;
            let (pool, Settings { max, wait_timeout, .. }) = (self.name.clone(), self.settings);
            let error = Error::TimedOut { pool, waited: wait_timeout, max, stats: Box::new(self.stats()) };
            self.waiters.pop_front().map(|waiter| waiter.reply.send(Err(error)));
        }
        let (spent, young): (VecDeque<_>, _) =
            std::mem::take(&mut self.idle).into_iter().partition(|idle| self.is_spent(&idle.open, now));
        self.idle = young;
        spent.into_iter().for_each(|idle| self.close(idle.open));
        while self.first_trim().is_some_and(|at| at <= now)
            && let Some(idle) = self.idle.pop_front()
        {
            self.close(idle.open);
        }
        self.alarm = self.idle.iter().filter_map(|idle| self.end_of(idle)).min();
    }

    fn first_timeout(&self) -> Option<Instant> {
        self.waiters.front()?.since.checked_add(self.settings.wait_timeout)
    }

    fn first_trim(&self) -> Option<Instant> {
        let oldest = self.idle.front().filter(|_| self.kept() > self.settings.min)?;
        let surplus = (self.kept() > self.settings.soft_max).then_some(SURPLUS_IDLE);
        oldest.since.checked_add(surplus.into_iter().chain(self.settings.idle_timeout).min()?)
    }

    fn end_of(&self, idle: &Idle<C>) -> Option<Instant> {
        idle.open.born.checked_add(self.settings.max_age?)
    }

    /// After any change. Only the newest idle connection's age can be news. False if the alarm stays.
    pub(crate) fn bring_alarm_forward(&mut self) -> bool {
        let retry = self.retry.filter(|_| self.wants_more() && self.stats.opening == 0).map(|(at, _)| at);
        let newest = self.idle.back().and_then(|idle| self.end_of(idle));
        let next =
            [self.alarm, self.first_timeout(), self.first_trim(), retry, newest].into_iter().flatten().min();
        std::mem::replace(&mut self.alarm, next) != next
    }
}
