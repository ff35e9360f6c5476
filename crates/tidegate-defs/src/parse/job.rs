//! A `[job.NAME]` table.

use std::sync::Arc;
use std::time::Duration;

use strum::VariantArray;

use super::field::{Field, Fields};
use super::limits::{self, Place};
use super::{Scope, command, pin, request, schedule, steps, work};
use crate::job::read_cost;
use crate::name::check_name;
use crate::{
    Backoff, Job, Kind, Limits, MAX_PRIORITY, Mistake, Name, Target, Template, Terms, USUAL_PRIORITY, Work,
};

const MILLISECOND: Duration = Duration::from_millis(1);
const DEFAULT_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(600) };

pub(super) fn read<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Job> {
    let found = kind(owner, &mut fields);
    let kind = found.map(|(kind, _)| kind);
    let process = command::Process::take(&mut fields, kind);
    let call = request::Call::take(&mut fields, kind);
    let mut connection = fields.read("connection", |field| match kind? {
        Kind::Worker => scope.defined(field, Target::connection),
        Kind::Command | Kind::Shell | Kind::Steps => {
            field.fail("this kind of job uses no connection", "limit it with `gates`")
        }
        kind => field.fail(format!("`connection` goes inside `{kind}`"), "move it there"),
    });
    let mut through = |(work, name)| {
        connection = name;
        work
    };
    let work = found.and_then(|(kind, field)| match kind {
        Kind::Command | Kind::Shell => command::read(kind, field, process, scope).map(Work::Command),
        Kind::Http => request::read(field, call, scope)
            .map(|(request, name)| through((Work::Http(Box::new(request)), name))),
        Kind::Sql | Kind::Publish | Kind::Transfer => {
            work::read(kind, field, scope).map(|(work, name)| through((work, Some(name))))
        }
        Kind::Steps => steps::read(field, scope).map(Work::Steps),
        Kind::Worker if field.boolean()? => Some(Work::Worker),
        Kind::Worker => {
            field.fail("`worker` can only be true", "remove it, and give `command`, `shell` or `http`")
        }
    });
    let fits = work.is_some();
    let kind = kind.unwrap_or(Kind::Worker);
    let layer = limits::read(&mut fields, Place::Job, scope);
    let mut job = Job {
        name: owner.key.into(),
        kind,
        work: work.unwrap_or(Work::Worker),
        terms: Arc::new(Terms { connection, ..terms(&mut fields, kind, &layer.limits(), scope) }),
        layer,
        priority: fields
            .read("priority", |field| field.number(0..=MAX_PRIORITY.into()))
            .map_or(USUAL_PRIORITY, |found| found as u8),
        key: fields.read("key", from_input),
        cost: fields.read("cost", cost),
        expires: fields.read("expires", |field| field.duration_or_never(MILLISECOND)).flatten(),
        tags: fields.list("tags", name),
        schedules: Vec::new(),
        table: owner.to_table(),
    };
    let callback = "run.callback_url";
    if !job.terms.is_async && owner.file.text.contains(callback) && job.table.to_string().contains(callback) {
        owner.report_key(Mistake::new("only an `async` job has a `run.callback_url`", "add async = true"));
    }
    job.schedules = schedule::read(&mut fields, fits.then_some(&job), scope);
    pin::pin(&mut job, scope);
    fields.finish();
    fits.then_some(job)
}

fn kind<'a>(owner: Field<'a>, fields: &mut Fields<'a>) -> Option<(Kind, Field<'a>)> {
    let fix = "add one of command = [..], shell = \"..\", http = { url = \"..\" }, worker = true, sql, publish, transfer or steps";
    let none = || Mistake::new(format!("job {} does not say what to do", owner.key), fix);
    let field = fields.one_of(&Kind::VARIANTS.iter().map(Into::into).collect::<Vec<_>>(), none)?;
    Some((*Kind::VARIANTS.iter().find(|kind| <&str>::from(*kind) == field.key)?, field))
}

fn terms(fields: &mut Fields, kind: Kind, limits: &Limits, scope: &Scope) -> Terms {
    let is_process = matches!(kind, Kind::Command | Kind::Shell);
    let is_call = kind == Kind::Http;
    let minute = Duration::from_secs(60);
    let gates = gates(fields, scope);
    let defer = fields.read("defer", |field| {
        let name = field.string()?;
        gates.iter().find(|gate| **gate == name).cloned().or_else(|| {
            field.fail(format!("the job does not pass a gate {name:?}"), "name one of the job's `gates`")
        })
    });
    let is_async = fields.read("async", |field| match field.boolean()? {
        true if kind == Kind::Steps => {
            field.fail("a job with steps can't be `async`", "set it on a step's job")
        }
        is_async => Some(is_async),
    });
    let is_async = is_async.unwrap_or(false);
    let timeout =
        limits.timeout.unwrap_or(if is_async { Some(1440 * minute) } else { is_call.then_some(minute) });
    let usual_linger = match () {
        () if is_async => minute,
        () if is_call || kind == Kind::Sql => timeout.unwrap_or(minute),
        () => Duration::ZERO,
    };
    let usual_lost_after = if is_process { 10 * minute } else { minute / 2 };
    let linger = fields.read("linger", Field::duration);
    Terms {
        gates,
        defer,
        is_async,
        connection: None,
        timeout,
        on_timeout: limits.on_timeout.unwrap_or_default(),
        attempts: fields
            .read("attempts", |field| field.number(1..=u32::MAX))
            .unwrap_or(if is_process || matches!(kind, Kind::Steps | Kind::Sql) { 1 } else { 20 }),
        backoff: fields.read("backoff", backoff).unwrap_or(DEFAULT_BACKOFF),
        stop_grace: fields.read("stop_grace", Field::duration).unwrap_or(Duration::from_secs(10)),
        linger: linger.unwrap_or(usual_linger),
        lingers_to_timeout: is_async && linger.is_none(),
        lost_after: fields
            .read("lost_after", |field| field.duration_or_never(Duration::from_secs(1)))
            .unwrap_or(Some(usual_lost_after)),
    }
}

pub(super) fn name(field: Field) -> Option<Name> {
    let name = field.string()?;
    field.accept(check_name(name)).map(|()| name.into())
}

pub(super) fn gates(fields: &mut Fields, scope: &Scope) -> Vec<Name> {
    let mut gates = fields.list("gates", |field| scope.defined(field, Target::gate));
    gates.sort();
    gates.dedup();
    gates
}

fn backoff(field: Field) -> Option<Backoff> {
    if !field.is_table() {
        return field.duration().map(|fixed| Backoff { initial: fixed, max: fixed });
    }
    let mut fields = field.table()?;
    let (initial, max) = (fields.read("initial", Field::duration), fields.read("max", Field::duration));
    fields.finish();
    let initial = initial.unwrap_or(DEFAULT_BACKOFF.initial.min(max.unwrap_or(Duration::MAX)));
    let max = max.unwrap_or(DEFAULT_BACKOFF.max.max(initial));
    if max < initial {
        return field.fail("the backoff's `max` is below its `initial`", "swap them, or give one duration");
    }
    Some(Backoff { initial, max })
}

fn from_input(field: Field) -> Option<Template> {
    let template = field.template()?;
    if template.uses_run() {
        return field
            .fail(format!("`{}` is fixed before the run exists", field.key), "use only `input` here");
    }
    Some(template)
}

fn cost(field: Field) -> Option<Template> {
    let template = from_input(field)?;
    match read_cost(template.prefix()) {
        Err(error) if !template.has_holes() => {
            field.fail(error.to_string(), "write 5, or \"{{ input.tokens }}\"")
        }
        _ => Some(template),
    }
}

/// A turn stores the terms of its starts, once for each that isn't shared.
pub(super) fn share_terms(definitions: &mut crate::Definitions) {
    let mut distinct = std::collections::HashMap::new();
    // A job that is kept from earlier definitions is known by its address, so it must stay there.
    for job in definitions.jobs.values_mut().filter_map(Arc::get_mut) {
        job.terms = Arc::clone(distinct.entry(job.terms.clone()).or_insert_with(|| job.terms.clone()));
    }
}
