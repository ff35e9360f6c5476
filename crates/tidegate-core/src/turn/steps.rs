//! Taking a run through its steps. Any node's turn does this, so no node's loss stops a graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_defs::{Context, Json, Step, Steps};

use super::Turn;
use crate::graph::{Standing, StepState, step_key};
use crate::state::Status;
use crate::{Fact, Graph, Opening, Phase, Record, RecordId, Report, RunId, RunState, Submission, Verdict};

/// How many of a job's earlier plans stay when no unfinished run needs them.
const PLANS_FOR_REPLAY: usize = 20;

/// A step's run that has finished in this turn.
pub(super) struct Ended {
    run: RunId,
    state: RunState,
    output: Option<Json>,
    message: Option<String>,
}

/// The parents that something has happened to in this turn.
pub(super) type Stirred = BTreeMap<RunId, Vec<Ended>>;

impl Turn<'_> {
    /// `openings` are from before the turn, so they must be its first input.
    pub fn open_graphs(&mut self, openings: Vec<(RunId, Opening)>) {
        assert!(
            self.has_changed_no_run() || openings.is_empty(),
            "graphs must be the first input of their turn"
        );
        for (run, opening) in openings {
            // It was asked for without the lock, and other nodes may have ended that attempt since.
            let is_current =
                self.state.tickets.get(run).is_some_and(|ticket| ticket.attempts == opening.attempts);
            if is_current && self.state.graphs.unopened.contains(&run) {
                let graph = self.resume_graph(&self.state.steps_of(run), opening);
                self.decide(Fact::Put(Record::Graph(run, Arc::new(graph))));
                self.stirred.entry(run).or_default();
            }
        }
    }

    /// Keeps what an earlier attempt did, up to the steps that failed. Those are replayed as the
    /// same runs, unless someone has done that already, and all that comes after them is done anew.
    fn resume_graph(&mut self, steps: &Steps, mut opening: Opening) -> Graph {
        let (mut earlier, mut is_kept) = (opening.earlier_steps(), Vec::new());
        let was_interrupted = opening.earlier.as_ref().is_some_and(|(_, interrupted)| *interrupted);
        let mut graph = Graph {
            input: opening.input.as_str().into(),
            scheduled_at: opening.scheduled_at,
            trace: opening.trace,
            released: None,
            steps: Vec::new(),
        };
        for (at, step) in steps.list.iter().enumerate() {
            let mut before = earlier.remove(&step.name).unwrap_or_default();
            if !step.after.iter().all(|at| is_kept[*at]) {
                std::mem::take(&mut before).run.into_iter().for_each(|run| self.unblock(run));
            }
            is_kept.push(before.state.has_ended() && (was_interrupted || !before.state.has_failed()));
            let fresh = Standing { name: step.name.clone(), ..Standing::default() };
            let again = Standing { state: StepState::Submitted, run: before.run, ..fresh.clone() };
            let is_live = |run| self.state.state_of(run).is_some_and(|state| !state.is_final());
            match before.run.map(|run| (run, opening.finished.remove(&run))) {
                _ if is_kept[at] => graph.steps.push(before),
                Some((run, _)) if is_live(run) => graph.steps.push(again),
                Some((_, Some((past, output)))) if past.state == RunState::Succeeded => {
                    graph.steps.push(again);
                    graph.end_step(at, step, past.state, output.as_ref(), None);
                }
                Some((run, Some((past, _)))) => {
                    self.replay(run, past.state, past.ticket);
                    graph.steps.push(again);
                }
                _ => graph.steps.push(fresh),
            }
        }
        graph
    }

    /// The failed run of a step that is done anew would hold up its successor's ordered line.
    fn unblock(&mut self, run: RunId) {
        if let Some(ticket) = self.state.tickets.get(run).filter(|ticket| ticket.status == Status::Blocking) {
            self.decide(Fact::Discarded { run, job: self.state.catalog[ticket.job].name.clone() });
        }
    }

    /// Sees each fact before it is applied.
    pub(super) fn stir(&mut self, fact: &Fact) {
        let graphs = &self.state.graphs;
        match fact {
            Fact::Finished { run, state, ending, .. } if let Some(parent) = graphs.parents.get(run) => {
                let (output, message) = ending
                    .as_ref()
                    .map(|each| (each.output.clone(), each.message.clone()))
                    .unwrap_or_default();
                self.stirred.entry(*parent).or_default().push(Ended {
                    run: *run,
                    state: *state,
                    output,
                    message,
                });
            }
            Fact::Updated { run, .. } if graphs.open.get(run).is_some() => {
                _ = self.stirred.entry(*run).or_default()
            }
            // A step of a held run may finish its attempt, but not begin another.
            Fact::Updated { run, ending: Some(_), .. } if let Some(parent) = graphs.parents.get(run) => {
                self.stirred.entry(*parent).or_default();
            }
            Fact::Forced(target) => {
                let under = self.state.attempts_under(target).filter(|run| graphs.open.get(run).is_some());
                under.for_each(|run| _ = self.stirred.entry(run).or_default());
            }
            _ => {}
        }
    }

    pub(super) fn advance_graphs(&mut self) {
        while let Some((parent, ended)) = self.stirred.pop_first() {
            if let Some(graph) = self.state.graphs.open.get(&parent).cloned() {
                self.advance(parent, &graph, ended);
            }
        }
    }

    fn advance(&mut self, parent: RunId, before: &Graph, ended: Vec<Ended>) {
        let (steps, mut graph) = (self.state.steps_of(parent), before.clone());
        for Ended { run, state, output, message } in ended {
            let at = graph.steps.iter().position(|step| step.run == Some(run)).expect("it is a step's run");
            graph.end_step(at, &steps.list[at], state, output.as_ref(), message.as_deref());
        }
        let attempt = self.state.attempts.get(&parent).expect("an open graph has an attempt");
        let phase = self.state.tickets.get(parent).expect("an attempt has a ticket").phase;
        let (token, grant) = (attempt.token, attempt.grant.clone());
        let halt = match attempt.stop_at() {
            _ if phase == Phase::Cancelling => Some((Verdict::Stopped, "cancelled")),
            _ if attempt.forced.is_some() => Some((Verdict::Failed, "stopped by force")),
            Some(at) if at <= self.now().steady => Some((Verdict::TimedOut, "timed out")),
            _ => None,
        };
        if halt.is_none() && !matches!(phase, Phase::Held | Phase::Stopping) {
            for (at, step) in steps.list.iter().enumerate() {
                match graph.is_wanted(step).filter(|_| graph.steps[at].state == StepState::Pending) {
                    Some(true) => self.submit_step(parent, &mut graph, at, step),
                    Some(false) => graph.steps[at].state = StepState::Skipped,
                    None => {}
                }
            }
        }
        let in_flight: Vec<RunId> = graph.in_flight().collect();
        let is_done = graph.steps.iter().all(|step| step.state.has_ended());
        if in_flight.is_empty() && (is_done || halt.is_some() || phase == Phase::Stopping) {
            let failures = graph.steps.iter().filter(|step| step.state.has_failed()).map(|step| {
                let cause = step.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                format!("step {} {}{cause}", step.name, step.state)
            });
            let report = match (halt, failures.reduce(|all, next| format!("{all}; {next}"))) {
                (_, None) if is_done => Report::new(token, Verdict::Succeeded),
                (Some((verdict, why)), _) => Report::new(token, verdict).saying(why),
                (None, Some(failures)) if is_done => Report::new(token, Verdict::Retry).saying(failures),
                _ => Report::new(token, Verdict::Undelivered).saying("stopped between two steps"),
            };
            self.decide(Fact::Removed(RecordId::Graph(parent)));
            return self.end_attempt(Report { output: Some(graph.shown()), ..report }, grant, None);
        }
        if graph.steps != before.steps {
            self.decide(Fact::Put(Record::Graph(parent, Arc::new(graph))));
        }
        for run in in_flight {
            match halt {
                Some(_) => self.cancel(run),
                None if phase == Phase::Held => _ = self.hold(run),
                None => {}
            }
        }
    }

    /// Past any `max_waiting`, since the parent has been taken.
    fn submit_step(&mut self, parent: RunId, graph: &mut Graph, at: usize, step: &Step) {
        let state = &*self.state;
        let ticket = state.unpack(state.tickets.get(parent).expect("a parent has a ticket"));
        let (input, shown, attempt) =
            (Json::from_stored(&graph.input), graph.shown(), ticket.progress.attempts + 1);
        let context = Context {
            input: &input,
            id: parent.0,
            job: &ticket.job,
            key: &ticket.key,
            attempt,
            scheduled_at: graph.scheduled_at,
            callback_url: "",
            steps: shown.as_str(),
        };
        let is_lost = |at: usize| graph.steps[at].output.is_none() && graph.steps[at].run.is_some();
        let hint = if step.after.iter().copied().any(is_lost) {
            ", or an output was too large to pass on"
        } else {
            ""
        };
        let prepared = step.input(&context).map_err(|error| format!("{error}{hint}")).and_then(|input| {
            if let Some(held) = state.held_above(parent, &step.job) {
                return Err(format!(
                    "it would deadlock: a run that it is a step of holds {}",
                    held.in_words()
                ));
            }
            let submission = Submission { job: step.job.clone(), input, ..Submission::default() };
            let submission =
                submission.traceparent(graph.trace).idempotency_key(step_key(parent, attempt, &step.name));
            submission.prepare(&state.definitions).map_err(|refusal| refusal.to_string())
        });
        match prepared {
            Ok(prepared) => {
                let run = RunId(state.head.last_run + 1);
                self.add(run, prepared, &ticket.user);
                (graph.steps[at].state, graph.steps[at].run) = (StepState::Submitted, Some(run));
            }
            Err(cause) => graph.end_step(at, step, RunState::Failed, None, Some(&cause)),
        }
    }

    /// Releases a run, and those of its steps that are held.
    pub(super) fn release(&mut self, run: RunId) {
        let is_held = |status| matches!(status, Status::Held | Status::Suspended);
        let Some(&ticket) = self.state.tickets.get(run).filter(|ticket| is_held(ticket.status)) else {
            return;
        };
        if let Some(graph) = self.state.graphs.open.get(&run) {
            let graph = Graph { released: Some(self.now().steady), ..Graph::clone(graph) };
            self.decide(Fact::Put(Record::Graph(run, Arc::new(graph))));
        }
        self.set_phase(run, &ticket, Phase::Open);
        let steps: Vec<RunId> =
            self.state.graphs.open.get(&run).into_iter().flat_map(|graph| graph.in_flight()).collect();
        steps.into_iter().for_each(|step| self.release(step));
    }

    /// A run's steps are fixed at submission, so those that `new` changes are kept for its runs.
    pub(super) fn keep_plans(&mut self, new: &tidegate_defs::Definitions) {
        let (state, mut facts) = (&*self.state, Vec::new());
        for job in &state.catalog.jobs {
            let has_runs = job.counts.iter().any(|count| *count > 0);
            let old = job.plans.keys().rev().skip(PLANS_FOR_REPLAY);
            let is_spent = |last: &&RunId| !has_runs || state.tickets.range(0..=last.0).next().is_none();
            let spent = old.filter(is_spent);
            facts.extend(spent.map(|last| Fact::Removed(RecordId::Plan(job.name.clone(), *last))));
            let (steps, last) =
                (job.definition.as_ref().and_then(|job| job.steps()), RunId(state.head.last_run));
            let is_changed = steps != new.jobs.get(&job.name).and_then(|job| job.steps());
            let kept = steps.filter(|_| is_changed && !job.plans.contains_key(&last));
            facts.extend(kept.map(|steps| Fact::Put(Record::Plan(job.name.clone(), last, steps.clone()))));
        }
        facts.into_iter().for_each(|fact| self.decide(fact));
    }
}
