//! Top-level keys, which hold for the whole domain.

use std::time::Duration;

use jiff::tz::TimeZone;

#[derive(Debug, Clone)]
pub struct Settings {
    /// For schedules that name none.
    pub zone: TimeZone,
    pub max_waiting: Option<u32>,
    pub retention: Retention,
}

impl Default for Settings {
    fn default() -> Self {
        Self { zone: TimeZone::UTC, max_waiting: Some(10_000_000), retention: Retention::default() }
    }
}

/// How long finished runs are kept. `None` is for ever.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    pub succeeded: Option<Duration>,
    pub failed: Option<Duration>,
    pub cancelled: Option<Duration>,
    pub expired: Option<Duration>,
}

impl Retention {
    /// Failed runs wait for a person, so one period for all leaves them out.
    pub(crate) fn all(period: Option<Duration>) -> Self {
        Self { succeeded: period, failed: None, cancelled: period, expired: period }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::all(Some(Duration::from_secs(7 * 86_400)))
    }
}
