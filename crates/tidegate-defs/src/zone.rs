//! Time zones, and what a reading of the wall clock means when the clock changes.
//!
//! The rule is that of Debian's cron, and it holds for every kind of schedule and calendar.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::{Mistake, Time, nearest};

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

pub(crate) fn name_of(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("UTC")
}

/// RFC 3339, with the offset that the zone has then.
pub fn show_in(time: Time, zone: &TimeZone) -> String {
    time.timestamp().display_with_offset(zone.to_offset(time.timestamp())).to_string()
}

/// A time as it was written: with an offset, or as a reading or a day in some zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Exact(Time),
    Reading(DateTime),
    Day(Date),
}

impl std::str::FromStr for Moment {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let text = text.trim();
        let civil = |reading: DateTime| match text.contains(['T', 't', ' ']) {
            true => Self::Reading(reading),
            false => Self::Day(reading.date()),
        };
        // jiff would drop a zone in brackets that it doesn't know.
        let reading = || text.parse().ok().filter(|_| !text.contains('[')).map(civil);
        text.parse().ok().map(Self::Exact).or_else(reading).ok_or_else(|| {
            Mistake::new(
                format!("{text:?} is not a date"),
                "write the year first, like 2030-01-31, 2030-01-31 09:00 or 2030-01-31T09:00:00+01:00",
            )
        })
    }
}

impl Moment {
    pub fn reading(self, zone: &TimeZone) -> DateTime {
        match self {
            Self::Exact(time) => zone.to_datetime(time.timestamp()),
            Self::Reading(reading) => reading,
            Self::Day(day) => day.into(),
        }
    }

    pub fn start(self, zone: &TimeZone) -> Time {
        match self {
            Self::Exact(time) => time,
            _ => place(zone, self.reading(zone)).unwrap_or(Time::NEVER),
        }
    }

    /// A day ends when the next begins.
    pub fn end(self, zone: &TimeZone) -> Time {
        match self {
            Self::Day(day) => day.tomorrow().map_or(Time::NEVER, |next| Self::Day(next).start(zone)),
            _ => self.start(zone),
        }
    }
}

/// A reading happens once: at the end of a gap, or in the first pass of a repeated hour.
pub(crate) fn place(zone: &TimeZone, reading: DateTime) -> Option<Time> {
    let ambiguous = zone.to_ambiguous_timestamp(reading);
    let earlier = ambiguous.earlier().ok()?;
    Some(match ambiguous.offset() {
        AmbiguousOffset::Gap { .. } => zone.following(earlier).next()?.timestamp().into(),
        _ => earlier.into(),
    })
}

/// The first tick after `time`. `first_from` gives the first matching reading at or after one.
///
/// Ticks that follow the wall clock come whenever it shows a match: never in a gap, and twice in a
/// repeated hour. The others are each `place`d.
pub(crate) fn tick_after(
    zone: &TimeZone,
    time: Time,
    follows_wall_clock: bool,
    first_from: impl Fn(DateTime) -> Option<DateTime>,
) -> Option<Time> {
    const SECOND: SignedDuration = SignedDuration::from_secs(1);
    let whole_second = Timestamp::from_second(time.0.div_euclid(1_000_000)).ok()?;
    if !follows_wall_clock {
        let mut reading = zone.to_datetime(whole_second);
        loop {
            reading = first_from(reading.checked_add(SECOND).ok()?)?;
            if let Some(tick) = Some(place(zone, reading)?).filter(|tick| *tick > time) {
                return Some(tick);
            }
        }
    }
    let mut from = whole_second.checked_add(SECOND).ok()?;
    loop {
        let offset = zone.to_offset(from);
        let tick = offset.to_timestamp(first_from(offset.to_datetime(from))?).ok()?;
        match zone.following(from).next() {
            Some(change) if change.timestamp() <= tick => from = change.timestamp(),
            _ => return Some(tick.into()),
        }
    }
}
