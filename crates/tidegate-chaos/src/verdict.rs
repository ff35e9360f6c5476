//! After the last fault: has every run ended, once, and does each node agree with the backend?

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::load::Stream;
use crate::world::World;

const SETTLE_WITHIN: Duration = Duration::from_secs(180);

pub struct Sent {
    pub stream: Stream,
    pub acknowledged: u64,
    pub with_repeats: u64,
}

/// Gives how many runs have finished, those of steps, sources and schedules too.
pub async fn settle(world: &World, sent: &[Sent]) -> Result<u64> {
    let began = Instant::now();
    for node in [0, 1, 2] {
        while let Err(error) = check(world, node, sent).await {
            if began.elapsed() > SETTLE_WITHIN {
                bail!("on node n{node}, {error}");
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
    check(world, 0, sent).await
}

async fn check(world: &World, node: usize, sent: &[Sent]) -> Result<u64> {
    let status = world.get(node, "/v1/status").await.context("there is no status")?;
    for job in status["jobs"]
        .as_array()
        .context("the status has no jobs")?
        .iter()
        .filter(|job| job["name"] != "tick")
    {
        if ["scheduled", "waiting", "running", "awaiting"].iter().any(|state| job["counts"][state] != 0) {
            let why =
                world.get(node, &format!("/v1/jobs/{}/why", job["name"].as_str().unwrap_or_default())).await;
            bail!("runs are unfinished: {}", why.unwrap_or_default());
        }
    }
    let report = world.get(node, "/v1/report?by=job&from=30d").await.context("there is no report")?;
    let rows = report["rows"].as_array().context("the report has no rows")?;
    let number = |row: &Value, column: &str| row[column].as_u64().unwrap_or(0);
    for &Sent { stream, acknowledged, with_repeats } in sent {
        let Stream { job, witness, .. } = stream;
        let row = rows.iter().find(|row| row["name"] == job).with_context(|| format!("{job} never ran"))?;
        let (ended, succeeded, done) =
            (number(row, "runs"), number(row, "succeeded"), world.ledger.lock().done(witness));
        let most = if stream.is_idempotent() { acknowledged } else { with_repeats };
        let has_arrived =
            if job == "once" { done >= succeeded } else { done == acknowledged && succeeded == ended };
        if !has_arrived || !(acknowledged..=most).contains(&ended) {
            bail!(
                "{job} had {acknowledged} acknowledged; {ended} ended, {succeeded} succeeded, and the backend did {done}"
            );
        }
    }
    Ok(rows.iter().map(|row| number(row, "runs")).sum())
}

/// The medians of the second and of the last fifth of the readings. The first is for warming up.
pub fn early_and_late(readings: &[f64]) -> [f64; 2] {
    [1, 4].map(|fifth| {
        let first = readings.len() * fifth / 5;
        let mut part = readings[first..(readings.len() * (fifth + 1) / 5).max(first + 1)].to_vec();
        part.sort_by(f64::total_cmp);
        part[part.len() / 2]
    })
}
