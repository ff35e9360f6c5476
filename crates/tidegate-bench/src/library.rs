//! Scenarios through the library.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use tidegate::{Attempt, Submission, Target};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::rig::{CALLERS, Input, NOOP, Rig, noop, per_second, preload, serve, succeeded};
use crate::scheduling::{self, Rule};

#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub limit: Option<u64>,
    pub keys: Option<u64>,
    /// Runs that are still waiting when the measurement ends.
    pub behind: u64,
    /// How many runs are held back, and by what.
    pub blocked: Option<(u64, Rule)>,
    pub schedules: u64,
    pub jobs: u64,
    pub padding: usize,
    pub outputs: bool,
    pub nodes: u64,
    pub old_snapshot: bool,
    pub delayed: bool,
}

/// What the handlers saw, so that speed is never bought with a limit or an order.
#[derive(Default)]
struct Witness {
    handled: AtomicU64,
    running: AtomicU64,
    most_running: AtomicU64,
    next_of_key: Vec<AtomicU64>,
    out_of_order: AtomicU64,
    all_handled: Notify,
}

impl Witness {
    async fn handle(&self, id: u64, shape: Shape, runs: u64) {
        if shape.limit.is_some() {
            self.most_running.fetch_max(self.running.fetch_add(1, Relaxed) + 1, Relaxed);
            // Without this no two would overlap, and the count would show nothing.
            tokio::task::yield_now().await;
            self.running.fetch_sub(1, Relaxed);
        }
        if let Some(keys) = shape.keys
            && self.next_of_key[(id % keys) as usize].fetch_add(1, Relaxed) != id / keys
        {
            self.out_of_order.fetch_add(1, Relaxed);
        }
        if self.handled.fetch_add(1, Relaxed) + 1 == runs {
            self.all_handled.notify_one();
        }
    }
}

pub async fn drain(runs: u64, shape: Shape) -> Result<f64> {
    let jobs: Vec<String> = (0..shape.jobs.max(1)).map(|job| format!("noop{job}")).collect();
    let limit = shape.limit.map_or("'unlimited'".into(), |limit| limit.to_string());
    let (blocked, rule) = shape.blocked.unwrap_or((0, scheduling::KEYS));
    let mut definitions = format!("{}\n{}", rule.definitions, scheduling::schedules(shape.schedules));
    definitions += &format!("[gate.all]\nconcurrency = {limit}\nordered = {}\n", shape.keys.is_some());
    definitions.extend(jobs.iter().map(|job| format!("[job.{job}]\nworker = true\ngates = ['all']\n")));

    let next_of_key = (0..shape.keys.unwrap_or(0)).map(|_| AtomicU64::new(0)).collect();
    let (mut rig, witness) = (Rig::new()?, Arc::new(Witness { next_of_key, ..Witness::default() }));
    if shape.delayed {
        rig.delay(std::time::Duration::from_millis(1));
    }
    let mut nodes = Vec::new();
    for number in 0..shape.nodes.max(1) {
        let builder =
            rig.node(number, &definitions).handler(rule.handled, async |_: Attempt, _: Input| Ok(()));
        let with_handler = |builder: tidegate::Builder, job: &String| {
            let witness = witness.clone();
            builder.handler(job, move |_: Attempt, Input { id, .. }| {
                let witness = witness.clone();
                async move {
                    witness.handle(id, shape, runs).await;
                    Ok(shape.outputs.then_some(id))
                }
            })
        };
        nodes.push(jobs.iter().fold(builder, with_handler).start().await?);
    }
    let (node, _snapshot) = (nodes.remove(0), shape.old_snapshot.then(|| rig.hold_snapshot()).transpose()?);
    node.pause(Target::gate("all")).await?;
    rule.hold_back(&node, blocked).await?;
    let run = |id: u64| {
        let input = Input { id, padding: "x".repeat(shape.padding) };
        let submission =
            Submission::new(&jobs[id as usize % jobs.len()], &input).expect("the input is small");
        Submission { key: shape.keys.map(|keys| format!("key{}", id % keys).into()), ..submission }
    };
    preload(&node, 0..runs + shape.behind, run).await?;
    for other in &nodes {
        other.status().await?;
    }

    let began = Instant::now();
    node.resume(Target::gate("all")).await?;
    witness.all_handled.notified().await;
    let rate = per_second(succeeded(&node, "noop", runs).await?, began);
    ensure!(node.job("blocked").await?.counts.waiting + 1000 >= blocked, "blocked runs have started");
    node.shutdown().await;
    ensure!(
        shape.limit.is_none_or(|limit| witness.most_running.load(Relaxed) <= limit),
        "the limit was passed"
    );
    ensure!(witness.out_of_order.load(Relaxed) == 0, "runs were out of order");
    Ok(rate)
}

pub async fn bulk(runs: u64) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(NOOP).start().await?;
    let began = Instant::now();
    preload(&node, 0..runs, noop).await?;
    let rate = per_second(runs, began);
    ensure!(node.job("noop").await?.counts.waiting == runs, "runs are missing");
    Ok(rate)
}

pub async fn single(runs: u64) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(NOOP).start().await?;
    let (began, mut callers) = (Instant::now(), JoinSet::new());
    for caller in 0..CALLERS {
        let node = node.handle();
        callers.spawn(async move {
            for id in (caller..runs).step_by(CALLERS as usize) {
                node.submit(noop(id)).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    let rate = per_second(runs, began);
    ensure!(node.job("noop").await?.counts.waiting == runs, "runs are missing");
    Ok(rate)
}

pub async fn calls(runs: u64) -> Result<f64> {
    let backend = serve(axum::Router::new().fallback(async |_: String| "")).await?;
    built_in(runs, &format!("http = {{ url = 'http://{backend}/' }}\nconcurrency = 256")).await
}

pub async fn built_in(runs: u64, work: &str) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(&format!("[job.noop]\n{work}")).run_http().run_commands(32).start().await?;
    node.pause(Target::job("noop")).await?;
    preload(&node, 0..runs, noop).await?;
    let began = Instant::now();
    node.resume(Target::job("noop")).await?;
    Ok(per_second(succeeded(&node, "noop", runs).await?, began))
}
