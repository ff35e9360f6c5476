//! Nothing starts that shouldn't, and nothing waits that needn't.

use std::collections::BTreeMap;

use tidegate_core::{Now, ReasonCode, RunId, Start, State};

use super::{Attempt, Checker, Promise, Run, Taken, Violation, ensure};
use crate::backend::Backend;
use crate::rules::{Gate, Kind, MAX_COST};
use crate::{MILLISECOND, Micros, SECOND};

/// More than a rate can have left unpaid when the rules change.
const MOST_INHERITED: u32 = 10;

/// Among several nodes, one may leave a slot free for a while, for another to take.
const ROOM_LEFT_TO_OTHERS: Micros = 2 * SECOND;

impl Checker {
    pub(crate) fn check_start(
        &mut self,
        start: &Start,
        node: usize,
        backend: &Backend,
        now: Now,
    ) -> Result<(), Violation> {
        let (id, at) = (start.token.run, now.steady.0);
        let run = &self.runs[&id];
        let is_due = run.was_due || run.not_before <= now.wall.0;
        let may = run.ended.is_none()
            && run.attempt.is_none()
            && !run.held
            && is_due
            && now.wall.0 < run.expires_at;
        ensure(may, Promise::OneEnd, || format!("run {id} started as {run:?}"))?;
        for (name, gate) in self.rules.gates_of(&run.job) {
            let running: Vec<_> = backend
                .running(at)
                .filter(|work| work.job.gates.contains(name))
                .map(|work| &work.key)
                .collect();
            let with_key = running.iter().filter(|key| ***key == run.key).count();
            let requests = if self.may_be_on_equal_shares(at) { 0 } else { self.requests_in(name, at) };
            ensure(
                has_room(gate, running.len() + requests.max(self.rules.reserve(name)), with_key),
                Promise::Limit,
                || format!("run {id} joined {running:?} in {name}: {gate:?}"),
            )?;
            ensure(
                !self.is_shut(name, Some(run), at) && self.shut(name, None) != Some(false),
                Promise::Limit,
                || format!("run {id} started while {name} was shut"),
            )?;
            let ahead = self.ahead_of(id, name, gate);
            ensure(ahead.is_none(), Promise::Order, || format!("run {id} went before {ahead:?} in {name}"))?;
            ensure(self.within_rates(name, gate, run, run.cost, at, 0), Promise::Rate, || {
                format!("run {id} passed a rate of {name}: {gate:?}")
            })?;
        }
        let job = self.job(&run.job).clone();
        ensure(!self.is_recovering && self.can_take(node, &run.job), Promise::Limit, || {
            format!("run {id} started with no free slot")
        })?;
        let could = if self.nodes.len() == 1 { self.runs_that_could_start(&[node], now) } else { Vec::new() };
        let better = could
            .iter()
            .map(|other| (other, &self.runs[other]))
            .find(|(_, each)| each.priority > run.priority);
        ensure(better.is_none(), Promise::Priority, || format!("run {id} went before {better:?}"))?;

        let (key, cost) = (run.key.clone(), run.cost);
        for name in &job.gates {
            self.taken.entry(name.clone()).or_default().push(Taken { at, key: Some(key.clone()), cost });
            [None, Some(&key)].into_iter().try_for_each(|key| self.check_probe(name, key, at))?;
        }
        let attempt = Attempt {
            token: start.token,
            job,
            report: None,
            began: at,
            is_asked_to_stop: false,
            node,
            node_died: false,
            node_is_silent: false,
        };
        self.startable.remove(&id);
        self.runs.get_mut(&id).expect("just read").attempt = Some(attempt);
        Ok(())
    }

    /// For when none of the `nodes` that are there has a turn to take.
    pub(crate) fn check_rest(
        &mut self,
        state: &mut State,
        nodes: &[usize],
        now: Now,
    ) -> Result<(), Violation> {
        let could = self.runs_that_could_start(nodes, now);
        self.startable = could
            .into_iter()
            .map(|id| (id, self.startable.get(&id).copied().unwrap_or(now.steady.0)))
            .collect();
        let patience = if self.nodes.len() == 1 { 0 } else { ROOM_LEFT_TO_OTHERS };
        for (id, run) in self.runs.iter().filter(|(_, run)| run.ended.is_none() && run.attempt.is_none()) {
            ensure(
                self.startable.get(id).is_none_or(|since| now.steady.0 - since < patience),
                Promise::Wake,
                || format!("run {id} could start: {run:?}; {:?}", state.why(*id, now)),
            )?;
            ensure(now.wall.0 < run.expires_at, Promise::Wake, || format!("run {id} should have expired"))?;
            // Asking every run each time would take most of the simulation's time.
            if self.nodes.len() == 1 && (id.0 as Micros + now.steady.0) % 8 == 0 {
                let reasons = state.why(*id, now);
                let behind_cost = self.rules.gates_of(&run.job).any(|(_, gate)| gate.cost_rate.is_some());
                let explained = reasons.iter().any(|reason| reason.code != ReasonCode::Queued || behind_cost);
                ensure(explained, Promise::Why, || format!("run {id} waits for no reason: {run:?}"))?;
            }
        }
        Ok(())
    }

    fn runs_that_could_start(&self, nodes: &[usize], now: Now) -> Vec<RunId> {
        let has_taker = |job: &&String| {
            self.job(job).kind != Kind::Remote && nodes.iter().any(|node| self.can_take(*node, job))
        };
        let taken: Vec<&String> = self.rules.jobs.keys().filter(has_taker).collect();
        let counted = self.rules.gates.keys().map(|gate| (gate, self.counted_in(gate))).collect();
        let open = self.runs.iter().filter(|(_, run)| run.ended.is_none() && taken.contains(&&run.job));
        open.map(|(id, _)| *id).filter(|id| self.could_start(*id, &counted, now)).collect()
    }

    /// For a run that some node could take. True only if that is certain.
    fn could_start(&self, id: RunId, counted: &BTreeMap<&String, Vec<&String>>, now: Now) -> bool {
        let (run, at) = (&self.runs[&id], now.steady.0);
        let is_due =
            run.attempt.is_none() && !run.held && (run.not_before..run.expires_at).contains(&now.wall.0);
        let is_open = |(name, gate): (&String, &Gate)| {
            if self.is_shut(name, Some(run), at) || self.is_contended(name, &run.key, at) {
                return false;
            }
            let held = &counted[name];
            has_room(gate, held.len() + self.rules.reserve(name), held.iter().filter(|key| ***key == run.key).count())
                // A costlier run may be waiting for its turn.
                && self.within_rates(name, gate, run, MAX_COST, at - MILLISECOND, MOST_INHERITED)
                && self.ahead_of(id, name, gate).is_none()
        };
        is_due && !self.is_recovering && self.rules.gates_of(&run.job).all(is_open)
    }

    /// The keys of all that the node is entitled to count in a gate.
    fn counted_in(&self, gate: &String) -> Vec<&String> {
        let in_flight =
            self.runs.values().filter_map(|run| Some((&run.job, &run.key, &run.attempt.as_ref()?.job.gates)));
        let all = in_flight.chain(self.lingering.values().map(|(job, key, gates, _)| (job, key, gates)));
        all.filter(|(job, _, gates)| gates.contains(gate) || self.rules.passes(job, gate))
            .map(|(_, key, _)| key)
            .collect()
    }

    fn can_take(&self, node: usize, job: &str) -> bool {
        let (capacity, attempts) = (&self.nodes[node], || self.runs.values().flat_map(|run| &run.attempt));
        let count = |kinds: &[Kind]| {
            attempts().filter(|each| each.node == node && kinds.contains(&each.job.kind)).count() as u32
        };
        let has_slot = count(&[Kind::Handler, Kind::Http, Kind::Command]) < capacity.slots;
        match self.job(job).kind {
            Kind::Remote => true,
            Kind::Http => has_slot,
            Kind::Handler => has_slot && capacity.handlers.iter().any(|handled| handled == job),
            Kind::Command => has_slot && count(&[Kind::Command]) < capacity.command_slots,
        }
    }

    /// To a run, or with none to a request.
    pub(super) fn is_shut(&self, gate: &String, run: Option<&Run>, at: Micros) -> bool {
        let closes = |((name, key), until): (&(String, Option<String>), &Micros)| {
            name == gate
                && key.as_ref().is_none_or(|key| run.is_some_and(|run| *key == run.key))
                && *until > at
        };
        self.paused.contains(gate) || self.closed.iter().any(closes)
    }

    fn ahead_of(&self, id: RunId, name: &String, gate: &Gate) -> Option<RunId> {
        let run = Some(&self.runs[&id]).filter(|_| gate.ordered)?;
        let in_line = |other: &Run| other.ended.is_none() || other.blocks && !gate.continues;
        let mut earlier =
            self.runs.iter().filter(|(other, each)| (each.became_due, **other) < (run.became_due, id));
        earlier
            .find(|(_, other)| in_line(other) && other.key == run.key && self.rules.passes(&other.job, name))
            .map(|(id, _)| *id)
    }

    /// Whether every span that ends with this start would hold at most rate × span + burst.
    fn within_rates(
        &self,
        name: &String,
        gate: &Gate,
        run: &Run,
        cost: u32,
        at: Micros,
        inherited: u32,
    ) -> bool {
        let burst = gate.burst.unwrap_or(1);
        let cost_burst = if gate.rate.or(gate.key_rate).is_some() { 1 } else { burst };
        let holds = |rate, burst, first, amount: &dyn Fn(&Taken) -> u32| {
            self.holds(name, (rate, burst), first, amount, at, inherited)
        };
        holds(gate.rate, burst, 1, &|_| 1)
            && holds(gate.key_rate, burst, 1, &|taken| u32::from(taken.key.as_ref() == Some(&run.key)))
            && holds(gate.cost_rate, cost_burst, cost, &|taken| taken.cost)
    }

    /// The same for a request.
    pub(super) fn within_rate(&self, name: &String, gate: &Gate, at: Micros) -> bool {
        self.holds(name, (gate.rate, gate.burst.unwrap_or(1)), 1, &|_| 1, at, 0)
    }

    fn holds(
        &self,
        name: &String,
        (rate, burst): (Option<u32>, u32),
        first: u32,
        amount: &dyn Fn(&Taken) -> u32,
        at: Micros,
        inherited: u32,
    ) -> bool {
        let Some(rate) = rate else { return true };
        // A cost over the burst is taken from an empty bucket, and paid off afterwards.
        let mut sum = Micros::from(first.min(burst));
        let earlier = self.taken.get(name).into_iter().flatten().rev().map(|taken| (taken.at, amount(taken)));
        earlier.chain([(self.rules_changed_at, inherited)]).filter(|(_, amount)| *amount > 0).all(
            |(since, amount)| {
                sum += Micros::from(amount);
                (sum - Micros::from(burst)) * SECOND <= Micros::from(rate) * (at - since)
            },
        )
    }
}

fn has_room(gate: &Gate, in_use: usize, with_key: usize) -> bool {
    gate.concurrency.is_none_or(|limit| in_use < limit)
        && gate.key_concurrency.is_none_or(|limit| with_key < limit)
        && !(gate.ordered && with_key > 0)
}
