//! A node in a scratch folder, and the steps that scenarios share.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tidegate::{Builder, Handle, Node, Sources, Submission};
use tokio::net::TcpListener;

pub const TOKEN: &str = "a-token-for-the-benchmark";
pub const BATCH: u64 = 1000;
pub const CALLERS: u64 = 64;
pub const NOOP: &str = "[job.noop]\nworker = true\n";
const SLOTS: u32 = 2000;
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
pub struct Input {
    pub id: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub padding: String,
}

pub fn noop(id: u64) -> Submission {
    Submission::new("noop", &Input { id, padding: String::new() }).expect("the input is small")
}

pub struct Rig(TempDir);

impl Rig {
    /// Not in `/tmp`, which may be in memory, where fsync is free.
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix("tidegate-bench").tempdir_in("/var/tmp")?))
    }

    pub fn builder(&self, definitions: &str) -> Builder {
        Node::builder(self.0.path()).definitions(Sources::text(definitions)).slots(SLOTS)
    }
}

pub async fn preload(node: &Handle, ids: Range<u64>, run: impl Fn(u64) -> Submission) -> Result<()> {
    for first in ids.clone().step_by(BATCH as usize) {
        node.submit_batch((first..ids.end.min(first + BATCH)).map(&run).collect()).await?;
    }
    Ok(())
}

/// Waits until the store has `runs` successes of these jobs, and gives how many it has.
pub async fn succeeded(node: &Handle, prefix: &str, runs: u64) -> Result<u64> {
    let began = Instant::now();
    loop {
        let jobs = node.jobs().await?;
        let done =
            jobs.iter().filter(|job| job.name.starts_with(prefix)).map(|job| job.counts.succeeded).sum();
        if done >= runs {
            return Ok(done);
        }
        ensure!(began.elapsed() < GIVE_UP_AFTER, "only {done} of {runs} runs succeeded");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn per_second(runs: u64, began: Instant) -> f64 {
    runs as f64 / began.elapsed().as_secs_f64()
}

pub async fn serve(router: axum::Router) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(tidegate_server::serve(listener, router, std::future::pending()));
    Ok(address)
}
