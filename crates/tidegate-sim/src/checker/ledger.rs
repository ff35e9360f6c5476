//! Following each run from its submission to its end, and holding the node to what was asked.

use tidegate_core::{
    Accepted, Action, Decided, Fact, Now, Outcome, Payload, Phase, Record, RecordId, Refusal, RunId,
    RunState, Submission, Verdict,
};
use tidegate_store::Material;

use super::{Asked, Checker, Promise, Run, Violation, ensure};
use crate::rules::Kind;
use crate::{Micros, SECOND};

impl Checker {
    /// Takes in all of a committed turn but its starts.
    pub(crate) fn observe(
        &mut self,
        asked: &[Asked],
        decided: &Decided,
        materials: &[Material],
        node: usize,
        silent: &[bool],
        now: Now,
    ) -> Result<(), Violation> {
        let mut cancelled = Vec::new();
        self.runs
            .values_mut()
            .flat_map(|run| &mut run.attempt)
            .for_each(|attempt| attempt.node_is_silent = silent[attempt.node]);
        for each in asked {
            match each {
                Asked::Act(action, runs) => {
                    runs.iter().for_each(|run| self.act(*action, *run, now, &mut cancelled))
                }
                Asked::Submit(runs, answer) => self.submit(runs, answer, now)?,
                Asked::Pause(gate, true) => drop(self.paused.insert(gate.clone())),
                Asked::Resume(gate, true) => drop(self.paused.remove(gate)),
                Asked::Stop(gate, true) => {
                    self.paused.insert(gate.clone());
                    for run in self.runs.values_mut() {
                        let is_under = self.rules.passes(&run.job, gate);
                        run.attempt.iter_mut().for_each(|each| {
                            each.is_asked_to_stop |= is_under || each.job.gates.contains(gate)
                        });
                    }
                }
                Asked::Pause(..) | Asked::Resume(..) | Asked::Stop(..) => {}
                Asked::Define(rules) => {
                    (self.rules, self.rules_changed_at) = (rules.clone(), now.steady.0);
                    self.has_had_routes |= !rules.routes.is_empty();
                    self.note_traffic(now.steady.0 - 8 * SECOND);
                    self.taken.clear();
                    self.ticks.clear();
                }
                Asked::Report(report, accepted) => {
                    let attempt = self.runs.get_mut(&report.token.run).and_then(|run| run.attempt.as_mut());
                    let current = attempt.filter(|each| each.token == report.token && each.report.is_none());
                    ensure(current.is_some() == *accepted, Promise::OneEnd, || {
                        format!("{report:?} was taken: {accepted}")
                    })?;
                    current.into_iter().for_each(|attempt| attempt.report = Some(report.clone()));
                }
            }
        }
        let may_end_pauses =
            asked.iter().any(|each| matches!(each, Asked::Resume(..) | Asked::Act(Action::Retry, _)));
        decided.facts.iter().try_for_each(|fact| self.note(fact, now, may_end_pauses, &mut cancelled))?;
        self.runs.values_mut().for_each(|run| run.was_due |= run.not_before <= now.wall.0);
        ensure(cancelled.is_empty(), Promise::OneEnd, || format!("{cancelled:?} were cancelled, and go on"))?;
        let unheard = self.runs.iter().find(|(_, run)| {
            run.attempt
                .as_ref()
                .is_some_and(|each| each.report.is_some() || each.node_died && each.node == node)
        });
        ensure(unheard.is_none(), Promise::OneEnd, || {
            format!("an attempt that ended is still in flight: {unheard:?}")
        })?;
        decided.starts.iter().zip(materials).try_for_each(|(start, material)| {
            let run = &self.runs[&start.token.run];
            let whole =
                material.input.as_str() == run.input && start.key == run.key && start.job.name == run.job;
            ensure(whole, Promise::OneEnd, || format!("{run:?} started with {material:?}"))
        })
    }

    fn act(&mut self, action: Action, id: RunId, now: Now, cancelled: &mut Vec<RunId>) {
        let run = self.runs.get_mut(&id).expect("only known runs are named");
        match (action, run.ended) {
            (Action::Cancel, None) if run.attempt.is_some() => run.cancel_asked = true,
            (Action::Cancel, None) => {
                run.ended = Some(RunState::Cancelled);
                cancelled.push(id);
            }
            (Action::Hold | Action::Release, None) => {
                run.held = action == Action::Hold && run.attempt.is_none();
            }
            (Action::Discard, Some(RunState::Failed)) => {
                (run.ended, run.blocks) = (Some(RunState::Cancelled), false)
            }
            (Action::Replay, Some(state)) if state != RunState::Succeeded => {
                run.became_due = if run.blocks { run.became_due } else { now.steady.0 };
                (run.ended, run.blocks, run.held, run.cancel_asked) = (None, false, false, false);
                (run.attempts_used, run.not_before, run.expires_at) = (0, 0, Micros::MAX);
            }
            _ => {}
        }
    }

    fn submit(
        &mut self,
        runs: &[Submission],
        answer: &Result<Vec<Accepted>, Refusal>,
        now: Now,
    ) -> Result<(), Violation> {
        let Ok(accepted) = answer else { return Ok(()) };
        for (submission, accepted) in runs.iter().zip(accepted) {
            let identity =
                submission.idempotency_key.as_ref().map(|key| (submission.job.to_string(), key.to_string()));
            let earlier = identity.as_ref().and_then(|identity| self.idempotency.get(identity)).copied();
            let repeats = earlier.map(|run| (run, self.runs[&run].input.as_str()));
            let given = accepted.repeated.then_some((accepted.run, submission.input.as_str()));
            ensure(repeats == given, Promise::OneEnd, || {
                format!("{submission:?} gave {accepted:?}, after {repeats:?}")
            })?;
            if !accepted.repeated {
                self.idempotency.extend(identity.map(|identity| (identity, accepted.run)));
                self.add(accepted.run, submission, now)?;
                self.check_backlog(accepted.run)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, id: RunId, submission: &Submission, now: Now) -> Result<(), Violation> {
        let (input, at) = (submission.input.to_string(), submission.at.unwrap_or(now.wall).0);
        let run = Run {
            job: submission.job.to_string(),
            key: submission.key.as_deref().unwrap_or_default().into(),
            priority: submission.priority.unwrap_or(4),
            cost: input.chars().find_map(|each| each.to_digit(10)).unwrap_or(1),
            input,
            became_due: now.steady.0 + (at - now.wall.0).max(0),
            not_before: if at > now.wall.0 { at } else { 0 },
            was_due: false,
            expires_at: self.job(&submission.job).expires.map_or(Micros::MAX, |expires| at + expires),
            held: false,
            cancel_asked: false,
            attempts_used: 0,
            attempt: None,
            ended: None,
            blocks: false,
        };
        ensure(self.runs.insert(id, run).is_none(), Promise::OneEnd, || format!("the id {id} was used twice"))
    }

    fn check_backlog(&self, id: RunId) -> Result<(), Violation> {
        let new = &self.runs[&id];
        self.rules.gates_of(&new.job).try_for_each(|(name, gate)| {
            let waiting = self.runs.values().filter(|run| run.ended.is_none() && run.attempt.is_none());
            let keys: Vec<_> =
                waiting.filter(|run| self.rules.passes(&run.job, name)).map(|run| &run.key).collect();
            let with_key = keys.iter().filter(|key| ***key == new.key).count();
            let within = gate.max_waiting.is_none_or(|most| keys.len() <= most)
                && gate.key_max_waiting.is_none_or(|most| with_key <= most);
            ensure(within, Promise::Limit, || format!("run {id} was taken past the backlog of {name}"))
        })
    }

    fn note(
        &mut self,
        fact: &Fact,
        now: Now,
        may_end_pauses: bool,
        cancelled: &mut Vec<RunId>,
    ) -> Result<(), Violation> {
        self.note_breakers(fact, now.steady.0);
        match fact {
            Fact::Submitted { run, ticket, payload } if ticket.user == "schedule" => {
                self.tick(*run, &ticket.job, payload, now)?
            }
            Fact::Updated { run, progress, ending: Some(ending) } => {
                ensure(matches!(progress.phase, Phase::Open | Phase::Deferred), Promise::OneEnd, || {
                    format!("run {run} goes on as {progress:?}")
                })?;
                self.end_attempt(*run, None, ending.outcome, now)?;
                let run = self.runs.get_mut(run).expect("its attempt was found");
                (run.not_before, run.was_due) = (progress.not_before.0, false);
            }
            Fact::Updated { run, progress, ending: None }
                if may_end_pauses || progress.phase == Phase::Deferred =>
            {
                let run = self.runs.get_mut(run).expect("only known runs change");
                run.was_due &= progress.phase != Phase::Deferred;
                run.not_before = progress.not_before.0;
            }
            Fact::Finished { run, state, ending: Some(ending), .. } => {
                self.end_attempt(*run, Some(*state), ending.outcome, now)?
            }
            Fact::Finished { run, state: RunState::Cancelled, .. } if cancelled.contains(run) => {
                cancelled.retain(|id| id != run)
            }
            Fact::Finished { run: id, state, .. } => {
                let run = self.runs.get_mut(id).filter(|run| run.ended.is_none() && run.attempt.is_none());
                let expired = run.filter(|run| *state == RunState::Expired && run.expires_at <= now.wall.0);
                expired
                    .ok_or_else(|| {
                        Violation::new(Promise::OneEnd, format!("run {id} is {state} for no reason"))
                    })?
                    .ended = Some(*state);
            }
            Fact::Put(Record::Closure(gate, key, until)) => {
                self.closed.insert((gate.to_string(), key.as_ref().map(ToString::to_string)), until.0);
            }
            Fact::Removed(RecordId::Closure(gate, key)) => {
                self.closed.remove(&(gate.to_string(), key.as_ref().map(ToString::to_string)));
            }
            Fact::Put(Record::Recovery(_)) => self.is_recovering = true,
            Fact::Removed(RecordId::Recovery) => self.is_recovering = false,
            Fact::Put(Record::Linger(token, linger)) => {
                let run = &self.runs[&token.run];
                let gates = run
                    .attempt
                    .as_ref()
                    .filter(|attempt| attempt.token == *token)
                    .map(|attempt| attempt.job.gates.clone());
                let declared = linger
                    .gates
                    .iter()
                    .map(|gate| format!("gate/{gate}"))
                    .chain([format!("job/{}", run.job)]);
                let gates = gates.unwrap_or_else(|| declared.collect());
                self.lingering.insert(*token, (run.job.clone(), run.key.clone(), gates, linger.until.0));
            }
            Fact::Removed(RecordId::Linger(token)) => drop(self.lingering.remove(token)),
            _ => {}
        }
        Ok(())
    }

    fn tick(&mut self, id: RunId, job: &str, payload: &Payload, now: Now) -> Result<(), Violation> {
        let (at, policy) = (payload.scheduled_at.0, self.job(job).schedule);
        let (missed, overlap) =
            policy.ok_or_else(|| Violation::new(Promise::Tick, format!("job {job} has no schedule")))?;
        let (last, lateness) = (self.ticks.insert(job.into(), at), now.wall.0 - at);
        let in_turn = match (missed, overlap) {
            ("all", "wait" | "allow") => last.is_none_or(|last| at == last + 2 * SECOND),
            ("all", _) => true,
            _ => lateness < 2 * SECOND,
        };
        let is_new = last.is_none_or(|last| at > last) && at % (2 * SECOND) == 0 && lateness >= 0;
        ensure(in_turn && is_new, Promise::Tick, || format!("job {job} ticked at {at}, after {last:?}"))?;
        let overlaps =
            overlap != "allow" && self.runs.values().any(|run| run.job == job && run.attempt.is_some());
        ensure(!overlaps, Promise::Tick, || format!("a tick of job {job} overlaps a run"))?;
        self.add(
            id,
            &Submission { job: job.into(), at: Some(payload.scheduled_at), ..Submission::default() },
            now,
        )
    }

    /// `state` is what the node made of the run, with `None` for another attempt.
    fn end_attempt(
        &mut self,
        id: RunId,
        state: Option<RunState>,
        outcome: Outcome,
        now: Now,
    ) -> Result<(), Violation> {
        let Run { job, key, attempt, .. } = &self.runs[&id];
        let is_open = |(gate, _)| [None, Some(key)].into_iter().any(|key| self.shut(gate, key) == Some(true));
        let is_fatal = attempt
            .as_ref()
            .and_then(|each| each.report.as_ref())
            .is_some_and(|each| each.verdict == Verdict::Failed);
        let has_failed = matches!(outcome, Outcome::Failed | Outcome::TimedOut) && !is_fatal;
        let is_excused = has_failed && self.rules.gates_of(job).any(is_open);
        self.note_ending(&job.clone(), attempt.as_ref().map_or(0, |each| each.began), has_failed)?;
        let run = self.runs.get_mut(&id).expect("only known runs start");
        let attempt = run
            .attempt
            .take()
            .ok_or_else(|| Violation::new(Promise::OneEnd, format!("run {id} ended twice")))?;
        let verdict = attempt.report.as_ref().map(|report| report.verdict);
        let unreported = verdict.is_some()
            || attempt.node_died
            || attempt.node_is_silent
            || attempt.job.kind == Kind::Remote;
        ensure(unreported, Promise::OneEnd, || format!("the attempt of run {id} was ended while it ran"))?;
        let is_free = matches!(verdict, Some(Verdict::Deferred(_) | Verdict::Undelivered))
            || (verdict == Some(Verdict::Stopped)
                || attempt.is_asked_to_stop && outcome == Outcome::Interrupted
                || is_excused)
                && attempt.job.attempts > 1;
        run.attempts_used += u32::from(!is_free);
        let earned = match verdict {
            Some(Verdict::Succeeded) => Some(RunState::Succeeded),
            _ if run.cancel_asked => Some(RunState::Cancelled),
            Some(Verdict::Failed) => Some(RunState::Failed),
            _ => (!is_free && run.attempts_used >= attempt.job.attempts).then_some(RunState::Failed),
        };
        ensure(state == earned, Promise::OneEnd, || {
            format!("run {id} became {state:?} after {verdict:?}: {run:?}")
        })?;
        run.ended = state;
        run.blocks = state == Some(RunState::Failed)
            && self.rules.gates_of(&run.job).any(|(_, gate)| gate.ordered && !gate.continues);
        let Some(Verdict::Deferred(Some(pause))) = verdict.filter(|_| state.is_none()) else { return Ok(()) };
        let closes = match attempt.job.defers_gate {
            true => (attempt.job.gates[1].clone(), None),
            false => (attempt.job.gates[0].clone(), Some(run.key.clone()).filter(|key| !key.is_empty())),
        };
        let long_enough = self
            .closed
            .get(&closes)
            .is_some_and(|until| *until >= now.steady.0 + pause.as_micros() as Micros);
        ensure(long_enough, Promise::Limit, || format!("the deferral of run {id} did not close {closes:?}"))
    }
}
