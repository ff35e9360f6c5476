//! `[exclusion.NAME]` and `[assignment.NAME]` tables.

use std::time::Duration;

use super::field::{Field, Fields};
use super::job::name;
use super::{Scope, limits};
use crate::{Assignment, Exclusion, Matcher, Mistake, Target, Workshift};

pub(super) fn exclusion<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Exclusion> {
    let listed = fields.require("jobs", "[\"post\", \"close\"]");
    let by_key = fields.read("by_key", Field::boolean).unwrap_or(false);
    fields.finish();
    let jobs: Vec<_> = listed?.items().into_iter().map(|field| scope.defined(field, Target::job)).collect();
    let mut jobs: Vec<_> = jobs.into_iter().collect::<Option<_>>()?;
    jobs.sort();
    jobs.dedup();
    if jobs.len() < 2 {
        let fix = "a job that must not overlap itself has concurrency = 1, or key_concurrency = 1";
        return listed?.fail("an exclusion needs two different jobs", fix);
    }
    Some(Exclusion { jobs, by_key, table: owner.to_table() })
}

pub(super) fn assignment<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Assignment> {
    let matcher = fields.get("match").map_or(Some(Matcher::All(Vec::new())), |field| matcher(field, scope));
    let nodes = fields.list("nodes", name);
    let exclusive = fields.read("exclusive", Field::boolean).unwrap_or(false);
    let has_usual = fields.get("slots").is_some();
    let usual = workshift(&mut fields, &Workshift::default());
    let mut shifts = fields.list("shift", |field| {
        let mut fields = field.table()?;
        let during = fields.read("during", |field| scope.defined(field, Target::calendar));
        let shift = Workshift { during, ..workshift(&mut fields, &usual) };
        fields.finish();
        Some(shift)
    });
    limits::check_shifts(fields.get("shift"));
    shifts.extend((has_usual || shifts.is_empty()).then_some(usual));
    let starvation_after = fields.read("starvation_after", starvation_after);
    let starvation_after = starvation_after.map(|after| after.unwrap_or(Duration::MAX));
    fields.finish();
    let assignment =
        Assignment { matcher: matcher?, nodes, exclusive, shifts, starvation_after, table: owner.to_table() };
    if scope.now.is_some() && !owner.file.has_errors() {
        check(owner, &assignment, scope);
    }
    Some(assignment)
}

pub(super) fn starvation_after(field: Field) -> Option<Option<Duration>> {
    field.duration_or_never(Duration::from_millis(100))
}

fn check(owner: Field, Assignment { matcher, shifts, .. }: &Assignment, scope: &Scope) {
    let users = || matcher.users().into_iter().map(Some).chain([None]);
    if !scope.definitions.jobs.values().any(|job| users().any(|user| matcher.matches(job, user))) {
        owner.warn(
            format!("assignment {} matches no job", owner.key),
            "check its `match` against the jobs' `tags`",
        );
    } else if shifts.iter().all(|shift| shift.slots == Some(0)) {
        owner.warn(
            format!("assignment {} never has a slot", owner.key),
            "give it `slots`, or a shift that has some",
        );
    }
}

fn workshift(fields: &mut Fields, usual: &Workshift) -> Workshift {
    Workshift {
        during: None,
        slots: fields.read("slots", limits::count).unwrap_or(usual.slots),
        awaiting: fields.read("awaiting", limits::count).unwrap_or(usual.awaiting),
    }
}

/// All the keys of a table must match.
fn matcher(owner: Field, scope: &Scope) -> Option<Matcher> {
    let mut fields = owner.table()?;
    let each = |field: Field| field.items().into_iter().filter_map(|item| matcher(item, scope)).collect();
    let list = |field: Field, read: &dyn Fn(Field) -> Option<_>| {
        if field.items().is_empty() {
            field.report_key(Mistake::new(format!("an empty `{}` matches nothing", field.key), "remove it"));
        }
        field.items().into_iter().filter_map(read).collect()
    };
    let parts = [
        fields.get("jobs").map(|field| Matcher::Jobs(list(field, &|job| scope.defined(job, Target::job)))),
        fields.get("tags").map(|field| Matcher::Tags(list(field, &name))),
        fields.get("users").map(|field| Matcher::Users(list(field, &|user| user.string().map(Into::into)))),
        fields.get("all").map(|field| Matcher::All(each(field))),
        fields.get("any").map(|field| Matcher::Any(each(field))),
        fields.get("not").map(|field| Matcher::Not(Box::new(Matcher::Any(each(field))))),
    ];
    fields.finish();
    Some(Matcher::All(parts.into_iter().flatten().collect()))
}
