//! A job's `schedule`: one table, or a list of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::Scope;
use super::field::{Field, Fields};
use crate::{Cron, Job, Json, Mistake, Moment, Name, Recurrence, Schedule, Target, Time, Times, zone};

const SHORTEST_STEP: Duration = Duration::from_millis(100);
/// Finding a rolled tick looks at all the ticks of the days around it.
const MOST_ROLLED_A_DAY: usize = 24;

/// `job` is absent when it has mistakes of its own.
pub(super) fn read(fields: &mut Fields, job: Option<&Job>, scope: &Scope) -> Vec<Arc<Schedule>> {
    let mut schedules = fields.list("schedule", |owner| {
        if !owner.is_table() {
            return owner.fail("a schedule must be a table", "write schedule = { cron = \"30 2 * * *\" }");
        }
        let schedule = one(owner, scope)?;
        if let Some(error) = job.and_then(|job| job.place(&schedule.input, None).err()) {
            let cause = format!("the schedule's runs would be refused: {error}");
            owner.report_key(Mistake::new(cause, "give the schedule an `input` that fits the job"));
        }
        if scope.now.is_some_and(|now| schedule.after(now, &scope.definitions.calendars).is_none()) {
            owner
                .warn("this schedule has no ticks left", "check its times, `end` and `except`, or remove it");
        }
        Some(schedule)
    });
    let mut repeats = HashMap::<Name, u32>::new();
    for schedule in &mut schedules {
        let count = repeats.entry(schedule.id.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            schedule.id += &format!(" #{count}");
        }
    }
    schedules.into_iter().map(Arc::new).collect()
}

pub(super) fn one(owner: Field, scope: &Scope) -> Option<Schedule> {
    let mut fields = owner.table()?;
    let zone = read_zone(&mut fields, scope);
    let (start, end) = (fields.read("start", moment), fields.get("end"));
    let last = end.and_then(moment).map(|end| match end {
        Moment::Day(_) => Time(end.end(&zone).0 - 1),
        _ => end.start(&zone),
    });
    let mut given = recurring(&mut fields, start, &zone);
    given.extend(fields.get("every").map(|field| {
        (
            field,
            field
                .duration_from(SHORTEST_STEP)
                .and_then(|step| field.accept(Times::every(step, start, &zone))),
        )
    }));
    given.extend(fields.get("at").map(|field| (field, at(field, &zone))));
    let except = fields.list("except", |field| scope.defined(field, Target::calendar));
    let (roll, has_except) = (fields.get("roll"), fields.get("except").is_some());
    let missed = fields.read("missed", Field::choice).unwrap_or_default();
    let overlap = fields.read("overlap", Field::choice).unwrap_or_default();
    let deadline = fields.read("deadline", |field| field.duration_or_never(SHORTEST_STEP)).flatten();
    let input = fields.read("input", input).unwrap_or_default();
    if given.is_empty() && !fields.has_one_like(&["cron", "rrule", "every", "at"]) {
        let fix = "add one of cron = \"30 2 * * *\", rrule = \"FREQ=DAILY\", every = \"10m\" or at";
        owner.report_key(Mistake::new("the schedule does not say when", fix));
    }
    fields.finish();
    if let [(first, _), (second, _), ..] = &given[..] {
        let cause = format!("a schedule can't have both `{}` and `{}`", first.key, second.key);
        return second.fail(cause, "make it a list of two schedules");
    }
    let (field, times) = given.pop()?;
    let times = times?;
    let schedule = Schedule {
        id: times.to_string().into(),
        times,
        start: start.map_or(Time::ZERO, |start| start.start(&zone)),
        end: last.unwrap_or(Time::NEVER),
        zone,
        except,
        roll: roll.and_then(Field::choice),
        input,
        missed,
        overlap,
        deadline,
    };
    let Some(first) = schedule.plain_after(Time(i64::MIN)) else {
        return match end {
            Some(end) => end.fail("this schedule ends before its first tick", "move `end`, or remove it"),
            None => field.fail("this schedule never fires", "check that the day exists in the month"),
        };
    };
    let mut ticks = std::iter::successors(Some(first), |tick| schedule.plain_after(*tick));
    match roll {
        Some(roll) if !has_except => roll.fail("`roll` has no days to avoid", "add `except`, or remove it"),
        Some(roll)
            if ticks.nth(MOST_ROLLED_A_DAY).is_some_and(|tick| tick.since(first).as_secs() < 86_400) =>
        {
            roll.fail(format!("`roll` is for at most {MOST_ROLLED_A_DAY} ticks a day"), "remove it")
        }
        _ => Some(schedule),
    }
}

pub(super) fn read_zone(fields: &mut Fields, scope: &Scope) -> TimeZone {
    let zone = fields.read("zone", |field| field.accept(zone(field.string()?)));
    zone.unwrap_or_else(|| scope.definitions.settings.zone.clone())
}

/// `cron` and `rrule`, where they are given.
pub(super) fn recurring<'a>(
    fields: &mut Fields<'a>,
    start: Option<Moment>,
    zone: &TimeZone,
) -> Vec<(Field<'a>, Option<Times>)> {
    let dialect = fields.read("dialect", Field::choice).unwrap_or_default();
    let cron = |field: Field| field.accept(Cron::parse(field.string()?, dialect, zone.clone()));
    let rule = |field: Field| field.accept(Recurrence::parse(field.string()?, start, zone.clone()));
    let cron = fields.get("cron").map(|field| (field, cron(field).map(Box::new).map(Times::Cron)));
    let rule = fields.get("rrule").map(|field| (field, rule(field).map(Box::new).map(Times::Rule)));
    cron.into_iter().chain(rule).collect()
}

pub(super) fn moment(field: Field) -> Option<Moment> {
    field.accept(field.date_text()?.parse())
}

fn at(field: Field, zone: &TimeZone) -> Option<Times> {
    let times: Vec<_> = field.items().into_iter().map(|each| Some(moment(each)?.start(zone))).collect();
    let mut times: Vec<Time> = times.into_iter().collect::<Option<_>>()?;
    times.sort();
    Some(Times::At(times))
}

fn input(field: Field) -> Option<Json> {
    let json = Json::from_value(&to_json(field.to_toml()?));
    field.accept(json.map_err(|error| Mistake::new(format!("the input is {error}"), "make it smaller")))
}

pub(crate) fn to_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}
