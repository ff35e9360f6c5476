//! The binary's commands, each timed as a whole process, over a small store and a large one.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tidegate::{Attempt, Submission};
use tokio::process::Command;

use crate::rig::{Input, Rig, TOKEN, noop, preload, serve, succeeded};

/// Those whose work should not grow with the store.
const EVERYDAY: [&str; 21] = [
    "status",
    "runs",
    "runs --job noop --key key7",
    "runs --state failed",
    "show 5",
    "why 5",
    "logs 5",
    "events",
    "report --by job",
    "doctor",
    "submit idle {}",
    "submit noop {\"id\":1} --wait",
    "pause job/idle",
    "resume job/idle",
    "limit job/idle concurrency=5",
    "policy set slow rate=5/s",
    "token list",
    "next job0",
    "next --cron @daily",
    "calendar night",
    "console",
];
/// Those that deal with each job, line or run.
const BULK: [&str; 8] = [
    "check tidegate.toml",
    "apply tidegate.toml --dry-run",
    "import crontab",
    "submit idle --file runs.jsonl",
    "hold --job idle",
    "release --job idle",
    "cancel --job idle",
    "backup backup.db",
];

pub async fn slowest(runs: u64) -> Result<f64> {
    let (small, large) = (times(runs / 100).await?, times(runs).await?);
    for ((command, small), large) in EVERYDAY.iter().chain(&BULK).zip(&small).zip(&large) {
        eprintln!("{small:8.1} ms {large:8.1} ms  {command}");
    }
    Ok(large[..EVERYDAY.len()].iter().copied().fold(0.0, f64::max))
}

/// With a job for each 1,000 finished runs, and a tenth as many runs to submit and change.
async fn times(runs: u64) -> Result<Vec<f64>> {
    let (rig, folder, jobs) = (Rig::new()?, tempfile::tempdir()?, 0..(runs / 1000).max(1));
    let mut definitions =
        "[job.noop]\nworker = true\n[job.idle]\nworker = true\n[calendar.night]\nweekly = ['Sat 22:00-06:00']\n"
            .to_owned();
    let job = |job| format!("[job.job{job}]\nworker = true\nschedule = {{ cron = '@yearly' }}\n");
    definitions.extend(jobs.clone().map(job));
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text);
    write("tidegate.toml", definitions.clone())?;
    write("crontab", jobs.map(|job| format!("{} 3 * * * /opt/task{job}\n", job % 60)).collect())?;
    write("runs.jsonl", (0..runs / 10).map(|id| format!("{{\"id\":{id}}}\n")).collect())?;

    let node = rig.builder(&definitions).handler("noop", async |_: Attempt, _: Input| Ok(())).start().await?;
    preload(&node, 0..runs, |id| Submission::key(noop(id), format!("key{}", id % 100_000))).await?;
    succeeded(&node, "noop", runs).await?;
    let url = format!("http://{}", serve(tidegate_server::Api::new(node.handle(), TOKEN).router()).await?);
    let mut times = Vec::new();
    for command in EVERYDAY.iter().chain(&BULK) {
        times.push(time(command, &url, folder.path()).await.context(*command)?);
    }
    Ok(times)
}

async fn time(arguments: &str, url: &str, folder: &Path) -> Result<f64> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("tidegate"));
    command.args(arguments.split(' ')).current_dir(folder).stdin(Stdio::null());
    let (began, output) =
        (Instant::now(), command.env("TIDEGATE_URL", url).env("TIDEGATE_TOKEN", TOKEN).output());
    let output = output.await.context("can't start the binary; scripts/bench builds it")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
