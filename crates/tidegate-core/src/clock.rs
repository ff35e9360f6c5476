//! The two clocks of a domain.

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::Time;

/// A clock set back by more than this was wrong before, as Debian's cron also assumes. Schedules
/// then follow the new time instead of waiting for the old one.
pub(crate) const CLOCK_CORRECTION: Duration = Duration::from_secs(3 * 3600);

/// Microseconds on a clock that never steps. Rates, leases and the order of runs use it, so that
/// setting the wall clock gives no burst, loses no lease and reorders nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Steady(pub i64);

impl Steady {
    pub fn since(self, earlier: Self) -> Duration {
        Time(self.0).since(Time(earlier.0))
    }
}

impl Add<Duration> for Steady {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self((Time(self.0) + duration).0)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub wall: Time,
    pub steady: Steady,
}

impl Now {
    /// The moment when the wall clock reads `wall`, known to be between `least` and `most` later.
    pub fn advanced(self, wall: Time, least: Duration, most: Duration) -> Self {
        Self { wall, steady: self.steady + wall.since(self.wall).min(most).max(least) }
    }

    /// What the wall clock will read at `steady`, if nobody sets it.
    pub fn wall_at(self, steady: Steady) -> Time {
        self.wall + steady.since(self.steady)
    }
}
