//! The clock, the callers and the faults, around one node.

mod callers;
mod node;

use node::Node;
use tidegate_core::{Now, Report, Steady};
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
const MAX_TURNS: u64 = 200_000;

pub(crate) struct World {
    dice: Dice,
    now: Micros,
    /// How far the wall clock is from true time.
    wall_error: Micros,
    kinds: Vec<Kind>,
    sabotage: Option<Sabotage>,
    /// Faults have stopped, and all work succeeds.
    calm: bool,
    node: Node,
    backend: Backend,
    checker: Checker,
    /// Results that the node has not committed yet.
    reports: Vec<Report>,
    tally: Tally,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut dice = Dice::new(seed);
        let kinds: Vec<Kind> =
            (0..JOBS).map(|_| dice.pick(&[Kind::Handler, Kind::Command, Kind::Http, Kind::Remote])).collect();
        let (slots, command_slots) = (dice.pick(&[2, 4, 100]), dice.pick(&[1, 3]));
        let node = Node::new(
            &kinds,
            slots,
            command_slots,
            Now { wall: Time(START), steady: Steady(START) },
            &mut dice,
        );
        Self {
            dice,
            now: START,
            wall_error: 0,
            kinds,
            sabotage,
            calm: false,
            node,
            backend: Backend::default(),
            checker: Checker::new(slots as usize, command_slots as usize),
            reports: Vec::new(),
            tally: Tally::default(),
        }
    }

    pub(crate) fn run(mut self) -> Result<Tally, Violation> {
        let rules = Rules::random(&mut self.dice, &self.kinds);
        self.turn(vec![Request::Define(rules)])?;
        let gap = self.dice.pick(&[80 * MILLISECOND, 300 * MILLISECOND]);
        while self.now < START + BUSY_FOR {
            let pause = self.dice.within(0..gap * 2);
            self.pass(pause)?;
            if self.dice.percent(5) {
                self.fault()?;
            }
            let requests = self.random_requests();
            self.turn(requests)?;
        }
        self.settle()?;
        Ok(self.tally)
    }

    /// Once faults stop, every run must finish.
    fn settle(&mut self) -> Result<(), Violation> {
        self.calm = true;
        let rules = Rules::settled(&mut self.dice, &self.kinds);
        self.turn(vec![Request::Define(rules)])?;
        let (deadline, mut pause) = (self.now + MUST_SETTLE_WITHIN, SECOND);
        while let Some(run) = self.checker.unfinished().next() {
            if self.now > deadline {
                let why = self.node.state.why(run, self.clock());
                return Err(Violation::new(Promise::Progress, format!("run {run} never finishes: {why:?}")));
            }
            for request in self.clearing_requests() {
                self.turn(vec![request])?;
            }
            self.pass(pause)?;
            pause += pause / 2;
        }
        self.compare_copies()
    }

    fn clock(&self) -> Now {
        Now { wall: Time(self.now + self.wall_error), steady: Steady(self.now) }
    }

    /// Lets time go by, with a turn only when the node asks for one or some work speaks.
    fn pass(&mut self, duration: Micros) -> Result<(), Violation> {
        let end = self.now + duration;
        loop {
            let oversleep = if self.sabotage == Some(Sabotage::Wake) { 50 * MILLISECOND } else { 0 };
            let wanted = self
                .node
                .state
                .next_turn(self.clock())
                .map(|wait| self.now + wait.as_micros() as Micros + oversleep);
            let unreported = (!self.reports.is_empty()).then_some(self.now);
            let next = [wanted, self.backend.next_event(), unreported]
                .into_iter()
                .flatten()
                .min()
                .unwrap_or(Micros::MAX);
            if next > self.now {
                // Just before it wakes, the node must have been right to sleep.
                self.now = end.min(next - 1);
                let now = self.clock();
                self.checker.check_rest(&mut self.node.state, now)?;
            }
            if next > end {
                self.now = end;
                return Ok(());
            }
            self.now = self.now.max(next);
            self.turn(Vec::new())?;
        }
    }

    fn fault(&mut self) -> Result<(), Violation> {
        self.tally.faults += 1;
        match self.dice.within(0..10) {
            0..4 => {
                self.backend.node_died(self.now);
                self.reports.clear();
                self.now += self.dice.pick(&[MILLISECOND, 300 * MILLISECOND, 4 * SECOND]);
                self.node.restart(self.clock(), &mut self.dice);
                self.checker.node_restarted();
            }
            4..6 => {
                self.now += self.dice.within(SECOND..5 * SECOND);
                self.node.state.resume_listening(Steady(self.now));
            }
            6..8 => {
                // Hours forward would only bury the checker in missed ticks.
                let hours_back = if self.wall_error > -3600 * SECOND { -5 * 3600 * SECOND } else { 0 };
                self.wall_error += self.dice.pick(&[-7 * SECOND, 9 * SECOND, 9 * SECOND, hours_back]);
                self.checker.clock_was_set();
            }
            _ => self.compare_copies()?,
        }
        Ok(())
    }

    fn compare_copies(&mut self) -> Result<(), Violation> {
        let (runs, gates) = (self.checker.all_runs(), self.checker.gate_names());
        self.node.compare_copies(&runs, &gates, self.clock())
    }
}
