//! The domain's two clocks, as this node reads them.

use std::time::{Duration, Instant};

use tidegate_core::{Now, Steady};
use tidegate_defs::Time;

#[derive(Default)]
pub(super) struct Clock {
    /// One reading of the steady clock, and when it was taken.
    steady: Option<(Steady, Instant)>,
    /// The same for the store's wall clock. Without one, this machine's is the store's.
    wall: Option<(Time, Instant)>,
}

impl Clock {
    /// Only the wall clock can say how long ago the last turn was. From then on it isn't trusted.
    pub(super) fn start_from(&mut self, stored: Now, wall: Time) -> Now {
        self.steady.get_or_insert_with(|| {
            (stored.advanced(wall, Duration::ZERO, Duration::MAX).steady, Instant::now())
        });
        self.catch_up_with(stored.steady);
        self.now()
    }

    pub(super) fn set_wall(&mut self, wall: Time) {
        self.wall = Some((wall, Instant::now()));
    }

    /// No turn may be earlier than the one before it.
    pub(super) fn catch_up_with(&mut self, steady: Steady) {
        if self.now().steady < steady {
            self.steady = Some((steady, Instant::now()));
        }
    }

    pub(super) fn now(&self) -> Now {
        let (steady, read_at) = self.steady.expect("the clock starts when the state is loaded");
        let wall = self.wall.map_or_else(Time::now, |(wall, read_at)| wall + read_at.elapsed());
        Now { wall, steady: steady + read_at.elapsed() }
    }
}
