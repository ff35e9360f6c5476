//! The limits in force on one gate.

use std::fmt;
use std::time::Duration;

use crate::{Name, OnTimeout, Rate, spell_duration};

/// `None` is unlimited, and zero is closed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    pub concurrency: Option<u32>,
    pub key_concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub key_rate: Option<Rate>,
    pub cost_rate: Option<Rate>,
    pub burst: Option<u32>,
    pub ordered: bool,
    pub on_failure: OnFailure,
    pub max_waiting: Option<u32>,
    pub key_max_waiting: Option<u32>,
    pub breaker: Option<Breaker>,
    pub key_breaker: Option<Breaker>,
    pub reopen_at: Option<ReopenAt>,
    pub reserve: Option<u32>,
    pub max_wait: Option<Duration>,
    pub notify_rate: Option<Rate>,
    pub notify_window: Option<Duration>,
    /// Calendars.
    pub blackout: Vec<Name>,
    /// `Some(None)` is "never".
    pub timeout: Option<Option<Duration>>,
    pub on_timeout: Option<OnTimeout>,
}

impl Limits {
    /// The burst that goes with `rate` or `key_rate`.
    pub fn burst_of(&self, rate: Rate) -> u32 {
        self.burst.unwrap_or_else(|| rate.default_burst())
    }

    /// `burst` counts starts where starts are limited, so it is a cost only where they are not.
    pub fn cost_burst_of(&self, rate: Rate) -> u32 {
        if self.rate.is_some() || self.key_rate.is_some() {
            rate.default_burst()
        } else {
            self.burst_of(rate)
        }
    }

    /// Whether a failed run keeps its place at the head of its line.
    pub fn blocks_on_failure(&self) -> bool {
        self.ordered && self.on_failure == OnFailure::Block
    }

    pub fn breaker_for(&self, is_keyed: bool) -> Option<&Breaker> {
        if is_keyed { self.key_breaker.as_ref() } else { self.breaker.as_ref() }
    }

    /// The rate to tell of, and the window that it is measured over.
    pub fn notification(&self) -> Option<(Rate, Duration)> {
        Some((self.notify_rate?, self.notify_window.unwrap_or(Duration::from_secs(10))))
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum OnFailure {
    #[default]
    Block,
    Continue,
}

/// It has at least one of `average_time` and `failure_rate`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Breaker {
    pub average_time: Option<Duration>,
    pub failure_rate: Option<f64>,
    pub samples: u32,
    pub min_samples: u32,
    /// `None` waits for an operator.
    pub reopen_after: Option<Duration>,
}

impl Breaker {
    pub const USUAL_SAMPLES: u32 = 50;
}

impl fmt::Display for Breaker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { average_time, failure_rate, samples, min_samples, reopen_after } = *self;
        average_time.iter().try_for_each(|time| write!(out, "average_time={} ", spell_duration(*time)))?;
        failure_rate.iter().try_for_each(|rate| write!(out, "failure_rate={rate} "))?;
        let after = reopen_after.map_or_else(|| "manual".into(), spell_duration);
        write!(out, "samples={samples} min_samples={min_samples} reopen_after={after}")
    }
}

/// When a gate that a request found full opens again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum ReopenAt {
    #[strum(to_string = "{0}")]
    InFlight(u32),
    #[strum(to_string = "manual")]
    Manual,
}
