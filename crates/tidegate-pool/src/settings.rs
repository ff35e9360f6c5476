use std::time::Duration;

/// A pool's limits. `None` is never.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// Never passed, counting connections that are being opened or closed. By default, 10.
    pub max: usize,
    /// May be passed at a peak. Connections above it are closed after a second idle. By default, 4.
    pub soft_max: usize,
    /// `soft_max` and `idle_timeout` close none below this. It opens none either. By default, 0.
    pub min: usize,
    /// By default, 5 minutes.
    pub idle_timeout: Option<Duration>,
    /// A connection is closed once it is this old and not in use. By default, 30 minutes.
    pub max_age: Option<Duration>,
    /// One that has been idle this long is checked before use. Zero is always. By default, 1 second.
    pub check_after: Option<Duration>,
    /// How long [`Pool::get`](crate::Pool::get) waits. By default, 30 seconds.
    pub wait_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max: 10,
            soft_max: 4,
            min: 0,
            idle_timeout: Some(Duration::from_secs(300)),
            max_age: Some(Duration::from_secs(1800)),
            check_after: Some(Duration::from_secs(1)),
            wait_timeout: Duration::from_secs(30),
        }
    }
}
