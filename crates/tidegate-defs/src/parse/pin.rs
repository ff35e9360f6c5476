//! Writes into a job's table what it took from its surroundings, so that it can be stored alone.

use std::path::Path;

use toml::Value;

use super::Scope;
use crate::{Job, Work};

pub(super) fn pin(job: &mut Job, scope: &Scope) {
    if let Work::Command(command) = &job.work {
        job.table.insert("dir".into(), command.dir.to_string_lossy().as_ref().into());
    }
    if let (Work::Transfer(transfer), Some(Value::Table(table))) = (&job.work, job.table.get_mut("transfer"))
    {
        table.insert("dir".into(), transfer.dir.components().as_path().to_string_lossy().as_ref().into());
    }
    let zone = crate::zone::name_of(&scope.definitions.settings.zone);
    for (key, value) in job.table.iter_mut() {
        match (key.as_str(), value) {
            ("schedule", Value::Array(schedules)) => {
                schedules.iter_mut().for_each(|each| pin_zone(each, zone))
            }
            ("schedule", schedule) => pin_zone(schedule, zone),
            ("env", variables) => pin_each_secret(variables, &scope.sources.folder),
            ("sign", secret) => pin_secret(secret, &scope.sources.folder),
            ("http", Value::Table(request)) => {
                for (key, value) in request.iter_mut() {
                    match key.as_str() {
                        "url" | "sign" => pin_secret(value, &scope.sources.folder),
                        "headers" => pin_each_secret(value, &scope.sources.folder),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
}

pub(super) fn pin_connection(table: &mut toml::Table, folder: &Path) {
    for (key, value) in table.iter_mut() {
        match (key.as_str(), value) {
            ("tls", Value::Table(files)) => files.iter_mut().for_each(|(_, path)| pin_path(path, folder)),
            ("known_hosts", path) => pin_path(path, folder),
            (_, value) => pin_secret(value, folder),
        }
    }
}

fn pin_zone(schedule: &mut Value, zone: &str) {
    if let Value::Table(schedule) = schedule {
        schedule.entry("zone").or_insert_with(|| zone.into());
    }
}

fn pin_each_secret(values: &mut Value, folder: &Path) {
    if let Value::Table(values) = values {
        values.iter_mut().for_each(|(_, value)| pin_secret(value, folder));
    }
}

fn pin_secret(value: &mut Value, folder: &Path) {
    value.get_mut("file").into_iter().for_each(|path| pin_path(path, folder));
}

fn pin_path(value: &mut Value, folder: &Path) {
    if let Value::String(path) = value {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}
