//! Rates, as users write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Mistake, parse_duration, spell_duration};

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

    pub fn is_at_most(self, other: Self) -> bool {
        u128::from(self.millionths) * other.period.as_micros()
            <= u128::from(other.millionths) * self.period.as_micros()
    }

    /// `parts` of `whole` of the rate, rounded down. Any part of a rate that isn't closed is open.
    pub fn part(self, parts: u32, whole: u32) -> Self {
        if parts >= whole {
            return self;
        }
        // A longer period keeps the digits that a smaller count would lose.
        let period = self.period.saturating_mul(whole);
        Self { millionths: self.millionths.saturating_mul(parts.into()), period }
    }

    /// How many the rate allows in `span`, rounded down.
    pub fn count_in(self, span: Duration) -> u64 {
        let count = u128::from(self.millionths) * span.as_micros() / self.period.as_micros() / 1_000_000;
        count.try_into().unwrap_or(u64::MAX)
    }

    /// What the rate allows in 10 ms, and at least one.
    pub(crate) fn default_burst(self) -> u32 {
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
        let period = spell_duration(self.period);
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
