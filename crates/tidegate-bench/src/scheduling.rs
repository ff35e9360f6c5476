//! Scenarios of the scheduling rules.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidegate::api::WorkRequest;
use tidegate::{Attempt, Handle, Submission, Target, Time};

use crate::rig::{Input, Rig, noop, per_second, preload, succeeded};

/// A way to hold back the runs of the job `blocked`.
#[derive(Clone, Copy)]
pub struct Rule {
    pub definitions: &'static str,
    /// The job that the node has a handler for.
    pub handled: &'static str,
    keys: u64,
    /// How many runs of the job `holder` a remote worker takes first, and keeps.
    holders: u64,
}

macro_rules! rule {
    ($($part:literal),*) => {
        Rule {
            definitions: concat!(
                "[calendar.most]\nrrule = 'FREQ=YEARLY'\nduration = '366d'\n",
                "[job.holder]\nworker = true\nlost_after = 'never'\n",
                "[job.blocked]\n", $($part, "\n"),*
            ),
            handled: "blocked",
            keys: u64::MAX,
            holders: 0,
        }
    };
}

pub const KEYS: Rule = rule!("worker = true", "key_concurrency = 0");
pub const BLACKOUT: Rule = rule!("worker = true", "blackout = 'most'");
pub const SHIFT: Rule = rule!("worker = true", "shift = { during = 'most', concurrency = 0 }");
pub const EXCLUDED: Rule =
    Rule { holders: 1, ..rule!("worker = true", "[exclusion.e]", "jobs = ['holder', 'blocked']") };
pub const EXCLUDED_KEYS: Rule = Rule {
    holders: 10_000,
    keys: 10_000,
    ..rule!("worker = true", "[exclusion.e]", "jobs = ['holder', 'blocked']", "by_key = true")
};
pub const LAPSED: Rule =
    rule!("worker = true", "blackout = 'most'", "[exclusion.e]", "jobs = ['noop0', 'blocked']");
pub const UNASSIGNED: Rule = rule!(
    "worker = true",
    "[assignment.a]",
    "match = { jobs = 'blocked' }",
    "nodes = 'other'",
    "exclusive = true"
);
pub const AWAITING: Rule = rule!(
    "worker = true",
    "async = true",
    "[assignment.a]",
    "match = { jobs = 'blocked' }",
    "awaiting = 100"
);
pub const PARENTS: Rule =
    Rule { handled: "spare", ..rule!("steps = { job = 'holder' }", "[job.spare]", "worker = true") };
pub const STARVED: Rule = rule!(
    "worker = true",
    "concurrency = 0",
    "[assignment.a]",
    "match = { jobs = 'blocked' }",
    "starvation_after = '100ms'"
);

impl Rule {
    pub async fn hold_back(self, node: &Handle, runs: u64) -> Result<()> {
        let run = |job: &'static str| {
            move |id: u64| Submission { job: job.into(), ..noop(id) }.key((id % self.keys).to_string())
        };
        if self.holders > 0 {
            preload(node, 0..self.holders, run("holder")).await?;
            let request = WorkRequest {
                worker: "w".into(),
                jobs: vec!["holder".into()],
                max: Some(10_000),
                ..Default::default()
            };
            ensure!(
                node.work(request).await?.attempts.len() as u64 == self.holders,
                "the holders did not start"
            );
        }
        preload(node, 0..runs, run("blocked")).await
    }
}

/// Of every kind, each on a job of its own, and none due within the month.
pub fn schedules(count: u64) -> String {
    let start = Time::now() + Duration::from_secs(40 * 86_400);
    let kinds = [
        "cron = '30 2 * * *', deadline = '1h'",
        "rrule = 'FREQ=MONTHLY;BYDAY=-1FR'",
        "every = '90m'",
        "cron = '0 18 L * *', except = 'weekend', roll = 'previous'",
    ];
    let job = |index: u64| {
        let times = kinds[index as usize % kinds.len()];
        format!(
            "[job.timed{index}]\nworker = true\nschedule = {{ {times}, start = '{start}', zone = 'Europe/Berlin' }}\n"
        )
    };
    (0..count)
        .map(job)
        .chain((count > 0).then(|| "[calendar.weekend]\nweekly = 'Sat,Sun'\n".into()))
        .collect()
}

/// Milliseconds from the tick until the last of its runs is committed.
pub async fn ticks(count: u64) -> Result<f64> {
    const EVERY: i64 = 4_000_000;
    let job = |index| {
        format!(
            "[job.timed{index}]\nworker = true\nschedule = {{ cron = '*/4 * * * * *', zone = 'Europe/Berlin', overlap = 'allow' }}\n"
        )
    };
    let rig = Rig::new()?;
    let node = rig.builder(&(0..count).map(job).collect::<String>()).start().await?;
    // A whole round first, so that the start is not part of it.
    let tick = Time((Time::now().0 / EVERY + 2) * EVERY);
    tokio::time::sleep(tick.minus(Duration::from_millis(700)).since(Time::now())).await;
    let waiting = async || anyhow::Ok(node.jobs().await?.iter().map(|job| job.counts.waiting).sum::<u64>());
    let before = waiting().await?;
    tokio::time::sleep(tick.since(Time::now())).await;
    // Reads are answered between commits, and the last job's tick is the last to be taken.
    let last = (0..count).map(|index| format!("timed{index}")).max().unwrap_or_default();
    while node.job(&last).await?.counts.waiting == before / count {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let took = Time::now().since(tick);
    ensure!(waiting().await? == before + count, "ticks are missing");
    Ok(took.as_secs_f64() * 1000.0)
}

/// Counts the parents.
pub async fn steps(runs: u64) -> Result<f64> {
    let definitions = "[job.step]\nworker = true\n[job.noop]\nsteps = [
        { name = 'a', job = 'step' },
        { name = 'b', job = 'step', after = 'a', input = { id = '{{ steps.a.output }}' } },
        { name = 'c', job = 'step', after = 'b' },
    ]";
    let rig = Rig::new()?;
    let node = rig
        .builder(definitions)
        .handler("step", async |_: Attempt, input: Input| Ok(input.id))
        .start()
        .await?;
    node.pause(Target::job("noop")).await?;
    preload(&node, 0..runs, noop).await?;
    let began = Instant::now();
    node.resume(Target::job("noop")).await?;
    Ok(per_second(succeeded(&node, "noop", runs).await?, began))
}
