//! A backend goes down, and runs wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Counted, ROOT, Server, Traffic, has, until};

fn batch(server: &Server, job: &str, inputs: impl Iterator<Item = Value>) {
    server.post(
        "/v1/runs/batch",
        json!({"runs": inputs.map(|input| json!({"job": job, "input": input})).collect::<Vec<_>>()}),
    );
}

fn await_count(server: &Server, job: &str, count: u64) {
    until(&format!("{count} runs of {job}"), || (server.count(job, "succeeded") >= count).then_some(()));
}

const OUTAGE: &str = "
[gate.erp]
concurrency = 5
breaker = { average_time = '1s', failure_rate = 0.5, samples = 10, min_samples = 5, reopen_after = '200ms' }
[job.sync]
http = { url = 'ERP/sync' }
gates = 'erp'
attempts = 2
backoff = '1s'
[route.erp]
path = '/erp'
upstream = 'ERP'
gates = 'erp'
max_wait = '200ms'

[route.shop]
path = '/shop'
upstream = 'SHOP'
concurrency = 2
max_wait = '2m'
[job.hook]
http = { url = 'SHOP/hook' }
key = '{{ input }}'
key_concurrency = 1
key_breaker = { failure_rate = 0.5, samples = 4, min_samples = 2, reopen_after = '200ms' }
attempts = 3
backoff = '10ms'
";

#[test]
fn a_backend_hangs_then_fails_then_recovers_under_a_backlog_and_live_traffic() {
    const HEALTHY: u8 = 0;
    const HANGING: u8 = 1;
    const FAILING: u8 = 2;
    let health = Arc::new(AtomicU8::new(HEALTHY));
    let (at_erp, at_shop) = (health.clone(), health.clone());
    let erp = Counted::with(move |_, _| {
        sleep(Duration::from_millis(10));
        while at_erp.load(Relaxed) == HANGING {
            sleep(Duration::from_millis(5));
        }
        (at_erp.load(Relaxed) == FAILING).then_some(500)
    });
    let shop =
        Counted::with(move |_, body| (body == "\"sick\"" && at_shop.load(Relaxed) != HEALTHY).then_some(500));
    let server = Server::start(&OUTAGE.replace("ERP", &erp.backend.url).replace("SHOP", &shop.backend.url));
    batch(&server, "sync", (0..600).map(Value::from));
    let (live, beside) = (Traffic::start(&server, "/erp/x", 2), Traffic::start(&server, "/shop/sleep/5", 3));
    await_count(&server, "sync", 10);
    live.await_more(200, 5);

    health.store(HANGING, Relaxed);
    batch(&server, "hook", ["sick", "well"].repeat(20).into_iter().map(Value::from));
    // No call has returned, and none has timed out.
    has(&server.await_events("gate.blocked", 1)[0]["message"], "still unanswered");
    has(server.why(600), "gate erp is blocked: the last");
    has(server.fetch("/erp/x").head, "tidegate-reason: breaker");

    health.store(FAILING, Relaxed);
    let (calls, since) = (erp.backend.count(), std::time::Instant::now());
    until("many probes", || (erp.backend.count() >= calls + 10).then_some(()));
    assert!(since.elapsed() >= Duration::from_millis(9 * 200));
    await_count(&server, "hook", 20);
    beside.await_more(200, 20);
    assert_eq!(server.await_events("key.blocked", 1)[0]["key"], "sick");
    assert_eq!(
        (server.count("hook", "succeeded"), &server.get("/v1/jobs/hook")["gate"]["blocked_keys"]),
        (20, &json!(1))
    );

    health.store(HEALTHY, Relaxed);
    await_count(&server, "sync", 600);
    await_count(&server, "hook", 40);
    live.await_more(200, 5);
    assert_eq!((beside.finish(), erp.most()), (vec![200], 5));
    assert_eq!(
        ["run.failed", "gate.reopened", "key.reopened", "operator.*"].map(|kind| server.events(kind).len()),
        [0, 1, 1, 1]
    );
}

#[test]
fn failed_probes_use_no_attempt_and_runs_that_always_fail_do_not_keep_it_open() {
    let health = Arc::new(AtomicU8::new(0));
    let at_backend = health.clone();
    let counted =
        Counted::with(move |_, body| (body == "\"poison\"" || at_backend.load(Relaxed) == 0).then_some(500));
    let mut server = Server::start(&counted.fill(
        "[job.a]\nhttp = { url = 'URL' }\nconcurrency = 1\nattempts = 2\nbackoff = '1ms'\nlinger = '0s'\n\
         breaker = { failure_rate = 1, samples = 1, reopen_after = '50ms' }",
    ));
    batch(&server, "a", ["poison", "poison", "poison", "good", "good"].into_iter().map(Value::from));
    until("many probes", || (counted.backend.count() >= 20).then_some(()));
    assert_eq!(server.count("a", "failed"), 0);
    health.store(1, Relaxed);
    await_count(&server, "a", 2);
    server.await_events("gate.blocked", 2);
    server.cli(&["policy", "set", "manual", "breaker={ failure_rate = 1, reopen_after = 'manual' }"]);
    server.cli(&["policy", "attach", "manual", "job/a"]);
    server.crash_and_restart();
    has(server.why(1), "it stays so until it is resumed");
    server.cli(&["policy", "set", "manual", "breaker=off"]);
    until("the rest to fail", || (server.count("a", "failed") == 3).then_some(()));
}

#[test]
fn a_job_with_one_attempt_never_runs_twice_for_a_breaker() {
    let server = Server::start(
        "[job.a]\nshell = 'echo ran >> marks; false'\nconcurrency = 1\nbreaker = { failure_rate = 1, samples = 2, reopen_after = 'manual' }",
    );
    batch(&server, "a", (0..5).map(Value::from));
    server.await_events("gate.blocked", 1);
    assert_eq!(
        (server.count("a", "failed"), server.count("a", "waiting"), &*server.read("marks")),
        (2, 3, "ran\nran\n")
    );
    assert_eq!(server.get("/v1/runs/5/why")["reasons"][0]["code"], "breaker");
}

#[test]
fn sqlite_the_example_trips_and_recovers() {
    let (folder, port) =
        (format!("{ROOT}/examples/protect-backend"), tidegate_lab::lasting_port().to_string());
    let server = Server::start(
        &std::fs::read_to_string(format!("{folder}/tidegate.toml")).unwrap().replace("7430", &port),
    );
    let routes = format!("http://{}", server.routes());
    let output = server
        .program("python3")
        .args([&format!("{folder}/demo.py"), "--port", &port, "--routes", &routes])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    has(
        String::from_utf8_lossy(&output.stdout),
        "All 400 runs succeeded, and the backend never had more than 5 calls at once.",
    );
    let alerts = server.await_events("gate.*", 2).len() as u64;
    await_count(&server, "alert", alerts);
}

#[test]
fn a_probe_that_ends_with_no_verdict_makes_way_for_the_next() {
    let server = Server::start(
        "[job.a]\nworker = true\nattempts = 1\ntimeout = '1h'\nlost_after = '3s'\n\
         breaker = { failure_rate = 1, samples = 1, reopen_after = '50ms' }",
    );
    batch(&server, "a", (0..5).map(Value::from));
    let take = || {
        until("an attempt", || server.work(json!({"jobs": ["a"], "wait": "1s"}))["attempts"].get(0).cloned())
    };
    let report = |attempt: &Value, state: &str| {
        server.work(json!({"results": [{"token": attempt["token"], "state": state}]}));
    };
    report(&take(), "retry");
    server.await_events("gate.blocked", 1);

    let cancelled = take();
    server.cli(&["cancel", &cancelled["run"].to_string()]);
    report(&cancelled, "retry");
    report(&take(), "deferred");
    let _lost = take();
    let last = take();
    assert!(server.events("gate.reopened").is_empty());
    report(&last, "succeeded");
    server.await_events("gate.reopened", 1);
}
