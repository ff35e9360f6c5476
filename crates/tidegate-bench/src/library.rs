//! Scenarios through the library.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use tidegate::{Attempt, Failure, Target};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::rig::{CALLERS, Input, NOOP, Rig, noop, per_second, preload, serve, succeeded};
use crate::shape::Shape;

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
    async fn handle(&self, id: u64, shape: &Shape, runs: u64) {
        if !shape.pause(id).is_zero() {
            tokio::time::sleep(shape.pause(id)).await;
        }
        if shape.limit.is_some() {
            self.most_running.fetch_max(self.running.fetch_add(1, Relaxed) + 1, Relaxed);
            // Without this no two would overlap, and the count would show nothing.
            tokio::task::yield_now().await;
            self.running.fetch_sub(1, Relaxed);
        }
        if let Some(keys) = shape.keys.filter(|_| shape.ordered)
            && self.next_of_key[shape.deal(id, runs, keys) as usize].swap(id + 1, Relaxed) > id
        {
            self.out_of_order.fetch_add(1, Relaxed);
        }
        if self.handled.fetch_add(1, Relaxed) + 1 == runs {
            self.all_handled.notify_one();
        }
    }
}

pub async fn drain(runs: u64, shape: Shape) -> Result<f64> {
    let (definitions, (blocked, rule), shared) = (shape.definitions(), shape.rule(), Arc::new(shape));
    let next_of_key = (0..shape.keys.unwrap_or(0)).map(|_| AtomicU64::new(0)).collect();
    let (mut rig, witness) = (Rig::new()?, Arc::new(Witness { next_of_key, ..Witness::default() }));
    if shape.delayed {
        rig.delay(std::time::Duration::from_millis(1));
    }
    let mut nodes = Vec::new();
    for number in 0..shape.nodes.max(1) {
        let builder =
            rig.node(number, &definitions).handler(rule.handled, async |_: Attempt, _: Input| Ok(()));
        let with_handler = |builder: tidegate::Builder, job: String| {
            let (witness, shape) = (witness.clone(), shared.clone());
            builder.handler(&job, move |attempt: Attempt, Input { id, .. }| {
                let (witness, shape, is_first) = (witness.clone(), shape.clone(), attempt.number == 1);
                async move {
                    if is_first && shape.fails_once(id) {
                        return Err(Failure::Retry("not yet".into()));
                    }
                    witness.handle(id, &shape, runs).await;
                    Ok(shape.outputs.then_some(id))
                }
            })
        };
        nodes.push(shape.job_names().fold(builder, with_handler).start().await?);
    }
    let (node, _snapshot) = (nodes.remove(0), shape.old_snapshot.then(|| rig.hold_snapshot()).transpose()?);
    node.pause(Target::gate("all")).await?;
    rule.hold_back(&node, blocked).await?;
    let submit = || preload(&node, 0..runs + shape.behind, |id| shape.submission(id, runs));
    if !shape.arriving {
        submit().await?;
    }
    for other in &nodes {
        other.status().await?;
    }

    let began = Instant::now();
    node.resume(Target::gate("all")).await?;
    if shape.arriving {
        submit().await?;
    }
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

pub async fn bulk(runs: u64, shape: Shape) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(&shape.definitions()).start().await?;
    let began = Instant::now();
    preload(&node, 0..runs, |id| shape.submission(id, runs)).await?;
    let rate = per_second(runs, began);
    ensure!(node.job("noop0").await?.counts.waiting == runs, "runs are missing");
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
