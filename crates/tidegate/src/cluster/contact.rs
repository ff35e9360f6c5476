//! How long ago the store last heard this node, and so how long its attempts may go on.
//!
//! Others count an attempt as lost after `lost_after` of silence. Counted from when the last
//! heartbeat was *sent*, the node stops starting work at 40% of that, asks the attempt to stop at
//! 60%, and has ended it by 90%.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tidegate_defs::Definitions;

const STARTS_NOTHING: u32 = 40;
pub(crate) const ASKED_TO_STOP: u32 = 60;
pub(crate) const ENDED: u32 = 90;

const GAPS_REMEMBERED: usize = 100;
const BEATS_PER_LEASE: u32 = 10;
const SLOWEST_BEAT: Duration = Duration::from_secs(1);

/// A clock that a keeper process can read too.
pub(crate) fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("it counts up from zero")
}

#[derive(Default)]
pub(crate) struct Contact {
    /// In microseconds, and zero for a node that is alone on its store.
    last_heard: AtomicU64,
    /// The latest long silences, each from a beat being sent to the next being heard. A beat that
    /// comes too late renews nothing: the attempts may have been counted as lost meanwhile.
    gaps: Mutex<VecDeque<Range<Duration>>>,
    interval: AtomicU64,
    /// The last turn that the state has.
    turn: AtomicU64,
}

impl Contact {
    pub(crate) fn beat_was_heard(&self, sent_at: Duration) {
        let mut gaps = self.gaps.lock();
        let gap =
            Duration::from_micros(self.last_heard.swap(sent_at.as_micros() as u64, Relaxed))..monotonic();
        if !gap.start.is_zero() && gap.end - gap.start > self.interval() * 4 {
            gaps.push_front(gap);
            gaps.truncate(GAPS_REMEMBERED);
        }
    }

    /// When `percent` of a lease that began at `since` will have passed in silence. `None` if there
    /// is nobody to hear.
    pub(crate) fn deadline(&self, lease: Duration, percent: u32, since: Duration) -> Option<Duration> {
        if self.last_heard.load(Relaxed) == 0 {
            return None;
        }
        let gaps = self.gaps.lock();
        let fatal = gaps
            .iter()
            .take_while(|gap| gap.end >= since)
            .filter(|gap| gap.end - gap.start >= lease * ASKED_TO_STOP / 100);
        let from = fatal.last().map_or(Duration::from_micros(self.last_heard.load(Relaxed)), |gap| gap.start);
        Some(from + lease * percent / 100)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.deadline(self.interval() * BEATS_PER_LEASE, STARTS_NOTHING, Duration::MAX)
            .is_some_and(|deadline| deadline < monotonic())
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
            .chain((!definitions.routes.is_empty()).then_some(tidegate_core::SHARE_LEASE))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beat_after_a_long_silence_renews_only_later_attempts() {
        let (contact, lease, second) = (Contact::default(), Duration::from_secs(10), Duration::from_secs(1));
        let (before, after) = (monotonic() - 8 * second, monotonic());
        contact.beat_was_heard(before);
        contact.beat_was_heard(after);
        let is_renewed =
            |lease, since| contact.deadline(lease, 100, since).unwrap() > before + lease + second;
        assert!(!is_renewed(lease, before + second));
        assert!(is_renewed(lease, monotonic() + second));
        assert!(is_renewed(10 * lease, before + second));
    }
}
