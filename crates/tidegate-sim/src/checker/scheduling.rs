//! The promises of calendars, exclusions, assignments and steps, judged from a turn's facts.

use std::collections::BTreeMap;

use tidegate_core::{Capacity, Fact, Grant, Now, Phase, Record, RecordId, RunId, RunState, Token};

use super::{Promise, Violation, ensure};
use crate::Micros;
use crate::rules::scheduling::{Assignment, Rules, Step, is_on};

#[derive(Debug)]
struct Run {
    job: usize,
    key: String,
    user: String,
    submitted: Micros,
    not_before: Micros,
    phase: Phase,
    attempt: Option<(u32, Grant)>,
    ended: Option<RunState>,
    /// As they were at its submission. Absent after a replay, which may find others.
    steps: Option<Vec<Step>>,
    /// The latest run of each step.
    children: BTreeMap<usize, RunId>,
    /// The turns in which each job has started while this run had a claim.
    passed_over: BTreeMap<usize, u64>,
}

impl Run {
    fn is_in_node(&self) -> bool {
        let has_slot = |(_, grant): &(u32, Grant)| grant.worker.is_none() && !grant.is_graph;
        self.attempt.as_ref().is_some_and(has_slot)
            && !matches!(self.phase, Phase::Awaiting | Phase::AwaitingLate)
    }
}

#[derive(Default)]
pub(crate) struct Checker {
    pub(crate) rules: Rules,
    pub(crate) nodes: Vec<Capacity>,
    runs: BTreeMap<RunId, Run>,
    lingering: BTreeMap<Token, RunId>,
    pub(crate) paused: Vec<String>,
}

impl Checker {
    pub(crate) fn all_runs(&self) -> Vec<RunId> {
        self.runs.keys().copied().collect()
    }

    pub(crate) fn unfinished(&self) -> Vec<RunId> {
        self.runs.iter().filter(|(_, run)| run.ended.is_none()).map(|(id, _)| *id).collect()
    }

    /// `redefined` are the rules that the turn gave the node.
    pub(crate) fn observe(
        &mut self,
        facts: &[Fact],
        mut redefined: Option<Rules>,
        now: Now,
    ) -> Result<(), Violation> {
        for fact in facts {
            match fact {
                Fact::Submitted { run, ticket, payload } => {
                    let job = ticket.job[1..].parse().expect("a job's name has its number");
                    self.runs.insert(
                        *run,
                        Run {
                            job,
                            key: ticket.key.to_string(),
                            user: ticket.user.to_string(),
                            submitted: now.steady.0,
                            not_before: 0,
                            phase: Phase::Open,
                            attempt: None,
                            ended: None,
                            steps: Some(self.rules.jobs[job].steps.clone()).filter(|steps| !steps.is_empty()),
                            children: BTreeMap::new(),
                            passed_over: BTreeMap::new(),
                        },
                    );
                    payload.idempotency_key.iter().try_for_each(|key| self.check_step(*run, key))?;
                }
                Fact::Started { token, grant } => {
                    self.check_start(token.run, grant, now)?;
                    let run = self.runs.get_mut(&token.run).expect("only known runs start");
                    (run.attempt, run.passed_over) =
                        (Some((token.attempt, Grant::clone(grant))), BTreeMap::new());
                }
                Fact::Updated { run, progress, .. } => {
                    let run = self.runs.get_mut(run).expect("only known runs change");
                    (run.phase, run.not_before) = (progress.phase, progress.not_before.0);
                    let (job, has_ended) =
                        (run.job, run.attempt.take_if(|(number, _)| *number <= progress.attempts).is_some());
                    self.note_served(job, has_ended);
                }
                Fact::Finished { run, state, .. } => self.finish(*run, *state)?,
                Fact::Replayed { run, .. } => {
                    let run = self.runs.get_mut(run).expect("only known runs are replayed");
                    (run.ended, run.phase, run.steps, run.not_before) = (None, Phase::Open, None, 0);
                }
                Fact::Put(Record::Definitions(_)) => self.rules = redefined.take().expect("they were given"),
                Fact::Put(Record::Linger(token, _)) => drop(self.lingering.insert(*token, token.run)),
                Fact::Removed(RecordId::Linger(token)) => {
                    let job = self.lingering.remove(token).map(|run| self.runs[&run].job);
                    job.into_iter().for_each(|job| self.note_served(job, true));
                }
                Fact::Put(Record::Pause(target, _)) => self.paused.push(target.to_string()),
                Fact::Removed(RecordId::Pause(target)) => {
                    self.paused.retain(|each| *each != target.to_string())
                }
                _ => {}
            }
        }
        let lapsed: Vec<RunId> = self
            .runs
            .iter()
            .filter(|(_, run)| !run.passed_over.is_empty() && !self.has_claim(run))
            .map(|(id, _)| *id)
            .collect();
        lapsed.iter().for_each(|id| self.runs.get_mut(id).expect("just listed").passed_over.clear());
        Ok(())
    }

    /// A job that has had a turn elsewhere goes to the back for all its runs.
    fn note_served(&mut self, job: usize, was_served: bool) {
        self.runs
            .values_mut()
            .filter(|run| was_served && run.job == job)
            .for_each(|run| run.passed_over.clear());
    }

    fn finish(&mut self, id: RunId, state: RunState) -> Result<(), Violation> {
        let run = &self.runs[&id];
        ensure(run.ended.is_none(), Promise::OneEnd, || format!("run {id} ended twice"))?;
        // An operator may have replayed a step by itself.
        let is_own = |child: &&RunId| self.runs[child].steps.is_some() && self.runs[child].ended.is_none();
        let left = run.children.values().find(is_own);
        ensure(left.is_none(), Promise::Steps, || format!("run {id} ended before its step {left:?}"))?;
        if let Some(steps) = run.steps.as_ref().filter(|_| {
            state == RunState::Succeeded && run.attempt.as_ref().is_some_and(|(_, grant)| grant.is_graph)
        }) {
            let has_succeeded = |at: usize| {
                run.children.get(&at).is_some_and(|child| self.runs[child].ended == Some(RunState::Succeeded))
            };
            let missing = (0..steps.len()).find(|at| steps[*at].after.is_empty() && !has_succeeded(*at));
            ensure(missing.is_none(), Promise::Steps, || {
                format!("run {id} succeeded without step {missing:?}")
            })?;
        }
        let run = self.runs.get_mut(&id).expect("just read");
        let (job, had_attempt) = (run.job, run.attempt.take().is_some());
        run.ended = Some(state);
        self.note_served(job, had_attempt);
        Ok(())
    }

    fn check_step(&mut self, child: RunId, key: &str) -> Result<(), Violation> {
        let parts: Vec<&str> = key.split('/').collect();
        let (id, at): (RunId, usize) =
            (parts[1].parse().expect("a run"), parts[3][1..].parse().expect("a step"));
        let parent = &self.runs[&id];
        let may = parent.attempt.is_some()
            && !matches!(parent.phase, Phase::Held | Phase::Cancelling | Phase::Stopping);
        ensure(may, Promise::Steps, || format!("run {id} began a step as {parent:?}"))?;
        if let Some(step) = parent.steps.as_ref().map(|steps| &steps[at]) {
            let mut before =
                step.after.iter().map(|at| parent.children.get(at).map(|child| self.runs[child].ended));
            let is_wanted =
                step.when != "succeeded" || before.all(|ended| ended == Some(Some(RunState::Succeeded)));
            let is_repeat = parts[2] == "1" && parent.children.contains_key(&at);
            let is_right = is_wanted && !is_repeat && step.job == self.runs[&child].job;
            ensure(is_right, Promise::Steps, || {
                format!("run {id} began step {at} as run {child}: {parent:?}")
            })?;
        }
        self.runs.get_mut(&id).expect("just read").children.insert(at, child);
        Ok(())
    }

    /// In flight or lingering.
    fn holders(&self) -> impl Iterator<Item = &Run> {
        self.runs
            .values()
            .filter(|run| run.attempt.is_some())
            .chain(self.lingering.values().map(|id| &self.runs[id]))
    }

    fn conflict(&self, one: &Run, other: &Run) -> bool {
        let has_both = |(jobs, by_key): &(Vec<usize>, bool)| {
            jobs.contains(&one.job) && jobs.contains(&other.job) && (!by_key || one.key == other.key)
        };
        one.job != other.job && self.rules.exclusions.iter().any(has_both)
    }

    fn check_start(&mut self, id: RunId, grant: &Grant, now: Now) -> Result<(), Violation> {
        let (run, wall) = (&self.runs[&id], now.wall.0);
        let may = run.ended.is_none() && run.attempt.is_none() && run.phase != Phase::Held;
        ensure(may, Promise::OneEnd, || format!("run {id} started as {run:?}"))?;
        for name in &self.rules.jobs[run.job].gates {
            let gate = &self.rules.gates[name];
            let in_use =
                self.holders().filter(|other| self.rules.jobs[other.job].gates.contains(name)).count();
            let is_open =
                !self.paused.contains(name) && !gate.blackout.is_some_and(|calendar| is_on(calendar, wall));
            ensure(
                is_open && gate.concurrency(wall).is_none_or(|limit| in_use < limit),
                Promise::Limit,
                || format!("run {id} joined {in_use} in {name} at {wall}: {gate:?}"),
            )?;
        }
        let rival = self.holders().find(|other| self.conflict(run, other));
        ensure(rival.is_none(), Promise::Exclusion, || format!("run {id} started beside {rival:?}"))?;
        self.check_place(id, grant, now)?;
        let claims = |(_, other): &(&RunId, &Run)| {
            // A run that waits for its key has no claim yet on an exclusion for all keys.
            let by_key = |(jobs, by_key): &(Vec<usize>, bool)| *by_key && jobs.contains(&other.job);
            let mut keyed = self.rules.exclusions.iter().filter(|each| by_key(each));
            let is_seen = keyed.clone().next().is_none()
                || run.key == other.key && keyed.any(|(jobs, _)| jobs.contains(&run.job));
            self.conflict(run, other) && self.has_claim(other) && is_seen
        };
        let (job, claimants): (_, Vec<RunId>) =
            (run.job, self.runs.iter().filter(claims).map(|(id, _)| *id).collect());
        for claimant in claimants {
            let first = *self
                .runs
                .get_mut(&claimant)
                .expect("just listed")
                .passed_over
                .entry(job)
                .or_insert(grant.turn);
            ensure(first == grant.turn, Promise::Fairness, || {
                format!("run {id} passed over run {claimant} again")
            })?;
        }
        Ok(())
    }

    /// True only if that is certain, and stays so whatever other runs do.
    fn has_claim(&self, run: &Run) -> bool {
        let is_plain = |name: &String| {
            let timed = &self.rules.gates[name];
            let gate = &timed.gate;
            let has_rule = gate.rate.or(gate.key_rate).is_some()
                || gate.breaker.or(gate.key_breaker).is_some()
                || gate.ordered;
            let is_limited = gate.concurrency.or(gate.key_concurrency).is_some() || timed.shift.is_some();
            !has_rule && !is_limited && timed.blackout.is_none() && !self.paused.contains(name)
        };
        let job = &self.rules.jobs[run.job];
        let is_shared_with_parent = |(jobs, _): &(Vec<usize>, bool)| {
            jobs.contains(&run.job) && jobs.iter().any(|job| !self.rules.jobs[*job].steps.is_empty())
        };
        run.ended.is_none()
            && run.attempt.is_none()
            && (run.phase, run.not_before) == (Phase::Open, 0)
            && !job.is_remote
            && job.gates.iter().all(is_plain)
            && self.matching(run).next().is_none()
            && !self.rules.exclusions.iter().any(is_shared_with_parent)
    }

    fn matching<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = (String, &'a Assignment)> {
        let named = self.rules.assignments.iter().enumerate().map(|(at, each)| (format!("a{at}"), each));
        named
            .filter(|(_, each)| self.rules.jobs[run.job].steps.is_empty() && each.matches(run.job, &run.user))
    }

    fn check_place(&self, id: RunId, grant: &Grant, now: Now) -> Result<(), Violation> {
        let run = &self.runs[&id];
        let fault = |holds: bool, what: &str| {
            ensure(holds, Promise::Placement, || format!("run {id} {what}: {grant:?}"))
        };
        for (name, each) in self.matching(run).filter(|_| grant.terms.is_async) {
            let is_async =
                |other: &&Run| other.attempt.as_ref().is_some_and(|(_, grant)| grant.terms.is_async);
            let awaiting = self
                .runs
                .values()
                .filter(is_async)
                .filter(|other| self.matching(other).any(|(its, _)| its == name));
            fault(each.awaiting.is_none_or(|limit| awaiting.count() < limit), "passed `awaiting`")?;
        }
        if grant.is_graph || grant.worker.is_some() {
            return Ok(());
        }
        let node = self.nodes.iter().find(|node| node.name == grant.node_name).expect("a known node");
        let names = |each: &Assignment| each.nodes.is_some_and(|label| node.labels.contains(&label.into()));
        let is_here = |each: &Assignment| each.nodes.is_none() || names(each);
        let is_exclusive = self.matching(run).any(|(_, each)| each.exclusive);
        let usable: Vec<_> =
            self.matching(run).filter(|(_, each)| is_here(each) && each.exclusive == is_exclusive).collect();
        let beside = self
            .runs
            .values()
            .filter(|other| other.is_in_node())
            .filter_map(|other| Some(&other.attempt.as_ref()?.1));
        let beside: Vec<&Grant> =
            beside.filter(|other| other.node == grant.node && other.is_extra == grant.is_extra).collect();
        let in_use = beside.iter().filter(|other| other.assignment == grant.assignment).count() as u32;
        let slots = match usable.iter().find(|(name, _)| grant.assignment.as_deref() == Some(name)) {
            Some((_, each)) => {
                let all = self.rules.assignments.iter().filter(|each| is_here(each));
                let (asked, total): (_, u32) =
                    (each.slots(now.wall.0), all.map(|each| each.slots(now.wall.0)).sum());
                (asked * node.slots / total.max(node.slots)).max(asked.min(1))
            }
            None if usable.is_empty() && !is_exclusive && !self.rules.assignments.iter().any(names) => {
                node.slots
            }
            None => 0,
        };
        if grant.is_extra {
            let is_starved =
                self.rules.starvation_after.is_some_and(|after| now.steady.0 - run.submitted >= after);
            return fault(is_starved && slots > 0 && in_use == 0, "took an extra slot");
        }
        fault(in_use < slots && (beside.len() as u32) < node.slots, "had no slot")
    }
}
