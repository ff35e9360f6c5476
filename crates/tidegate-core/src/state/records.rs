//! What each kind of record means to the state.

use std::time::Duration;

use tidegate_defs::{Key, Name, Target, TargetKind};

use super::State;
use super::health::KEY_MEMORY;

use crate::queues::Scope;
use crate::{Record, RecordId, Steady, Trip};

/// Keeps a bucket in steady use from being deleted and made again between its starts.
const KEEP_EMPTY_BUCKET: Duration = Duration::from_secs(60);

impl State {
    pub(super) fn put(&mut self, record: &Record) {
        let is_new = match record {
            Record::Meter(meter, bucket) => {
                self.catalog.gate_mut(&meter.target).buckets.insert(meter.measure.clone(), *bucket).is_none()
            }
            Record::Closure(target, None, until) => {
                let gate = self.catalog.intern_gate(target);
                self.touch(gate);
                self.catalog[gate].closed_until.replace(*until).is_none()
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
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].pause = Some(pause.clone());
                self.touch(gate);
                self.stir_readers();
                return self.queues.wake(Scope::CommandSlots);
            }
            Record::Cursor(job, id, cursor) => {
                return self.change_schedule(job, id, |planned| planned.cursor = Some(cursor.clone()));
            }
            Record::Schedule(job, named) => {
                return self
                    .change_schedule(job, &named.schedule.id, |planned| planned.named = Some(named.clone()));
            }
            Record::RunOut(calendar) => {
                self.almanac.has_news = true;
                self.almanac.reported.insert(calendar.clone());
                false
            }
            Record::Served(job, key, served) => {
                let job = self.catalog.intern_job(job);
                self.catalog[job].served.insert(key.clone(), *served).is_none()
            }
            Record::Graph(run, graph) => return self.set_graph(*run, Some(graph)),
            Record::Plan(job, last, steps) => {
                let job = self.catalog.intern_job(job);
                return drop(self.catalog[job].plans.insert(*last, steps.clone()));
            }
            Record::Seal(seal) => return self.seal = Some(*seal),
            Record::Answer(run, answer) => {
                self.answers.get_or_insert_with(*run, || answer.clone());
                false
            }
            Record::Credential(credential) => {
                return drop(self.credentials.insert(credential.id.clone(), credential.clone()));
            }
            Record::Trip(target, key, trip) => self.set_trip(target, key.as_ref(), Some(trip)).is_none(),
            Record::Above(target) => {
                !std::mem::replace(&mut self.catalog.gate_mut(target).health.is_above, true)
            }
            Record::Share(target, node, share) => return self.set_share(target, *node, Some(share)),
            Record::Policy(name, policy) => {
                self.policies.insert(name.clone(), policy.clone());
                let gates =
                    self.attached_to(name).filter_map(|target| self.catalog.find_gate(target)).collect();
                return self.relimit(gates);
            }
            Record::Attachment(target, name) => return self.attach(target, Some(name)),
            Record::Limit(target, key, limit) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].temporary.insert(key.clone(), limit.clone());
                self.relimit(vec![gate]);
                true
            }
            Record::Reader(source, reader) => return self.set_reader(source, Some(*reader)),
            Record::Seen(source, identity) => {
                self.intake.seen.entry(source.clone()).or_default().insert(identity.clone());
                false
            }
            Record::Backup => return self.is_backup = true,
            Record::LastEvent(id) => return self.last_event = *id,
            Record::Feed(source, id) => {
                self.feeds.insert(source.clone(), *id);
                false
            }
        };
        // One alarm serves all of a record's updates: when it rings early it is set again.
        if is_new {
            self.arm_record(record.id());
        }
    }

    pub(super) fn arm_record(&mut self, id: RecordId) {
        self.end_of(&id).into_iter().for_each(|end| self.alarms.records.set(end, id.clone()));
    }

    fn attach(&mut self, target: &Target, policy: Option<&Name>) {
        let gate = self.catalog.intern_gate(target);
        self.catalog[gate].policy = policy.cloned();
        self.relimit(vec![gate]);
    }

    /// Gives the trip that it replaces.
    fn set_trip(&mut self, target: &Target, key: Option<&Key>, trip: Option<&Trip>) -> Option<Trip> {
        let gate = self.catalog.intern_gate(target);
        let health = &mut self.catalog[gate].health;
        let before = match (key, trip) {
            (None, _) => std::mem::replace(&mut health.trip, trip.cloned()),
            (Some(key), Some(trip)) => health.key_trips.insert(key.clone(), trip.clone()),
            (Some(key), None) => health.key_trips.remove(key),
        };
        if trip.is_none() && before.as_ref().is_some_and(Trip::is_breaker) {
            health.clear(key, self.now.steady);
        }
        match key {
            Some(key) => self.keys.find(key).into_iter().for_each(|key| self.queues.wake_key(gate, key)),
            None => self.reopen(gate),
        }
        before
    }

    pub(super) fn remove(&mut self, id: &RecordId) {
        self.end_of(id).inspect(|end| self.alarms.records.unset(*end, id.clone()));
        match id {
            RecordId::Definitions => self.define(Default::default()),
            RecordId::Recovery => self.recovery = None,
            RecordId::Backup => self.is_backup = false,
            RecordId::Pause(target) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].pause = None;
                if target.kind == TargetKind::Node {
                    self.queues.wake_takers();
                }
                self.reopen(gate);
                self.unstall_all();
                self.stir_readers();
            }
            RecordId::Meter(meter) => {
                self.catalog.gate_mut(&meter.target).buckets.remove(&meter.measure);
            }
            RecordId::Closure(target, None) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].closed_until = None;
                self.reopen(gate);
            }
            RecordId::Closure(target, Some(key)) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].closed_keys.remove(key);
                self.keys.find(key).inspect(|key| self.queues.wake_key(gate, *key));
            }
            RecordId::Linger(token) => self.end_linger(*token),
            RecordId::Cursor(job, id) => self.change_schedule(job, id, |planned| planned.cursor = None),
            RecordId::Schedule(job, id) => self.change_schedule(job, id, |planned| planned.named = None),
            RecordId::RunOut(calendar) => _ = self.almanac.reported.remove(calendar),
            RecordId::Served(job, key) => {
                let job = self.catalog.intern_job(job);
                self.catalog[job].served.remove(key);
            }
            RecordId::Graph(run) => self.set_graph(*run, None),
            RecordId::Plan(job, last) => {
                let job = self.catalog.intern_job(job);
                self.catalog[job].plans.remove(last);
            }
            RecordId::Seal => self.seal = None,
            RecordId::Answer(run) => drop(self.answers.remove(run)),
            RecordId::Credential(id) => drop(self.credentials.remove(id)),
            RecordId::Trip(target, key) => drop(self.set_trip(target, key.as_ref(), None)),
            RecordId::Above(target) => self.catalog.gate_mut(target).health.is_above = false,
            RecordId::Share(target, node) => self.set_share(target, *node, None),
            RecordId::Policy(name) => drop(self.policies.remove(name)),
            RecordId::Attachment(target) => self.attach(target, None),
            RecordId::Limit(target, key) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].temporary.remove(key);
                self.relimit(vec![gate]);
            }
            RecordId::Reader(source) => self.set_reader(source, None),
            RecordId::Seen(source, identity) => {
                _ = self.intake.seen.get_mut(source).map(|seen| seen.remove(identity))
            }
            RecordId::LastEvent => self.last_event = 0,
            RecordId::Feed(source) => _ = self.feeds.remove(source),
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
            RecordId::Served(job, key) => self.end_of_served(job, key),
            RecordId::Limit(target, key) => Some(gate(target)?.temporary.get(key)?.until),
            RecordId::Above(target) => gate(target)
                .filter(|gate| gate.health.is_above && gate.limits.notify_rate.is_none())
                .map(|_| Steady(0)),
            RecordId::Trip(target, key) => {
                let gate = gate(target)?;
                let trip =
                    key.as_ref().map_or(gate.health.trip.as_ref(), |key| gate.health.key_trips.get(key))?;
                match trip.stands(&gate.limits, key.is_some()) {
                    // A key that never comes back would be kept for ever.
                    true => trip
                        .probe_at(&gate.limits, true)
                        .filter(|_| key.is_some())
                        .map(|at| at.max(trip.since) + KEY_MEMORY),
                    false => Some(Steady(0)),
                }
            }
            _ => None,
        }
    }
}
