//! Sets of periods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Span;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::zone::place;
use crate::{Name, Time, Times};

/// Periods that run into each other are followed this far at a time, since they may never end.
const MAX_JOINED: usize = 1000;
const ANSWERS_KEPT: usize = 1000;

pub type Calendars = BTreeMap<Name, Arc<Calendar>>;

/// From `start`, up to but not including `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Period {
    pub start: Time,
    pub end: Time,
}

#[derive(Debug, Clone)]
pub struct Calendar {
    pub zone: TimeZone,
    /// In order, and apart from each other.
    fixed: Vec<Period>,
    series: Vec<Series>,
    /// Answers of `first_ending_after`, by the time asked about. Thousands of schedules may except
    /// one calendar, and they all ask about the same days.
    answers: Arc<Mutex<BTreeMap<Time, Option<Period>>>>,
    pub(crate) table: toml::Table,
}

/// Periods that recur.
#[derive(Debug, Clone)]
pub(crate) struct Series {
    pub(crate) starts: Times,
    pub(crate) zone: TimeZone,
    pub(crate) length: Length,
    /// Starts that are left out, in order.
    pub(crate) except: Vec<Time>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Length {
    Elapsed(Duration),
    /// Whole days on the wall clock.
    Days(u32),
    /// Until the clock shows this many minutes since the midnight before the start.
    ToMinute(u32),
}

impl Length {
    /// Whole days keep to the wall clock.
    pub(crate) fn of(duration: Duration) -> Self {
        match duration.as_micros().is_multiple_of(86_400_000_000) {
            true => Self::Days((duration.as_secs() / 86_400) as u32),
            false => Self::Elapsed(duration),
        }
    }

    pub(crate) fn from(self, start: Time, zone: &TimeZone) -> Period {
        let reading = zone.to_datetime(start.timestamp());
        let end = match self {
            Self::Elapsed(duration) => return Period { start, end: start + duration },
            Self::Days(days) => Span::new().try_days(days).and_then(|days| reading.checked_add(days)),
            Self::ToMinute(minute) => reading.start_of_day().checked_add(Span::new().minutes(minute)),
        };
        Period { start, end: end.ok().and_then(|end| place(zone, end)).unwrap_or(Time::NEVER) }
    }

    /// No period that began this long before `time` is still on. Each tick within that is tried, so
    /// it allows for a clock change only where there is one.
    fn longest(self, time: Time, zone: &TimeZone) -> Duration {
        const CLOCK_CHANGE: Duration = Duration::from_secs(2 * 3600);
        let usual = match self {
            Self::Elapsed(duration) => return duration,
            Self::Days(days) => Duration::from_secs(u64::from(days) * 86_400),
            Self::ToMinute(minute) => Duration::from_secs(u64::from(minute) * 60),
        };
        let offset = |time: Time| zone.to_offset(time.timestamp());
        let is_near =
            |end: Time| [end.minus(CLOCK_CHANGE), end + CLOCK_CHANGE].map(offset) != [offset(time); 2];
        if is_near(time) || is_near(time.minus(usual)) { usual + CLOCK_CHANGE } else { usual }
    }
}

impl Series {
    fn first_ending_after(&self, time: Time) -> Option<Period> {
        let first = self.starts.after(time.minus(self.length.longest(time, &self.zone)));
        std::iter::successors(first, |start| self.starts.after(*start))
            .filter(|start| self.except.binary_search(start).is_err())
            .map(|start| self.length.from(start, &self.zone))
            .find(|period| period.end > time.max(period.start))
    }
}

impl Calendar {
    pub(crate) fn new(zone: TimeZone, mut fixed: Vec<Period>, series: Vec<Series>) -> Self {
        fixed.retain(|period| period.start < period.end);
        fixed.sort();
        fixed.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        Self { zone, fixed, series, answers: Arc::default(), table: toml::Table::new() }
    }

    /// The earliest of its periods that is not over at `time`. Others may overlap it.
    pub(crate) fn first_ending_after(&self, time: Time) -> Option<Period> {
        let answers = || self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        // An answer holds until its period ends.
        let known = answers().range(..=time).next_back().map(|(_, answer)| *answer);
        known.filter(|answer| answer.is_none_or(|period| time < period.end)).unwrap_or_else(|| {
            let (answer, mut answers) =
                ((0..=self.series.len()).filter_map(|part| self.first_of(part, time)).min(), answers());
            if answers.len() >= ANSWERS_KEPT {
                answers.clear();
            }
            answers.insert(time, answer);
            answer
        })
    }

    /// Of one series, or after the last of those, of the fixed periods.
    fn first_of(&self, part: usize, time: Time) -> Option<Period> {
        match self.series.get(part) {
            Some(series) => series.first_ending_after(time),
            None => self.fixed.get(self.fixed.partition_point(|period| period.end <= time)).copied(),
        }
    }

    /// The period that is on at `time`, or else the next. `None` once the calendar has run out.
    pub fn period_from(&self, time: Time) -> Option<Period> {
        let next_of = |part, time| Some((self.first_of(part, time)?, part));
        let mut next: BTreeSet<_> = (0..=self.series.len()).filter_map(|part| next_of(part, time)).collect();
        let (mut period, _) = *next.first()?;
        for _ in 0..MAX_JOINED {
            let Some((joined, part)) = next.pop_first().filter(|(next, _)| next.start <= period.end) else {
                break;
            };
            period.end = period.end.max(joined.end);
            next.extend(next_of(part, period.end));
        }
        Some(period)
    }

    /// Judged by four years, which have every date and weekday.
    pub(crate) fn is_always_on(&self) -> bool {
        let (from, span) = (Time(4_102_444_800_000_000), Duration::from_secs(1461 * 86_400));
        let mut periods = self.periods(from, from + span).take(3).peekable();
        let starts_on = periods.peek().is_some_and(|first| first.start == from);
        starts_on && periods.map(|period| period.end.since(period.start)).sum::<Duration>() == span
    }

    /// Its periods within a span, cut to fit. Those that touch are joined.
    pub fn periods(&self, from: Time, to: Time) -> impl Iterator<Item = Period> {
        let mut from = from;
        std::iter::from_fn(move || {
            let period = self.period_from(from).filter(|period| period.start.max(from) < to)?;
            let start = period.start.max(std::mem::replace(&mut from, period.end));
            Some(Period { start, end: period.end.min(to) })
        })
    }
}
