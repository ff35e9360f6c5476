//! What each kind of record means to the state.

use std::time::Duration;

use tidegate_defs::{TargetKind, Time};

use super::State;
use crate::ids::JobId;
use crate::queues::Scope;
use crate::{Record, RecordId, Steady};

/// Keeps a bucket in steady use from being deleted and made again between its starts.
const KEEP_EMPTY_BUCKET: Duration = Duration::from_secs(60);

impl State {
    pub(super) fn put(&mut self, record: &Record) {
        let is_new = match record {
            Record::Meter(meter, bucket) => {
                self.catalog.gate_mut(&meter.target).buckets.insert(meter.measure.clone(), *bucket).is_none()
            }
            Record::Closure(target, None, until) => {
                self.catalog.gate_mut(target).closed_until.replace(*until).is_none()
            }
            Record::Closure(target, Some(key), until) => {
                self.catalog.gate_mut(target).closed_keys.insert(key.clone(), *until).is_none()
            }
            Record::Linger(token, linger) => {
                self.start_linger(*token, linger);
                true
            }
            Record::Recovery(pending) => return self.recovery = Some(pending.clone()),
            Record::Definitions(definitions) => return self.define(definitions.clone()),
            Record::Pause(target, pause) => {
                self.catalog.gate_mut(target).pause = Some(pause.clone());
                return self.queues.wake(Scope::CommandSlots);
            }
            Record::Cursor(job, schedule, cursor) => {
                let job = self.catalog.intern_job(job);
                self.catalog[job].cursors.insert(schedule.clone(), *cursor);
                return self.arm_schedules(job);
            }
            Record::Credential(credential) => {
                return drop(self.credentials.insert(credential.id.clone(), credential.clone()));
            }
        };
        // One alarm serves all of a record's updates: when it rings early it is set again.
        if let Some(id) = is_new.then(|| record.id())
            && let Some(end) = self.end_of(&id)
        {
            self.alarms.records.set(end, id);
        }
    }

    pub(super) fn remove(&mut self, id: &RecordId) {
        self.end_of(id).inspect(|end| self.alarms.records.unset(*end, id.clone()));
        match id {
            RecordId::Definitions => self.define(Default::default()),
            RecordId::Recovery => self.recovery = None,
            RecordId::Pause(target) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].pause = None;
                if target.kind == TargetKind::Node {
                    self.queues.wake_takers();
                }
                self.queues.wake(Scope::Gate(gate));
                for schedule in std::mem::take(&mut self.alarms.stalled) {
                    self.alarms.ticks.set(Time::ZERO, schedule);
                }
            }
            RecordId::Meter(meter) => {
                self.catalog.gate_mut(&meter.target).buckets.remove(&meter.measure);
            }
            RecordId::Closure(target, None) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].closed_until = None;
                self.queues.wake(Scope::Gate(gate));
            }
            RecordId::Closure(target, Some(key)) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].closed_keys.remove(key);
                self.keys.find(key).inspect(|key| self.queues.wake_key(gate, *key));
            }
            RecordId::Linger(token) => self.end_linger(*token),
            RecordId::Cursor(job, schedule) => {
                let job = self.catalog.intern_job(job);
                self.catalog[job].cursors.remove(schedule);
            }
            RecordId::Credential(id) => drop(self.credentials.remove(id)),
        }
    }

    /// When a record that ends by itself can be removed. `None` if it is gone, or doesn't end.
    pub(crate) fn end_of(&self, id: &RecordId) -> Option<Steady> {
        let gate = |target| Some(&self.catalog[self.catalog.find_gate(target)?]);
        match id {
            RecordId::Meter(meter) => {
                let gate = gate(&meter.target)?;
                let rate = gate.rate(&meter.measure).map(|(rate, _)| rate);
                Some(gate.buckets.get(&meter.measure)?.empty_at(rate) + KEEP_EMPTY_BUCKET)
            }
            RecordId::Closure(target, None) => gate(target)?.closed_until,
            RecordId::Closure(target, Some(key)) => gate(target)?.closed_keys.get(key).copied(),
            RecordId::Linger(token) => Some(self.lingers.get(token)?.record.until),
            RecordId::Definitions
            | RecordId::Recovery
            | RecordId::Pause(_)
            | RecordId::Cursor(..)
            | RecordId::Credential(_) => None,
        }
    }

    fn arm_schedules(&mut self, job: JobId) {
        let entry = &self.catalog[job];
        let Some(definition) = entry.definition.as_ref().filter(|_| self.host.own.capacity.runs_schedules)
        else {
            return;
        };
        for (index, schedule) in definition.schedules.iter().enumerate() {
            // A cursor that is ahead of the clock is looked at again at each tick.
            let from = entry.cursors.get(&schedule.id).map(|cursor| cursor.through.min(self.now.wall));
            if let Some(tick) = from.and_then(|from| schedule.cron.after(from)) {
                self.alarms.ticks.set(tick, (job, index));
            }
        }
    }

    pub(super) fn arm_all_schedules(&mut self) {
        self.alarms.ticks = Default::default();
        self.alarms.stalled.clear();
        self.catalog.job_ids().for_each(|job| self.arm_schedules(job));
    }

    pub(super) fn unstall(&mut self, job: JobId) {
        for schedule in self.alarms.stalled.extract_if((job, 0)..=(job, usize::MAX), |_| true) {
            self.alarms.ticks.set(Time::ZERO, schedule);
        }
    }
}
