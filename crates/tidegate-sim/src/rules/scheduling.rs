//! Random definitions with every scheduling rule, over random gates.

use std::collections::BTreeMap;

use super::{Gate, lines};
use crate::dice::Dice;
use crate::{Micros, SECOND, Sabotage};

pub(crate) const JOBS: usize = 7;
/// The last two may have steps, and the last may have the other as one.
const FIRST_PARENT: usize = 5;
pub(crate) const USERS: [&str; 2] = ["ann", "ops"];

/// On for the first `on` seconds of every `every`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Calendar {
    every: Micros,
    on: Micros,
}

const CALENDARS: [Calendar; 2] = [Calendar { every: 4, on: 1 }, Calendar { every: 6, on: 3 }];

pub(crate) fn is_on(calendar: usize, wall: Micros) -> bool {
    wall / SECOND % CALENDARS[calendar].every < CALENDARS[calendar].on
}

#[derive(Debug, Clone)]
pub(crate) struct Timed {
    pub(crate) gate: Gate,
    pub(crate) blackout: Option<usize>,
    /// A calendar, and the concurrency during it.
    pub(crate) shift: Option<(usize, usize)>,
}

impl Timed {
    pub(crate) fn concurrency(&self, wall: Micros) -> Option<usize> {
        self.shift
            .filter(|(calendar, _)| is_on(*calendar, wall))
            .map(|(_, limit)| limit)
            .or(self.gate.concurrency)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub(crate) job: usize,
    pub(crate) after: Vec<usize>,
    pub(crate) when: &'static str,
}

#[derive(Debug, Clone)]
pub(crate) struct Job {
    /// Its own first.
    pub(crate) gates: Vec<String>,
    pub(crate) is_remote: bool,
    pub(crate) is_async: bool,
    pub(crate) steps: Vec<Step>,
    attempts: u32,
    has_timeout: bool,
    has_schedule: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Assignment {
    jobs: Vec<usize>,
    not_ops: bool,
    /// A label.
    pub(crate) nodes: Option<&'static str>,
    pub(crate) exclusive: bool,
    slots: u32,
    /// A calendar, and the slots during it.
    shift: Option<(usize, u32)>,
    pub(crate) awaiting: Option<usize>,
}

impl Assignment {
    pub(crate) fn matches(&self, job: usize, user: &str) -> bool {
        self.jobs.contains(&job) && !(self.not_ops && user == "ops")
    }

    pub(crate) fn slots(&self, wall: Micros) -> u32 {
        self.shift.filter(|(calendar, _)| is_on(*calendar, wall)).map_or(self.slots, |(_, slots)| slots)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub(crate) gates: BTreeMap<String, Timed>,
    pub(crate) jobs: Vec<Job>,
    /// Jobs, and whether it is by key.
    pub(crate) exclusions: Vec<(Vec<usize>, bool)>,
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) starvation_after: Option<Micros>,
    has_calendars: bool,
}

fn names(jobs: &[usize]) -> String {
    format!("{:?}", jobs.iter().map(|job| format!("j{job}")).collect::<Vec<_>>())
}

impl Rules {
    /// Under these every run has somewhere and some time to run, unless they deadlock.
    pub(crate) fn random(dice: &mut Dice, nodes: usize) -> Self {
        // A calendar that goes on or off wakes everything, which would hide a lost wake-up.
        let has_calendars = dice.percent(50);
        let chance = |percent| if has_calendars { percent } else { 0 };
        let mut rules =
            Self { has_calendars, starvation_after: dice.maybe(30, &[SECOND]), ..Self::default() };
        for name in
            (0..JOBS).map(|job| format!("job/j{job}")).chain((0..2).map(|gate| format!("gate/g{gate}")))
        {
            let mut gate = Gate::random(dice, if name.starts_with("job") { 10 } else { 30 });
            (gate.concurrency, gate.cost_rate) = (gate.concurrency.map(|limit| limit.max(1)), None);
            let shift = dice.maybe(chance(20), &[(0, 0), (0, 4), (1, 0), (1, 1)]);
            rules.gates.insert(name, Timed { gate, blackout: dice.maybe(chance(15), &[0, 1]), shift });
        }
        for index in 0..JOBS {
            let count =
                if index >= FIRST_PARENT && dice.percent(70) { dice.within(1..5) as usize } else { 0 };
            let step = |at: usize| {
                let after: Vec<usize> = (0..at).filter(|_| dice.percent(50)).collect();
                let when = dice.pick(&["succeeded", "succeeded", "failed", "always"]);
                Step {
                    job: dice.below(index),
                    when: if after.is_empty() { "succeeded" } else { when },
                    after,
                }
            };
            let steps: Vec<Step> = (0..count).map(step).collect();
            let shared = (0..2).filter(|_| dice.percent(25)).map(|gate| format!("gate/g{gate}"));
            rules.jobs.push(Job {
                gates: std::iter::once(format!("job/j{index}")).chain(shared).collect(),
                is_remote: steps.is_empty() && dice.percent(20),
                is_async: steps.is_empty() && dice.percent(30),
                steps,
                attempts: dice.pick(&[1, 3]),
                has_timeout: dice.percent(25),
                has_schedule: dice.percent(15),
            });
        }
        for _ in 0..dice.below(4) {
            let jobs: Vec<usize> = (0..JOBS).filter(|_| dice.percent(35)).collect();
            rules.exclusions.extend((jobs.len() > 1).then(|| (jobs, dice.percent(40))));
        }
        for _ in 0..dice.below(3) {
            rules.assignments.push(Assignment {
                jobs: (0..JOBS).filter(|job| *job == 0 || dice.percent(35)).collect(),
                not_ops: dice.percent(40),
                nodes: dice.maybe(if nodes > 1 { 70 } else { 0 }, &["big"]),
                exclusive: dice.percent(50),
                slots: dice.pick(&[1, 2, 9]),
                shift: dice.maybe(chance(50), &[(0, 0), (0, 5)]),
                awaiting: dice.maybe(40, &[1, 3]),
            });
        }
        rules
    }

    pub(crate) fn without_schedules(mut self) -> Self {
        self.jobs.iter_mut().for_each(|job| job.has_schedule = false);
        self
    }

    pub(crate) fn toml(&self, sabotage: Option<Sabotage>) -> String {
        let mut text =
            lines([("starvation_after", self.starvation_after.map(|after| format!("'{after}us'")))]);
        for (index, Calendar { every, on }) in CALENDARS.iter().enumerate().filter(|_| self.has_calendars) {
            text += &format!("[calendar.c{index}]\ncron = '*/{every} * * * * *'\nduration = '{on}s'\n");
        }
        for (name, Timed { gate, blackout, shift }) in &self.gates {
            text += &format!("[{}]\n{}", name.replace('/', "."), gate.toml(None));
            text += &lines([
                (
                    "blackout",
                    blackout.filter(|_| sabotage != Some(Sabotage::Blackout)).map(|at| format!("'c{at}'")),
                ),
                (
                    "shift",
                    shift.map(|(at, limit)| format!("[{{ during = 'c{at}', concurrency = {limit} }}]")),
                ),
            ]);
            text.extend(
                name.strip_prefix("job/j")
                    .map(|job| self.jobs[job.parse::<usize>().expect("a number")].toml()),
            );
        }
        for (index, (jobs, by_key)) in self.exclusions.iter().enumerate() {
            if sabotage != Some(Sabotage::Exclusion) {
                text += &format!("[exclusion.e{index}]\njobs = {}\nby_key = {by_key}\n", names(jobs));
            }
        }
        for (index, each) in
            self.assignments.iter().enumerate().filter(|_| sabotage != Some(Sabotage::Assignment))
        {
            let not = if each.not_ops { ", not = { users = ['ops'] }" } else { "" };
            text += &format!("[assignment.a{index}]\nmatch = {{ jobs = {}{not} }}\n", names(&each.jobs));
            text += &lines([
                ("nodes", each.nodes.map(|label| format!("'{label}'"))),
                ("exclusive", Some(each.exclusive.to_string())),
                ("slots", Some(each.slots.to_string())),
                ("awaiting", each.awaiting.map(|limit| limit.to_string())),
                ("shift", each.shift.map(|(at, slots)| format!("[{{ during = 'c{at}', slots = {slots} }}]"))),
            ]);
        }
        text
    }
}

impl Job {
    fn toml(&self) -> String {
        let step = |(at, Step { job, after, when }): (usize, &Step)| {
            let after: Vec<String> = after.iter().map(|before| format!("s{before}")).collect();
            format!("{{ name = 's{at}', job = 'j{job}', after = {after:?}, when = '{when}' }}")
        };
        let steps: Vec<String> = self.steps.iter().enumerate().map(step).collect();
        let shared: Vec<&str> = self.gates[1..].iter().map(|gate| &gate["gate/".len()..]).collect();
        lines([
            match (steps.is_empty(), self.is_remote) {
                (false, _) => ("steps", Some(format!("[{}]", steps.join(", ")))),
                (_, true) => ("worker", Some("true".into())),
                _ => ("command", Some("['true']".into())),
            },
            ("gates", Some(format!("{shared:?}"))),
            ("async", Some(self.is_async.to_string())),
            ("attempts", Some(self.attempts.to_string())),
            ("backoff", Some("'100ms'".into())),
            ("linger", self.is_async.then(|| "'300ms'".into())),
            ("timeout", (self.has_timeout || self.is_async).then(|| "'3s'".into())),
            ("schedule", self.has_schedule.then(|| "{ every = '1500ms', deadline = '1s' }".into())),
        ])
    }
}
