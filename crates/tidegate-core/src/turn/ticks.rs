//! Turning a schedule's ticks into runs. The cursor moves in the turn that submits, so each tick
//! makes one run whatever crashes.

use std::time::Duration;

use tidegate_defs::{EventKind, Missed, Name, Overlap, Schedule, Time};

use super::Turn;
use crate::ids::JobId;
use crate::{Cursor, Fact, Idempotency, Record, Refusal, Submission};

/// A clock set back by more than this was wrong before, as Debian's cron also assumes. Schedules
/// then follow the new time instead of waiting for the old one.
pub(crate) const CLOCK_CORRECTION: Duration = Duration::from_secs(3 * 3600);
/// How late a tick may be and not count as missed.
const ON_TIME: Duration = Duration::from_secs(5);
const RETRY_WHEN_FULL: Duration = Duration::from_secs(1);
/// Skipped ticks are counted up to here at a time, since each costs a search.
const MAX_COUNTED: usize = 1000;

impl Turn<'_> {
    pub(super) fn tick(&mut self, job: JobId, index: usize) {
        let (now, entry) = (self.now().wall, &self.state.catalog[job]);
        let Some(definition) = entry.definition.clone().filter(|_| !self.state.host.draining) else { return };
        let Some(schedule) = definition.schedules.get(index) else { return };
        let Some(mut cursor) = entry.cursors.get(&schedule.id).copied() else { return };
        if cursor.through > now + CLOCK_CORRECTION {
            cursor.through = now.minus(ON_TIME);
        }
        let Some(first) = schedule.cron.after(cursor.through) else { return };
        if first > now {
            return self.state.alarms.ticks.set(first, (job, index));
        }
        let paused = entry.gates.iter().any(|gate| self.state.catalog[*gate].pause.is_some());
        let overlaps = entry.is_active();
        if paused || overlaps && schedule.overlap == Overlap::Wait {
            self.state.alarms.stalled.insert((job, index));
            return;
        }
        let last = schedule.cron.last_between(cursor.through, now).unwrap_or(first);
        let (chosen, why) = match schedule.missed {
            _ if overlaps && schedule.overlap == Overlap::Skip => (None, "a run of the job is unfinished"),
            Missed::All => (Some(first), ""),
            Missed::Latest => (Some(last), "a later tick is due"),
            Missed::Skip => (Some(last).filter(|last| now.since(*last) <= ON_TIME), "the time has passed"),
        };
        if let Some(Err(refusal)) = chosen.map(|tick| self.submit_tick(&definition.name, schedule, tick)) {
            // Once for each tick, not for each try.
            if now.since(last) < RETRY_WHEN_FULL {
                let message =
                    format!("a tick of \"{}\" is waiting for room: {}", schedule.id, refusal.cause());
                self.announce(EventKind::ScheduleBlocked, job, message);
            }
            return self.state.alarms.ticks.set(now + RETRY_WHEN_FULL, (job, index));
        }
        let through = chosen.unwrap_or(last);
        let ticks = std::iter::successors(Some(first), |tick| schedule.cron.after(*tick));
        let skipped =
            ticks.take_while(|tick| *tick <= through && Some(*tick) != chosen).take(MAX_COUNTED).count();
        if skipped > 0 {
            let count =
                if skipped == MAX_COUNTED { format!("at least {skipped}") } else { skipped.to_string() };
            let message = format!("skipped {count} of the ticks of \"{}\", from {first}: {why}", schedule.id);
            self.announce(EventKind::ScheduleSkipped, job, message);
        }
        let cursor = Cursor { through, skipped: cursor.skipped + skipped as u64 };
        self.decide(Fact::Put(Record::Cursor(definition.name.clone(), schedule.id.clone(), cursor)));
    }

    fn submit_tick(&mut self, job: &Name, schedule: &Schedule, tick: Time) -> Result<(), Refusal> {
        let submission =
            Submission { job: job.clone(), input: schedule.input.clone(), ..Submission::default() };
        let prepared = submission.at(tick).prepare(&self.state.definitions);
        let user = Name::const_new("schedule");
        prepared.and_then(|prepared| self.submit(vec![prepared], &user, &mut Idempotency::new())).map(drop)
    }
}
