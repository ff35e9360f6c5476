//! What users, operators and workers ask of the node, and the turn that serves them.

use std::time::Duration;

use tidegate_core::{Action, Decided, PollId, Report, RunId, Submission, Token, Turn, Verdict};
use tidegate_defs::{Definitions, Json, Name, Policy, Sources};
use tidegate_store::{Batch, Fetched, Needs, Store};

use super::{MAX_TURNS, Node, World};
use crate::checker::{Asked, Promise, Violation};
use crate::rules::{Gate, JOBS, Kind, LEASE, MAX_COST, Rules};

pub(super) enum Request {
    Act(Action, Vec<RunId>),
    Submit(Vec<Submission>),
    Pause(String),
    Resume(String),
    Stop(String, bool),
    Define(Rules),
}

#[derive(Clone, PartialEq)]
enum Commit {
    Succeeds,
    Fails,
    /// It lands, but the node hears an error.
    ReplyIsLost,
}

impl World {
    pub(super) fn random_requests(&mut self) -> Vec<Request> {
        let (runs, gates, mut requests) = (self.checker.all_runs(), self.checker.gate_names(), Vec::new());
        if !runs.is_empty() && self.dice.percent(25) {
            let action = self.dice.pick(&[
                Action::Cancel,
                Action::Hold,
                Action::Release,
                Action::Retry,
                Action::Replay,
                Action::Discard,
            ]);
            // Releasing a finished run would vouch that its work has stopped.
            let runs = if action == Action::Release { self.checker.unfinished().collect() } else { runs };
            let recent = &runs[runs.len().saturating_sub(30)..];
            requests.push(Request::Act(
                action,
                (0..self.dice.below(6).min(recent.len())).map(|_| self.dice.pick(recent)).collect(),
            ));
        }
        for _ in 0..self.dice.within(0..3) {
            let count = self.dice.pick(&[1, 1, 1, 2, 5]);
            requests.push(Request::Submit((0..count).map(|_| self.random_submission()).collect()));
        }
        requests.extend(match self.dice.within(0..100) {
            0..3 => Some(Request::Pause(self.dice.pick(&gates))),
            23..25 => Some(Request::Stop(self.dice.pick(&gates), self.dice.percent(50))),
            3..20 => Some(Request::Resume(self.dice.pick(&gates))),
            20..23 => Some(Request::Define(Rules::random(&mut self.dice, &self.kinds, self.routes))),
            _ => None,
        });
        requests
    }

    fn random_submission(&mut self) -> Submission {
        let (wall, dice) = (self.clock().wall, &mut self.dice);
        let idempotency_key = dice.maybe(15, &["a", "b", "c"]);
        let cost = if idempotency_key.is_some() {
            dice.pick(&[1, 1, 1, 2])
        } else {
            dice.within(0..i64::from(MAX_COST) + 1)
        };
        let times = [
            wall + Duration::from_millis(700),
            wall + Duration::from_secs(3),
            wall.minus(Duration::from_secs(1)),
        ];
        Submission {
            traceparent: None,
            job: format!("j{}", dice.below(JOBS)).into(),
            input: Json::parse(&format!("{{\"cost\":{cost}}}")).expect("valid JSON"),
            key: dice.maybe(80, &["a", "b", "c", "d"]).map(Into::into),
            priority: dice.maybe(30, &[0, 7, 9]),
            at: dice.maybe(15, &times),
            idempotency_key: idempotency_key.map(Into::into),
        }
    }

    /// Undoes all that only an operator can undo.
    pub(super) fn clearing_requests(&mut self) -> Vec<Request> {
        let for_failures = self.dice.pick(&[Action::Replay, Action::Discard]);
        let actions = [
            Request::Act(Action::Release, self.checker.unfinished().collect()),
            Request::Act(for_failures, self.checker.all_runs()),
        ];
        let is_manual = |gate: &&Gate| {
            gate.breaker.iter().chain(&gate.key_breaker).any(|each| each.reopen_after.is_none())
        };
        let manual =
            self.checker.rules().gates.iter().filter(|(_, gate)| is_manual(gate)).map(|(name, _)| name);
        self.checker.paused().chain(manual).cloned().map(Request::Resume).chain(actions).collect()
    }

    pub(super) fn turn(&mut self, index: usize, requests: Vec<Request>) -> Result<(), Violation> {
        self.tally.turns += 1;
        if self.tally.turns > MAX_TURNS {
            return Err(Violation::new(Promise::Progress, "the nodes spin"));
        }
        self.catch_up(index);
        self.tend_requests(index)?;
        self.catch_up(index);
        let (now, renewals) = (self.clock(), self.backend.renewals(self.now));
        let (asked, decided) = self.decide(index, requests, &renewals);
        let faulty = !self.calm && self.tally.turns > 1 && self.dice.percent(1);
        let commit =
            if faulty { self.dice.pick(&[Commit::Fails, Commit::ReplyIsLost]) } else { Commit::Succeeds };
        if commit != Commit::Fails {
            let materials =
                self.shared.store.commit(&Batch::new(&decided, &[])).expect("no turn fails by its data");
            self.shared.publish(&decided);
            self.shared.fold_at_times(&decided);
            self.has_failed_over = false;
            let silent = self
                .nodes
                .iter()
                .map(|node| node.absence.is_some_and(|absence| self.now - absence.since >= LEASE));
            self.checker.observe(&asked, &decided, &materials, index, &silent.collect::<Vec<_>>(), now)?;
            for start in &decided.starts {
                self.checker.check_start(start, index, &self.backend, now)?;
                if commit == Commit::Succeeds {
                    self.backend.begin(
                        start,
                        index,
                        self.checker.job(&start.job.name),
                        self.now,
                        &mut self.dice,
                        self.calm,
                    );
                }
            }
            self.tally.trips += decided
                .events
                .iter()
                .filter(|event| event.kind.ends_with(".blocked") && event.cause.is_some())
                .count() as u64;
            self.tally.starts += decided.starts.len() as u64;
            self.tally.runs = self.checker.all_runs().len() as u64;
        }
        let node = &mut self.nodes[index];
        if faulty {
            self.tally.faults += 1;
            node.reports
                .extend(decided.starts.iter().map(|start| Report::new(start.token, Verdict::Undelivered)));
            node.reload(&mut self.shared, now, &mut self.dice);
            self.checker.forget_samples(self.now);
            return Ok(());
        }
        let reports = std::mem::take(&mut node.reports);
        node.running.retain(|start| reports.iter().all(|report| report.token != start.token));
        node.running.extend(decided.starts.into_iter().filter(|start| start.poll.is_none()));
        node.applied = self.shared.journal.len();
        renewals
            .into_iter()
            .for_each(|token| self.backend.answer_renewal(token, node.state.holds(&token), self.now));
        decided.stops.into_iter().for_each(|(token, _)| self.backend.stop(token, self.now, &mut self.dice));
        // Every node that is in contact hears of it at once.
        self.reachable().into_iter().try_for_each(|index| {
            self.catch_up(index);
            self.tend_requests(index)
        })
    }

    /// In the order that a real node takes its inputs.
    fn decide(&mut self, index: usize, requests: Vec<Request>, renewals: &[Token]) -> (Vec<Asked>, Decided) {
        let (now, silences, polls) = (self.clock(), self.silences(index), self.open_polls(index));
        let everyone = self.nodes.iter().map(|node| node.capacity.node).collect();
        let mut fetched =
            self.shared.store.begin(&needs(&requests)).expect("the store is readable").1.unwrap_or_default();
        let node = &mut self.nodes[index];
        node.reports.extend(self.backend.take_reports(index, self.now));
        node.last_turn = self.now;

        let (own, mut turn) = (node.capacity.node, node.state.turn(now));
        let (actions, others): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|each| matches!(each, Request::Act(..)));
        let mut asked: Vec<Asked> =
            actions.into_iter().map(|each| ask(&mut turn, each, &mut fetched, self.sabotage)).collect();
        if self.has_failed_over {
            turn.recover(everyone, 0);
        }
        asked.extend(others.into_iter().map(|each| ask(&mut turn, each, &mut fetched, self.sabotage)));
        let (undelivered, results): (Vec<_>, Vec<_>) =
            node.reports.iter().partition(|report| report.verdict == Verdict::Undelivered);
        asked.extend(
            undelivered.into_iter().map(|report| Asked::Report(report.clone(), turn.report(report.clone()))),
        );
        if std::mem::take(&mut node.must_declare) || turn.state().must_declare() {
            turn.declare(node.running.iter());
        }
        asked.extend(
            results.into_iter().map(|report| Asked::Report(report.clone(), turn.report(report.clone()))),
        );
        turn.settle(|other| Node::is_predecessor(own, other));
        turn.lose_silent(|node| {
            silences
                .iter()
                .find(|(silent, _)| *silent == node)
                .map_or(Duration::ZERO, |(_, silence)| *silence)
        });
        turn.renew(renewals);
        let decided = turn.finish();
        polls.iter().for_each(|poll| node.state.close_poll(*poll));
        (asked, decided)
    }

    fn open_polls(&mut self, index: usize) -> Vec<PollId> {
        let remote = self.kinds.iter().enumerate().filter(|(_, kind)| **kind == Kind::Remote);
        let jobs: Vec<Name> = remote.map(|(index, _)| format!("j{index}").into()).collect();
        let count = if self.calm { 2 } else { self.dice.pick(&[0, 0, 1, 2]) };
        let polls: Vec<PollId> = (0..count).map(PollId).collect();
        for poll in &polls {
            self.nodes[index].state.open_poll(*poll, "worker".into(), &jobs, self.dice.pick(&[1, 3, 50]));
        }
        polls
    }
}

fn needs(requests: &[Request]) -> Needs {
    let mut needs = Needs::default();
    for request in requests {
        match request {
            Request::Act(_, runs) => needs.finished.extend(runs),
            Request::Submit(runs) => {
                needs.identities.extend(
                    runs.iter().filter_map(|run| Some((run.job.clone(), run.idempotency_key.clone()?))),
                );
            }
            _ => {}
        }
    }
    needs
}

fn ask(turn: &mut Turn, request: Request, fetched: &mut Fetched, sabotage: Option<crate::Sabotage>) -> Asked {
    let user = &Name::const_new("user");
    match request {
        Request::Act(action, runs) => {
            turn.act(action, &runs, &[], std::mem::take(&mut fetched.finished), user);
            Asked::Act(action, runs)
        }
        Request::Submit(runs) => {
            let prepared: Result<Vec<_>, _> =
                runs.iter().map(|run| run.clone().prepare(turn.state().definitions())).collect();
            Asked::Submit(
                runs,
                prepared.and_then(|prepared| turn.submit(prepared, user, &mut fetched.idempotency)),
            )
        }
        Request::Pause(gate) => {
            Asked::Pause(gate.clone(), turn.pause(&gate.parse().expect("a target"), user).is_ok())
        }
        Request::Resume(gate) => {
            Asked::Resume(gate.clone(), turn.resume(&gate.parse().expect("a target"), user).is_ok())
        }
        Request::Stop(gate, force) => {
            Asked::Stop(gate.clone(), turn.stop(&gate.parse().expect("a target"), force, user).is_ok())
        }
        Request::Define(rules) => {
            let checked =
                Definitions::parse(&Sources::text(rules.toml(sabotage))).expect("the rules are valid");
            turn.define(checked.definitions, user);
            for (name, gate) in &rules.gates {
                let (target, name) = (name.parse().expect("a target"), Name::from(name.replace('/', "-")));
                if gate.is_policy {
                    let keys = gate.toml(sabotage);
                    let read = |line: &str| {
                        line.split_once(" = ")
                            .and_then(|(key, value)| Some((key.into(), Policy::read_value(value)?)))
                    };
                    let policy = Policy::default().patched(&keys.lines().filter_map(read).collect());
                    turn.set_policy(&name, policy.expect("the keys are valid"), user)
                        .expect("it names no calendar");
                }
                let changed = if gate.is_policy {
                    turn.attach(&name, &target, user)
                } else {
                    turn.detach(&target, user)
                };
                changed.expect("it is defined");
            }
            Asked::Define(rules)
        }
    }
}
