//! Top-level keys, which hold for the whole domain.

use std::time::Duration;

use jiff::tz::TimeZone;

#[derive(Debug, Clone)]
pub struct Settings {
    /// For schedules that name none.
    pub zone: TimeZone,
    pub max_waiting: Option<u32>,
    pub retention: Retention,
    /// For runs in no assignment, and assignments that set none.
    pub starvation_after: Option<Duration>,
    pub pools: crate::PoolDefaults,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            zone: TimeZone::UTC,
            max_waiting: Some(10_000_000),
            retention: Retention::default(),
            starvation_after: None,
            pools: Default::default(),
        }
    }
}

/// How long finished runs are kept. `None` is for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub succeeded: Option<Duration>,
    pub failed: Option<Duration>,
    pub cancelled: Option<Duration>,
    pub expired: Option<Duration>,
    pub events: Option<Duration>,
}

impl Retention {
    /// One period for all leaves out failed runs, which wait for a person, and events, which say who did what.
    pub(crate) fn all(period: Option<Duration>) -> Self {
        let events = Some(Duration::from_secs(30 * 86_400));
        Self { succeeded: period, failed: None, cancelled: period, expired: period, events }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::all(Some(Duration::from_secs(7 * 86_400)))
    }
}
