//! Which calendars are on. Each node works that out from the clock, so nothing is stored.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_defs::{Limits, Name, Period, Time};

use super::State;
use crate::ids::GateId;

#[derive(Debug)]
pub(crate) struct Almanac {
    /// Each calendar's present period, or else its next.
    periods: BTreeMap<Name, Option<Period>>,
    /// The times between which that holds.
    pub(super) valid: Period,
    /// Those that have run out, and been reported.
    pub(crate) reported: BTreeSet<Name>,
    /// Whether `reported` may be out of date.
    pub(crate) has_news: bool,
}

impl Default for Almanac {
    fn default() -> Self {
        let valid = Period { start: Time(i64::MIN), end: Time::NEVER };
        Self { periods: BTreeMap::new(), valid, reported: BTreeSet::new(), has_news: false }
    }
}

impl Almanac {
    pub(crate) fn period(&self, calendar: &Name) -> Option<Period> {
        *self.periods.get(calendar)?
    }

    pub(crate) fn is_on(&self, during: Option<&Name>) -> bool {
        during.is_none_or(|name| self.period(name).is_some_and(|period| period.start <= self.valid.start))
    }

    /// When the first of these calendars next goes on or off.
    pub(crate) fn next_change<'a>(&self, calendars: impl IntoIterator<Item = &'a Name>) -> Option<Time> {
        let periods = calendars.into_iter().filter_map(|name| self.period(name));
        periods.map(|period| if period.start > self.valid.start { period.start } else { period.end }).min()
    }

    /// The blackout that is on and lasts longest, or else the next.
    pub(super) fn blackout(&self, limits: &Limits) -> Option<(Name, Period)> {
        let periods = limits.blackout.iter().filter_map(|name| Some((name.clone(), self.period(name)?)));
        periods.min_by_key(|(_, period)| (period.start.max(self.valid.start), std::cmp::Reverse(period.end)))
    }

    /// The calendars that have run out and not been reported, and the other way round.
    pub(crate) fn news(&self) -> Vec<(Name, bool)> {
        let ended: BTreeSet<Name> = self
            .periods
            .iter()
            .filter(|(_, period)| period.is_none())
            .map(|(name, _)| name.clone())
            .collect();
        ended.symmetric_difference(&self.reported).map(|name| (name.clone(), ended.contains(name))).collect()
    }
}

impl State {
    /// If they are the same calendars as before, only those whose period has passed are asked.
    pub(super) fn read_calendars(&mut self, are_the_same: bool) {
        let (now, almanac) = (self.now.wall, &mut self.almanac);
        let known =
            |name| almanac.periods.get(name).filter(|_| are_the_same && now >= almanac.valid.start).copied();
        let periods = self.definitions.definitions.calendars.iter().map(|(name, calendar)| {
            let current = known(name).filter(|period| period.is_none_or(|period| now < period.end));
            (name.clone(), current.unwrap_or_else(|| calendar.period_from(now)))
        });
        almanac.periods = periods.collect();
        almanac.valid.start = now;
        almanac.valid.end = almanac.next_change(almanac.periods.keys()).unwrap_or(Time::NEVER);
        almanac.has_news = true;
    }

    /// After the clock has moved.
    pub(super) fn follow_calendars(&mut self) {
        let (now, Period { start, end }) = (self.now.wall, self.almanac.valid);
        if (start..end).contains(&now) || self.almanac.periods.is_empty() {
            return;
        }
        let standing = |almanac: &Almanac| -> Vec<(bool, Option<Time>)> {
            almanac
                .periods
                .keys()
                .map(|name| (almanac.is_on(Some(name)), almanac.next_change([name])))
                .collect()
        };
        let before = standing(&self.almanac);
        self.read_calendars(true);
        if standing(&self.almanac) != before {
            let follows = |id: &GateId| self.catalog[*id].follows_calendars;
            self.relimit((0..self.catalog.gates.len() as u32).map(GateId).filter(follows).collect());
            self.share_slots();
        }
    }

    pub(crate) fn calendars_change_at(&self) -> Option<Time> {
        Some(self.almanac.valid.end).filter(|end| *end != Time::NEVER)
    }
}
