//! When a job runs by itself.

use std::time::Duration;

use jiff::Span;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::zone::place;
use crate::{Calendars, Definitions, Json, Mistake, Name, Period, Time, Times, parse};

const FURTHEST_ROLL: u8 = 31;
const ROLL_SPAN: Duration = Duration::from_secs((FURTHEST_ROLL as u64 + 1) * 86_400);
/// Has every time of day, even at a clock change.
const WHOLE_DAY: Duration = Duration::from_secs(26 * 3600);
/// A schedule whose ticks are excepted this many times in a row counts as ended.
const MAX_EXCEPTED: usize = 5000;

#[derive(Debug, Clone)]
pub struct Schedule {
    /// Names the schedule's stored cursor within its job. For one in the definitions, it changes
    /// only when the times do.
    pub id: Name,
    pub times: Times,
    pub zone: TimeZone,
    /// Ticks are from `start`, up to and including `end`.
    pub(crate) start: Time,
    pub(crate) end: Time,
    pub except: Vec<Name>,
    pub(crate) roll: Option<Roll>,
    pub input: Json,
    pub missed: Missed,
    pub overlap: Overlap,
    pub deadline: Option<Duration>,
}

/// What becomes of ticks that could not be submitted on time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Missed {
    #[default]
    Latest,
    All,
    Skip,
}

/// What a tick does while a run of its job is unfinished.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Overlap {
    #[default]
    Wait,
    Skip,
    Allow,
}

/// Which way an excepted tick moves, a day at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub(crate) enum Roll {
    Previous = -1,
    Next = 1,
}

impl Schedule {
    /// The first tick strictly after `time`. It has none while a calendar that it names is missing.
    pub fn after(&self, time: Time, calendars: &Calendars) -> Option<Time> {
        if !self.except.iter().all(|name| calendars.contains_key(name)) {
            return None;
        }
        let closed = Closed { names: &self.except, calendars };
        let Some(roll) = self.roll else {
            let mut from = time;
            for _ in 0..MAX_EXCEPTED {
                let tick = self.plain_after(from)?;
                let Some(end) = closed.until(tick) else { return Some(tick) };
                from = Time(end.0 - 1);
            }
            return None;
        };
        let from = if roll == Roll::Next { closed.last_open_day(time) } else { time };
        let plain = std::iter::successors(self.plain_after(from), |tick| self.plain_after(*tick));
        // A later tick can roll to before an earlier one, but none crosses a day that is all open.
        let (mut best, mut horizon) = (None, Time::NEVER);
        for tick in plain.take(MAX_EXCEPTED) {
            if tick > horizon {
                break;
            }
            let rolled = self.rolled(tick, roll, &closed);
            if let Some(rolled) = rolled.filter(|at| *at > time && best.is_none_or(|best| *at < best)) {
                best = Some(rolled);
                horizon = if roll == Roll::Next { rolled } else { closed.next_open_day(rolled) };
            }
        }
        best
    }

    pub fn ticks<'a>(&'a self, after: Time, calendars: &'a Calendars) -> impl Iterator<Item = Time> + 'a {
        let mut last = after;
        std::iter::from_fn(move || self.after(last, calendars).inspect(|tick| last = *tick))
    }

    /// The last tick from `first`, which is one, up to `to`, without walking through those between.
    pub fn last_from(&self, first: Time, to: Time, calendars: &Calendars) -> Time {
        let within = |time: Time| self.after(time, calendars).filter(|tick| *tick <= to);
        let (mut last, mut none_after) = (first, to);
        while let Some(next) = within(last) {
            let middle = next + none_after.since(next) / 2;
            match within(middle) {
                Some(tick) => last = tick,
                None => (last, none_after) = (next, middle),
            }
        }
        last
    }

    pub(crate) fn plain_after(&self, time: Time) -> Option<Time> {
        self.times.after(time.max(Time(self.start.0 - 1))).filter(|tick| *tick <= self.end)
    }

    fn rolled(&self, tick: Time, roll: Roll, closed: &Closed) -> Option<Time> {
        let reading = self.zone.to_datetime(tick.timestamp());
        let moved = (1..=FURTHEST_ROLL).filter_map(|days| {
            place(&self.zone, reading.checked_add(Span::new().days(i64::from(days) * roll as i64)).ok()?)
        });
        std::iter::once(tick).chain(moved).find(|at| closed.until(*at).is_none())
    }
}

/// The calendars that a schedule excepts.
struct Closed<'a> {
    names: &'a [Name],
    calendars: &'a Calendars,
}

impl Closed<'_> {
    fn first_ending_after(&self, time: Time) -> Option<Period> {
        self.names.iter().filter_map(|name| self.calendars[name].first_ending_after(time)).min()
    }

    /// `None` if `time` is open.
    fn until(&self, time: Time) -> Option<Time> {
        self.first_ending_after(time).filter(|period| period.start <= time).map(|period| period.end)
    }

    /// The open stretches that begin from `from` and before `to`.
    fn gaps(&self, from: Time, to: Time) -> impl Iterator<Item = Period> {
        let mut start = from;
        let gaps = std::iter::from_fn(move || {
            let next = Some(start).filter(|start| *start < to).map(|start| self.first_ending_after(start))?;
            let closed = next.unwrap_or(Period { start: Time::NEVER, end: Time::NEVER });
            Some(Period { start: std::mem::replace(&mut start, closed.end), end: closed.start })
        });
        gaps.take(MAX_EXCEPTED)
    }

    fn next_open_day(&self, from: Time) -> Time {
        let gap = self.gaps(from, from + ROLL_SPAN).find(|gap| gap.end.since(gap.start) >= WHOLE_DAY);
        gap.map_or(from + ROLL_SPAN, |gap| gap.start + WHOLE_DAY)
    }

    fn last_open_day(&self, to: Time) -> Time {
        let from = to.minus(ROLL_SPAN);
        let gap = self.gaps(from, to).filter(|gap| gap.end.min(to).since(gap.start) >= WHOLE_DAY).last();
        gap.map_or(from, |gap| gap.end.min(to).minus(WHOLE_DAY))
    }
}

/// A schedule made through the API. Its id is its name.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Written", try_from = "Written")]
pub struct NamedSchedule {
    pub schedule: std::sync::Arc<Schedule>,
    keys: String,
}

/// The input is apart from the other keys, since TOML can't hold all of JSON.
#[derive(Serialize, Deserialize)]
struct Written {
    name: Name,
    keys: String,
    input: String,
}

impl NamedSchedule {
    /// `keys` are those of a `schedule` table.
    pub fn new(
        name: &str,
        mut keys: serde_json::Map<String, serde_json::Value>,
        input: &Json,
        definitions: &Definitions,
    ) -> Result<Self, Mistake> {
        crate::check_name(name)?;
        keys.retain(|_, value| !value.is_null());
        keys.entry("zone").or_insert_with(|| crate::zone::name_of(&definitions.settings.zone).into());
        let keys = toml::to_string(&keys).map_err(|error| Mistake::new(error.to_string(), "leave it out"))?;
        let named = Self::try_from(Written { name: name.into(), keys, input: input.as_str().into() })?;
        named.schedule.except.iter().try_for_each(|name| definitions.calendar(name).map(drop))?;
        Ok(named)
    }

    /// Whether they say the same.
    pub fn is_like(&self, other: &Self) -> bool {
        self.keys == other.keys && self.schedule.input == other.schedule.input
    }
}

impl From<NamedSchedule> for Written {
    fn from(NamedSchedule { schedule, keys }: NamedSchedule) -> Self {
        Self { name: schedule.id.clone(), keys, input: schedule.input.as_str().into() }
    }
}

impl TryFrom<Written> for NamedSchedule {
    type Error = Mistake;

    fn try_from(Written { name, keys, input }: Written) -> Result<Self, Mistake> {
        let schedule =
            Schedule { id: name, input: Json::from_stored(&input), ..parse::lone_schedule(&keys)? };
        Ok(Self { schedule: schedule.into(), keys })
    }
}
