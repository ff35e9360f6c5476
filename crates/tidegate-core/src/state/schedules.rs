//! A job's schedules, from the definitions and from the API, and their alarms.

use std::sync::Arc;

use tidegate_defs::{Calendars, Name, NamedSchedule, Schedule, Time};

use super::State;
use crate::Cursor;
use crate::ids::JobId;

/// By job and schedule.
pub(crate) type ScheduleId = (JobId, Name);

#[derive(Debug, Default)]
pub(crate) struct Planned {
    pub(crate) defined: Option<Arc<Schedule>>,
    pub(crate) named: Option<NamedSchedule>,
    pub(crate) cursor: Option<Cursor>,
    /// The first tick after the cursor.
    pub(crate) next: Option<Time>,
    tick_alarm: Option<Time>,
    deadline_alarm: Option<Time>,
}

impl Planned {
    pub(crate) fn schedule(&self) -> Option<&Arc<Schedule>> {
        self.defined.as_ref().or(self.named.as_ref().map(|named| &named.schedule))
    }
}

impl Cursor {
    /// The earliest tick that has still to be seen to succeed. A later one's success makes up for
    /// a tick that was skipped.
    pub(crate) fn first_owed(&self, schedule: &Schedule, calendars: &Calendars) -> Option<Time> {
        self.open.iter().map(|(tick, _)| *tick).chain(schedule.after(self.judged, calendars)).min()
    }
}

impl State {
    pub(crate) fn planned(&self, (job, id): &ScheduleId) -> Option<(&Arc<Schedule>, &Cursor)> {
        let job = Some(&self.catalog[*job]).filter(|job| job.definition.is_some())?;
        let planned = job.schedules.get(id)?;
        planned.schedule().zip(planned.cursor.as_ref())
    }

    pub(super) fn change_schedule(&mut self, job: &Name, id: &Name, change: impl FnOnce(&mut Planned)) {
        let key = (self.catalog.intern_job(job), id.clone());
        let planned = self.catalog[key.0].schedules.entry(id.clone()).or_default();
        let open =
            |planned: &Planned| planned.cursor.as_ref().map(|cursor| cursor.open.clone()).unwrap_or_default();
        open(planned).iter().for_each(|(_, run)| _ = self.ticks_in_flight.remove(run));
        change(planned);
        open(planned)
            .iter()
            .for_each(|(_, run)| _ = self.ticks_in_flight.get_or_insert_with(*run, || key.clone()));
        let is_empty = planned.schedule().is_none() && planned.cursor.is_none();
        self.arm_schedule(&key);
        if is_empty {
            self.catalog[key.0].schedules.remove(id);
        }
    }

    pub(crate) fn arm_schedule(&mut self, id: &ScheduleId) {
        let calendars = &self.definitions.definitions.calendars;
        let planned = self.planned(id);
        // A cursor that is ahead of the clock is looked at again at each tick.
        let tick = planned
            .and_then(|(schedule, cursor)| schedule.after(cursor.through.min(self.now.wall), calendars));
        let deadline = self.planned(id).and_then(|(schedule, cursor)| {
            let deadline = schedule.deadline?;
            Some(cursor.first_owed(schedule, calendars)? + deadline)
        });
        self.arm_tick(id, tick.filter(|_| self.host.own.capacity.runs_schedules));
        let Some(planned) = self.catalog[id.0].schedules.get_mut(&id.1) else { return };
        planned.next = tick;
        let old = std::mem::replace(&mut planned.deadline_alarm, deadline);
        old.inspect(|at| self.alarms.deadlines.unset(*at, id.clone()));
        deadline.inspect(|at| self.alarms.deadlines.set(*at, id.clone()));
    }

    pub(crate) fn arm_tick(&mut self, id: &ScheduleId, at: Option<Time>) {
        let Some(planned) = self.catalog[id.0].schedules.get_mut(&id.1) else { return };
        std::mem::replace(&mut planned.tick_alarm, at).inspect(|at| self.alarms.ticks.unset(*at, id.clone()));
        at.inspect(|at| self.alarms.ticks.set(*at, id.clone()));
    }

    pub(super) fn arm_all_schedules(&mut self) {
        (self.alarms.ticks, self.alarms.deadlines, self.alarms.stalled) = Default::default();
        for job in self.catalog.job_ids() {
            let entry = &mut self.catalog[job];
            entry.schedules.values_mut().for_each(|planned| planned.defined = None);
            for schedule in entry.definition.iter().flat_map(|job| &job.schedules) {
                entry.schedules.entry(schedule.id.clone()).or_default().defined = Some(schedule.clone());
            }
            let ids: Vec<Name> = entry.schedules.keys().cloned().collect();
            ids.into_iter().for_each(|id| self.arm_schedule(&(job, id)));
        }
    }

    pub(super) fn unstall(&mut self, job: JobId) {
        let own = (job, Name::default())..(JobId(job.0 + 1), Name::default());
        for id in self.alarms.stalled.extract_if(own, |_| true).collect::<Vec<_>>() {
            self.ring_again(&id);
        }
    }

    pub(crate) fn unstall_all(&mut self) {
        for id in std::mem::take(&mut self.alarms.stalled) {
            self.ring_again(&id);
        }
    }

    /// At the tick that it owes, so that the job's schedules take turns.
    fn ring_again(&mut self, id: &ScheduleId) {
        let owed = self.catalog[id.0].schedules.get(&id.1).and_then(|planned| planned.next);
        self.arm_tick(id, Some(owed.unwrap_or(Time::ZERO).min(self.now.wall)));
    }
}
