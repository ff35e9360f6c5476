//! Turning a schedule's ticks into runs. The cursor moves in the turn that submits, so each tick
//! makes one run whatever crashes.

use std::time::Duration;

use tidegate_defs::{EventKind, Missed, Name, Overlap, Schedule, Target, Time, show_duration};

use super::Turn;
use crate::clock::CLOCK_CORRECTION;
use crate::state::ScheduleId;
use crate::{Cursor, Event, Fact, Idempotency, Record, RecordId, Refusal, RunId, Submission};

/// How late a tick may be and not count as missed.
const ON_TIME: Duration = Duration::from_secs(5);
const RETRY_WHEN_FULL: Duration = Duration::from_secs(1);
/// Skipped ticks are counted up to here at a time, since each costs a search.
const MAX_COUNTED: usize = 1000;
/// Past this many unfinished ticks, a deadline forgets the runs of the later ones.
const MAX_WATCHED: usize = 100;

fn counted(count: usize) -> String {
    if count >= MAX_COUNTED { format!("at least {count}") } else { count.to_string() }
}

impl Turn<'_> {
    pub(super) fn tick(&mut self, id: &ScheduleId) {
        let (now, entry, definitions) =
            (self.now().wall, &self.state.catalog[id.0], self.state.definitions.clone());
        let Some((schedule, cursor)) = self.state.planned(id).filter(|_| !self.state.host.draining) else {
            return;
        };
        let (schedule, mut cursor, calendars) =
            (schedule.clone(), cursor.clone(), &definitions.definitions.calendars);
        if cursor.through > now + CLOCK_CORRECTION {
            (cursor.through, cursor.judged) = (now.minus(ON_TIME), now.minus(ON_TIME));
        }
        let Some(first) = schedule.after(cursor.through, calendars) else { return };
        if first > now {
            return self.state.arm_tick(id, Some(first));
        }
        let mut gates = entry.gates.iter().map(|gate| &self.state.catalog[*gate]);
        let (is_shut, overlaps) =
            (gates.any(|gate| gate.pause.is_some() || gate.is_blacked_out(now)), entry.is_active());
        if is_shut || self.state.has_only_paused_nodes(id.0) || overlaps && schedule.overlap == Overlap::Wait
        {
            self.state.alarms.stalled.insert(id.clone());
            return;
        }
        let last = schedule.last_from(first, now, calendars);
        let (chosen, why) = match schedule.missed {
            _ if overlaps && schedule.overlap == Overlap::Skip => (None, "a run of the job is unfinished"),
            Missed::All => (Some(first), ""),
            Missed::Latest => (Some(last), "a later tick is due"),
            Missed::Skip => (Some(last).filter(|last| now.since(*last) <= ON_TIME), "the time has passed"),
        };
        match chosen.map(|tick| Ok((tick, self.submit_tick(id, &schedule, tick)?))) {
            Some(Ok(run))
                if schedule.deadline.is_some()
                    && run.0 > cursor.judged
                    && cursor.open.len() < MAX_WATCHED =>
            {
                cursor.open.push(run)
            }
            Some(Err::<_, Refusal>(refusal)) => {
                // Once for each tick, not for each try.
                if now.since(last) < RETRY_WHEN_FULL {
                    let message = format!("a tick of \"{}\" is waiting for room: {}", id.1, refusal.cause());
                    self.announce(EventKind::ScheduleBlocked, id.0, message);
                }
                return self.state.arm_tick(id, Some(now + RETRY_WHEN_FULL));
            }
            _ => {}
        }
        cursor.through = chosen.unwrap_or(last);
        let ticks = std::iter::once(first).chain(schedule.ticks(first, calendars));
        let skipped = ticks
            .take_while(|tick| *tick <= cursor.through && Some(*tick) != chosen)
            .take(MAX_COUNTED)
            .count();
        if skipped > 0 {
            let message =
                format!("skipped {} of the ticks of \"{}\", from {first}: {why}", counted(skipped), id.1);
            self.announce(EventKind::ScheduleSkipped, id.0, message);
        }
        cursor.skipped += skipped as u64;
        // So that a deadline that is added later asks nothing of the past.
        if schedule.deadline.is_none() || cursor.open.len() == MAX_WATCHED {
            cursor.judged = cursor.through;
        }
        cursor.open.retain(|_| schedule.deadline.is_some());
        self.put_cursor(id, cursor);
    }

    /// A cursor stays at its last tick. Before a schedule or a calendar changes, this gives where it
    /// really stands, so that the change finds no new ticks in the past.
    pub(super) fn caught_up(&self, id: &ScheduleId) -> Option<Cursor> {
        let (job, now) = (&self.state.catalog[id.0], self.now().wall);
        let planned = job.schedules.get(&id.1)?;
        let (schedule, cursor) = planned.schedule().zip(planned.cursor.as_ref())?;
        let calendars = &self.state.definitions.definitions.calendars;
        let moved = |from: Time| {
            // A job that is not defined has no ticks.
            let first = job.definition.as_ref().and_then(|_| schedule.after(from, calendars));
            if first.is_some_and(|tick| tick <= now) { from } else { from.max(now) }
        };
        Some(Cursor { through: moved(cursor.through), judged: moved(cursor.judged), ..cursor.clone() })
    }

    /// After the change. Most cursors need not be written.
    pub(super) fn catch_up(&mut self, id: &ScheduleId, caught_up: Cursor) {
        let Some((schedule, cursor)) = self.state.planned(id) else { return };
        let first =
            schedule.after(cursor.through.min(cursor.judged), &self.state.definitions.definitions.calendars);
        if caught_up != *cursor && first.is_some_and(|tick| tick <= self.now().wall) {
            self.put_cursor(id, caught_up);
        }
    }

    fn put_cursor(&mut self, (job, id): &ScheduleId, cursor: Cursor) {
        self.decide(Fact::Put(Record::Cursor(self.state.catalog[*job].name.clone(), id.clone(), cursor)));
    }

    fn submit_tick(&mut self, id: &ScheduleId, schedule: &Schedule, tick: Time) -> Result<RunId, Refusal> {
        let job = self.state.catalog[id.0].name.clone();
        let submission = Submission { job, input: schedule.input.clone(), ..Submission::default() };
        let prepared = submission.at(tick).prepare(&self.state.definitions)?;
        Ok(self.take(vec![prepared], &Name::const_new("schedule"), &mut Idempotency::new(), true)?[0].run)
    }

    /// After a run has succeeded.
    pub(super) fn meet_deadline(&mut self, run: RunId) {
        let Some(id) = self.state.ticks_in_flight.get(&run).cloned() else { return };
        let Some(mut cursor) = self.state.planned(&id).map(|(_, cursor)| cursor.clone()) else { return };
        let ticks = cursor.open.extract_if(.., |(_, open)| *open == run).map(|(tick, _)| tick);
        cursor.judged = ticks.fold(cursor.judged, Time::max);
        self.put_cursor(&id, cursor);
    }

    pub(super) fn judge_deadline(&mut self, id: &ScheduleId) {
        let Some((schedule, cursor)) = self.state.planned(id) else { return };
        let Some(deadline) = schedule.deadline else { return };
        let (mut cursor, due_by) = (cursor.clone(), self.now().wall.minus(deadline));
        let ticks = schedule.ticks(cursor.judged, &self.state.definitions.definitions.calendars);
        let open: Vec<_> = cursor.open.extract_if(.., |(tick, _)| *tick <= due_by).collect();
        // The schedule may have changed since an open tick was submitted.
        let ticks = ticks.take_while(|tick| *tick <= due_by).take(MAX_COUNTED);
        let late: std::collections::BTreeSet<Time> =
            open.iter().map(|(tick, _)| *tick).chain(ticks).collect();
        let Some(first) = late.first() else { return self.state.arm_schedule(id) };
        let run = open.last().map(|(_, run)| *run);
        let how = match run.map(|run| (run, self.state.state_of(run))) {
            Some((run, Some(state))) => format!("run {run} is {state}"),
            Some((run, None)) => format!("run {run} ended without success"),
            None => "no run was submitted".into(),
        };
        let which = match late.len() {
            1 => format!("the tick of \"{}\" at {first} has", id.1),
            count => format!("{} ticks of \"{}\", from {first}, have", counted(count), id.1),
        };
        let message = format!("{which} not succeeded within {}: {how}", show_duration(deadline));
        let job = Target::job(self.state.catalog[id.0].name.clone());
        self.events.push(Event { run, ..Event::new(EventKind::ScheduleOverdue, job, message) });
        cursor.judged = cursor.judged.max(due_by);
        self.put_cursor(id, cursor);
    }

    pub(super) fn report_calendars(&mut self) {
        for (name, has_ended) in self.state.almanac.news() {
            if has_ended {
                let message = format!("calendar {name} has run out: it has no periods left");
                self.events.push(Event::new(
                    EventKind::CalendarEnded,
                    Target::calendar(name.clone()),
                    message,
                ));
            }
            self.decide(if has_ended {
                Fact::Put(Record::RunOut(name))
            } else {
                Fact::Removed(RecordId::RunOut(name))
            });
        }
        self.state.almanac.has_news = false;
    }
}
