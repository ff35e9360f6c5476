//! When a cron expression fires in a zone.
//!
//! croner finds matching wall-clock readings. What a reading means at a clock change is decided
//! here, by the rule of Debian's cron.

use std::fmt;
use std::time::Duration;

use croner::parser::CronParser;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::{Mistake, Time, nearest};

const MAX_EXPRESSION_BYTES: usize = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Dialect {
    /// Five fields, or six with seconds first. Sunday is 0 or 7.
    #[default]
    Unix,
    /// Seconds first and an optional year. Sunday is 1.
    Quartz,
}

#[derive(Debug, Clone)]
pub struct Cron {
    text: String,
    pattern: croner::Cron,
    zone: TimeZone,
    /// The minute or hour starts with `*`.
    follows_wall_clock: bool,
}

/// Looks up an IANA zone, in any letter case.
pub fn zone(name: &str) -> Result<TimeZone, Mistake> {
    TimeZone::get(name.trim()).map_err(|_| {
        let known: Vec<String> = jiff::tz::db().available().map(|zone| zone.as_str().to_owned()).collect();
        let city = format!("/{}", name.trim().replace(' ', "_").to_lowercase());
        let by_city = known.iter().map(String::as_str).find(|zone| zone.to_lowercase().ends_with(&city));
        let fix = match by_city.or_else(|| nearest(name, known.iter().map(String::as_str))) {
            Some(zone) => format!("did you mean \"{zone}\"?"),
            None => "use an IANA name, like \"Europe/Berlin\" or \"UTC\"".into(),
        };
        Mistake::new(format!("unknown time zone {name:?}"), fix)
    })
}

impl Cron {
    pub fn parse(expression: &str, dialect: Dialect, zone: TimeZone) -> Result<Self, Mistake> {
        let fields: Vec<&str> = expression.split_whitespace().collect();
        let text = fields.join(" ");
        let shape = match dialect {
            Dialect::Unix => {
                "write minute, hour, day, month and weekday, like \"30 2 * * 1-5\"; seconds may go first"
            }
            Dialect::Quartz => {
                "write second, minute, hour, day, month, weekday and perhaps year, like \"0 30 2 ? * MON\""
            }
        };
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(Mistake::new(
                format!("the expression is over {MAX_EXPRESSION_BYTES} bytes long"),
                shape,
            ));
        }
        let mistake = |cause: &dyn fmt::Display| Mistake::new(format!("cron {text:?}: {cause}"), shape);
        let from_minute = match (dialect, fields.len()) {
            (_, 1) if text.starts_with('@') => &[][..],
            (Dialect::Unix, 5) => &fields[..],
            (_, 6) | (Dialect::Quartz, 7) => &fields[1..],
            (_, count) => return Err(mistake(&format_args!("it has {count} fields"))),
        };
        let starred = |index: usize| from_minute.get(index).is_some_and(|field| field.starts_with('*'));
        let pattern = CronParser::builder()
            .sloppy_ranges(true)
            .alternative_weekdays(dialect == Dialect::Quartz && !from_minute.is_empty())
            // Either day field is enough only when neither starts with `*`.
            .dom_and_dow(starred(2) || starred(4))
            .build()
            .parse(&text)
            .map_err(|error| mistake(&error))?;
        let follows_wall_clock = starred(0) || starred(1) || text.eq_ignore_ascii_case("@hourly");
        Ok(Self { text, pattern, zone, follows_wall_clock })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first tick strictly after `time`.
    pub fn after(&self, time: Time) -> Option<Time> {
        let whole_second = Timestamp::from_second(time.0.div_euclid(1_000_000)).ok()?;
        let tick = if self.follows_wall_clock {
            self.wall_clock_after(whole_second)
        } else {
            self.fixed_after(whole_second)
        };
        tick.map(Time::from)
    }

    /// The last tick after `from` and not after `to`, without walking through those before it.
    pub fn last_between(&self, from: Time, to: Time) -> Option<Time> {
        let within = |time: Time| self.after(time).filter(|tick| *tick <= to);
        let (mut last, mut none_after) = (within(from)?, to);
        while none_after.since(last) >= Duration::from_secs(1) {
            let middle = last + none_after.since(last) / 2;
            match within(middle) {
                Some(tick) => last = tick,
                None => none_after = middle,
            }
        }
        Some(last)
    }

    fn reading(&self, from: DateTime, inclusive: bool) -> Option<DateTime> {
        self.pattern.find_next_occurrence(&from, inclusive).ok()
    }

    /// Each reading fires once: at the end of a gap, or in the first pass of a repeated hour.
    fn fixed_after(&self, after: Timestamp) -> Option<Timestamp> {
        let mut reading = self.zone.to_datetime(after);
        loop {
            reading = self.reading(reading, false)?;
            let ambiguous = self.zone.to_ambiguous_timestamp(reading);
            let tick = match ambiguous.offset() {
                AmbiguousOffset::Gap { .. } => {
                    self.zone.following(ambiguous.earlier().ok()?).next()?.timestamp()
                }
                _ => ambiguous.earlier().ok()?,
            };
            if tick > after {
                return Some(tick);
            }
        }
    }

    /// Fires whenever the clock shows a reading: never in a gap, and twice in a repeated hour.
    fn wall_clock_after(&self, after: Timestamp) -> Option<Timestamp> {
        let mut from = after.checked_add(SignedDuration::from_secs(1)).ok()?;
        loop {
            let offset = self.zone.to_offset(from);
            let tick = offset.to_timestamp(self.reading(offset.to_datetime(from), true)?).ok()?;
            match self.zone.following(from).next() {
                Some(change) if change.timestamp() <= tick => from = change.timestamp(),
                _ => return Some(tick),
            }
        }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.text, self.zone.iana_name().unwrap_or("UTC"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cron(expression: &str) -> Cron {
        Cron::parse(expression, Dialect::Unix, zone("america/new_york").unwrap()).unwrap()
    }

    fn ticks(expression: &str, after: &str, count: usize) -> Vec<String> {
        let cron = cron(expression);
        std::iter::successors(cron.after(after.parse().unwrap()), |tick| cron.after(*tick))
            .take(count)
            .map(|tick| {
                tick.timestamp().to_zoned_datetime(cron.zone.clone()).strftime("%d %H:%M%:z").to_string()
            })
            .collect()
    }

    #[test]
    fn a_fixed_time_in_the_gap_runs_at_its_end() {
        assert_eq!(ticks("30 2 * * *", "2027-03-13T12:00-05:00", 2), ["14 03:00-04:00", "15 02:30-04:00"]);
        assert_eq!(
            ticks("0 0-23/2 * * *", "2027-03-14T01:00-05:00", 2),
            ["14 03:00-04:00", "14 04:00-04:00"]
        );
    }

    #[test]
    fn a_fixed_time_in_the_repeated_hour_runs_once() {
        assert_eq!(ticks("30 1 * * *", "2027-11-07T00:00-04:00", 2), ["07 01:30-04:00", "08 01:30-05:00"]);
        assert_eq!(ticks("30 1 * * *", "2027-11-07T01:10-05:00", 1), ["08 01:30-05:00"]);
    }

    #[test]
    fn a_wildcard_follows_the_wall_clock() {
        assert_eq!(
            ticks("*/30 * * * *", "2027-11-07T01:00-04:00", 4),
            ["07 01:30-04:00", "07 01:00-05:00", "07 01:30-05:00", "07 02:00-05:00"]
        );
        assert_eq!(ticks("*/30 2 * * *", "2027-03-14T00:00-05:00", 1), ["15 02:00-04:00"]);
    }

    #[test]
    fn a_starred_day_field_narrows_the_other() {
        assert_eq!(ticks("0 0 */2 * MON", "2027-01-01T12:00Z", 2), ["11 00:00-05:00", "25 00:00-05:00"]);
        assert_eq!(ticks("0 0 2 * MON", "2027-01-01T12:00Z", 2), ["02 00:00-05:00", "04 00:00-05:00"]);
    }

    #[test]
    fn the_last_tick_of_a_long_span_is_found() {
        let (from, to): (Time, Time) =
            ("2020-01-01T00:00Z".parse().unwrap(), "2027-06-01T10:00:07.5Z".parse().unwrap());
        assert_eq!(cron("*/5 * * * * *").last_between(from, to).unwrap().to_string(), "2027-06-01T10:00:05Z");
        assert_eq!(cron("* * * * * *").last_between(from, to).unwrap().to_string(), "2027-06-01T10:00:07Z");
        assert_eq!(cron("0 0 1 1 *").last_between(to, to), None);
    }
}
