//! Switching to new definitions and limits while runs wait and attempts are in flight.

use std::sync::Arc;

use hashbrown::HashSet;
use tidegate_defs::{Definitions, Job, Layer, Limits, Name, Setting, Stack, Target, TargetKind, Time};

use super::catalog::{GateList, counts_keys};
use super::{Packed, State};
use crate::ids::{GateId, JobId};
use crate::{RecordId, RunId, Token, Versioned};

/// Where a limit's value was set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Definitions,
    /// With its calendar.
    Shift(Option<Name>),
    Policy(Name),
    Limit {
        by: Name,
        until: Time,
    },
}

/// All that decides how tickets are counted in a gate.
fn shape(limits: &Limits) -> [bool; 3] {
    [counts_keys(limits), limits.ordered, limits.blocks_on_failure()]
}

impl State {
    pub(super) fn define(&mut self, new: Arc<Versioned>) {
        let definitions = &new.definitions;
        let shared = definitions.gates.keys().cloned().map(Target::gate);
        for target in shared.chain(definitions.routes.keys().cloned().map(Target::route)) {
            self.catalog.intern_gate(&target);
        }
        definitions.jobs.keys().for_each(|name| _ = self.catalog.intern_job(name));
        self.catalog.has_steps = definitions.jobs.values().any(|job| job.steps().is_some());
        self.definitions = new;
        self.read_calendars(false);
        self.reconfigure((0..self.catalog.gates.len() as u32).map(GateId).collect());
        self.link_routes();
        self.link_exclusions();
        self.link_assignments();
        self.arm_all_schedules();
        self.stir_readers();
    }

    /// A gate's settings, each from the highest layer that has it.
    pub(crate) fn stack(&self, id: GateId, with_temporary: bool) -> Stack<'_, Origin> {
        let (gate, mut stack) = (&self.catalog[id], Stack::default());
        let Some(layer) = self.definitions.definitions.layer(&gate.target) else { return stack };
        stack.lay(layer, &Origin::Definitions);
        let policy = gate.policy.as_ref().and_then(|name| self.policies.get_key_value(name));
        // A policy's shifts take the place of the file's.
        let has_shifts = |layer: &&Layer| layer.0.iter().any(|setting| matches!(setting, Setting::Shift(_)));
        let replaced = policy.map(|(_, policy)| &policy.layer).filter(has_shifts);
        let shift =
            replaced.unwrap_or(layer).shifts().iter().find(|shift| self.almanac.is_on(shift.during.as_ref()));
        let mut layers: Vec<_> =
            shift.map(|shift| (&shift.layer, Origin::Shift(shift.during.clone()))).into_iter().collect();
        let at = if replaced.is_some() { 0 } else { layers.len() };
        layers.splice(at..at, policy.map(|(name, policy)| (&policy.layer, Origin::Policy(name.clone()))));
        layers.iter().for_each(|(layer, origin)| stack.lay(layer, origin));
        // A burst is judged against the rate that it goes with.
        let (bursts, others): (Vec<_>, Vec<_>) = gate.temporary.iter().partition(|(key, _)| *key == "burst");
        for (_, limit) in others.into_iter().chain(bursts).filter(|_| with_temporary) {
            stack.tighten(
                &limit.keys.layer,
                &Origin::Limit { by: limit.by.clone(), until: self.now.wall_at(limit.until) },
            );
        }
        stack
    }

    /// Brings these gates, and the jobs that pass them, up to date with their layers.
    pub(super) fn reconfigure(&mut self, gates: Vec<GateId>) {
        let limits: Vec<(GateId, Limits)> =
            gates.iter().map(|id| (*id, self.stack(*id, true).limits)).collect();
        let is_reshaped = |(id, new): &&(GateId, Limits)| shape(new) != shape(&self.catalog[*id].limits);
        let reshaped: HashSet<GateId> = limits.iter().filter(is_reshaped).map(|(id, _)| *id).collect();
        let jobs = self.jobs_passing(&gates);
        let is_moved = |(job, passes): &&(JobId, GateList)| {
            *passes != self.catalog[*job].gates || passes.iter().any(|gate| reshaped.contains(gate))
        };
        let moved: HashSet<JobId> = jobs.iter().filter(is_moved).map(|(job, _)| *job).collect();
        let install = |state: &mut Self| {
            limits.into_iter().for_each(|(id, limits)| state.set_limits(id, limits));
            for (job, passes) in jobs {
                state.catalog[job].gates = passes;
                state.set_definition(job);
            }
        };
        // Changing only a limit's value moves no ticket, however many there are.
        if moved.is_empty() && reshaped.is_empty() {
            install(self)
        } else {
            self.recount(&moved, install)
        }
        gates.into_iter().for_each(|id| self.reopen(id));
        self.queues.wake_all();
        self.unstall_all();
        self.watch_by(self.now.steady);
    }

    /// Each with the gates that it should have.
    fn jobs_passing(&self, gates: &[GateId]) -> Vec<(JobId, GateList)> {
        let passes = |job: JobId| {
            let entry = &self.catalog[job];
            let shared = self
                .definitions
                .definitions
                .jobs
                .get(&entry.name)
                .into_iter()
                .flat_map(|job| &job.terms.gates);
            let shared = shared.filter_map(|name| self.catalog.find_gate(&Target::gate(name.clone())));
            (job, std::iter::once(entry.gates[0]).chain(shared).collect())
        };
        let own =
            |id: &GateId| Some(&self.catalog[*id].target).filter(|target| target.kind == TargetKind::Job);
        if gates.iter().all(|id| self.catalog[*id].target.kind != TargetKind::Gate) {
            return gates.iter().filter_map(|id| self.catalog.find_job(&own(id)?.name)).map(passes).collect();
        }
        let changed: HashSet<&GateId> = gates.iter().collect();
        let is_affected = |job: &JobId| self.catalog[*job].gates.iter().any(|gate| changed.contains(gate));
        self.catalog.job_ids().filter(is_affected).map(passes).collect()
    }

    /// Takes the jobs' tickets and all holds out of their gates, and counts them again after `change`.
    fn recount(&mut self, jobs: &HashSet<JobId>, change: impl FnOnce(&mut Self)) {
        let has_runs = jobs.iter().any(|job| self.catalog[*job].counts.iter().any(|count| *count > 0));
        let tickets = has_runs.then(|| self.tickets.range(0..=u64::MAX)).into_iter().flatten();
        let moved: Vec<(RunId, Packed)> = tickets
            .filter(|(_, ticket)| jobs.contains(&ticket.job))
            .map(|(run, ticket)| (run, *ticket))
            .collect();
        let attempts: Vec<_> = self
            .attempts
            .iter()
            .map(|(run, attempt)| (*run, attempt.hold.clone(), attempt.grant.clone()))
            .collect();
        let lingers: Vec<(Token, _, _)> = self
            .lingers
            .iter()
            .map(|(token, each)| (*token, each.hold.clone(), each.record.gates.clone()))
            .collect();

        moved.iter().for_each(|(run, ticket)| self.regate(*run, Some(ticket), None));
        attempts.iter().for_each(|(_, hold, _)| self.release_hold(hold, false));
        lingers.iter().for_each(|(_, hold, _)| self.release_hold(hold, true));
        change(self);
        moved.iter().for_each(|(run, ticket)| self.regate(*run, None, Some(ticket)));
        for (run, hold, grant) in attempts {
            let hold = self.take_hold(hold.job, hold.key, grant.own_gates(), false, 0);
            self.attempts.get_mut(&run).expect("just listed").hold = hold;
        }
        for (token, hold, gates) in lingers {
            let hold = self.take_hold(hold.job, hold.key, &gates, true, 0);
            self.lingers.get_mut(&token).expect("just listed").hold = hold;
        }
    }

    fn set_limits(&mut self, id: GateId, limits: Limits) {
        let is_timed =
            |(setting, _): &(&Setting, _)| matches!(setting, Setting::Blackout(_) | Setting::Shift(_));
        let follows_calendars = self.stack(id, false).settings.iter().any(is_timed);
        let (gate, now) = (&mut self.catalog[id], self.now.steady);
        (gate.blackout, gate.follows_calendars) = (self.almanac.blackout(&limits), follows_calendars);
        if gate.limits.notification().map(|(_, window)| window)
            != limits.notification().map(|(_, window)| window)
        {
            (gate.health.arrivals, gate.health.counting_since) = (Default::default(), now);
        }
        gate.limits = limits;
        // Records whose rule has gone are removed when their alarms ring.
        let keys =
            gate.health.key_trips.keys().cloned().map(Some).chain(gate.health.trip.as_ref().map(|_| None));
        let trips = keys.map(|key| RecordId::Trip(gate.target.clone(), key));
        let records: Vec<RecordId> =
            trips.chain(gate.health.is_above.then(|| RecordId::Above(gate.target.clone()))).collect();
        if gate.limits.notify_rate.is_some() || gate.limits.reopen_at.is_some() {
            self.catalog.watched.insert(id);
        } else {
            self.catalog.watched.remove(&id);
        }
        records.into_iter().for_each(|id| self.arm_record(id));
    }

    /// The job's own policy sets its timeout, or else the policies of its shared gates, or else the file.
    fn set_definition(&mut self, job: JobId) {
        let entry = &self.catalog[job];
        let policies =
            entry.gates.iter().filter_map(|gate| self.policies.get(self.catalog[*gate].policy.as_ref()?));
        let limits: Vec<Limits> = policies.map(|policy| policy.layer.limits()).collect();
        let (timeout, on_timeout) = (
            limits.iter().find_map(|limits| limits.timeout),
            limits.iter().find_map(|limits| limits.on_timeout),
        );
        let under_policy = |job: &Arc<Job>| match (timeout, on_timeout) {
            (None, None) => job.clone(),
            _ => Arc::new(job.with_timeout(
                timeout.unwrap_or(job.terms.timeout),
                on_timeout.unwrap_or(job.terms.on_timeout),
            )),
        };
        let definition = self.definitions.definitions.jobs.get(&entry.name).map(under_policy);
        let has_breaker = |gate: &GateId| {
            self.catalog[*gate].limits.breaker.or(self.catalog[*gate].limits.key_breaker).is_some()
        };
        let has_breakers = entry.gates.iter().any(has_breaker);
        let connection = definition.as_ref().and_then(|job| job.terms.connection.as_ref());
        self.catalog[job].pool = connection.map(|name| self.catalog.intern_pool(name));
        (self.catalog[job].definition, self.catalog[job].has_breakers) = (definition, has_breakers);
    }

    /// Tells each gate whether jobs pass it, and routes.
    pub(super) fn link_routes(&mut self) {
        let definitions = self.definitions.clone();
        let Definitions { jobs, routes, .. } = &definitions.definitions;
        let used: HashSet<&Name> = jobs.values().flat_map(|job| &job.terms.gates).collect();
        for gate in &mut self.catalog.gates {
            gate.has_jobs = gate.target.kind == TargetKind::Gate && used.contains(&gate.target.name);
            gate.routed.iter_mut().for_each(|routed| (routed.has_routes, routed.reserve) = (false, None));
        }
        for (name, route) in routes {
            let own = Target::route(name.clone());
            let reserve = self.catalog.gate_mut(&own).limits.reserve;
            for target in route.gates.iter().cloned().map(Target::gate).chain([own]) {
                let routed = self.catalog.gate_mut(&target).routed.get_or_insert_default();
                (routed.has_routes, routed.reserve) = (true, routed.reserve.max(reserve));
            }
        }
        let routed: Vec<GateId> = (0..self.catalog.gates.len() as u32)
            .map(GateId)
            .filter(|id| self.catalog[*id].routed.is_some())
            .collect();
        routed.into_iter().for_each(|id| self.reopen(id));
    }

    /// After a change to a policy or to a temporary limit.
    pub(super) fn relimit(&mut self, gates: Vec<GateId>) {
        let reserves =
            |state: &Self| gates.iter().map(|id| state.catalog[*id].limits.reserve).collect::<Vec<_>>();
        let before = reserves(self);
        self.reconfigure(gates.clone());
        if reserves(self) != before {
            self.link_routes();
        }
    }
}
