//! Pages over a large store, and what an open one costs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tidegate::{Attempt, Failure, Node, Submission, Target};

use crate::rig::{Input, NOOP, Rig, TOKEN, noop, per_second, preload, serve, succeeded};

const JOBS: u64 = 100;
const LOADED_AT_ONCE: u64 = 1_000_000;
/// As the console's script has it.
const REFRESH: Duration = Duration::from_secs(2);
const PATHS: [&str; 26] = [
    "/console",
    "/console/jobs",
    "/console/jobs/noop7",
    "/console/jobs/unused",
    "/console/gates",
    "/console/gates/all",
    "/console/runs",
    "/console/runs/5",
    "/console/runs?state=failed",
    "/console/runs?state=waiting",
    "/console/runs?state=cancelled",
    "/console/runs?job=noop7&state=failed",
    "/console/runs?key=key7",
    "/console/runs?key=absent",
    "/console/runs?job=noop8&key=key7",
    "/console/schedules",
    "/console/nodes",
    "/console/connections",
    "/console/policies",
    "/console/events",
    "/console/events?types=operator.*",
    "/console/reports?from=365d",
    "/console/doctor",
    "/v1/report?by=user",
    "/v1/status",
    "/metrics",
];

struct Browser {
    http: reqwest::Client,
    url: String,
    cookie: String,
}

impl Browser {
    async fn of(node: &Node) -> Result<Self> {
        let api = tidegate_server::Api::new(node.handle(), TOKEN);
        let url = format!("http://{}", serve(api.router()).await?);
        let http =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        let entered = http.get(format!("{url}{}", api.console_link())).send().await?;
        let cookie =
            entered.headers().get("set-cookie").context("the link did not sign in")?.to_str()?.into();
        Ok(Self { http, url, cookie })
    }

    async fn load(&self, path: &str) -> Result<Duration> {
        let (began, request) = (Instant::now(), self.http.get(format!("{}{path}", self.url)));
        request
            .header("cookie", &self.cookie)
            .bearer_auth(TOKEN)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await?;
        Ok(began.elapsed())
    }
}

/// The runs are of 100 jobs and a million keys, and one in 997 has failed. A tenth as many wait.
pub async fn pages(runs: u64) -> Result<f64> {
    let jobs: Vec<String> = (0..JOBS).map(|job| format!("noop{job}")).collect();
    let mut definitions = "[gate.all]\n[job.unused]\nworker = true\n".to_owned();
    definitions.extend(
        jobs.iter().map(|job| format!("[job.{job}]\nworker = true\nattempts = 1\ngates = ['all']\n")),
    );
    let handle = async |_: Attempt, Input { id, .. }| {
        if id % 997 == 996 { Err(Failure::Fatal("no".into())) } else { Ok(()) }
    };
    let rig = Rig::new()?;
    let node = jobs
        .iter()
        .fold(rig.builder(&definitions), |builder, job| builder.handler(job, handle))
        .start()
        .await?;
    let run = |id: u64| Submission {
        job: jobs[(id % JOBS) as usize].as_str().into(),
        ..noop(id).key(format!("key{}", id % 1_000_000))
    };
    for first in (0..runs).step_by(LOADED_AT_ONCE as usize) {
        let end = runs.min(first + LOADED_AT_ONCE);
        preload(&node, first..end, run).await?;
        succeeded(&node, "noop", end - end / 997).await?;
    }
    node.pause(Target::gate("all")).await?;
    preload(&node, 0..runs / 10, run).await?;

    let (browser, mut slowest) = (Browser::of(&node).await?, 0.0_f64);
    for path in PATHS {
        let mut times = [browser.load(path).await?, browser.load(path).await?, browser.load(path).await?];
        times.sort();
        let median = times[1].as_secs_f64() * 1e3;
        eprintln!("{median:8.1} ms  {path}");
        slowest = slowest.max(median);
    }
    Ok(slowest)
}

/// Rounds with and without take turns, since the machine's speed drifts.
pub async fn watched(runs: u64) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(NOOP).handler("noop", async |_: Attempt, _: Input| Ok(())).start().await?;
    let (browser, mut rates) = (Browser::of(&node).await?, [0.0; 2]);
    for (round, is_watched) in (1..).zip([false, true, true, false, true, false, false, true]) {
        node.pause(Target::job("noop")).await?;
        preload(&node, 0..runs, noop).await?;
        let began = Instant::now();
        node.resume(Target::job("noop")).await?;
        tokio::select! {
            done = succeeded(&node, "noop", runs * round) => { done?; }
            failed = watch(&browser), if is_watched => failed?,
        }
        rates[usize::from(is_watched)] += per_second(runs, began);
    }
    Ok(rates[1] / rates[0] * 100.0)
}

async fn watch(browser: &Browser) -> Result<()> {
    loop {
        browser.load("/console").await?;
        tokio::time::sleep(REFRESH).await;
    }
}
