//! Running the drivers of `benchmarks/peers`, each against a new store.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tidegate_lab::{Postgres, Redis};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Peer {
    #[strum(to_string = "Graphile Worker")]
    Graphile,
    #[strum(to_string = "BullMQ")]
    Bullmq,
    Awa,
    PgQueuer,
    Huey,
}

/// One of a driver's scenarios.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trial {
    pub peer: Peer,
    pub scenario: &'static str,
    /// Enough to last 3 to 6 seconds on two cores.
    pub jobs: u32,
}

/// What a driver prints.
#[derive(Deserialize)]
pub struct Outcome {
    pub figure: f64,
    /// Such as a broken limit or order. Each reads on from the peer's name.
    #[serde(default)]
    pub faults: Vec<String>,
}

impl Trial {
    pub fn measure(self, installed: &Path, scale: f64) -> Result<Outcome> {
        let (program, driver) = match self.peer {
            Peer::Graphile => ("node", Some("graphile-worker.mjs")),
            Peer::Bullmq => ("node", Some("bullmq.mjs")),
            Peer::Awa => ("awa/release/awa-driver", None),
            Peer::PgQueuer => ("python/bin/python", Some("pgqueuer_driver.py")),
            Peer::Huey => ("python/bin/python", Some("huey_driver.py")),
        };
        let program = installed.join(program);
        ensure!(program.exists(), "{} is missing; scripts/bench --peers installs it", program.display());
        let mut command = Command::new(program);
        command.args(driver.map(|driver| installed.join(driver)));
        command.arg(self.scenario).arg((f64::from(self.jobs) * scale).ceil().to_string());
        match self.peer {
            Peer::Graphile | Peer::Awa | Peer::PgQueuer => {
                let server = Postgres::start();
                outcome_of(command.env("STORE", tidegate_lab::url(server.port)))
            }
            Peer::Bullmq => {
                let server = Redis::start();
                outcome_of(command.env("STORE", server.url()))
            }
            Peer::Huey => {
                // Not in `/tmp`, which may be in memory, where fsync is free.
                let folder = tempfile::Builder::new().prefix("tidegate-bench").tempdir_in("/var/tmp")?;
                outcome_of(command.env("STORE", folder.path().join("huey.db")))
            }
        }
    }
}

fn outcome_of(driver: &mut Command) -> Result<Outcome> {
    let output = driver.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the driver failed");
    let printed = String::from_utf8_lossy(&output.stdout);
    serde_json::from_str(printed.lines().last().unwrap_or_default())
        .with_context(|| format!("the driver printed {printed:?}"))
}
