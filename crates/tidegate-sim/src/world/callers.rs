//! What users, operators and workers ask of the node, and the turn that serves them.

use std::time::Duration;

use tidegate_core::{Action, PollId, Report, RunId, Submission, Turn, Verdict};
use tidegate_defs::{Definitions, Json, Name, Sources};
use tidegate_store::{Batch, Fetched, Needs, Store};

use super::{MAX_TURNS, World};
use crate::checker::{Asked, Promise, Violation};
use crate::rules::{JOBS, Kind, MAX_COST, Rules};

pub(super) enum Request {
    Act(Action, Vec<RunId>),
    Submit(Vec<Submission>),
    Pause(String),
    Resume(String),
    Define(Rules),
}

#[derive(PartialEq)]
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
                Action::Replay,
                Action::Discard,
            ]);
            let recent = &runs[runs.len().saturating_sub(30)..];
            requests.push(Request::Act(
                action,
                (0..self.dice.within(1..6)).map(|_| self.dice.pick(recent)).collect(),
            ));
        }
        for _ in 0..self.dice.within(0..3) {
            let count = self.dice.pick(&[1, 1, 1, 2, 5]);
            requests.push(Request::Submit((0..count).map(|_| self.random_submission()).collect()));
        }
        requests.extend(match self.dice.within(0..100) {
            0..3 => Some(Request::Pause(self.dice.pick(&gates))),
            3..20 => Some(Request::Resume(self.dice.pick(&gates))),
            20..23 => Some(Request::Define(Rules::random(&mut self.dice, &self.kinds))),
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
        let actions =
            [Action::Release, for_failures].map(|action| Request::Act(action, self.checker.all_runs()));
        self.checker.paused().cloned().map(Request::Resume).chain(actions).collect()
    }

    pub(super) fn turn(&mut self, requests: Vec<Request>) -> Result<(), Violation> {
        self.tally.turns += 1;
        if self.tally.turns > MAX_TURNS {
            return Err(Violation::new(Promise::Progress, "the node spins"));
        }
        let (now, node_id) = (self.clock(), self.node.capacity.node);
        let mut fetched =
            self.node.store.begin(&needs(&requests)).expect("the store is readable").1.unwrap_or_default();
        self.reports.extend(self.backend.take_reports(self.now));
        let renewals = self.backend.renewals(self.now);
        let polls = self.open_polls();

        let mut turn = self.node.state.turn(now);
        let mut asked: Vec<Asked> =
            requests.into_iter().map(|each| ask(&mut turn, each, &mut fetched, self.sabotage)).collect();
        turn.settle(|node| node != node_id);
        for report in &self.reports {
            asked.push(Asked::Report(report.clone(), turn.report(report.clone())));
        }
        turn.renew(&renewals);
        let decided = turn.finish();
        polls.iter().for_each(|poll| self.node.state.close_poll(*poll));

        let faulty = !self.calm && self.tally.turns > 1 && self.dice.percent(1);
        let commit = if faulty && self.dice.percent(50) {
            Commit::Fails
        } else if faulty {
            Commit::ReplyIsLost
        } else {
            Commit::Succeeds
        };
        if commit != Commit::Fails {
            let materials =
                self.node.store.commit(&Batch::new(&decided, &[])).expect("no turn fails by its data");
            self.node.publish(&decided);
            self.checker.observe(&asked, &decided, &materials, now)?;
            for start in &decided.starts {
                self.checker.check_start(start, &self.backend, now)?;
                if commit == Commit::Succeeds {
                    self.backend.begin(
                        start,
                        self.checker.job(&start.job.name),
                        self.now,
                        &mut self.dice,
                        self.calm,
                    );
                }
            }
            (self.tally.runs, self.tally.starts) =
                (decided.head.last_run, self.tally.starts + decided.starts.len() as u64);
        }
        let stops = if faulty {
            self.tally.faults += 1;
            self.reports
                .extend(decided.starts.iter().map(|start| Report::new(start.token, Verdict::Undelivered)));
            self.node.state = self.node.load(now, self.dice.seed());
            Vec::new()
        } else {
            self.reports.clear();
            for token in renewals {
                self.backend.answer_renewal(token, self.node.state.holds(&token), self.now);
            }
            decided.stops
        };
        stops.into_iter().for_each(|token| self.backend.stop(token, self.now, &mut self.dice));
        Ok(())
    }

    fn open_polls(&mut self) -> Vec<PollId> {
        let remote = self.kinds.iter().enumerate().filter(|(_, kind)| **kind == Kind::Remote);
        let jobs: Vec<Name> = remote.map(|(index, _)| format!("j{index}").into()).collect();
        let count = if self.calm { 2 } else { self.dice.pick(&[0, 0, 1, 2]) };
        let polls: Vec<PollId> = (0..count).map(PollId).collect();
        for poll in &polls {
            self.node.state.open_poll(*poll, "worker".into(), &jobs, self.dice.pick(&[1, 3, 50]));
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
        Request::Define(rules) => {
            let checked =
                Definitions::parse(&Sources::text(rules.toml(sabotage))).expect("the rules are valid");
            turn.define(checked.definitions, user);
            Asked::Define(rules)
        }
    }
}
