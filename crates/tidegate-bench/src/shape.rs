//! What a backlog is made of.

use std::sync::LazyLock;
use std::time::Duration;

use tidegate::Submission;

use crate::rig::Input;
use crate::scheduling::{self, Rule};

/// How runs are dealt out to keys and to jobs.
#[derive(Clone, Copy, Default)]
pub enum Spread {
    #[default]
    InTurn,
    /// All of one, then all of the next.
    Blocks,
    /// By Zipf's law: of 1,000, the first has a tenth of the runs.
    Skewed,
}

#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub limit: Option<u64>,
    pub keys: Option<u64>,
    pub ordered: bool,
    pub spread: Spread,
    /// More keys for each job's definition.
    pub rules: &'static str,
    /// Runs that are still waiting when the measurement ends.
    pub behind: u64,
    /// How many runs are held back, and by what.
    pub blocked: Option<(u64, Rule)>,
    pub schedules: u64,
    pub jobs: u64,
    /// Those that have no runs.
    pub idle_jobs: u64,
    pub padding: usize,
    pub priorities: bool,
    /// Makes a run's idempotency key from its id.
    pub identity: Option<fn(u64) -> String>,
    pub outputs: bool,
    /// One run in ten fails at its first attempt.
    pub failures: bool,
    /// Handlers take from 0 to 3 ms, so runs end out of order.
    pub uneven: bool,
    /// Runs are submitted during the measurement.
    pub arriving: bool,
    pub nodes: u64,
    pub old_snapshot: bool,
    pub delayed: bool,
}

/// The same for each id in every run of the benchmark.
fn dice(id: u64) -> u64 {
    let mixed = (id + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 11
}

/// Random, so that PostgreSQL can't compress them.
static DIGITS: LazyLock<String> =
    LazyLock::new(|| (0..10_000).map(|word| format!("{:010x}", dice(word) >> 13)).collect());

pub fn random_identity(id: u64) -> String {
    format!("{:016x}{id:016x}", dice(id))
}

pub fn numbered_identity(id: u64) -> String {
    format!("{id:032x}")
}

impl Shape {
    pub fn job_names(&self) -> impl Iterator<Item = String> {
        (0..self.jobs.max(1)).map(|job| format!("noop{job}"))
    }

    pub fn rule(&self) -> (u64, Rule) {
        self.blocked.unwrap_or((0, scheduling::KEYS))
    }

    pub fn definitions(&self) -> String {
        let limit = self.limit.map_or("'unlimited'".into(), |limit| limit.to_string());
        let mut text = format!("{}\n{}", self.rule().1.definitions, scheduling::schedules(self.schedules));
        text += &format!("[gate.all]\nconcurrency = {limit}\nordered = {}\n", self.ordered);
        let (rules, idle) = (self.rules, (0..self.idle_jobs).map(|job| format!("idle{job}")));
        text.extend(
            self.job_names()
                .chain(idle)
                .map(|job| format!("[job.{job}]\nworker = true\ngates = ['all']\n{rules}\n")),
        );
        text
    }

    /// Which of `count` has this one of `runs`.
    pub fn deal(&self, id: u64, runs: u64, count: u64) -> u64 {
        match self.spread {
            Spread::InTurn => id % count,
            Spread::Blocks => id * count / runs % count,
            Spread::Skewed => ((count + 1) as f64).powf(dice(id) as f64 / (1u64 << 53) as f64) as u64 - 1,
        }
    }

    pub fn submission(&self, id: u64, runs: u64) -> Submission {
        let padding = DIGITS[dice(id) as usize % (DIGITS.len() / 2)..][..self.padding].into();
        let job = format!("noop{}", self.deal(id, runs, self.jobs.max(1)));
        Submission {
            key: self.keys.map(|keys| format!("key{}", self.deal(id, runs, keys)).into()),
            priority: self.priorities.then(|| (dice(id) % 10) as u8),
            idempotency_key: self.identity.map(|identity| identity(id).into()),
            ..Submission::new(&job, &Input { id, padding }).expect("the input is small")
        }
    }

    pub fn fails_once(&self, id: u64) -> bool {
        self.failures && dice(id).is_multiple_of(10)
    }

    pub fn pause(&self, id: u64) -> Duration {
        Duration::from_millis(if self.uneven { dice(id) % 4 } else { 0 })
    }
}
