//! The clock, the callers and the faults, around one node or three.

mod callers;
mod faults;
mod node;
mod requests;
pub(crate) mod scheduling;

use node::{Node, Shared};
use tidegate_core::{Now, Steady};
use tidegate_defs::Time;

use self::callers::Request;
use crate::backend::Backend;
use crate::checker::{Checker, Promise, Violation};
use crate::dice::Dice;
use crate::rules::{JOBS, Kind, Rules};
use crate::{MILLISECOND, Micros, SECOND, Sabotage, Tally};

const START: Micros = 1_900_000_000 * SECOND;
const BUSY_FOR: Micros = 15 * SECOND;
/// Far longer than the slowest rules need for the largest backlog.
const MUST_SETTLE_WITHIN: Micros = 7 * 3600 * SECOND;
const MAX_TURNS: u64 = 20_000;
/// How often nodes look for silent ones, while there are any.
const HEARTBEAT: Micros = 300 * MILLISECOND;

pub(crate) struct World {
    dice: Dice,
    now: Micros,
    /// How far the wall clock is from true time.
    wall_error: Micros,
    kinds: Vec<Kind>,
    routes: usize,
    /// A refusal would mean that capacity is lost.
    expects_admission: bool,
    sabotage: Option<Sabotage>,
    /// Faults have stopped, and all work succeeds.
    calm: bool,
    nodes: Vec<Node>,
    shared: Shared,
    /// The database has failed over, and no turn has noticed yet.
    has_failed_over: bool,
    backend: Backend,
    checker: Checker,
    tally: Tally,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut dice = Dice::new(seed);
        let kinds: Vec<Kind> =
            (0..JOBS).map(|_| dice.pick(&[Kind::Handler, Kind::Command, Kind::Http, Kind::Remote])).collect();
        let (slots, command_slots) = (dice.pick(&[2, 4, 100]), dice.pick(&[1, 3]));
        let (count, now) = (
            if sabotage.is_some() { 1 } else { dice.pick(&[1, 3]) },
            Now { wall: Time(START), steady: Steady(START) },
        );
        let nodes: Vec<Node> = (0..count)
            .map(|index| Node::new(index, count, &kinds, (slots, command_slots), now, &mut dice))
            .collect();
        Self {
            routes: dice.pick(&[0, 2]),
            expects_admission: false,
            dice,
            now: START,
            wall_error: 0,
            kinds,
            sabotage,
            calm: false,
            shared: Shared::new(&nodes[0], now),
            checker: Checker::new(nodes.iter().map(|node| node.capacity.clone()).collect()),
            nodes,
            has_failed_over: false,
            backend: Backend::default(),
            tally: Tally::default(),
        }
    }

    pub(crate) fn run(mut self) -> Result<Tally, Violation> {
        let rules = Rules::random(&mut self.dice, &self.kinds, self.routes);
        self.ask(vec![Request::Define(rules)])?;
        let gap = self.dice.pick(&[80 * MILLISECOND, 300 * MILLISECOND]);
        while self.now < START + BUSY_FOR {
            let pause = self.dice.within(0..gap * 2);
            self.pass(pause)?;
            if self.dice.percent(6) {
                self.fault()?;
            }
            let requests = self.random_requests();
            self.ask(requests)?;
            self.random_traffic()?;
        }
        self.settle()?;
        Ok(self.tally)
    }

    /// Once faults stop, every run must finish.
    fn settle(&mut self) -> Result<(), Violation> {
        self.calm = true;
        self.pass(faults::LONGEST_ABSENCE)?;
        let rules = Rules::settled(&mut self.dice, &self.kinds, self.routes);
        self.ask(vec![Request::Define(rules)])?;
        let (deadline, mut pause) = (self.now + MUST_SETTLE_WITHIN, SECOND);
        while let Some(run) = self.checker.unfinished().next() {
            if self.now > deadline {
                let now = self.clock();
                let why = self.nodes[0].state.why(run, now);
                return Err(Violation::new(Promise::Progress, format!("run {run} never finishes: {why:?}")));
            }
            for request in self.clearing_requests() {
                self.ask(vec![request])?;
            }
            self.pass(pause)?;
            pause += pause / 2;
        }
        self.check_capacity()?;
        self.compare_copies()
    }

    fn clock(&self) -> Now {
        Now { wall: Time(self.now + self.wall_error), steady: Steady(self.now) }
    }

    fn reachable(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|index| self.nodes[*index].absence.is_none()).collect()
    }

    /// Sends requests to any node that is there.
    fn ask(&mut self, requests: Vec<Request>) -> Result<(), Violation> {
        let reachable = self.reachable();
        if reachable.is_empty() {
            return Ok(());
        }
        let index = self.dice.pick(&reachable);
        self.turn(index, requests)
    }

    /// Lets time go by, with a turn only when a node asks for one or some work speaks.
    fn pass(&mut self, duration: Micros) -> Result<(), Violation> {
        let end = self.now + duration;
        loop {
            self.bring_back();
            let reachable = self.reachable();
            let wanted: Vec<(Micros, usize)> =
                reachable.iter().filter_map(|index| Some((self.next_turn_of(*index)?, *index))).collect();
            (0..self.nodes.len()).try_for_each(|index| self.tend_requests(index))?;
            let has_news = reachable.iter().any(|index| self.nodes[*index].guard.has_news());
            let returns = self.nodes.iter().filter_map(|node| Some(node.absence?.until));
            let returns = returns.chain(self.next_request_event()).chain(has_news.then_some(self.now));
            let next = wanted.iter().map(|(at, _)| *at).chain(returns).min().unwrap_or(Micros::MAX);
            if let Some(index) = reachable.first().filter(|_| next > self.now) {
                // Just before one wakes, they must all have been right to sleep.
                self.now = end.min(next - 1);
                let now = self.clock();
                self.checker.check_rest(&mut self.nodes[*index].state, &reachable, now)?;
            }
            self.beat_until(end.min(next));
            if next > end {
                self.now = end;
                return Ok(());
            }
            self.now = self.now.max(next);
            let due: Vec<usize> =
                wanted.into_iter().filter(|(at, _)| *at <= self.now).map(|(_, index)| index).collect();
            if !due.is_empty() {
                let index = self.dice.pick(&due);
                self.turn(index, Vec::new())?;
            }
        }
    }

    fn beat_until(&mut self, end: Micros) {
        if self.routes > 0 && self.nodes.len() > 1 {
            self.nodes.iter_mut().filter(|node| node.absence.is_none()).for_each(|node| node.beat_until(end));
        }
    }

    fn next_turn_of(&mut self, index: usize) -> Option<Micros> {
        self.catch_up(index);
        let node = &self.nodes[index];
        let oversleep = if self.sabotage == Some(Sabotage::Wake) { 50 * MILLISECOND } else { 0 };
        let wanted =
            node.state.next_turn(self.clock()).map(|wait| self.now + wait.as_micros() as Micros + oversleep);
        let has_duties = !node.reports.is_empty() || node.must_declare || node.state.must_declare();
        let heartbeat =
            self.nodes.iter().any(|node| node.absence.is_some()).then_some(node.last_turn + HEARTBEAT);
        [wanted, self.backend.next_event(index), has_duties.then_some(self.now), heartbeat]
            .into_iter()
            .flatten()
            .min()
    }

    fn catch_up(&mut self, index: usize) {
        if self.nodes[index].absence.is_some() {
            return;
        }
        let others =
            self.nodes.iter().enumerate().filter(|(other, node)| *other != index && node.absence.is_none());
        let peers = others
            .map(|(_, node)| tidegate_core::Peer { capacity: node.capacity.clone(), ..Default::default() })
            .collect();
        let (now, node) = (self.clock(), &mut self.nodes[index]);
        node.follow(&self.shared);
        node.confer(self.checker.rules(), now);
        node.state.set_peers(peers);
        node.state
            .take_stops()
            .into_iter()
            .for_each(|(token, _)| self.backend.stop(token, self.now, &mut self.dice));
    }

    fn compare_copies(&mut self) -> Result<(), Violation> {
        let (runs, gates, now) = (self.checker.all_runs(), self.checker.gate_names(), self.clock());
        self.reachable().into_iter().try_for_each(|index| {
            self.catch_up(index);
            self.shared.compare_copies(&self.nodes[index], &runs, &gates, now)
        })
    }
}
