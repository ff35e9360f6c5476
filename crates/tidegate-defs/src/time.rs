//! Instants and durations, as users write and read them.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Mistake;

const DAY: u64 = 86_400;
const LONGEST: Duration = Duration::from_secs(36_600 * DAY);

/// A wall-clock instant, in microseconds since 1970. It reads and prints as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, format = DateTime))]
pub struct Time(pub i64);

impl Time {
    /// Before every real time.
    pub const ZERO: Self = Self(0);
    /// After every real time.
    pub const NEVER: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(if self.0 < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(out)
    }
}

impl FromStr for Time {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        // A zone in brackets gives the offset too.
        let zoned = |_| text.trim().parse::<jiff::ZonedDateTime>().map(|zoned| zoned.timestamp());
        text.trim().parse::<Timestamp>().or_else(zoned).map(Self::from).map_err(|_| {
            Mistake::new(
                format!("{text:?} is not a date and time with an offset"),
                "write it like 2030-01-31T09:00:00Z or 2030-01-31 09:00+01:00",
            )
        })
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            i64::deserialize(deserializer).map(Self)
        }
    }
}

/// Reads "250ms", "30s", "1h30m", "7d" or "2 weeks". A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, Mistake> {
    let text = text.trim();
    if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err(Mistake::new(
            format!("{text:?} could mean minutes or months"),
            "write `m` for minutes, or use days",
        ));
    }
    let span = text.to_lowercase().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|signed| Duration::try_from(signed).ok())
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| {
            Mistake::new(
                format!("{text:?} is not a duration between zero and 100 years"),
                "write a number and a unit, like \"250ms\", \"30s\", \"10m\", \"1h30m\" or \"7d\"",
            )
        })
}

/// The two largest units of a duration: "1h30m", "2.5s", "40ms".
pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match seconds % large / small {
        0 => format!("{}{large_unit}", seconds / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", seconds / large),
    };
    match seconds {
        DAY.. => pair(DAY, "d", 3600, "h"),
        3600.. => pair(3600, "h", 60, "m"),
        60.. => pair(60, "m", 1, "s"),
        1.. => format!("{}s", (duration.as_millis() / 100) as f64 / 10.0),
        0 if duration.is_zero() => "0s".into(),
        0 => format!("{}ms", duration.as_micros().div_ceil(1000)),
    }
}

/// Exactly, for a value that was set rather than measured.
pub fn spell_duration(duration: Duration) -> String {
    match show_duration(duration) {
        shown if parse_duration(&shown) == Ok(duration) => shown,
        _ if duration.subsec_nanos() == 0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_micros() as f64 / 1000.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_spelled_exactly() {
        for text in ["1250ms", "3661s", "0.25ms", "1.5s", "1h30m"] {
            assert_eq!(spell_duration(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn durations_read_as_people_type_them() {
        for (text, millis) in [
            ("250ms", 250),
            ("1.5s", 1500),
            ("30S", 30_000),
            (" 1h 30m ", 5_400_000),
            ("2 Days", 172_800_000),
        ] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "5", "-1s", "1 month", "1M", "99999w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_print_short() {
        for text in ["0s", "40ms", "2.5s", "10m", "1h30m", "7d"] {
            assert_eq!(show_duration(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn a_time_needs_an_offset() {
        let time: Time = "2030-01-31 09:00+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2030-01-31T08:00:00Z");
        assert!("2030-01-31T09:00:00".parse::<Time>().is_err());
    }
}
