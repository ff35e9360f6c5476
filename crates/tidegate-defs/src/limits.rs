//! The limits that a job or a shared gate can set.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Mistake, parse_duration, show_duration};

/// `None` is unlimited, and zero is closed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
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

    /// The keys that are set, spelled as in a definition.
    pub fn entries(&self) -> Vec<(&'static str, String)> {
        fn shown(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let all = [
            ("concurrency", shown(self.concurrency)),
            ("key_concurrency", shown(self.key_concurrency)),
            ("rate", shown(self.rate)),
            ("key_rate", shown(self.key_rate)),
            ("cost_rate", shown(self.cost_rate)),
            ("burst", shown(self.burst)),
            ("ordered", shown(self.ordered.then_some(true))),
            ("on_failure", shown(self.ordered.then_some(self.on_failure))),
            ("max_waiting", shown(self.max_waiting)),
            ("key_max_waiting", shown(self.key_max_waiting)),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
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

/// A count for each period, such as "30/s" or "0.5/10m".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    millionths: u64,
    period: Duration,
}

impl Rate {
    pub const CLOSED: Self = Self { millionths: 0, period: Duration::from_secs(1) };

    /// The count, times a million.
    pub fn millionths(self) -> u64 {
        self.millionths
    }

    pub fn period(self) -> Duration {
        self.period
    }

    pub fn is_closed(self) -> bool {
        self.millionths == 0
    }

    /// What the rate allows in 10 ms, and at least one.
    fn default_burst(self) -> u32 {
        let in_10_ms = u128::from(self.millionths) / (100 * self.period.as_micros());
        u32::try_from(in_10_ms).unwrap_or(u32::MAX).max(1)
    }
}

impl FromStr for Rate {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let count = count.trim().replace('_', "").parse::<f64>().ok()?;
            let period = period.trim();
            let counted = period.starts_with(|first: char| first.is_ascii_digit());
            let period = parse_duration(&format!("{}{period}", if counted { "" } else { "1" })).ok()?;
            let sensible =
                (count == 0.0 || (1e-6..=1e12).contains(&count)) && period >= Duration::from_millis(1);
            sensible.then(|| Self { millionths: (count * 1e6).round() as u64, period })
        };
        read().ok_or_else(|| {
            Mistake::new(
                format!("{text:?} is not a rate"),
                "write a count and a period, like \"30/s\", \"500/h\" or \"10/5m\"",
            )
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = show_duration(self.period);
        let unit = period.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
        write!(out, "{}/{}", self.millionths as f64 / 1e6, unit.unwrap_or(&period))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_read_in_several_spellings() {
        for (text, shown) in [
            ("30/s", "30/s"),
            ("30 / Sec", "30/s"),
            ("100/minute", "100/m"),
            ("0.5/s", "0.5/s"),
            ("10/15m", "10/15m"),
        ] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), shown);
        }
        for text in ["30", "/s", "-1/s", "1/0s", "NaN/s", "1,000/s", "5/month"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_default_burst_is_ten_milliseconds_worth() {
        let burst = |text: &str| text.parse::<Rate>().unwrap().default_burst();
        assert_eq!([burst("30/s"), burst("1000/s"), burst("60000/m")], [1, 10, 10]);
    }
}
