//! When a cron expression fires in a zone.
//!
//! croner finds matching wall-clock readings, and `zone` places them.

use std::fmt;

use croner::parser::CronParser;
use jiff::tz::TimeZone;

use crate::zone::{name_of, tick_after};
use crate::{Mistake, Time};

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
            .map_err(|error| match error.to_string() {
                cause if cause.contains("Range out of bounds") => {
                    mistake(&"a range must go upwards, within its field; write 22-6 as 22-23,0-6")
                }
                cause => mistake(&cause),
            })?;
        let follows_wall_clock = starred(0) || starred(1) || text.eq_ignore_ascii_case("@hourly");
        Ok(Self { text, pattern, zone, follows_wall_clock })
    }

    /// The first tick strictly after `time`.
    pub(crate) fn after(&self, time: Time) -> Option<Time> {
        let first_from = |from| self.pattern.find_next_occurrence(&from, true).ok();
        tick_after(&self.zone, time, self.follows_wall_clock, first_from)
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.text, name_of(&self.zone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cron(expression: &str) -> Cron {
        Cron::parse(expression, Dialect::Unix, crate::zone("america/new_york").unwrap()).unwrap()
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
}
