//! Scenarios through HTTP, with the client in another process.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tidegate::api::{Batch, WorkReply, WorkRequest, WorkResult, WorkState};
use tidegate::{Attempt, Time};
use tokio::task::JoinSet;

use crate::client::Connection;
use crate::rig::{BATCH, CALLERS, Input, NOOP, Rig, TOKEN, noop, per_second, preload, serve};
use crate::scenario::Scenario;
use crate::{figure_of, this_program};

const WORKERS: u64 = 4;
const WARM_UP: u64 = 20;
/// Lets the node go idle between two runs.
const LATENCY_GAP: Duration = Duration::from_millis(10);

pub async fn measure(scenario: Scenario, scale: f64) -> Result<f64> {
    let (rig, runs) = (Rig::new()?, scenario.runs(scale));
    let latencies = Arc::new(Mutex::new(Vec::new()));
    let mut builder = rig.builder(NOOP);
    if scenario == Scenario::Latency {
        let latencies = latencies.clone();
        builder = builder.handler("noop", move |_: Attempt, Input { id: sent_at, .. }| {
            latencies.lock().push(Time::now().since(Time(sent_at as i64)));
            async { Ok(()) }
        });
    }
    let node = builder.start().await?;
    if scenario == Scenario::DrainHttp {
        preload(&node, 0..runs, noop).await?;
    }
    let server = serve(tidegate_server::Api::new(node.handle(), TOKEN).router()).await?;
    let mut client = this_program(scenario, scale)?;
    client.args(["--client-of", &server.to_string()]);
    let rate = tokio::task::spawn_blocking(move || figure_of(&mut client)).await??;

    let counts = node.job("noop").await?.counts;
    if scenario == Scenario::Latency {
        let mut latencies = latencies.lock().split_off(WARM_UP as usize);
        latencies.sort();
        return Ok(latencies[latencies.len() / 2].as_secs_f64() * 1e3);
    }
    let stored = if scenario == Scenario::DrainHttp { counts.succeeded } else { counts.waiting };
    ensure!(stored == runs, "the store has {counts:?}");
    Ok(rate)
}

pub async fn be_client(scenario: Scenario, scale: f64, server: SocketAddr) -> Result<f64> {
    let runs = scenario.runs(scale);
    let count = match scenario {
        Scenario::DrainHttp => WORKERS,
        Scenario::SingleHttp => CALLERS,
        _ => 1,
    };
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(Connection::open(server).await?);
    }
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for (index, connection) in (0..).zip(connections) {
        match scenario {
            Scenario::DrainHttp => tasks.spawn(work(connection)),
            Scenario::SingleHttp => tasks.spawn(submit_singly(connection, index, runs)),
            Scenario::Latency => tasks.spawn(submit_slowly(connection, runs)),
            _ => tasks.spawn(submit_in_bulk(connection, runs)),
        };
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(per_second(runs, began))
}

/// Its last call reports the last results, and is answered only once they are committed.
async fn work(mut connection: Connection) -> Result<()> {
    let mut request = WorkRequest {
        worker: "bench".into(),
        jobs: vec!["noop".into()],
        max: Some(500),
        ..WorkRequest::default()
    };
    loop {
        let reply: WorkReply = serde_json::from_slice(&connection.post("/v1/work", &request).await?)?;
        if reply.attempts.is_empty() {
            return Ok(());
        }
        request.results.clear();
        for attempt in reply.attempts {
            attempt.input.to_value::<Input>()?;
            let (token, state) = (attempt.token, WorkState::Succeeded);
            request.results.push(WorkResult { token, state, output: None, error: None, retry_after: None });
        }
    }
}

async fn submit_singly(mut connection: Connection, first: u64, runs: u64) -> Result<()> {
    for id in (first..runs).step_by(CALLERS as usize) {
        connection.post("/v1/runs", &noop(id)).await?;
    }
    Ok(())
}

async fn submit_slowly(mut connection: Connection, runs: u64) -> Result<()> {
    for _ in 0..WARM_UP + runs {
        connection.post("/v1/runs", &noop(Time::now().0 as u64)).await?;
        tokio::time::sleep(LATENCY_GAP).await;
    }
    Ok(())
}

async fn submit_in_bulk(mut connection: Connection, runs: u64) -> Result<()> {
    for first in (0..runs).step_by(BATCH as usize) {
        let batch = Batch { runs: (first..runs.min(first + BATCH)).map(noop).collect(), dry_run: false };
        connection.post("/v1/runs/batch", &batch).await?;
    }
    Ok(())
}
