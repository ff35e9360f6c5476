//! A history under the scheduling rules: its work, its remote systems, its operators and its kills.

use std::collections::BTreeMap;

use tidegate_core::{
    Action, Now, Peer, PollId, ReasonCode, Report, RunId, Start, Steady, Submission, Token, Verdict,
};
use tidegate_defs::{Definitions, Name, Sources, Time};
use tidegate_store::{Batch, Needs, Store};

use super::START;
use super::node::{Node, Shared};
use crate::checker::scheduling::Checker;
use crate::checker::{Promise, Violation};
use crate::dice::Dice;
use crate::rules::scheduling::{JOBS, Rules, USERS};
use crate::{MILLISECOND, Micros, SECOND, Sabotage, Tally};

const BUSY_FOR: Micros = 12 * SECOND;
const MUST_SETTLE_WITHIN: Micros = 1500 * SECOND;
const MAX_TURNS: u64 = 60_000;
/// Longer than a run that gave way takes to look again, or one node leaves a slot to another.
const PATIENCE: Micros = 2500 * MILLISECOND;

#[derive(Clone)]
enum Input {
    Act(Action, Vec<RunId>),
    Submit(Submission, &'static str),
    Switch(String, &'static str),
    Define(Box<Rules>),
    Report(Token, Verdict),
    Callback(Token, Verdict),
}

pub(crate) struct World {
    dice: Dice,
    now: Micros,
    sabotage: Option<Sabotage>,
    nodes: Vec<Node>,
    shared: Shared,
    checker: Checker,
    /// What will come, when, to which node, and whether it dies with that node.
    coming: Vec<(Micros, usize, bool, Input)>,
    /// The callbacks that have been taken.
    accepted: Vec<(Token, Verdict)>,
    /// Since when the first node has had no reason against each run.
    unexplained: BTreeMap<RunId, Micros>,
    is_calm: bool,
    tally: Tally,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let (mut dice, now) = (Dice::new(seed), Now { wall: Time(START), steady: Steady(START) });
        let (count, slots) = (dice.pick(&[1, 3]), dice.pick(&[2, 4, 30]));
        let nodes: Vec<Node> =
            (0..count).map(|index| Node::new(index, count, &[], (slots, slots), now, &mut dice)).collect();
        let mut checker = Checker::default();
        checker.nodes = nodes.iter().map(|node| node.capacity.clone()).collect();
        let (coming, accepted, unexplained, tally) = Default::default();
        let shared = Shared::new(&nodes[0], now);
        Self {
            dice,
            now: START,
            sabotage,
            nodes,
            shared,
            checker,
            coming,
            accepted,
            unexplained,
            is_calm: false,
            tally,
        }
    }

    pub(crate) fn run(mut self) -> Result<Tally, Violation> {
        let (rules, redefines) = (self.random_rules(), self.dice.percent(25));
        self.ask(Input::Define(rules))?;
        let mut from_earlier_rules = Vec::new();
        while self.now < START + BUSY_FOR {
            let pause = self.dice.within(0..200 * MILLISECOND);
            self.pass(pause)?;
            if self.dice.percent(3) {
                self.kill()?;
            } else if redefines && self.dice.percent(3) {
                let rules = self.random_rules();
                self.ask(Input::Define(rules))?;
                from_earlier_rules = self.checker.all_runs();
            }
            let input = self.random_input();
            self.ask(input)?;
        }
        // The check for deadlocks is of one set of definitions, not of two together.
        self.ask(Input::Act(Action::Cancel, from_earlier_rules))?;
        self.settle()?;
        Ok(Tally { runs: self.checker.all_runs().len() as u64, ..self.tally })
    }

    /// Under the same rules, and with nobody cancelling, every run must finish.
    fn settle(&mut self) -> Result<(), Violation> {
        self.is_calm = true;
        self.ask(Input::Define(Box::new(self.checker.rules.clone().without_schedules())))?;
        let (deadline, gates) =
            (self.now + MUST_SETTLE_WITHIN, self.checker.rules.gates.keys().cloned().collect::<Vec<_>>());
        while !self.checker.unfinished().is_empty() {
            if self.now > deadline {
                let (now, left) = (self.clock(), self.checker.unfinished());
                let mut why = |run: &RunId| {
                    let reasons = self.nodes[0].state.why(*run, now);
                    format!("\n{run}: {:?}", reasons.iter().map(|reason| &reason.message).collect::<Vec<_>>())
                };
                let reasons: String = left.iter().take(40).map(&mut why).collect();
                return Err(Violation::new(Promise::Progress, format!("runs never finish: {reasons}")));
            }
            let is_shut = |gate: &&String| {
                let used = self.nodes[0].state.gate_use(&gate.parse().expect("a target")).unwrap_or_default();
                used.pause.is_some() || used.blocked.is_some() || used.blocked_keys > 0
            };
            let resumes: Vec<_> =
                gates.iter().filter(is_shut).map(|gate| Input::Switch(gate.clone(), "resume")).collect();
            resumes.into_iter().try_for_each(|input| self.ask(input))?;
            self.ask(Input::Act(Action::Release, self.checker.unfinished()))?;
            self.ask(Input::Act(Action::Discard, self.checker.all_runs()))?;
            self.pass(4 * SECOND)?;
        }
        self.compare_copies()
    }

    fn clock(&self) -> Now {
        Now { wall: Time(self.now), steady: Steady(self.now) }
    }

    fn random_rules(&mut self) -> Box<Rules> {
        loop {
            let rules = Rules::random(&mut self.dice, self.nodes.len());
            match Definitions::parse(&Sources::text(rules.toml(None))) {
                Ok(_) => return Box::new(rules),
                Err(found) => assert!(
                    found.0.iter().all(|each| each.warning || each.cause.contains("deadlock")),
                    "{found}"
                ),
            }
        }
    }

    fn random_input(&mut self) -> Input {
        let (runs, dice) = (self.checker.all_runs(), &mut self.dice);
        let gates: Vec<String> = self.checker.rules.gates.keys().cloned().collect();
        match dice.within(0..100) {
            0..15 if !runs.is_empty() => {
                let action =
                    dice.pick(&[Action::Cancel, Action::Hold, Action::Hold, Action::Release, Action::Replay]);
                // Releasing a finished run would vouch that its work has stopped.
                let runs = if action == Action::Release { self.checker.unfinished() } else { runs };
                let recent = &runs[runs.len().saturating_sub(20)..];
                Input::Act(action, (0..3.min(recent.len())).map(|_| dice.pick(recent)).collect())
            }
            15..30 => Input::Switch(
                dice.pick(&gates),
                dice.pick(&[
                    "pause", "stop", "force", "resume", "resume", "resume", "resume", "resume", "resume",
                ]),
            ),
            _ => {
                let submission = Submission {
                    job: format!("j{}", dice.below(JOBS)).into(),
                    key: dice.maybe(70, &["a", "b", "c"]).map(Into::into),
                    priority: dice.maybe(40, &[0, 9]),
                    ..Submission::default()
                };
                Input::Submit(submission, dice.pick(&USERS))
            }
        }
    }

    /// One node or all. What they had handed over goes on.
    fn kill(&mut self) -> Result<(), Violation> {
        self.compare_copies()?;
        let (victim, now) = (self.dice.below(self.nodes.len() + 1), self.clock());
        for index in (0..self.nodes.len())
            .filter(|index| victim == *index || victim == self.nodes.len())
            .collect::<Vec<_>>()
        {
            self.coming.retain(|(_, node, dies, _)| !(*dies && *node == index));
            self.nodes[index].restart(&mut self.shared, now, &mut self.dice);
            self.tally.faults += 1;
            self.turn(index, None)?;
        }
        Ok(())
    }

    fn compare_copies(&mut self) -> Result<(), Violation> {
        let (runs, now) = (self.checker.all_runs(), self.clock());
        let gates: Vec<String> = self.checker.rules.gates.keys().cloned().collect();
        self.catch_up();
        self.nodes.iter().try_for_each(|node| self.shared.compare_copies(node, &runs, &gates, now))
    }

    fn ask(&mut self, input: Input) -> Result<(), Violation> {
        let index = self.dice.below(self.nodes.len());
        self.turn(index, Some(input))
    }

    fn catch_up(&mut self) {
        let peers: Vec<Peer> = self
            .nodes
            .iter()
            .map(|node| Peer { capacity: node.capacity.clone(), ..Peer::default() })
            .collect();
        for node in &mut self.nodes {
            node.follow(&self.shared);
            node.state
                .set_peers(peers.iter().filter(|peer| peer.capacity != node.capacity).cloned().collect());
            for (token, _) in node.state.take_stops() {
                stop(&mut self.coming, token, self.now);
            }
        }
    }

    fn pass(&mut self, duration: Micros) -> Result<(), Violation> {
        let end = self.now + duration;
        loop {
            self.catch_up();
            let (clock, now) = (self.clock(), self.now);
            let waits = self
                .nodes
                .iter()
                .enumerate()
                .filter_map(|(index, node)| Some((node.state.next_turn(clock)?, index)));
            let wanted = waits.map(|(wait, index)| (now + wait.as_micros() as Micros, index, None));
            let inputs =
                self.coming.iter().enumerate().map(|(place, (at, index, ..))| (*at, *index, Some(place)));
            let next = wanted.chain(inputs).min();
            if next.is_none_or(|(at, ..)| at > now) {
                self.check_rest()?;
            }
            let Some((at, index, place)) = next.filter(|(at, ..)| *at <= end) else {
                self.now = end;
                return Ok(());
            };
            self.now = now.max(at);
            let input = place.map(|place| self.coming.swap_remove(place).3);
            // As a node on a shared store does, so that its shortcut is checked too.
            let clock = self.clock();
            let worker_calls = self.dice.percent(10);
            if input.is_some() || worker_calls || self.nodes[index].state.wants_turn(clock) {
                self.turn(index, input)?;
            }
        }
    }

    /// A run with no reason against it must soon start.
    fn check_rest(&mut self) -> Result<(), Violation> {
        let (now, mut unexplained) = (self.clock(), BTreeMap::new());
        for run in self.checker.unfinished().into_iter().take(12) {
            let state = &mut self.nodes[0].state;
            if state.why(run, now).iter().any(|reason| reason.code == ReasonCode::Queued) {
                let since = self.unexplained.get(&run).copied().unwrap_or(self.now);
                if self.now - since > PATIENCE {
                    return Err(Violation::new(
                        Promise::Wake,
                        format!("run {run} could start: {:?}", state.live(run)),
                    ));
                }
                unexplained.insert(run, since);
            }
        }
        self.unexplained = unexplained;
        Ok(())
    }

    fn turn(&mut self, index: usize, input: Option<Input>) -> Result<(), Violation> {
        self.tally.turns += 1;
        if self.tally.turns > MAX_TURNS {
            return Err(Violation::new(Promise::Progress, "the nodes spin"));
        }
        self.catch_up();
        let (now, has_worker) = (self.clock(), self.dice.percent(50));
        let (own, state) = (self.nodes[index].capacity.node, &mut self.nodes[index].state);
        let finished = if let Some(Input::Act(_, runs)) = &input { runs.clone() } else { Vec::new() };
        let needs = Needs { finished, openings: state.unopened(), ..Needs::default() };
        let fetched = self.shared.store.begin(&needs).expect("the store is readable").1.unwrap_or_default();
        let remote = (0..self.checker.rules.jobs.len()).filter(|job| self.checker.rules.jobs[*job].is_remote);
        let remote: Vec<Name> = remote.map(|job| format!("j{job}").into()).collect();
        state.at(now);
        state.open_poll(PollId(0), "worker".into(), &remote, if has_worker || self.is_calm { 3 } else { 0 });
        let (mut turn, user, mut redefined) = (state.turn(now), &Name::const_new("user"), None);
        if !matches!(input, Some(Input::Act(..))) {
            turn.open_graphs(fetched.openings);
        }
        match input {
            Some(Input::Act(action, runs)) => drop(turn.act(action, &runs, &[], fetched.finished, user)),
            Some(Input::Submit(submission, user)) => {
                let prepared = submission.prepare(turn.state().definitions()).expect("it fits its job");
                drop(turn.submit(vec![prepared], &user.into(), &mut Default::default()));
            }
            Some(Input::Switch(gate, what)) => {
                let target = &gate.parse().expect("a target");
                let done = match what {
                    "pause" => turn.pause(target, user),
                    "resume" => turn.resume(target, user),
                    _ => turn.stop(target, what == "force", user),
                };
                done.expect("it is defined");
            }
            Some(Input::Define(rules)) => {
                let checked = Definitions::parse(&Sources::text(rules.toml(self.sabotage)));
                turn.define(checked.expect("they were checked").definitions, user);
                redefined = Some(*rules);
            }
            Some(Input::Report(token, verdict)) => drop(turn.report(Report::new(token, verdict))),
            Some(Input::Callback(token, verdict)) => {
                let is_taken = turn.call_back(Report::new(token, verdict)).expect("the token is genuine");
                // A success counts again only for a run that was cancelled and replayed meanwhile.
                if is_taken && self.accepted.contains(&(token, verdict)) && verdict != Verdict::Succeeded {
                    return Err(Violation::new(Promise::OneEnd, format!("{token:?} called back twice")));
                }
                self.accepted.extend(is_taken.then_some((token, verdict)));
            }
            None => {}
        }
        turn.settle(|other| Node::is_predecessor(own, other));
        let decided = turn.finish();
        state.close_poll(PollId(0));
        self.shared.store.commit(&Batch::new(&decided, &[])).expect("no turn fails by its data");
        self.shared.publish(&decided);
        self.shared.fold_at_times(&decided);
        self.nodes[index].applied = self.shared.journal.len();
        self.checker.observe(&decided.facts, redefined, now)?;
        decided.starts.iter().for_each(|start| self.begin(start, index));
        decided.stops.iter().for_each(|(token, _)| stop(&mut self.coming, *token, self.now));
        Ok(())
    }

    /// A remote system may call back before its hand-over has ended, several times, or never.
    fn begin(&mut self, Start { token, job, poll, .. }: &Start, index: usize) {
        self.tally.starts += 1;
        let (dice, is_calm) = (&mut self.dice, self.is_calm);
        let verdict =
            |dice: &mut Dice| dice.maybe(if is_calm { 0 } else { 25 }, &[Verdict::Retry, Verdict::Failed]);
        let usual = if job.terms.is_async { Verdict::Awaiting } else { Verdict::Succeeded };
        let report = Input::Report(*token, verdict(dice).unwrap_or(usual));
        self.coming.push((self.now + dice.within(1..500 * MILLISECOND), index, poll.is_none(), report));
        let callback = Input::Callback(*token, verdict(dice).unwrap_or(Verdict::Succeeded));
        for _ in 0..if job.terms.is_async { dice.pick(&[0, 1, 1, 1, 2, 3]) } else { 0 } {
            let at = self.now + dice.within(1..1500 * MILLISECOND);
            self.coming.push((at, dice.below(self.nodes.len()), false, callback.clone()));
        }
    }
}

fn stop(coming: &mut [(Micros, usize, bool, Input)], token: Token, now: Micros) {
    for (at, _, _, input) in coming {
        if let Input::Report(running, verdict) = input
            && *running == token
        {
            (*at, *verdict) = ((*at).min(now + 50 * MILLISECOND), Verdict::Stopped);
        }
    }
}
