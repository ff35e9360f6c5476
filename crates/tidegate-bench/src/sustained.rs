//! Load that goes on for minutes, while retention deletes as fast as runs finish.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tidegate::Attempt;
use tokio::sync::Semaphore;

use crate::rig::{BATCH, Input, NOOP, Rig, noop, per_second, preload};

const MOST_UNFINISHED: usize = 20_000;

/// The rate of the last of ten minutes, as a percentage of the first's.
pub async fn measure(scale: f64) -> Result<f64> {
    let (rig, room) = (Rig::new()?, Arc::new(Semaphore::new(MOST_UNFINISHED)));
    let freed = room.clone();
    let handler = move |_: Attempt, _: Input| {
        freed.add_permits(1);
        async { Ok(()) }
    };
    let node = rig.builder(&format!("retention = '5s'\n{NOOP}")).handler("noop", handler).start().await?;
    let (mut next, mut rates) = (0, Vec::new());
    // Minute 0 is short, and isn't counted: nothing is old enough to delete yet.
    for minute in 0..=10 {
        let (began, first) = (Instant::now(), next);
        while began.elapsed() < Duration::from_secs_f64(if minute == 0 { 6.0 } else { 60.0 * scale }) {
            room.acquire_many(BATCH as u32).await?.forget();
            preload(&node, next..next + BATCH, noop).await?;
            next += BATCH;
        }
        let (rate, kept) = (per_second(next - first, began), node.job("noop").await?.counts.succeeded);
        eprintln!("minute {minute}: {rate:.0} runs a second, {kept} kept, {} MB", rig.store_bytes()? >> 20);
        rates.push(rate);
    }
    Ok(rates[10] / rates[1] * 100.0)
}
