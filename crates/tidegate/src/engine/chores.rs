//! Work between turns that decides nothing: retention, sums, readings, and forgetting callers that have left.

use std::time::{Duration, Instant};

use tidegate_core::Reading;
use tidegate_defs::{Retention, TargetKind, Time};
use tidegate_store::{Sweep, Unfolded};

use super::Engine;
use crate::cluster::total_traffic;
use crate::measures::READ_EVERY;

const MOST_OFTEN: Duration = Duration::from_millis(250);
const LEAST_OFTEN: Duration = Duration::from_secs(10);

pub(super) struct Chores {
    pub(super) next: Instant,
    pub(super) unfolded: Unfolded,
    /// `next` can be at once, again and again, while a sweep catches up.
    next_fold: Instant,
    next_reading: Instant,
}

impl Default for Chores {
    fn default() -> Self {
        let now = Instant::now();
        Self { next: now, unfolded: Unfolded::default(), next_fold: now, next_reading: now }
    }
}

impl Engine {
    fn take_readings(&mut self) {
        let Some(state) = &mut self.state else { return };
        let (now, requests) = (self.clock.now().wall, total_traffic(&self.published.presences()));
        let (mut readings, mut whole) = (
            self.published.readings.lock(),
            Reading { waiting: state.waiting() as u32, ..Reading::default() },
        );
        for (target, runs) in state.take_readings() {
            let (in_flight, queued) =
                requests.get(target).map_or((0, 0), |each| (each.in_flight, each.queued));
            whole.in_use += if target.kind == TargetKind::Job { runs.in_use } else { 0 };
            readings.add(
                Some(target),
                now,
                Reading { in_use: runs.in_use + in_flight, waiting: runs.waiting + queued, ..runs },
            );
        }
        readings.add(None, now, whole);
        readings.forget_others(&state.definitions().definitions);
        self.published
            .change_presence(|presence| presence.skew_ms = (Time::now().0 - self.clock.now().wall.0) / 1000);
    }

    pub(super) fn do_chores(&mut self) {
        if self.chores.next_reading <= Instant::now() {
            self.chores.next_reading = Instant::now() + READ_EVERY;
            self.take_readings();
        }
        let is_due = self.chores.next.max(self.chores.next_fold) <= Instant::now();
        if self.outage.is_none() && (is_due || self.chores.unfolded.is_too_much()) {
            (self.chores.unfolded, self.chores.next_fold) =
                (Unfolded::default(), Instant::now() + MOST_OFTEN);
            if let Err(error) = self.store.fold(self.clock.now().wall) {
                tracing::warn!(target: "tidegate::store", "can't fold recent turns into the tables: {error}");
            }
        }
        let Some(state) =
            self.state.as_ref().filter(|_| self.outage.is_none() && self.chores.next <= Instant::now())
        else {
            return;
        };
        self.watchers.retain(|_, watchers| {
            watchers.retain(|watcher| !watcher.is_closed());
            !watchers.is_empty()
        });
        self.polls.forget_ended(state);
        let retention = &state.definitions().definitions.settings.retention;
        let mut pause = interval(retention);
        if let Err(error) = self.store.tidy() {
            tracing::debug!(target: "tidegate::store", "can't trim the journal: {error}");
        }
        for sweep in Sweep::due(retention, self.clock.now().wall) {
            match self.store.sweep(sweep) {
                Ok(false) => {}
                Ok(true) => pause = Duration::ZERO,
                Err(error) => {
                    tracing::warn!(target: "tidegate::store", "can't delete old {} runs: {error}", sweep.state)
                }
            }
        }
        match retention
            .events
            .map(|period| self.store.sweep_events(self.clock.now().wall.minus(period), state.fed_through()))
        {
            Some(Ok(true)) => pause = Duration::ZERO,
            Some(Err(error)) => tracing::warn!(target: "tidegate::store", "can't delete old events: {error}"),
            _ => {}
        }
        self.chores.next = Instant::now() + pause;
    }
}

fn interval(&Retention { succeeded, failed, cancelled, expired, events }: &Retention) -> Duration {
    let shortest = [succeeded, failed, cancelled, expired, events].into_iter().flatten().min();
    shortest.map_or(LEAST_OFTEN, |period| (period / 10).clamp(MOST_OFTEN, LEAST_OFTEN))
}
