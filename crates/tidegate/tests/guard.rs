//! The guard as a tower layer, with a node and without.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tidegate::guard::{Guard, Guards};
use tidegate::{Attempt, Cause, Node, ReasonCode, RunState, Sources, Submission, Target};
use tower_service::Service;

fn app(guard: Guard) -> Router {
    Router::new()
        .route("/", get(async || "fine"))
        .route("/fail", get(async || StatusCode::BAD_GATEWAY))
        .route("/hang", get(std::future::pending::<()>))
        .route("/panic", get(async || -> () { panic!("it broke") }))
        .route(
            "/stream",
            get(async || Body::from_stream(futures_util::stream::pending::<Result<String, Infallible>>())),
        )
        .layer(guard)
}

fn call(app: &Router, path: &str) -> impl Future<Output = Response<Body>> + use<> {
    app.clone().call(Request::get(path).body(Body::empty()).unwrap()).map(Result::unwrap)
}

async fn status(app: &Router, path: &str) -> u16 {
    call(app, path).await.status().as_u16()
}

async fn until(mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting).await.unwrap();
}

#[tokio::test]
async fn no_way_out_of_the_layer_leaks_a_slot() {
    let app = app(Guard::new("a", "concurrency = 1\nmax_wait = '50ms'\nfallback = 'Busy.'").unwrap());
    let mut hanging = Box::pin(call(&app, "/hang"));
    assert!((&mut hanging).now_or_never().is_none());
    let refused = call(&app, "/").await;
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].as_bytes()), (503, &b"1"[..]));
    assert_eq!(refused.into_body().collect().await.unwrap().to_bytes(), "Busy.");

    // One that is dropped after it was given the slot, and before it saw so.
    let mut queued = Box::pin(call(&app, "/"));
    assert!((&mut queued).now_or_never().is_none());
    drop((hanging, queued));
    assert!(tokio::spawn(call(&app, "/panic")).await.unwrap_err().is_panic());

    let streaming = call(&app, "/stream").await;
    assert_eq!((streaming.status().as_u16(), status(&app, "/").await), (200, 503));
    drop(streaming);
    let mut read = call(&app, "/").await;
    assert_eq!(read.frame().await.unwrap().unwrap().into_data().unwrap(), "fine");
    assert_eq!(status(&app, "/").await, 200);
}

#[tokio::test]
async fn errors_panics_and_timeouts_open_the_breaker_and_a_probe_closes_it() {
    let keys = "timeout = '50ms'\nbreaker = { failure_rate = 1, samples = 3, reopen_after = '1s' }";
    let guards = Guards::new(&Sources::text(format!("[route.a]\nlayer = true\n{keys}"))).unwrap();
    let app = app(guards.guard("a").unwrap());
    assert!(tokio::spawn(call(&app, "/panic")).await.is_err());
    assert_eq!(
        [status(&app, "/fail").await, status(&app, "/hang").await, status(&app, "/").await],
        [502, 504, 503]
    );
    until(|| {
        guards.routes()[0].gate.blocked.as_ref().is_some_and(|blocked| blocked.cause == Cause::FailureRate)
    })
    .await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!([status(&app, "/").await, status(&app, "/").await], [200, 200]);
    until(|| guards.route("a").unwrap().gate.enabled).await;
}

#[tokio::test]
async fn routes_with_no_store_share_a_gate_and_can_be_paused() {
    let routes = "[gate.db]\nconcurrency = 2\nmax_wait = '0s'\n[route.a]\nlayer = true\ngates = 'db'\n[route.b]\nlayer = true\ngates = 'db'";
    let guards = Guards::new(&Sources::text(routes)).unwrap();
    let [a, b] = ["a", "b"].map(|route| guards.guard(route).unwrap());
    let held = (a.admit().await.unwrap(), b.admit().await.unwrap());
    assert_eq!(a.admit().await.unwrap_err().subject, "gate/db");
    assert_eq!(
        (guards.gate(&Target::gate("db")).unwrap().in_flight, guards.route("b").unwrap().gate.in_flight),
        (2, 1)
    );
    drop(held);
    guards.pause(&Target::route("a"), "on-call").unwrap();
    assert_eq!((a.admit().await.unwrap_err().code, b.admit().await.is_ok()), (ReasonCode::Paused, true));
    guards.resume(&Target::route("a"), "on-call").unwrap();
    assert!(a.admit().await.is_ok());
    assert_eq!(guards.guard("c").unwrap_err().to_string(), "there is no route c");
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_give_up_at_any_moment_never_pass_the_limit_or_lose_a_slot() {
    let guard = Guard::new("a", "concurrency = 3\nmax_wait = '2ms'").unwrap();
    let backend = std::sync::Arc::new(tokio::sync::Semaphore::new(3));
    let task = |task: u64| {
        let (guard, backend) = (guard.clone(), backend.clone());
        tokio::spawn(async move {
            for round in 0..200 {
                let work = async {
                    let Ok(_permit) = guard.admit().await else { return };
                    let _inside = backend.try_acquire().expect("the limit was passed");
                    tokio::time::sleep(Duration::from_micros(task * round % 2000)).await;
                };
                let _ = tokio::time::timeout(Duration::from_micros((task + round) * 97 % 3000), work).await;
            }
        })
    };
    futures_util::future::try_join_all((0..16).map(task)).await.unwrap();
    assert_eq!(futures_util::future::try_join_all((0..3).map(|_| guard.admit())).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_timeout_and_a_stop_by_force_end_calls_and_their_bodies() {
    let timed = app(Guard::new("a", "concurrency = 1\ntimeout = '50ms'").unwrap());
    let mut stalled = call(&timed, "/stream").await;
    assert!(stalled.frame().await.unwrap().is_err() && status(&timed, "/").await == 200);

    let data = tempfile::tempdir().unwrap();
    let node = Node::builder(data.path())
        .definitions(Sources::text("[route.a]\nlayer = true"))
        .start()
        .await
        .unwrap();
    let app = app(node.guard("a").await.unwrap());
    let stream = call(&app, "/stream").await.into_body().collect();
    let stop = node.stop(Target::route("a"), tidegate::api::Stop { force: true, wait: None });
    let (hung, stream, left) = tokio::join!(biased; status(&app, "/hang"), stream, stop);
    assert_eq!((hung, stream.is_err(), left.unwrap().requests), (503, true, 0));
}

#[tokio::test]
async fn a_nodes_guard_shares_its_gate_with_runs() {
    let data = tempfile::tempdir().unwrap();
    let definitions = "[gate.db]\nconcurrency = 1\n[job.a]\nworker = true\ngates = 'db'\n[route.a]\nlayer = true\ngates = 'db'\nmax_wait = '2m'";
    let builder = Node::builder(data.path()).definitions(Sources::text(definitions));
    let node = builder.handler("a", async |_: Attempt, (): ()| Ok(())).start().await.unwrap();
    let permit = node.guard("a").await.unwrap().admit().await.unwrap();
    let run = node.submit(Submission::new("a", &()).unwrap()).await.unwrap();
    assert_eq!(node.why(run).await.unwrap().reasons[0].code, ReasonCode::Reserve);
    assert_eq!(node.routes().await.unwrap()[0].gate.in_flight, 1);
    drop(permit);
    assert_eq!(node.wait(run, Duration::from_secs(120)).await.unwrap().state, RunState::Succeeded);
}
