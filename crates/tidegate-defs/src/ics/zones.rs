//! The zones that an iCalendar file names: IANA's, Windows', or its own.

use calcard::common::PartialDateTime;
use calcard::common::timezone::Tz;
use calcard::icalendar::{
    ICalendar, ICalendarComponent as Component, ICalendarComponentType as Type,
    ICalendarProperty as Property, ICalendarValue as Value,
};
use jiff::tz::TimeZone;

use crate::Mistake;

#[derive(Clone)]
pub(super) struct Zone {
    /// An IANA name, or a POSIX rule.
    pub(super) name: String,
    pub(super) rules: TimeZone,
}

impl Zone {
    pub(super) fn named(name: &str) -> Result<Self, Mistake> {
        let rules = if name.starts_with('<') { TimeZone::posix(name) } else { TimeZone::get(name) };
        let unknown =
            |_| Mistake::new(format!("unknown time zone {name:?}"), "use an IANA name for its TZID");
        Ok(Self { name: name.into(), rules: rules.map_err(unknown)? })
    }

    pub(super) fn fixed(minutes_east: i32) -> Self {
        Self::named(&format!("<STD>{}", posix_offset(minutes_east.clamp(-1439, 1439))))
            .expect("it is in range")
    }
}

pub(super) fn offset(value: &PartialDateTime) -> i32 {
    let minutes = i32::from(value.tz_hour.unwrap_or(0)) * 60 + i32::from(value.tz_minute.unwrap_or(0));
    if value.tz_minus { -minutes } else { minutes }
}

/// POSIX counts westwards.
fn posix_offset(minutes_east: i32) -> String {
    let sign = if minutes_east > 0 { "-" } else { "" };
    format!("{sign}{}:{:02}", minutes_east.abs() / 60, minutes_east.abs() % 60)
}

pub(super) struct Zones<'a> {
    calendar: &'a ICalendar,
    described: Vec<(&'a str, &'a Component)>,
    /// For whole days, and times that name no zone.
    pub(super) own: Zone,
}

impl<'a> Zones<'a> {
    pub(super) fn new(calendar: &'a ICalendar, own: &TimeZone) -> Self {
        let named =
            |zone: &'a Component| Some((zone.property(&Property::Tzid)?.values.first()?.as_text()?, zone));
        let own = Zone { name: crate::zone::name_of(own).into(), rules: own.clone() };
        Self { calendar, described: calendar.timezones().filter_map(named).collect(), own }
    }

    /// A known name wins over the file's description, which is often out of date.
    pub(super) fn get(&self, name: &str) -> Result<Zone, Mistake> {
        Zone::named(name).or_else(|unknown| {
            let alias = name.parse::<Tz>().ok().and_then(|zone| Zone::named(&zone.name()?).ok());
            let described = || self.described.iter().find(|(described, _)| *described == name);
            alias.or_else(|| Zone::named(&self.posix_rule(described()?.1)?).ok()).ok_or(unknown)
        })
    }

    /// The zone that the file was most likely written in.
    pub(super) fn authors(&self) -> Zone {
        let named = self.described.iter().filter(|(name, _)| *name != "UTC");
        named.filter_map(|(name, _)| self.get(name).ok()).next().unwrap_or_else(|| self.own.clone())
    }

    /// From its latest standard and daylight times.
    fn posix_rule(&self, zone: &Component) -> Option<String> {
        let time =
            |part: &'a Component, property| part.property(&property)?.values.first()?.as_partial_date_time();
        let latest = |kind: Type| {
            let parts = zone.component_ids.iter().filter_map(|id| self.calendar.component_by_id(*id));
            parts.filter(|part| part.component_type == kind).max_by_key(|part| time(part, Property::Dtstart))
        };
        let change = |part: &'a Component| {
            let Value::RecurrenceRule(rule) = part.property(&Property::Rrule)?.values.first()? else {
                return None;
            };
            let (day, at) =
                (rule.byday.first().filter(|_| rule.until.is_none())?, time(part, Property::Dtstart)?);
            let weekday = chrono::Weekday::from(day.weekday).num_days_from_sunday();
            let week = day.ordwk.map(|week| if week < 0 { 5 } else { week })?;
            Some(format!(
                "M{}.{week}.{weekday}/{}:{:02}",
                rule.bymonth.first()?.month(),
                at.hour?,
                at.minute?
            ))
        };
        let offset = |part| Some(posix_offset(offset(time(part, Property::Tzoffsetto)?)));
        let standard = latest(Type::Standard)?;
        let summer = latest(Type::Daylight).and_then(|daylight| {
            Some(format!("<DST>{},{},{}", offset(daylight)?, change(daylight)?, change(standard)?))
        });
        Some(format!("<STD>{}{}", offset(standard)?, summer.unwrap_or_default()))
    }
}
