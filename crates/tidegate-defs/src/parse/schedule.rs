//! A job's `schedule`: one table, or a list of them.

use super::Scope;
use super::field::{Field, Fields};
use crate::{Cron, Job, Json, Mistake, Schedule, Time, zone};

/// `job` is absent when it has mistakes of its own.
pub(super) fn read(fields: &mut Fields, job: Option<&Job>, scope: &Scope) -> Vec<Schedule> {
    let mut schedules = fields.list("schedule", |field| one(field, job, scope));
    let mut repeats = std::collections::HashMap::<String, u32>::new();
    for schedule in &mut schedules {
        let count = repeats.entry(schedule.id.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            schedule.id += &format!(" #{count}");
        }
    }
    schedules
}

fn one(owner: Field, job: Option<&Job>, scope: &Scope) -> Option<Schedule> {
    if !owner.is_table() {
        return owner.fail("a schedule must be a table", "write schedule = { cron = \"30 2 * * *\" }");
    }
    let mut fields = owner.table()?;
    let zone = fields.read("zone", |field| field.accept(zone(field.string()?)));
    let zone = zone.unwrap_or_else(|| scope.definitions.settings.zone.clone());
    let dialect = fields.read("dialect", Field::choice).unwrap_or_default();
    let missed = fields.read("missed", Field::choice).unwrap_or_default();
    let overlap = fields.read("overlap", Field::choice).unwrap_or_default();
    let input = fields.read("input", input).unwrap_or_default();
    let cron = fields.require("cron", "\"30 2 * * *\"");
    fields.finish();
    if let Some(error) = job.and_then(|job| job.place(&input, None).err()) {
        let cause = format!("the schedule's runs would be refused: {error}");
        owner.report_key(Mistake::new(cause, "give the schedule an `input` that fits the job"));
    }
    let field = cron?;
    let cron = field.accept(Cron::parse(field.string()?, dialect, zone))?;
    if cron.after(Time::ZERO).is_none() {
        return field.fail("this schedule never fires", "check that the day exists in the month");
    }
    Some(Schedule { id: cron.to_string(), cron, input, missed, overlap })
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
