//! A node in a scratch folder, and the steps that scenarios share.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tidegate::{Builder, Handle, Node, Sources, Submission};
use tidegate_lab::{Fault, Postgres, Proxy};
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

pub static ON_POSTGRES: AtomicBool = AtomicBool::new(false);

pub struct Rig {
    folder: TempDir,
    proxy: Option<Proxy>,
    database: Option<Postgres>,
}

impl Rig {
    /// Not in `/tmp`, which may be in memory, where fsync is free.
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("tidegate-bench").tempdir_in("/var/tmp")?;
        Ok(Self { folder, proxy: None, database: ON_POSTGRES.load(Ordering::Relaxed).then(Postgres::start) })
    }

    pub fn delay(&mut self, round_trip: Duration) {
        self.proxy = self.database.as_ref().map(|database| Proxy::to(database.port));
        self.proxy.iter().for_each(|proxy| proxy.set(Fault::Delay(round_trip)));
    }

    /// The snapshot lasts until the child is dropped, which closes its stdin.
    pub fn hold_snapshot(&self) -> Result<Child> {
        let mut console = self.database.as_ref().context("this needs PostgreSQL")?.console();
        let mut child = console.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        writeln!(
            child.stdin.as_ref().context("it was piped")?,
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1;"
        )?;
        child.stdout.as_mut().context("it was piped")?.read_exact(&mut [0])?;
        Ok(child)
    }

    pub fn store_bytes(&self) -> Result<u64> {
        let Some(database) = &self.database else {
            let files = std::fs::read_dir(self.folder.path().join("0"))?;
            return files.map(|file| Ok(file?.metadata()?.len())).sum();
        };
        Ok(database.sql("SELECT pg_database_size('app')").map_err(anyhow::Error::msg)?.parse()?)
    }

    pub fn builder(&self, definitions: &str) -> Builder {
        self.node(0, definitions)
    }

    pub fn node(&self, number: u64, definitions: &str) -> Builder {
        let builder = Node::builder(self.folder.path().join(number.to_string()))
            .definitions(Sources::text(definitions))
            .slots(SLOTS);
        match self
            .proxy
            .as_ref()
            .map(|proxy| proxy.port)
            .or(self.database.as_ref().map(|database| database.port))
        {
            Some(port) => builder.postgres(tidegate_lab::url(port), "default"),
            None => builder,
        }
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
