//! How long ago the store last heard this node, and so how long its attempts may go on.
//!
//! Others count an attempt as lost after `lost_after` of silence. Counted from when the last
//! heartbeat was *sent*, the node stops starting work at 40% of that, asks the attempt to stop at
//! 60%, and has ended it by 90%.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use tidegate_defs::Definitions;

const BEATS_PER_LEASE: u32 = 10;
const SLOWEST_BEAT: Duration = Duration::from_secs(1);

/// A clock that a keeper process can read too.
pub(crate) fn monotonic() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("every system has it").into()
}

#[derive(Default)]
pub(crate) struct Contact {
    /// In microseconds, and zero for a node that is alone on its store.
    last_heard: AtomicU64,
    interval: AtomicU64,
    /// The last turn that the state has.
    turn: AtomicU64,
}

impl Contact {
    pub(crate) fn beat_was_heard(&self, sent_at: Duration) {
        self.last_heard.store(sent_at.as_micros() as u64, Relaxed);
    }

    /// When `percent` of a lease will have passed in silence. `None` if there is nobody to hear.
    pub(crate) fn deadline(&self, lease: Duration, percent: u32) -> Option<Duration> {
        let last = self.last_heard.load(Relaxed);
        (last > 0).then(|| Duration::from_micros(last) + lease * percent / 100)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.deadline(self.interval() * BEATS_PER_LEASE, 40).is_some_and(|deadline| deadline < monotonic())
    }

    pub(crate) fn interval(&self) -> Duration {
        Some(Duration::from_micros(self.interval.load(Relaxed)))
            .filter(|each| !each.is_zero())
            .unwrap_or(SLOWEST_BEAT)
    }

    /// Never slower again, since attempts keep the `lost_after` that they started with.
    pub(crate) fn keep_up_with(&self, definitions: &Definitions) {
        let needed = definitions
            .jobs
            .values()
            .filter_map(|job| job.terms.lost_after)
            .map(|lease| lease / BEATS_PER_LEASE);
        self.interval.store(needed.fold(self.interval(), Duration::min).as_micros() as u64, Relaxed);
    }

    pub(crate) fn turn(&self) -> u64 {
        self.turn.load(Relaxed)
    }

    pub(crate) fn set_turn(&self, turn: u64) {
        self.turn.store(turn, Relaxed);
    }
}
