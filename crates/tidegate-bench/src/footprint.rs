//! What a node costs at rest, as Linux counts it.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tidegate::{Attempt, Submission, Target};

use crate::rig::{Input, NOOP, Rig, TOKEN, noop, per_second, preload, serve};

fn resident_bytes() -> Result<f64> {
    status_bytes("VmRSS:")
}

/// In megabytes, at its peak.
pub async fn growth(work: impl Future<Output = Result<f64>>) -> Result<f64> {
    let before = resident_bytes()?;
    work.await?;
    Ok((status_bytes("VmHWM:")? - before) / 1e6)
}

fn status_bytes(name: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).context("no such line")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

fn cpu_time() -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir("/proc/self/task")? {
        let stats = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += stats.split(' ').next().context("no schedstat")?.parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}

/// All that the process grew by, SQLite's cache included.
pub async fn memory(runs: u64, keyed: bool) -> Result<f64> {
    let rig = Rig::new()?;
    let builder =
        rig.builder(&format!("{NOOP}ordered = {keyed}")).handler("noop", async |_: Attempt, _: Input| Ok(()));
    let node = builder.start().await?;
    node.pause(Target::job("noop")).await?;
    let before = resident_bytes()?;
    preload(&node, 0..runs, |id| Submission {
        key: keyed.then(|| format!("customer-{id}").into()),
        ..noop(id)
    })
    .await?;
    Ok((resident_bytes()? - before) / runs as f64)
}

pub async fn load(runs: u64) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(NOOP).start().await?;
    preload(&node, 0..runs, noop).await?;
    node.shutdown().await;
    let began = Instant::now();
    let node = rig.builder(NOOP).start().await?;
    let rate = per_second(runs, began);
    ensure!(node.job("noop").await?.counts.waiting == runs, "runs are missing");
    Ok(rate)
}

/// Megabytes, and the percentage of a core, of a node with its API up.
pub async fn idle(scale: f64) -> Result<(f64, f64)> {
    let rig = Rig::new()?;
    let node = rig.builder(&format!("{NOOP}schedule = {{ cron = '@yearly' }}")).run_http().start().await?;
    serve(tidegate_server::Api::new(node.handle(), TOKEN).router()).await?;
    let (before, span) = (cpu_time()?, Duration::from_secs_f64(5.0 * scale));
    tokio::time::sleep(span).await;
    Ok((resident_bytes()? / 1e6, cpu_time()?.saturating_sub(before).div_duration_f64(span) * 100.0))
}
