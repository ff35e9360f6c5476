//! When an RFC 5545 recurrence rule fires in a zone.
//!
//! The rrule crate finds its days, `clock` the times on them, and `zone` places those.

mod clock;
mod days;

use std::fmt;

use chrono::{Datelike, TimeZone as _, Timelike};
use clock::Clock;
use jiff::civil::{DateTime, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};
use rrule::{Frequency, RRule, RRuleSet, Tz, Unvalidated};

use crate::zone::{name_of, place, tick_after};
use crate::{Mistake, Moment, Time};

const MAX_RULE_BYTES: usize = 2000;
/// The last occurrence is found by walking to it.
const MAX_COUNT: usize = 100_000;
/// A rule whose interval keeps missing its times is searched this far.
const PATIENCE: u32 = 200_000;
const DAY: i64 = 86_400;

/// Where intervals count from when nothing else says: a Monday, and the first of a year.
pub(crate) const ANCHOR: DateTime = date(2001, 1, 1).at(0, 0, 0, 0);

#[derive(Debug, Clone)]
pub struct Recurrence {
    text: String,
    /// Gives midnights, if there is a `clock`.
    rule: RRule,
    /// Absent under BYSETPOS, which picks among days and times together.
    clock: Option<Clock>,
    follows_wall_clock: bool,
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
        let words: Vec<&str> = text.split_whitespace().collect();
        let is_word = |each: char| each.is_alphanumeric();
        let split = words.windows(2).find(|pair| pair[0].ends_with(is_word) && pair[1].starts_with(is_word));
        let text = words.concat().to_uppercase();
        let text = text.trim_start_matches("RRULE:").trim_end_matches(';').to_owned();
        let mistake = |cause: &dyn fmt::Display| Mistake::new(format!("rrule {text:?}: {cause}"), shape);
        let value = |key: &str| text.split(';').find_map(|part| part.strip_prefix(key));
        // The rrule crate cuts words at byte offsets, and would panic inside one of these.
        if let Some(foreign) = text.chars().find(|each| !each.is_ascii()) {
            return Err(mistake(&format_args!("{foreign:?} can't be in a rule")));
        } else if text.contains("DTSTART") {
            return Err(mistake(&"DTSTART is not part of a rule"));
        } else if start.is_none() && value("COUNT=").is_some() {
            return Err(mistake(&"COUNT needs a start to count from"));
        } else if let Some([before, after]) = split {
            return Err(mistake(&format_args!("{before:?} and {after:?} need `,` or `;` between them")));
        }
        let spelt_out = days::spell_out(&text).map_err(|cause| mistake(&cause))?;
        let start = start.map_or(ANCHOR, |start| start.reading(&zone));
        let validated = |text: &str, start| {
            let rule: RRule<Unvalidated> = text.parse().map_err(|error| mistake(&error))?;
            let first = to_chrono(start).ok_or_else(|| mistake(&"its start is out of range"))?;
            rule.validate(first).map_err(|error| mistake(&error))
        };
        let parts =
            || spelt_out.split(';').filter(|part| !part.starts_with("COUNT=") && !part.starts_with("UNTIL="));
        let whole = validated(&parts().collect::<Vec<_>>().join(";"), start)?;
        let unit = match whole.get_freq() {
            _ if whole.get_interval() == 0 => return Err(mistake(&"INTERVAL must be at least 1")),
            Frequency::Hourly => Some(3600),
            Frequency::Minutely => Some(60),
            Frequency::Secondly => Some(1),
            _ => None,
        };
        let (rule, clock) = match (value("BYSETPOS="), unit) {
            (Some(_), Some(_)) => return Err(mistake(&"BYSETPOS is for rules that are daily or slower")),
            (Some(_), None) => (whole, None),
            (None, _) => {
                let is_of_days =
                    |part: &&str| !Clock::is_its_part(part) && (unit.is_none() || part.starts_with("BY"));
                let daily = if value("BYYEARDAY=").is_some() { "FREQ=YEARLY" } else { "FREQ=DAILY" };
                let days: Vec<&str> =
                    unit.map(|_| daily).into_iter().chain(parts().filter(is_of_days)).collect();
                let clock = Clock::new(&text, start, unit.map(|unit| (unit, whole.get_interval().into())));
                let clock = clock.ok_or_else(|| mistake(&"an hour, minute or second is out of range"))?;
                (validated(&days.join(";"), start.start_of_day())?, Some(clock))
            }
        };
        let until = match value("UNTIL=").map(str::parse).transpose()? {
            Some(day @ Moment::Day(_)) => Time(day.end(&zone).0 - 1),
            Some(moment) => moment.start(&zone),
            None => Time::NEVER,
        };
        let mut recurrence =
            Self { text: text.clone(), rule, clock, follows_wall_clock: unit.is_some(), start, zone, until };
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
        // Spares a walk through every clock change before the start.
        let time = time.max(Time(place(&self.zone, self.start)?.0 - 1));
        let first_from = |from: DateTime| self.readings(from.max(self.start)).next();
        tick_after(&self.zone, time, self.follows_wall_clock, first_from).filter(|tick| *tick <= self.until)
    }

    /// Those at or after `from`.
    fn readings(&self, mut from: DateTime) -> impl Iterator<Item = DateTime> {
        let set = self
            .skip_to(from)
            .and_then(to_chrono)
            .map(|start| RRuleSet::new(start).rrule(self.rule.clone()).limit());
        let mut found =
            set.map(|set| set.into_iter()).into_iter().flatten().map_while(from_chrono).peekable();
        std::iter::from_fn(move || {
            let Some(clock) = &self.clock else { return found.find(|reading| *reading >= from) };
            let mut patience = PATIENCE;
            while patience > 0 {
                let day = *found.peek()?;
                match (day.date() >= from.date())
                    .then(|| clock.first_from(from.max(day), &mut patience))
                    .flatten()
                {
                    Some(reading) => {
                        from = reading.checked_add(SignedDuration::from_secs(1)).ok()?;
                        return Some(reading);
                    }
                    None => drop(found.next()),
                }
            }
            None
        })
    }

    /// A later start that gives the same readings from `from` on, so that an old rule costs no
    /// more than a new one. It is a whole number of intervals on, at the start of a period.
    fn skip_to(&self, from: DateTime) -> Option<DateTime> {
        let start = if self.clock.is_some() { self.start.start_of_day() } else { self.start };
        let interval = i64::from(self.rule.get_interval());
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

        let moved = match self.rule.get_freq() {
            Frequency::Yearly => by_months(start.date().first_of_year(), 12),
            Frequency::Monthly => by_months(start.date().first_of_month(), 1),
            Frequency::Weekly => {
                let first = self.rule.get_week_start().num_days_from_monday() as i8;
                let days = (start.weekday().to_monday_zero_offset() - first).rem_euclid(7);
                by_seconds(start.date().checked_sub(Span::new().days(days)).ok()?.into(), 7 * DAY)
            }
            _ => by_seconds(start.start_of_day(), DAY),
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
    fn fast_rules_keep_every_day_that_they_name() {
        for (text, after, next) in [
            (
                "FREQ=MINUTELY;INTERVAL=15;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9,10",
                "2027-01-08T10:45Z",
                Some("2027-01-11T09:00Z"),
            ),
            ("FREQ=MINUTELY;BYMONTHDAY=1;BYHOUR=9", "2027-01-08T00:00Z", Some("2027-02-01T09:00Z")),
            ("FREQ=SECONDLY;BYDAY=MO;BYHOUR=9;BYMINUTE=5", "2027-01-08T00:00Z", Some("2027-01-11T09:05Z")),
            ("FREQ=HOURLY;BYYEARDAY=-1;BYHOUR=23", "2027-01-08T00:00Z", Some("2027-12-31T23:00Z")),
            ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "2027-01-08T00:00Z", None),
        ] {
            let rule = Recurrence::parse(text, None, TimeZone::UTC).unwrap();
            assert_eq!(rule.after(after.parse().unwrap()), next.map(|next| next.parse().unwrap()), "{text}");
        }
    }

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
            let first = to_chrono(rule.start).unwrap();
            let whole = RRuleSet::new(first)
                .rrule(text.parse::<RRule<Unvalidated>>().unwrap().validate(first).unwrap());
            let walked: Vec<Time> =
                whole.into_iter().take(60).map(|each| Time(each.timestamp_micros())).collect();
            let skipped: Vec<Time> =
                std::iter::successors(rule.after(Time::ZERO), |tick| rule.after(*tick)).take(60).collect();
            assert_eq!((walked.len(), &skipped), (60, &walked), "{text}");
        }
    }
}
