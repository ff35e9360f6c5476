//! The guard with no proxy: what it costs, and how soon a share moves.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::task::{Context, Poll};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::{Request, Response};
use http_body_util::Empty;
use hyper::body::Bytes;
use tidegate::guard::Guard;
use tower_layer::Layer;
use tower_service::Service;

use crate::rig::Rig;

const KEYS: &str = "concurrency = 64\nbreaker = { average_time = '3s', failure_rate = 0.5 }";

#[derive(Clone)]
struct Nothing;

impl Service<Request<()>> for Nothing {
    type Response = Response<Empty<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        ready(Ok(Response::default()))
    }
}

fn nanoseconds_each(count: u64, began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e9 / count as f64
}

pub async fn admission(count: u64) -> Result<f64> {
    let (guard, began) = (Guard::new("app", KEYS)?, Instant::now());
    for _ in 0..count {
        drop(guard.admit().await?);
    }
    Ok(nanoseconds_each(count, began))
}

/// With the breaker's sample, and less the time of the same calls with no layer.
pub async fn layer(count: u64) -> Result<f64> {
    Ok(calls(Guard::new("app", KEYS)?.layer(Nothing), count).await? - calls(Nothing, count).await?)
}

async fn calls<B>(
    mut service: impl Service<Request<()>, Response = Response<B>, Error = Infallible>,
    count: u64,
) -> Result<f64> {
    let began = Instant::now();
    for _ in 0..count {
        ensure!(
            black_box(service.call(black_box(Request::new(()))).await?).status().is_success(),
            "a call was refused"
        );
    }
    Ok(nanoseconds_each(count, began))
}

/// The worst case: another node had all of the limit until a moment ago.
pub async fn share_moves() -> Result<f64> {
    const LIMIT: usize = 100;
    let (rig, mut nodes) = (Rig::new()?, Vec::new());
    for number in 0..3 {
        let node = rig
            .node(number, &format!("[route.app]\nlayer = true\nconcurrency = {LIMIT}\nmax_wait = '30s'"))
            .start()
            .await?;
        nodes.push((node.guard("app").await?, node));
    }
    drop(try_join_all((0..LIMIT).map(|_| nodes[0].0.admit())).await?);
    let began = Instant::now();
    let _held = try_join_all((0..LIMIT * 9 / 10).map(|_| nodes[1].0.admit())).await?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}
