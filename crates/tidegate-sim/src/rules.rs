//! Random definitions. The checker reads these, and the node reads their TOML.

pub(crate) mod scheduling;

use std::collections::BTreeMap;

use crate::dice::Dice;
use crate::{MILLISECOND, Micros, SECOND, Sabotage};

pub(crate) const JOBS: usize = 5;
pub(crate) const SHARED_GATES: usize = 2;
pub(crate) const MAX_COST: u32 = 4;
pub(crate) const LEASE: Micros = 3 * SECOND;
pub(crate) const SAMPLES: usize = 4;
pub(crate) const LONGEST_REQUEST: Micros = 800 * MILLISECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Breaker {
    pub(crate) by_failures: bool,
    pub(crate) average_time: Option<Micros>,
    pub(crate) reopen_after: Option<Micros>,
}

impl Breaker {
    fn random(dice: &mut Dice) -> Self {
        let by_failures = dice.percent(80);
        let average_time = dice.maybe(if by_failures { 40 } else { 100 }, &[900 * MILLISECOND]);
        Self { by_failures, average_time, reopen_after: dice.maybe(90, &[300 * MILLISECOND, 2 * SECOND]) }
    }

    fn toml(self) -> String {
        let time = self.average_time.map(|time| format!("average_time = '{time}us', ")).unwrap_or_default();
        let rate = if self.by_failures { "failure_rate = 0.6, " } else { "" };
        let after = self.reopen_after.map_or("manual".into(), |after| format!("{after}us"));
        format!("{{ {time}{rate}samples = {SAMPLES}, min_samples = 3, reopen_after = '{after}' }}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Handler,
    Command,
    Http,
    Remote,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Gate {
    pub(crate) concurrency: Option<usize>,
    pub(crate) key_concurrency: Option<usize>,
    /// Each for one second.
    pub(crate) rate: Option<u32>,
    pub(crate) key_rate: Option<u32>,
    pub(crate) cost_rate: Option<u32>,
    pub(crate) burst: Option<u32>,
    pub(crate) ordered: bool,
    pub(crate) continues: bool,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) key_max_waiting: Option<usize>,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) key_breaker: Option<Breaker>,
    pub(crate) reopens_when_empty: bool,
    /// The node gets these keys in a policy, over others in the definitions.
    pub(crate) is_policy: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub(crate) kind: Kind,
    /// Its own first, written like `job/j0` and `gate/g1`.
    pub(crate) gates: Vec<String>,
    pub(crate) attempts: u32,
    pub(crate) timeout: Option<Micros>,
    pub(crate) linger: Micros,
    pub(crate) expires: Option<Micros>,
    pub(crate) defers_gate: bool,
    /// `missed` and `overlap` of a schedule that ticks every two seconds.
    pub(crate) schedule: Option<(&'static str, &'static str)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub(crate) gates: BTreeMap<String, Gate>,
    pub(crate) jobs: BTreeMap<String, Job>,
    /// Each with its gates, its own first.
    pub(crate) routes: BTreeMap<String, Vec<String>>,
    pub(crate) version: u64,
}

impl Gate {
    fn random(dice: &mut Dice, chance: i64) -> Self {
        Self {
            concurrency: dice.maybe(chance * 2, &[0, 1, 1, 1, 2, 2, 2, 3, 3, 5]),
            key_concurrency: dice.maybe(chance, &[1, 1, 2]),
            rate: dice.maybe(chance, &[3, 10, 40]),
            key_rate: dice.maybe(chance / 2, &[2, 7]),
            cost_rate: dice.maybe(chance / 2, &[9, 50]),
            burst: dice.maybe(40, &[2, 6]),
            ordered: dice.percent(chance),
            continues: dice.percent(30),
            max_waiting: dice.maybe(chance / 2, &[5, 20]),
            key_max_waiting: dice.maybe(chance / 3, &[3, 8]),
            breaker: dice.percent(chance).then(|| Breaker::random(dice)),
            key_breaker: dice.percent(chance / 3).then(|| Breaker::random(dice)),
            reopens_when_empty: dice.percent(chance / 3),
            is_policy: dice.percent(15),
        }
    }

    pub(crate) fn toml(&self, sabotage: Option<Sabotage>) -> String {
        let is = |kind| sabotage == Some(kind);
        let count = |limit: Option<usize>| {
            limit.map(|limit| (limit + usize::from(is(Sabotage::Concurrency))).to_string())
        };
        let rate =
            |rate: Option<u32>| rate.map(|rate| format!("'{}/s'", rate << u32::from(is(Sabotage::Rate))));
        let unordered = self.ordered && is(Sabotage::Order);
        lines([
            ("concurrency", count(self.concurrency).or(Some("'unlimited'".into()))),
            ("breaker", self.breaker.filter(|_| !is(Sabotage::Breaker)).map(Breaker::toml)),
            ("key_breaker", self.key_breaker.map(Breaker::toml)),
            ("reopen_at", self.reopens_when_empty.then(|| "0".into())),
            ("key_concurrency", count(if unordered { Some(1) } else { self.key_concurrency })),
            ("rate", rate(self.rate)),
            ("key_rate", rate(self.key_rate)),
            ("cost_rate", rate(self.cost_rate)),
            ("burst", self.burst.map(|burst| burst.to_string())),
            ("ordered", Some((self.ordered && !unordered).to_string())),
            ("on_failure", (self.ordered && self.continues).then(|| "'continue'".into())),
            ("max_waiting", self.max_waiting.map(|limit| limit.to_string())),
            ("key_max_waiting", self.key_max_waiting.map(|limit| limit.to_string())),
        ])
    }
}

impl Job {
    fn random(dice: &mut Dice, name: &str, kind: Kind) -> Self {
        let shared = (0..SHARED_GATES).filter(|_| dice.percent(45)).map(|gate| format!("gate/g{gate}"));
        let gates: Vec<String> = std::iter::once(format!("job/{name}")).chain(shared).collect();
        Self {
            kind,
            defers_gate: gates.len() > 1 && dice.percent(30),
            gates,
            attempts: dice.pick(&[1, 2, 4]),
            timeout: dice.maybe(if kind == Kind::Http { 100 } else { 40 }, &[200 * MILLISECOND, SECOND]),
            linger: if kind == Kind::Http { dice.pick(&[300 * MILLISECOND, 2 * SECOND]) } else { 0 },
            expires: dice.maybe(20, &[500 * MILLISECOND, 4 * SECOND]),
            schedule: dice
                .percent(25)
                .then(|| (dice.pick(&["latest", "all", "skip"]), dice.pick(&["wait", "skip", "allow"]))),
        }
    }

    fn toml(&self) -> String {
        let duration = |micros: Micros| format!("'{micros}us'");
        let shared: Vec<&str> = self.gates[1..].iter().map(|gate| &gate["gate/".len()..]).collect();
        let schedule = |(missed, overlap)| {
            format!("{{ cron = '*/2 * * * * *', missed = '{missed}', overlap = '{overlap}' }}")
        };
        lines([
            match self.kind {
                Kind::Handler | Kind::Remote => ("worker", Some("true".into())),
                Kind::Command => ("command", Some("['true']".into())),
                Kind::Http => ("http", Some("{ url = 'http://backend.test' }".into())),
            },
            ("gates", Some(format!("{shared:?}"))),
            ("defer", self.defers_gate.then(|| format!("'{}'", shared[0]))),
            ("cost", Some("'{{ input.cost | default(1) }}'".into())),
            ("attempts", Some(self.attempts.to_string())),
            ("backoff", Some("{ initial = '50ms', max = '400ms' }".into())),
            ("timeout", self.timeout.map(duration)),
            ("linger", Some(duration(self.linger))),
            ("lost_after", Some(duration(LEASE))),
            ("stop_grace", Some("'500ms'".into())),
            ("expires", self.expires.map(duration)),
            ("schedule", self.schedule.map(schedule)),
        ])
    }
}

impl Rules {
    /// A job keeps its kind through every change of definitions.
    pub(crate) fn random(dice: &mut Dice, kinds: &[Kind], routes: usize) -> Self {
        let mut rules = Self { version: dice.within(1..Micros::MAX) as u64, ..Self::default() };
        for name in (0..routes).map(|index| format!("r{index}")) {
            let shared = (0..SHARED_GATES).filter(|_| dice.percent(60)).map(|gate| format!("gate/g{gate}"));
            rules
                .routes
                .insert(name.clone(), std::iter::once(format!("route/{name}")).chain(shared).collect());
            rules.gates.insert(format!("route/{name}"), Gate { max_waiting: None, ..Gate::random(dice, 25) });
        }
        for gate in 0..SHARED_GATES {
            rules.gates.insert(format!("gate/g{gate}"), Gate::random(dice, 35));
        }
        for (index, kind) in kinds.iter().enumerate() {
            let name = format!("j{index}");
            if index == 0 || dice.percent(90) {
                rules.gates.insert(format!("job/{name}"), Gate::random(dice, 18));
                rules.jobs.insert(name.clone(), Job::random(dice, &name, *kind));
            }
        }
        rules
    }

    /// Rules under which every run can finish, and no new one comes.
    pub(crate) fn settled(dice: &mut Dice, kinds: &[Kind], routes: usize) -> Self {
        let mut all = std::iter::repeat_with(|| Self::random(dice, kinds, routes));
        let mut rules = all.find(|rules| rules.jobs.len() == kinds.len()).expect("the choices never end");
        rules.jobs.values_mut().for_each(|job| job.schedule = None);
        rules
            .gates
            .values_mut()
            .for_each(|gate| gate.concurrency = gate.concurrency.map(|limit| limit.max(1)));
        rules
    }

    pub(crate) fn toml(&self, sabotage: Option<Sabotage>) -> String {
        let table = |(target, gate): (&String, &Gate)| {
            let job = target.strip_prefix("job/").map(|name| self.jobs[name].toml()).unwrap_or_default();
            let route = target.strip_prefix("route/").map(|name| {
                let shared: Vec<&str> =
                    self.routes[name][1..].iter().map(|gate| &gate["gate/".len()..]).collect();
                format!("layer = true\ngates = {shared:?}\n")
            });
            let keys =
                if gate.is_policy { "concurrency = 7\nordered = true\n".into() } else { gate.toml(sabotage) };
            format!("[{}]\n{job}{}{keys}", target.replace('/', "."), route.unwrap_or_default())
        };
        self.gates.iter().map(table).collect()
    }

    /// None for a job that is not defined.
    pub(crate) fn gates_of(&self, job: &str) -> impl Iterator<Item = (&String, &Gate)> {
        self.jobs.get(job).into_iter().flat_map(|job| &job.gates).map(|name| (name, &self.gates[name]))
    }

    /// What runs must leave free of a gate's `concurrency`.
    pub(crate) fn reserve(&self, gate: &String) -> usize {
        let limit =
            self.gates[gate].concurrency.filter(|_| self.routes.values().any(|gates| gates.contains(gate)));
        limit.map_or(0, |limit| limit.div_ceil(5).min(limit.saturating_sub(1)))
    }

    pub(crate) fn passes(&self, job: &str, gate: &String) -> bool {
        self.jobs.get(job).is_some_and(|job| job.gates.contains(gate))
    }
}

fn lines<const N: usize>(pairs: [(&str, Option<String>); N]) -> String {
    pairs.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect()
}
