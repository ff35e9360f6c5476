//! The domain's two clocks, as this node reads them.

use std::time::{Duration, Instant};

use tidegate_core::{Now, Steady};
use tidegate_defs::Time;

#[derive(Default)]
pub(super) struct Clock {
    /// One reading of the steady clock, and when it was taken.
    origin: Option<(Steady, Instant)>,
}

impl Clock {
    /// Only the wall clock can say how long the node was stopped. From then on it isn't trusted.
    pub(super) fn start_from(&mut self, stored: Now) -> Now {
        let resumed = || (stored.advanced(Time::now(), Duration::ZERO, Duration::MAX).steady, Instant::now());
        self.origin.get_or_insert_with(resumed);
        self.now()
    }

    pub(super) fn now(&self) -> Now {
        let (steady, read_at) = self.origin.expect("the clock starts when the state is loaded");
        Now { wall: Time::now(), steady: steady + read_at.elapsed() }
    }
}
