//! Where all work ends up: an HTTP server, and remote workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::world::World;

pub fn router(world: Arc<World>) -> Router {
    Router::new()
        .route("/job/{job}", post(job))
        .route("/request/", get(async |State(world)| work(world, "request".into(), 0, None).await))
        .route("/tick", post(tick))
        .route("/event", post(event))
        .with_state(world)
}

/// In a task of its own, since a backend goes on when its caller has gone.
async fn work(world: Arc<World>, job: String, n: u64, node: Option<String>) -> StatusCode {
    let working = tokio::spawn(async move {
        world.ledger.lock().begin(&job, n, node.as_deref());
        // Past its timeout, and within its linger.
        let is_late = job == "slow" && world.dice(10) == 0;
        sleep(Duration::from_millis(if is_late { 500 } else { 5 + world.dice(30) })).await;
        let is_down = world.began.elapsed().as_secs() % 30 < 4;
        let fails = match &*job {
            "flaky" => is_down,
            "patchy" => is_down && n.is_multiple_of(2),
            "once" | "request" | "handover" => false,
            _ => world.dice(20) == 0,
        };
        world.ledger.lock().end(&job, n, !fails);
        if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
    });
    working.await.expect("the work doesn't panic")
}

async fn job(
    State(world): State<Arc<World>>,
    Path(job): Path<String>,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.to_owned());
    let Some(n) = serde_json::from_str::<Value>(&body).ok().and_then(|input| input["n"].as_u64()) else {
        world.ledger.lock().complain(format!("{job} sent {body:?}"));
        return StatusCode::BAD_REQUEST;
    };
    let Some(url) = header("tidegate-callback-url") else { return work(world, job, n, header("node")).await };
    tokio::spawn(async move {
        work(world.clone(), job, n, None).await;
        let path = &url[url.find("/v1/").unwrap_or(0)..];
        while world.post(path, &json!({"state": "succeeded"})).await.is_none() {}
    });
    StatusCode::ACCEPTED
}

async fn tick(State(world): State<Arc<World>>, body: String) {
    let tick: Value = serde_json::from_str(&body).unwrap_or_default();
    world.ledger.lock().tick(tick["at"].as_str().unwrap_or_default(), tick["run"].as_u64().unwrap_or(0));
}

async fn event(State(world): State<Arc<World>>, body: String) {
    let told: Value = serde_json::from_str(&body).unwrap_or_default();
    world.ledger.lock().event(told["id"].as_u64().unwrap_or(0), told["run"].as_u64().unwrap_or(0));
}

/// A remote worker, which keeps to the protocol and calls any node.
pub async fn be_worker(world: Arc<World>, jobs: &[&str], max: u32) {
    let mut results = Vec::new();
    loop {
        let (asked_at, call) = (
            Instant::now(),
            json!({"worker": "w", "jobs": jobs, "max": max, "wait": "500ms", "results": results}),
        );
        let Some(answer) = world.post("/v1/work", &call).await else { continue };
        results.clear();
        // It could not finish in what may be left of the lease, so it lets them be lost.
        if asked_at.elapsed() > Duration::from_millis(answer["lease_ms"].as_u64().unwrap_or(0) * 3 / 4) {
            continue;
        }
        let attempts = answer["attempts"].as_array().into_iter().flatten();
        let attempts: Vec<_> = attempts
            .filter_map(|each| Some((each["job"].as_str()?, each["input"]["n"].as_u64()?, &each["token"])))
            .collect();
        attempts.iter().for_each(|(job, n, _)| world.ledger.lock().begin(job, *n, None));
        sleep(Duration::from_millis(5 + world.dice(30))).await;
        for (job, n, token) in attempts {
            let fails = world.dice(50) == 0;
            world.ledger.lock().end(job, n, !fails);
            results.push(json!({"token": token, "state": if fails { "retry" } else { "succeeded" }}));
        }
    }
}
