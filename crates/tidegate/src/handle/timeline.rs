//! Coming ticks, beside the blackouts and shifts that they meet.

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::State;
use tidegate_defs::{Calendars, Name, Schedule, Setting, Target, Time};

use super::Handle;
use crate::api::{Band, Timeline, TimelineRow};
use crate::{Error, blocking};

const MOST_ROWS: usize = 100;
/// About as many marks as a row has room for.
const MARKS: u32 = 120;
const LONGEST: Duration = Duration::from_secs(62 * 86_400);

#[derive(Default)]
struct Plan {
    subject: String,
    schedules: Vec<Arc<Schedule>>,
    next: Option<Time>,
    blackouts: Vec<Name>,
    shifts: Vec<Name>,
}

fn plan(state: &State, target: &Target) -> Plan {
    let shared = state.definitions().definitions.gates_of(target).iter().cloned().map(Target::gate);
    let mut plan = Plan { subject: target.to_string(), ..Plan::default() };
    for (setting, _) in shared.chain([target.clone()]).flat_map(|gate| state.settings(&gate)) {
        match setting {
            Setting::Blackout(calendars) => plan.blackouts.extend(calendars),
            Setting::Shift(shifts) => plan.shifts.extend(shifts.into_iter().filter_map(|shift| shift.during)),
            _ => {}
        }
    }
    plan
}

/// With how many are left out.
fn plans(state: &State, matching: &str) -> (Vec<Plan>, usize) {
    let definitions = &state.definitions().definitions;
    let is_wanted = |name: &&Name| name.to_lowercase().contains(matching);
    let next_of = |job: &Name| state.schedules(job).map(|each| each.next.unwrap_or(Time::NEVER)).min();
    let mut jobs: Vec<(Time, &Name)> =
        definitions.jobs.keys().filter(is_wanted).filter_map(|job| Some((next_of(job)?, job))).collect();
    jobs.sort();
    let scheduled = jobs.iter().take(MOST_ROWS).map(|(next, job)| Plan {
        schedules: state.schedules(job).take(MOST_ROWS).map(|each| each.schedule.clone()).collect(),
        next: Some(*next).filter(|next| *next != Time::NEVER),
        ..plan(state, &Target::job((*job).clone()))
    });
    let gates = definitions.gates.keys().filter(is_wanted).cloned().map(Target::gate);
    let gates = gates
        .chain(definitions.routes.keys().filter(is_wanted).cloned().map(Target::route))
        .map(|gate| plan(state, &gate));
    let assignments =
        definitions.assignments.iter().filter(|(name, _)| is_wanted(name)).map(|(name, assignment)| Plan {
            subject: format!("assignment/{name}"),
            shifts: assignment.shifts.iter().filter_map(|shift| shift.during.clone()).collect(),
            ..Plan::default()
        });
    let timed: Vec<Plan> =
        gates.chain(assignments).filter(|plan| plan.blackouts.len() + plan.shifts.len() > 0).collect();
    let left_out = jobs.len().saturating_sub(MOST_ROWS) + timed.len().saturating_sub(MOST_ROWS);
    (scheduled.chain(timed.into_iter().take(MOST_ROWS)).collect(), left_out)
}

fn row(plan: Plan, calendars: &Calendars, from: Time, to: Time) -> TimelineRow {
    let bands = |mut names: Vec<Name>| {
        names.sort();
        names.dedup();
        let of = |name: Name| {
            let periods = calendars
                .get(&name)
                .into_iter()
                .flat_map(|calendar| calendar.periods(from, to))
                .take(MARKS as usize);
            periods.map(move |period| Band { calendar: name.to_string(), period })
        };
        names.into_iter().flat_map(of).collect()
    };
    let after = |time: Time| {
        plan.schedules
            .iter()
            .filter_map(|schedule| schedule.after(time, calendars))
            .min()
            .filter(|tick| *tick < to)
    };
    TimelineRow {
        ticks: std::iter::successors(after(from), |tick| after(*tick + to.since(from) / MARKS)).collect(),
        schedules: plan.schedules.iter().map(|schedule| schedule.times.to_string()).collect(),
        subject: plan.subject,
        next: plan.next,
        blackouts: bands(plan.blackouts),
        shifts: bands(plan.shifts),
    }
}

impl Handle {
    /// From now on, for the things whose names have `matching`.
    pub async fn timeline(&self, span: Duration, matching: &str) -> Result<Timeline, Error> {
        if span > LONGEST || span < Duration::from_secs(60) {
            return Err(Error::invalid("a timeline covers from a minute to 62 days"));
        }
        let matching = matching.to_lowercase();
        let ((plans, left_out), current, from) = self
            .read(move |state, now| (plans(state, &matching), state.definitions().clone(), now.wall))
            .await?;
        let to = from + span;
        let rows = blocking(move || {
            plans.into_iter().map(|plan| row(plan, &current.definitions.calendars, from, to)).collect()
        })
        .await;
        Ok(Timeline { from, to, rows, left_out: left_out as u64 })
    }
}
