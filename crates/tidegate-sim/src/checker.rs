//! Tidegate's promises. This keeps a ledger of its own, searches it by brute force, and shares no
//! logic with the core.

mod admission;
mod ledger;
mod protection;
pub(crate) mod scheduling;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tidegate_core::{Accepted, Action, Capacity, Refusal, Report, RunId, RunState, Submission, Token};

use crate::Micros;
use crate::rules::{Job, Kind, Rules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    /// An acknowledged run ends once, in a state that it earned, and within its attempts.
    OneEnd,
    Limit,
    Rate,
    Order,
    Priority,
    /// A breaker opens when it must, and then lets only its probes through.
    Breaker,
    /// A run that could start does.
    Wake,
    /// Every run that waits can say why.
    Why,
    /// Each tick makes one run.
    Tick,
    /// Different jobs of an exclusion never overlap.
    Exclusion,
    /// A run that waits on an exclusion gets its turn.
    Fairness,
    /// A run starts only where its assignments allow, and within their limits.
    Placement,
    /// A step runs when those before it say so, and its parent ends after it.
    Steps,
    OneState,
    Progress,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
}

impl Violation {
    pub(crate) fn new(promise: Promise, detail: impl Into<String>) -> Self {
        Self { promise, detail: detail.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.promise, self.detail)
    }
}

fn ensure(holds: bool, promise: Promise, detail: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation::new(promise, detail())) }
}

/// An input of a committed turn, with the node's answer.
pub(crate) enum Asked {
    Act(Action, Vec<RunId>),
    Submit(Vec<Submission>, Result<Vec<Accepted>, Refusal>),
    Pause(String, bool),
    Resume(String, bool),
    Stop(String, bool),
    Define(Rules),
    Report(Report, bool),
}

#[derive(Debug)]
struct Run {
    job: String,
    key: String,
    input: String,
    priority: u8,
    cost: u32,
    /// In true time.
    became_due: Micros,
    /// On the wall clock.
    not_before: Micros,
    /// It has been due, so a clock set back does not make it wait again.
    was_due: bool,
    expires_at: Micros,
    held: bool,
    cancel_asked: bool,
    attempts_used: u32,
    attempt: Option<Attempt>,
    ended: Option<RunState>,
    /// It failed under a gate that blocks on failure, and nobody has dealt with it.
    blocks: bool,
}

#[derive(Debug)]
struct Attempt {
    token: Token,
    job: Job,
    /// What its holder said, if the node took it.
    report: Option<Report>,
    began: Micros,
    is_asked_to_stop: bool,
    node: usize,
    node_died: bool,
    node_is_silent: bool,
}

/// A start, as rates see it.
struct Taken {
    at: Micros,
    /// A request has none.
    key: Option<String>,
    cost: u32,
}

#[derive(Default)]
pub(crate) struct Checker {
    nodes: Vec<Capacity>,
    /// Since when each run that could start has been left waiting.
    startable: BTreeMap<RunId, Micros>,
    /// Nodes have yet to declare their attempts after a failover.
    is_recovering: bool,
    rules: Rules,
    runs: BTreeMap<RunId, Run>,
    idempotency: BTreeMap<(String, String), RunId>,
    paused: BTreeSet<String>,
    /// By gate and perhaps key, until when.
    closed: BTreeMap<(String, Option<String>), Micros>,
    /// The job, key and gates of work that the node still counts, and until when.
    lingering: BTreeMap<Token, (String, String, Vec<String>, Micros)>,
    /// By gate, since the rules last changed.
    taken: BTreeMap<String, Vec<Taken>>,
    rules_changed_at: Micros,
    /// The last tick of each job's schedule.
    ticks: BTreeMap<String, Micros>,
    requests: Vec<protection::Admitted>,
    has_had_routes: bool,
    /// Until then, runs may be waiting for requests.
    disturbed_until: Micros,
    /// When nodes that are cut off may be serving more than they hold.
    equal_shares: Vec<std::ops::Range<Micros>>,
    shut: BTreeMap<(String, Option<String>), protection::Shut>,
    /// By gate, how many attempts in a row have failed.
    failures: BTreeMap<String, usize>,
    sampling_since: Micros,
}

impl Checker {
    pub(crate) fn new(nodes: Vec<Capacity>) -> Self {
        Self { nodes, ..Self::default() }
    }

    pub(crate) fn all_runs(&self) -> Vec<RunId> {
        self.runs.keys().copied().collect()
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = RunId> + use<> {
        self.runs
            .iter()
            .filter(|(_, run)| run.ended.is_none())
            .map(|(id, _)| *id)
            .collect::<Vec<_>>()
            .into_iter()
    }

    pub(crate) fn gate_names(&self) -> Vec<String> {
        self.rules.gates.keys().cloned().collect()
    }

    pub(crate) fn paused(&self) -> impl Iterator<Item = &String> {
        self.paused.iter()
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn job(&self, name: &str) -> &Job {
        &self.rules.jobs[name]
    }

    pub(crate) fn node_restarted(&mut self, node: usize) {
        for attempt in self.runs.values_mut().filter_map(|run| run.attempt.as_mut()) {
            attempt.node_died |= attempt.node == node && attempt.job.kind != Kind::Remote;
        }
    }

    /// Ticks may then repeat or be left out, by the rule for a clock that is corrected.
    pub(crate) fn clock_was_set(&mut self) {
        self.ticks.clear();
    }
}
