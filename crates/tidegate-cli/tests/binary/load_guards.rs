//! Shedding requests: queues, blocks that heal, and gates that runs and requests share.

use std::time::Duration;

use serde_json::json;

use crate::support::{Counted, Server, Traffic, Wire, has, until};

fn guarded(keys: &str) -> (Counted, Server) {
    let counted = Counted::start();
    let server = Server::start(&counted.fill(&format!("[route.a]\npath = '/'\nupstream = 'URL'\n{keys}")));
    server.await_shares();
    (counted, server)
}

fn hold(server: &Server, counted: &Counted, count: usize) -> Vec<Wire> {
    let held = (0..count).map(|_| server.begin("/hold")).collect();
    counted.await_running(count);
    held
}

#[test]
fn a_request_over_the_limit_queues_and_is_then_refused() {
    let (counted, server) = guarded("concurrency = 2\nmax_wait = '300ms'");
    let _held = hold(&server, &counted, 2);
    let refused = server.fetch("/x");
    assert_eq!((refused.status, counted.backend.count()), (503, 2));
    has(&refused.head, "retry-after: 1\n");
    has(&refused.body, "route a is full: its limit is 2");
    server.cli(&["policy", "set", "patient", "max_wait=2m"]);
    server.cli(&["policy", "attach", "patient", "route/a"]);
    let queue = |place: usize| {
        let wire = server.begin(&format!("/{place}"));
        server.await_field("routes/a", "queued", place);
        wire
    };
    let queued = [1, 2, 3].map(queue);
    counted.release(1);
    assert_eq!(queued.map(|mut wire| wire.answer().status), [200; 3]);
    assert_eq!(
        counted.backend.calls()[2..].iter().map(|call| &*call.line).collect::<Vec<_>>(),
        ["GET /1", "GET /2", "GET /3"]
    );
    assert_eq!(counted.most(), 2);
}

#[test]
fn a_rate_gives_429_and_a_restart_gives_no_burst() {
    let (counted, mut server) = guarded("rate = '2/h'\nburst = 2\nmax_wait = '0s'");
    assert_eq!([(); 3].map(|()| server.fetch("/").status), [200, 200, 429]);
    let head = server.fetch("/").head;
    let wait: u32 =
        head.lines().find_map(|line| line.strip_prefix("retry-after: ")).unwrap().parse().unwrap();
    assert!((1600..=1800).contains(&wait), "{head}");
    server.crash_and_restart();
    assert_eq!((server.fetch("/").status, counted.backend.count()), (429, 2));
}

#[test]
fn with_reopen_at_a_full_route_shuts_and_heals_by_itself() {
    let (counted, server) =
        guarded("concurrency = 4\nreopen_at = 2\nmax_wait = '2m'\nfallback = '<p>Unavailable</p>'");
    let _held = hold(&server, &counted, 4);
    let refused = server.fetch("/x");
    assert_eq!((refused.status, &*refused.body), (503, "<p>Unavailable</p>"));
    has(&refused.head, "content-type: text/html");
    has(&refused.head, "tidegate-reason: overloaded");
    assert_eq!(server.await_events("gate.blocked", 1)[0]["cause"], "concurrency");
    counted.release(1);
    server.await_field("routes/a", "in_flight", 3);
    let view = &server.get("/v1/routes")["routes"][0];
    assert_eq!(
        ["enabled", "enabled_by_operator", "enabled_by_guard"].map(|field| view[field].as_bool().unwrap()),
        [false, true, false]
    );
    assert_eq!((server.fetch("/x").status, counted.backend.count()), (503, 4));
    counted.release(1);
    server.await_field("routes/a", "in_flight", 2);
    assert_eq!(server.fetch("/x").status, 200);
    server.await_events("gate.reopened", 1);
    server.await_log("event=gate.blocked subject=route/a cause=concurrency");
}

#[test]
fn a_manual_block_lasts_through_a_restart_and_comes_back_if_still_overloaded() {
    let (counted, mut server) = guarded("concurrency = 1\nreopen_at = 'manual'");
    let _held = hold(&server, &counted, 1);
    assert_eq!(server.fetch("/x").status, 503);
    server.await_field("routes/a", "enabled_by_guard", false);
    server.cli(&["resume", "route/a"]);
    assert_eq!(
        (server.get("/v1/routes/a")["enabled"].as_bool(), server.fetch("/x").status),
        (Some(true), 503)
    );
    server.await_events("gate.blocked", 2);
    counted.release(1);
    server.crash_and_restart();
    server.await_shares();
    has(server.fetch("/x").body, "it stays so until it is resumed");
    server.cli(&["resume", "route/a"]);
    assert_eq!(server.fetch("/x").status, 200);
}

#[test]
fn a_slow_route_is_blocked_until_an_operator_resumes_it_which_clears_its_times() {
    let (_counted, server) =
        guarded("breaker = { average_time = '100ms', samples = 3, reopen_after = 'manual' }");
    let operator = server.cli(&["token", "create", "on-call", "--role", "operator"]);
    for round in 1..=2 {
        assert_eq!([(); 2].map(|()| server.fetch("/sleep/150").status), [200; 2]);
        assert_eq!(server.get("/v1/routes/a")["enabled"], true);
        assert_eq!(["/sleep/150", "/"].map(|path| server.fetch(path).status), [200, 503]);
        assert_eq!(server.await_events("gate.blocked", round)[round - 1]["cause"], "average_time");
        assert!(server.get("/v1/routes/a")["average_ms"].as_f64().unwrap() >= 150.0);
        has(server.cli(&["status"]), "route/a is blocked: the last 3 calls took");
        assert_eq!(server.raw(&operator, "POST", "/v1/routes/a/resume", "").status(), 200);
        assert_eq!(server.get("/v1/routes/a")["average_ms"], 0.0);
    }
    assert_eq!(server.raw(&operator, "POST", "/v1/routes/a/pause", "").status(), 200);
    let (refused, view) = (server.fetch("/"), server.get("/v1/routes/a"));
    assert!(refused.status == 503 && !refused.body.contains("on-call"));
    assert_eq!((&view["enabled_by_operator"], &view["enabled_by_guard"]), (&json!(false), &json!(true)));
    let audit: Vec<_> =
        server.events("operator.*").into_iter().filter(|event| event["subject"] == "route/a").collect();
    assert!(audit.len() == 3 && audit.iter().all(|event| event["user"] == "on-call"), "{audit:?}");
}

#[test]
fn a_4xx_opens_no_breaker_and_a_probe_closes_one() {
    let (counted, server) = guarded("breaker = { failure_rate = 1, samples = 3, reopen_after = '2s' }");
    assert_eq!([(); 5].map(|()| server.fetch("/status/404").status), [404; 5]);
    assert_eq!([(); 3].map(|()| server.fetch("/status/500").status), [500; 3]);
    server.await_events("gate.blocked", 1);
    let probe = until("a probe", || {
        let wire = server.begin("/hold");
        std::thread::sleep(Duration::from_millis(50));
        (counted.book.lock().running > 0).then_some(wire)
    });
    assert_eq!(counted.backend.count(), 9);
    has(server.fetch("/").body, "3 of the last 3 calls failed");
    // A probe that never answers is followed by another.
    until("the next probe", || (server.fetch("/").status == 200).then_some(()));
    assert_eq!((server.fetch("/").status, server.await_events("gate.reopened", 1).len()), (200, 1));
    drop(probe);
}

const SHARED: &str = "gates = 'erp'\nmax_wait = '2m'\n[job.sync]\nhttp = { url = 'URL/{{ input }}' }\ngates = 'erp'\n[gate.erp]\n";

#[test]
fn runs_leave_the_reserve_and_requests_go_first() {
    let (counted, server) = guarded(&format!("{SHARED}concurrency = 6"));
    let runs: Vec<u64> = (0..8).map(|_| server.submit("sync", json!("hold"))).collect();
    counted.await_running(4);
    has(server.why(runs[7]), "gate erp is full: runs use 4 of 6, and the rest is kept for live requests");
    let _held: Vec<Wire> = (0..6).map(|_| server.begin("/hold")).collect();
    server.await_field("gates/erp", "queued", 4);
    assert_eq!(server.get("/v1/gates/erp")["in_flight"], 6);
    for ended in 1..=4 {
        counted.release(1);
        server.await_field("gates/erp", "queued", 4 - ended);
    }
    assert_eq!(counted.backend.calls().iter().filter(|call| call.line.starts_with("POST")).count(), 4);
    counted.release(100);
    assert!(runs.iter().all(|run| server.finished(*run)["state"] == "succeeded"));
    assert_eq!(counted.most(), 6);
}

#[test]
fn runs_and_requests_share_one_rate_and_neither_is_starved() {
    let (counted, server) = guarded(&format!("{SHARED}rate = '40/s'"));
    let began = std::time::Instant::now();
    server.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "sync", "input": "x"}); 40]}));
    let traffic = Traffic::start(&server, "/sleep/150", 2);
    until("the runs", || (server.count("sync", "succeeded") == 40).then_some(()));
    traffic.await_more(200, 4);
    assert_eq!(traffic.finish(), [200]);
    assert!(counted.backend.count() as f64 <= 40.0 * began.elapsed().as_secs_f64() + 1.0);
}

#[test]
fn sqlite_routes_keep_serving_while_the_store_fails() {
    let (counted, server) = guarded(&format!("{SHARED}concurrency = 5\nrate = '500/s'"));
    let broken =
        "CREATE TRIGGER broken BEFORE UPDATE ON head BEGIN SELECT raise(ABORT, 'no space left'); END";
    server.fetch("/");
    server.sqlite().execute_batch(broken).unwrap();
    let traffic = Traffic::start(&server, "/sleep/20", 8);
    until("the whole limit to be used", || (counted.most() == 5).then_some(()));
    traffic.await_more(200, 50);
    server.sqlite().execute_batch("DROP TRIGGER broken").unwrap();
    server.await_log("the store is working again");
    traffic.await_more(200, 50);
    assert_eq!((traffic.finish(), counted.most()), (vec![200], 5));
}

#[test]
fn a_timeout_that_only_notifies_ends_no_request() {
    let (_counted, server) = guarded("gates = 'erp'\n[gate.erp]");
    server.cli(&["policy", "set", "watch", "timeout=50ms", "on_timeout=notify"]);
    server.cli(&["policy", "attach", "watch", "gate/erp"]);
    assert_eq!(server.fetch("/sleep/300").status, 200);
    server.cli(&["policy", "set", "watch", "on_timeout=stop"]);
    assert_eq!(server.fetch("/hold").status, 504);
}

#[test]
fn requests_in_flight_count_in_a_gate_that_their_route_gains() {
    let (counted, server) = guarded("max_wait = '0s'");
    let _held = hold(&server, &counted, 2);
    let gained = server.read("tidegate.toml") + "\ngates = 'erp'\n[gate.erp]\nconcurrency = 2";
    server.write("tidegate.toml", gained);
    server.cli(&["apply"]);
    server.await_field("gates/erp", "in_flight", 2);
    assert_eq!(server.fetch("/x").status, 503);
    counted.release(2);
    server.await_field("gates/erp", "in_flight", 0);
}
