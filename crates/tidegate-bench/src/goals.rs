//! What each scenario is compared with, and the ratio that it should reach.

use std::fmt;

use anyhow::{Result, ensure};

use crate::peers::{Peer, Trial};
use crate::scenario::Scenario;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Store {
    #[strum(to_string = "SQLite")]
    Sqlite,
    #[strum(to_string = "PostgreSQL")]
    Postgres,
}

/// Something to measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// Without a store if the scenario doesn't depend on one.
    Tidegate(Scenario, Option<Store>),
    /// A peer that one of this program's scenarios measures.
    Scenario(&'static str, Scenario),
    Driver(Trial),
}

impl Subject {
    pub fn name(self) -> String {
        match self {
            Self::Tidegate(_, Some(store)) => format!("Tidegate on {store}"),
            Self::Tidegate(_, None) => "Tidegate".into(),
            Self::Scenario(name, _) => name.into(),
            Self::Driver(trial) => trial.peer.to_string(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tidegate(scenario, _) | Self::Scenario(_, scenario) => {
                write!(formatter, "{}, {scenario}", self.name())
            }
            Self::Driver(trial) => write!(formatter, "{}, {}", self.name(), trial.scenario),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ratio {
    AtLeast(f64),
    AtMost(f64),
}

impl Ratio {
    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(least) => ratio >= least,
            Self::AtMost(most) => ratio <= most,
        }
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(least) => write!(formatter, "≥ {least}×"),
            Self::AtMost(most) => write!(formatter, "≤ {most}×"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Goal {
    pub title: &'static str,
    pub scenario: Scenario,
    pub store: Option<Store>,
    pub peer: Subject,
    pub ratio: Ratio,
}

impl Goal {
    pub fn tidegate(&self) -> Subject {
        Subject::Tidegate(self.scenario, self.store)
    }
}

const fn driver(peer: Peer, scenario: &'static str, jobs: u32) -> Subject {
    Subject::Driver(Trial { peer, scenario, jobs })
}

const GRAPHILE_DRAIN: Subject = driver(Peer::Graphile, "drain", 250_000);
const GRAPHILE_ORDERED: Subject = driver(Peer::Graphile, "ordered", 140_000);
const GRAPHILE_BULK: Subject = driver(Peer::Graphile, "bulk", 250_000);
const BULLMQ_LIMITED: Subject = driver(Peer::Bullmq, "limited", 50_000);
const BULLMQ_SINGLE: Subject = driver(Peer::Bullmq, "single", 100_000);
const AWA_BULK: Subject = driver(Peer::Awa, "bulk", 300_000);
const PGQUEUER_LATENCY: Subject = driver(Peer::PgQueuer, "latency", 300);
const HUEY_LATENCY: Subject = driver(Peer::Huey, "latency", 300);

/// The ratios are for SQLite, then PostgreSQL.
const THROUGHPUT: [(&str, Scenario, Subject, f64, f64); 8] = [
    ("Drain, Rust handler", Scenario::Drain, GRAPHILE_DRAIN, 4.0, 2.0),
    ("Drain, workers over HTTP", Scenario::DrainHttp, GRAPHILE_DRAIN, 2.0, 1.0),
    ("Drain under a limit of 64", Scenario::Limited, BULLMQ_LIMITED, 10.0, 5.0),
    ("Drain of 1,000 ordered keys", Scenario::Ordered, GRAPHILE_ORDERED, 6.0, 3.0),
    ("Bulk submit, library", Scenario::Bulk, AWA_BULK, 6.0, 3.0),
    ("Bulk submit, HTTP", Scenario::BulkHttp, GRAPHILE_BULK, 4.0, 2.0),
    ("64 single submitters, library", Scenario::Single, BULLMQ_SINGLE, 6.0, 3.0),
    ("64 single submitters, HTTP", Scenario::SingleHttp, BULLMQ_SINGLE, 1.5, 1.0),
];

fn all() -> Vec<Goal> {
    let mut goals = Vec::new();
    for (title, scenario, peer, sqlite, postgres) in THROUGHPUT {
        for (store, least) in [(Store::Sqlite, sqlite), (Store::Postgres, postgres)] {
            goals.push(Goal { title, scenario, store: Some(store), peer, ratio: Ratio::AtLeast(least) });
        }
    }
    for (store, peer) in [(Store::Sqlite, HUEY_LATENCY), (Store::Postgres, PGQUEUER_LATENCY)] {
        let (title, scenario) = ("Median latency", Scenario::Latency);
        goals.push(Goal { title, scenario, store: Some(store), peer, ratio: Ratio::AtMost(0.5) });
    }
    for (title, scenario, peer) in [
        ("A guarded route", Scenario::Route, Subject::Scenario("HAProxy", Scenario::RouteHaproxy)),
        ("Pool checkout, 64 tasks", Scenario::Pool, Subject::Scenario("deadpool", Scenario::PoolDeadpool)),
    ] {
        goals.push(Goal { title, scenario, store: None, peer, ratio: Ratio::AtLeast(1.0) });
    }
    goals
}

/// All of them, if no scenario is named.
pub fn of(scenarios: &[Scenario]) -> Result<Vec<Goal>> {
    let mut goals = all();
    let mut names: Vec<String> = goals.iter().map(|goal| goal.scenario.to_string()).collect();
    names.dedup();
    for scenario in scenarios {
        ensure!(
            names.contains(&scenario.to_string()),
            "{scenario} has no peer; these do: {}",
            names.join(", ")
        );
    }
    goals.retain(|goal| scenarios.is_empty() || scenarios.contains(&goal.scenario));
    Ok(goals)
}
