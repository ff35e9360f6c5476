//! Work between turns that decides nothing: retention, and forgetting callers that have left.

use std::time::{Duration, Instant};

use tidegate_defs::Retention;
use tidegate_store::Sweep;

use super::Engine;

const MOST_OFTEN: Duration = Duration::from_millis(250);
const LEAST_OFTEN: Duration = Duration::from_secs(10);

pub(super) struct Chores {
    pub(super) next: Instant,
}

impl Default for Chores {
    fn default() -> Self {
        Self { next: Instant::now() }
    }
}

impl Engine {
    pub(super) fn do_chores(&mut self) {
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
