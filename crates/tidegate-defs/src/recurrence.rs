//! When an RFC 5545 recurrence rule fires in a zone.
//!
//! The rrule crate finds matching readings, on a clock that never changes. `zone` places them.

use std::fmt;

use chrono::{Datelike, TimeZone as _, Timelike};
use jiff::civil::{DateTime, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};
use rrule::{Frequency, RRule, RRuleSet, Tz, Unvalidated};

use crate::zone::{name_of, place, tick_after};
use crate::{Mistake, Moment, Time};

const MAX_RULE_BYTES: usize = 2000;
/// The last occurrence is found by walking to it.
const MAX_COUNT: usize = 100_000;
const DAY: i64 = 86_400;

/// Where intervals count from when nothing else says: a Monday, and the first of a year.
pub(crate) const ANCHOR: DateTime = date(2001, 1, 1).at(0, 0, 0, 0);

#[derive(Debug, Clone)]
pub struct Recurrence {
    text: String,
    rule: RRule,
    start: DateTime,
    zone: TimeZone,
    /// The last time that it may fire.
    until: Time,
}

fn to_chrono(reading: DateTime) -> Option<chrono::DateTime<Tz>> {
    let [month, day, hour, minute, second] =
        [reading.month(), reading.day(), reading.hour(), reading.minute(), reading.second()]
            .map(|part| part as u32);
    Tz::UTC.with_ymd_and_hms(reading.year().into(), month, day, hour, minute, second).single()
}

fn from_chrono(at: chrono::DateTime<Tz>) -> Option<DateTime> {
    let [month, day, hour, minute, second] =
        [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|part| part as i8);
    DateTime::new(at.year().try_into().ok()?, month, day, hour, minute, second, 0).ok()
}

impl Recurrence {
    /// What the rule leaves out, such as the time of day, comes from `start`.
    pub fn parse(text: &str, start: Option<Moment>, zone: TimeZone) -> Result<Self, Mistake> {
        let shape = "write it like \"FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=18\", with its first time in `start`";
        if text.len() > MAX_RULE_BYTES {
            return Err(Mistake::new(format!("the rule is over {MAX_RULE_BYTES} bytes long"), shape));
        }
        let text: String = text.to_uppercase().split_whitespace().collect();
        let text = text.trim_start_matches("RRULE:").trim_end_matches(';').to_owned();
        let mistake = |cause: &dyn fmt::Display| Mistake::new(format!("rrule {text:?}: {cause}"), shape);
        let value = |key: &str| text.split(';').find_map(|part| part.strip_prefix(key));
        if text.contains("DTSTART") {
            return Err(mistake(&"DTSTART is not part of a rule"));
        } else if start.is_none() && value("COUNT=").is_some() {
            return Err(mistake(&"COUNT needs a start to count from"));
        }
        let start = start.map_or(ANCHOR, |start| start.reading(&zone));
        let endless: Vec<&str> = text
            .split(';')
            .filter(|part| !part.starts_with("COUNT=") && !part.starts_with("UNTIL="))
            .collect();
        let rule: RRule<Unvalidated> = endless.join(";").parse().map_err(|error| mistake(&error))?;
        let first = to_chrono(start).ok_or_else(|| mistake(&"its start is out of range"))?;
        let rule = rule.validate(first).map_err(|error| mistake(&error))?;
        if rule.get_interval() == 0 {
            return Err(mistake(&"INTERVAL must be at least 1"));
        }
        let until = match value("UNTIL=").map(str::parse).transpose()? {
            Some(day @ Moment::Day(_)) => Time(day.end(&zone).0 - 1),
            Some(moment) => moment.start(&zone),
            None => Time::NEVER,
        };
        let mut recurrence = Self { text: text.clone(), rule, start, zone, until };
        if let Some(count) = value("COUNT=") {
            let count = count.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
            let count = count.ok_or_else(|| mistake(&format_args!("COUNT must be from 1 to {MAX_COUNT}")))?;
            let last = recurrence.readings(start).take(count).last();
            recurrence.until =
                last.and_then(|last| place(&recurrence.zone, last)).unwrap_or(until).min(until);
        }
        Ok(recurrence)
    }

    pub(crate) fn after(&self, time: Time) -> Option<Time> {
        if time >= self.until {
            return None;
        }
        let follows_wall_clock =
            matches!(self.rule.get_freq(), Frequency::Hourly | Frequency::Minutely | Frequency::Secondly);
        // Spares a walk through every clock change before the start.
        let time = time.max(Time(place(&self.zone, self.start)?.0 - 1));
        let first_from = |from: DateTime| self.readings(self.skip_to(from)?).find(|reading| *reading >= from);
        tick_after(&self.zone, time, follows_wall_clock, first_from).filter(|tick| *tick <= self.until)
    }

    fn readings(&self, start: DateTime) -> impl Iterator<Item = DateTime> + use<> {
        let set = to_chrono(start).map(|start| RRuleSet::new(start).rrule(self.rule.clone()).limit());
        set.map(|set| set.into_iter()).into_iter().flatten().map_while(from_chrono)
    }

    /// A later start that gives the same readings from `from` on, so that an old rule costs no
    /// more than a new one. It is a whole number of intervals on, at the start of a period.
    fn skip_to(&self, from: DateTime) -> Option<DateTime> {
        let (start, interval) = (self.start, i64::from(self.rule.get_interval()));
        let by_months = |period: jiff::civil::Date, months: i64| {
            let passed =
                i64::from(from.year() - period.year()) * 12 + i64::from(from.month() - period.month());
            let whole = passed.max(0) / (months * interval) * months * interval;
            DateTime::from(period).checked_add(Span::new().try_months(whole).ok()?).ok()
        };
        let by_seconds = |period: DateTime, seconds: i64| {
            let whole =
                from.duration_since(period).as_secs().max(0) / (seconds * interval) * seconds * interval;
            period.checked_add(SignedDuration::from_secs(whole)).ok()
        };
        let at = |minute| start.date().at(start.hour(), minute, 0, 0);
        let moved = match self.rule.get_freq() {
            Frequency::Yearly => by_months(start.date().first_of_year(), 12),
            Frequency::Monthly => by_months(start.date().first_of_month(), 1),
            Frequency::Weekly => {
                let first = self.rule.get_week_start().num_days_from_monday() as i8;
                let days = (start.weekday().to_monday_zero_offset() - first).rem_euclid(7);
                by_seconds(start.date().checked_sub(Span::new().days(days)).ok()?.into(), 7 * DAY)
            }
            Frequency::Daily => by_seconds(start.start_of_day(), DAY),
            Frequency::Hourly => by_seconds(at(0), 3600),
            Frequency::Minutely => by_seconds(at(start.minute()), 60),
            Frequency::Secondly => by_seconds(start, 1),
        };
        Some(moved?.max(start))
    }
}

impl fmt::Display for Recurrence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.start {
            start if start == ANCHOR => write!(out, "{} {}", self.text, name_of(&self.zone)),
            start => write!(out, "{} from {start} {}", self.text, name_of(&self.zone)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_ahead_gives_what_walking_does() {
        let rules = [
            "FREQ=YEARLY;INTERVAL=3;BYWEEKNO=1,53;BYDAY=MO,SU",
            "FREQ=YEARLY",
            "FREQ=MONTHLY;INTERVAL=5",
            "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1,2",
            "FREQ=WEEKLY;INTERVAL=2;WKST=SU;BYDAY=SU,TU,SA",
            "FREQ=WEEKLY;INTERVAL=3;BYDAY=MO,FR,SU;BYSETPOS=2",
            "FREQ=DAILY;INTERVAL=11;BYHOUR=3,20",
            "FREQ=HOURLY;INTERVAL=7;BYMINUTE=5,50;BYDAY=WE",
            "FREQ=MINUTELY;INTERVAL=97;BYSECOND=0,45",
            "FREQ=SECONDLY;INTERVAL=4099",
        ];
        for text in rules {
            let rule = Recurrence::parse(text, "2020-01-31 09:30:15".parse().ok(), TimeZone::UTC).unwrap();
            let walked: Vec<Time> =
                rule.readings(rule.start).take(60).map(|each| place(&rule.zone, each).unwrap()).collect();
            let skipped: Vec<Time> =
                std::iter::successors(rule.after(Time::ZERO), |tick| rule.after(*tick)).take(60).collect();
            assert_eq!((walked.len(), &skipped), (60, &walked), "{text}");
        }
    }
}
