//! A `[calendar.NAME]` table.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::field::{Field, Fields};
use super::{Scope, schedule};
use crate::calendar::{Length, Series};
use crate::ics::Events;
use crate::zone::name_of;
use crate::{Calendar, Cron, Dialect, Mistake, Moment, Period, Times};

const KINDS: [&str; 5] = ["weekly", "dates", "cron", "rrule", "ics"];
const DAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const MINUTES_A_DAY: u32 = 1440;

pub(super) fn read<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Calendar> {
    let (zone, mut table) = (schedule::read_zone(&mut fields, scope), owner.to_table());
    table.insert("zone".into(), name_of(&zone).into());
    let mut fixed = fields.list("dates", |field| field.accept(dates(field.date_text()?, &zone)));
    let mut series = fields.list("weekly", |field| field.accept(weekly(field.string()?, &zone)));
    series.extend(recurring(&mut fields, &zone));
    // The stored form has the file's events beside its name, since other nodes don't have the file.
    let (file, stored) =
        (fields.get("ics"), table.contains_key("ics_events").then(|| fields.get("ics_events")));
    let events = match (file, stored.flatten()) {
        (Some(file), None) => from_file(file, &zone, scope).map(|events| (file, events)),
        (_, Some(stored)) => stored.string().and_then(|text| {
            let mistake = |error: serde_json::Error| Mistake::new(error.to_string(), "remove `ics_events`");
            Some((stored, stored.accept(serde_json::from_str(text).map_err(mistake))?))
        }),
        (None, None) => None,
    };
    if let Some((field, events)) = events {
        table.insert("ics_events".into(), serde_json::to_string(&events).expect("plain data").into());
        let parts = field.accept(events.into_parts()).unwrap_or_default();
        fixed.extend(parts.0);
        series.extend(parts.1);
    }
    let is_blank = !KINDS.iter().any(|key| table.contains_key(*key));
    if is_blank && !fields.has_one_like(&KINDS) {
        let fix =
            "add weekly = [\"Sat 22:00-06:00\"], `dates`, `cron` or `rrule` with a `duration`, or `ics`";
        owner.report_key(Mistake::new(format!("calendar {} has no periods", owner.key), fix));
    }
    fields.finish();
    let mut calendar = Calendar::new(zone, fixed, series);
    calendar.table = table;
    if !owner.file.has_errors() && scope.now.is_some_and(|now| calendar.first_ending_after(now).is_none()) {
        owner.warn(format!("calendar {} has run out: it has no periods left", owner.key), "add later ones");
    }
    Some(calendar)
}

fn from_file(field: Field, zone: &TimeZone, scope: &Scope) -> Option<Events> {
    let path = field.string()?;
    match scope.sources.attachments.iter().find(|file| file.name == path) {
        Some(file) => field.accept(Events::read(&file.text, zone)),
        None if path.contains("://") => field.fail("`ics` must be a file", "download it, and give its path"),
        None => field.fail(
            format!("there is no file {}", scope.sources.folder.join(path).display()),
            "give a path from the definitions' folder",
        ),
    }
}

fn recurring(fields: &mut Fields, zone: &TimeZone) -> Vec<Series> {
    let (start, duration) = (fields.get("start"), fields.get("duration"));
    let given = schedule::recurring(fields, start.and_then(schedule::moment), zone);
    if let Some(start) = start.filter(|_| !given.iter().any(|(field, _)| field.key == "rrule")) {
        start.fail::<()>("`start` is the start of an `rrule`, and there is none", "remove it");
    }
    let Some((first, _)) = given.first() else {
        duration.map(|field| field.fail::<()>("`duration` needs `cron` or `rrule`", "add one, or remove it"));
        return Vec::new();
    };
    let duration = duration
        .or_else(|| first.fail(format!("`{}` needs a `duration`", first.key), "add duration = \"2h\""));
    let length = duration.and_then(|field| field.duration_from(Duration::from_millis(100))).map(Length::of);
    let series = |(_, starts): (Field, Option<Times>)| {
        Some(Series { starts: starts?, zone: zone.clone(), length: length?, except: Vec::new() })
    };
    given.into_iter().filter_map(series).collect()
}

/// A day, or a range whose last day is part of it.
fn dates(text: &str, zone: &TimeZone) -> Result<Period, Mistake> {
    let shape = "write a day or a range, like \"2030-12-25\" or \"2030-12-24..2030-12-31\"";
    let range = ["..", " to ", " - ", "–"].into_iter().find_map(|mark| text.split_once(mark));
    let range = range.or(text.split_once('/').filter(|(first, _)| first.contains('-')));
    let (first, last) = range.unwrap_or((text, text));
    let period =
        Period { start: first.parse::<Moment>()?.start(zone), end: last.parse::<Moment>()?.end(zone) };
    match range {
        _ if period.start < period.end => Ok(period),
        Some(_) => Err(Mistake::new(format!("{text:?} ends before it starts"), shape)),
        None => Err(Mistake::new(format!("{text:?} is an instant, not a period"), shape)),
    }
}

/// Days, hours or both, like "Mon-Fri 09:00-17:00". Hours that end before they start end the next day.
fn weekly(text: &str, zone: &TimeZone) -> Result<Series, Mistake> {
    let plain = text.to_lowercase().replace('–', "-");
    let (days, hours) = plain.split_at(plain.find(|each: char| each.is_ascii_digit()).unwrap_or(plain.len()));
    let mistake = |what: &str| {
        let fix = "write it like \"Sat\", \"Mon-Fri 09:00-17:00\" or \"Sat,Sun 22:00-06:00\"";
        Mistake::new(format!("can't read the {what} of {text:?}"), fix)
    };
    let days = weekdays(days).filter(|_| !text.trim().is_empty()).ok_or_else(|| mistake("days"))?;
    let span = match hours.split_once('-') {
        _ if hours.is_empty() => Some((0, MINUTES_A_DAY)),
        span => span.and_then(|(from, to)| minute(from).zip(minute(to))),
    };
    let (from, to) = span.filter(|(from, _)| *from < MINUTES_A_DAY).ok_or_else(|| mistake("hours"))?;
    let cron = Cron::parse(&format!("{} {} * * {days}", from % 60, from / 60), Dialect::Unix, zone.clone())?;
    let length = Length::ToMinute(if to > from { to } else { to + MINUTES_A_DAY });
    Ok(Series { starts: Times::Cron(Box::new(cron)), zone: zone.clone(), length, except: Vec::new() })
}

/// As a cron field.
fn weekdays(text: &str) -> Option<String> {
    let day = |word: &str| DAYS.iter().position(|day| word.trim().len() >= 2 && day.starts_with(word.trim()));
    if ["", "daily"].contains(&text.trim()) {
        return Some("*".into());
    }
    let mut days = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (day(first)?, day(last)?);
        days.extend((first..=first + (last + 7 - first) % 7).map(|day| (day % 7).to_string()));
    }
    Some(days.join(","))
}

fn minute(text: &str) -> Option<u32> {
    let (hour, minute) = text.trim().split_once(':')?;
    let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok().filter(|minute| *minute < 60)?);
    Some(u32::from(hour) * 60 + u32::from(minute)).filter(|minute| *minute <= MINUTES_A_DAY)
}
