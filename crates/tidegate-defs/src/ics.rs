//! The events of an iCalendar file, as periods.

mod zones;

use std::collections::HashMap;
use std::time::Duration;

use calcard::common::PartialDateTime;
use calcard::icalendar::{
    ICalendar, ICalendarComponent as Component, ICalendarComponentType, ICalendarDuration, ICalendarEntry,
    ICalendarParameterName, ICalendarPeriod, ICalendarProperty as Property, ICalendarRecurrenceRule,
    ICalendarStatus, ICalendarValue as Value,
};
use calcard::{Entry, Parser};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use zones::{Zone, Zones};

use crate::calendar::{Length, Series};
use crate::{Calendar, Mistake, Moment, Period, Recurrence, Time, Times};

/// Each is asked whenever the calendar is.
const MAX_SERIES: usize = 2000;
const EXPORT_AGAIN: &str = "export the calendar again, as iCalendar (.ics)";

/// All of a file that matters. This is what is stored, so that no summary or attendee is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Events {
    fixed: Vec<Period>,
    series: Vec<Recurring>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Recurring {
    rule: String,
    start: String,
    zone: String,
    length: Length,
    except: Vec<Time>,
}

impl Calendar {
    /// Whole days, and times that name no zone, are in `zone`.
    pub fn from_ics(text: &str, zone: TimeZone) -> Result<Self, Mistake> {
        let (fixed, series) = Events::read(text, &zone)?.into_parts()?;
        Ok(Self::new(zone, fixed, series))
    }
}

impl Events {
    pub(crate) fn read(text: &str, zone: &TimeZone) -> Result<Self, Mistake> {
        let text = text.trim_start_matches('\u{feff}');
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let mut events = Self::default();
        if !lines.first().is_some_and(|line| line.trim().eq_ignore_ascii_case("BEGIN:VCALENDAR")) {
            return Err(Mistake::new("the file does not begin with BEGIN:VCALENDAR", EXPORT_AGAIN));
        } else if !lines.last().is_some_and(|line| line.trim().eq_ignore_ascii_case("END:VCALENDAR")) {
            return Err(Mistake::new("the file is cut short: it has no END:VCALENDAR", EXPORT_AGAIN));
        }
        let text = lines.join("\r\n") + "\r\n";
        let mut parser = Parser::new(&text);
        loop {
            match parser.entry() {
                Entry::ICalendar(calendar) => events.add_calendar(&calendar, zone)?,
                Entry::Eof => break,
                other => {
                    return Err(Mistake::new(format!("the file is damaged: {other:.100?}"), EXPORT_AGAIN));
                }
            }
        }
        if events.series.len() > MAX_SERIES {
            let cause = format!("the file has over {MAX_SERIES} recurring events");
            return Err(Mistake::new(cause, "export only the events that matter"));
        }
        Ok(events)
    }

    pub(crate) fn into_parts(self) -> Result<(Vec<Period>, Vec<Series>), Mistake> {
        let series = self.series.into_iter().map(|Recurring { rule, start, zone, length, except }| {
            let zone = Zone::named(&zone)?.rules;
            let rule = Recurrence::parse(&rule, Some(start.parse()?), zone.clone())?;
            Ok(Series { starts: Times::Rule(Box::new(rule)), zone, length, except })
        });
        Ok((self.fixed, series.collect::<Result<_, _>>()?))
    }

    fn add_calendar(&mut self, calendar: &ICalendar, zone: &TimeZone) -> Result<(), Mistake> {
        let zones = Zones::new(calendar, zone);
        let events = || {
            calendar.components.iter().filter(|each| each.component_type == ICalendarComponentType::VEvent)
        };
        let mut replaced = HashMap::<&str, Vec<&ICalendarEntry>>::new();
        for event in events() {
            if let Some((uid, entry)) = event.uid().zip(event.property(&Property::RecurrenceId)) {
                replaced.entry(uid).or_default().push(entry);
            }
        }
        for event in events().filter(|event| event.status() != Some(&ICalendarStatus::Cancelled)) {
            let replaced =
                event.uid().filter(|_| !event.is_recurrence_override()).and_then(|uid| replaced.get(uid));
            self.add_event(event, replaced.map_or(&[], Vec::as_slice), &zones).map_err(|mistake| {
                let summary =
                    event.property(&Property::Summary).and_then(|entry| entry.values.first()?.as_text());
                let name = summary.or(event.uid()).unwrap_or_default();
                Mistake::new(format!("the event {name:.60?}: {}", mistake.cause), mistake.fix)
            })?;
        }
        Ok(())
    }

    fn add_event(
        &mut self,
        event: &Component,
        replaced: &[&ICalendarEntry],
        zones: &Zones,
    ) -> Result<(), Mistake> {
        let is_range = |entry: &ICalendarEntry| entry.has_parameter(&ICalendarParameterName::Range);
        if event.has_property(&Property::Exrule)
            || event.property(&Property::RecurrenceId).is_some_and(is_range)
        {
            return Err(Mistake::new(
                "EXRULE and RANGE are not supported",
                "split the series into two events",
            ));
        }
        let first = |property| event.property(&property).map(|entry| Ok(read(entry, zones)?.swap_remove(0)));
        let start: Written =
            first(Property::Dtstart).ok_or_else(|| Mistake::new("it has no DTSTART", EXPORT_AGAIN))??;
        let length = match (first(Property::Dtend).transpose()?, event.property(&Property::Duration)) {
            (Some(end), _) if end.time() < start.time() && (!start.is_day || end.reading < start.reading) => {
                return Err(Mistake::new("it ends before it starts", "correct its DTEND"));
            }
            (Some(end), _) if start.is_day => {
                Length::Days((end.reading.date() - start.reading.date()).get_days().max(1) as u32)
            }
            (Some(end), _) => Length::Elapsed(end.time().since(start.time())),
            (None, Some(entry)) => match entry.values.first() {
                Some(Value::Duration(duration)) if duration.as_seconds() < 0 => {
                    return Err(Mistake::new("it ends before it starts", "correct its DURATION"));
                }
                Some(Value::Duration(duration)) if start.is_day => Length::of(elapsed(duration)),
                Some(Value::Duration(duration)) => length_of(duration),
                _ => return Err(Mistake::new("its DURATION can't be read", EXPORT_AGAIN)),
            },
            (None, None) => Length::Days(start.is_day.into()),
        };
        let mut except = Vec::new();
        for entry in event.properties(&Property::Exdate).chain(replaced.iter().copied()) {
            // Exchange names a whole day by its midnight in some zone.
            except.extend(read(entry, zones)?.iter().map(|each| {
                match start.is_day || each.is_day {
                    true => Written {
                        reading: each.reading.date().to_datetime(start.reading.time()),
                        ..start.clone()
                    }
                    .time(),
                    false => each.time(),
                }
            }));
        }
        except.sort();
        let mut starts = vec![start.clone()];
        for entry in event.properties(&Property::Rdate) {
            starts.extend(read(entry, zones)?);
        }
        let periods =
            starts.iter().map(|each| each.length.unwrap_or(length).from(each.time(), &each.zone.rules));
        self.fixed.extend(periods.filter(|period| except.binary_search(&period.start).is_err()));
        let is_instant = matches!(length, Length::Days(0) | Length::Elapsed(Duration::ZERO));
        for entry in event.properties(&Property::Rrule).filter(|_| !is_instant) {
            let Some(Value::RecurrenceRule(rule)) = entry.values.first() else {
                return Err(Mistake::new("its RRULE can't be read", EXPORT_AGAIN));
            };
            let rule = rule_text(rule, &start, zones)?;
            Recurrence::parse(&rule, Some(Moment::Reading(start.reading)), start.zone.rules.clone())?;
            let (start, zone) = (start.reading.to_string(), start.zone.name.clone());
            self.series.push(Recurring { rule, start, zone, length, except: except.clone() });
        }
        Ok(())
    }
}

/// One date or time of a property.
#[derive(Clone)]
struct Written {
    reading: DateTime,
    is_day: bool,
    zone: Zone,
    /// For a period.
    length: Option<Length>,
}

impl Written {
    fn new(value: &PartialDateTime, zone: &Zone, zones: &Zones) -> Option<Self> {
        let [month, day] = [value.month?, value.day?].map(|part| part as i8);
        let [hour, minute, second] =
            [value.hour, value.minute, value.second].map(|part| part.unwrap_or(0) as i8);
        let reading = DateTime::new(value.year? as i16, month, day, hour, minute, second.min(59), 0).ok()?;
        let zone = match (value.hour, value.tz_hour) {
            (None, _) => zones.own.clone(),
            (_, Some(_)) => Zone::fixed(zones::offset(value)),
            _ => zone.clone(),
        };
        Some(Self { reading, is_day: value.hour.is_none(), zone, length: None })
    }

    fn time(&self) -> Time {
        Moment::Reading(self.reading).start(&self.zone.rules)
    }
}

/// Gives at least one.
fn read(entry: &ICalendarEntry, zones: &Zones) -> Result<Vec<Written>, Mistake> {
    // Exchange can put the time inside the quotes of the zone's name.
    let misquoted = entry.tz_id().and_then(|name| name.rsplit_once(':'));
    if let Some((name, Ok(Moment::Reading(reading)))) = misquoted.map(|(name, time)| (name, time.parse())) {
        return Ok(vec![Written { reading, is_day: false, zone: zones.get(name)?, length: None }]);
    }
    let zone = entry.tz_id().map_or_else(|| Ok(zones.own.clone()), |name| zones.get(name))?;
    let written = |value| Written::new(value, &zone, zones);
    let each = entry.values.iter().map(|value| match value {
        Value::PartialDateTime(value) => written(&**value),
        Value::Period(ICalendarPeriod::Duration { start, duration }) => {
            Some(Written { length: Some(length_of(duration)), ..written(start)? })
        }
        Value::Period(ICalendarPeriod::Range { start, end }) => {
            let start = written(start)?;
            Some(Written { length: Some(Length::Elapsed(written(end)?.time().since(start.time()))), ..start })
        }
        _ => None,
    });
    let all = each.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    all.ok_or_else(|| Mistake::new(format!("its {} is not a date", entry.name.as_str()), EXPORT_AGAIN))
}

fn elapsed(duration: &ICalendarDuration) -> Duration {
    Duration::from_secs(duration.as_seconds().max(0).unsigned_abs())
}

fn length_of(duration: &ICalendarDuration) -> Length {
    match duration.days > 0 || duration.weeks > 0 {
        true => Length::of(elapsed(duration)),
        false => Length::Elapsed(elapsed(duration)),
    }
}

fn rule_text(rule: &ICalendarRecurrenceRule, start: &Written, zones: &Zones) -> Result<String, Mistake> {
    let endless = ICalendarRecurrenceRule { until: None, ..rule.clone() }.to_string();
    let Some(until) = &rule.until else { return Ok(endless) };
    let last = Written::new(until, &start.zone, zones);
    let last = last.ok_or_else(|| Mistake::new("its UNTIL is not a date", EXPORT_AGAIN))?;
    let until = match (start.is_day, last.is_day) {
        // Exchange ends a series of days at its author's midnight, written in UTC.
        (true, false) if until.tz_hour.is_some() => {
            zones.authors().rules.to_datetime(last.time().timestamp()).date().to_string()
        }
        (false, false) => last.time().to_string(),
        _ => last.reading.date().to_string(),
    };
    Ok(format!("{endless};UNTIL={until}"))
}
