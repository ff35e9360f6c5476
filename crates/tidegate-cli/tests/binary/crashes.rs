//! SIGKILL loses nothing, passes no limit and breaks no order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::support::{Backend, Reply, Server, has, outcomes, until};

const RUNS: usize = 5000;
const KEYS: usize = 50;
const GATE_LIMIT: usize = 12;
const JOB_LIMIT: usize = 7;

/// All of it is counted at the backend.
#[derive(Default)]
struct Ledger {
    running: [usize; 2],
    most_in_gate: usize,
    most_in_job: usize,
    busy_keys: Vec<usize>,
    /// For each key, how many of its runs have succeeded.
    done: Vec<usize>,
    failures: usize,
    broken: Vec<String>,
}

#[test]
fn five_thousand_ordered_calls_survive_five_kills() {
    let shared = Arc::new((Mutex::new(Ledger { done: vec![0; KEYS], ..Ledger::default() }), Condvar::new()));
    let at_backend = shared.clone();
    let backend = Backend::start(move |call| {
        let input: Value = serde_json::from_str(&call.body).unwrap();
        let (key, place) =
            (input["key"].as_u64().unwrap() as usize, input["place"].as_u64().unwrap() as usize);
        let (job, (ledger, changed)) = (usize::from(call.line == "POST /b"), &*at_backend);
        let mut ledger = ledger.lock();
        // A success whose answer was lost in a kill may come again, but nothing older may.
        if ledger.busy_keys.contains(&key) || place != ledger.done[key] && place + 1 != ledger.done[key] {
            let complaint = format!("key {key} got {place} after {}", ledger.done[key]);
            ledger.broken.push(complaint);
        }
        ledger.busy_keys.push(key);
        ledger.running[job] += 1;
        ledger.most_in_gate = ledger.most_in_gate.max(ledger.running[0] + ledger.running[1]);
        ledger.most_in_job = ledger.most_in_job.max(ledger.running[0]);
        changed.notify_all();
        // Calls stay until the limits have been reached once, so reaching them needs no luck.
        let unreached =
            |ledger: &mut Ledger| ledger.most_in_job < JOB_LIMIT || ledger.most_in_gate < GATE_LIMIT;
        changed.wait_while_for(&mut ledger, unreached, Duration::from_millis(500));
        changed.wait_while_for(&mut ledger, |_| true, Duration::from_millis(3));
        ledger.running[job] -= 1;
        ledger.busy_keys.retain(|busy| *busy != key);
        if call.index % 11 == 10 {
            ledger.failures += 1;
            return Reply::Status(500);
        }
        ledger.done[key] = ledger.done[key].max(place + 1);
        Reply::Status(200)
    });
    let job = |name: &str| {
        let url = &backend.url;
        format!(
            "[job.{name}]\nhttp = {{ url = '{url}/{name}' }}\ngates = ['erp']\nkey = '{{{{ input.key }}}}'\nbackoff = '5ms'\nlinger = '2s'\n"
        )
    };
    let definitions = format!(
        "[gate.erp]\nconcurrency = {GATE_LIMIT}\nordered = true\n{}concurrency = {JOB_LIMIT}\npriority = 5\n{}",
        job("a"),
        job("b")
    );
    let mut server = Server::start(&definitions);

    // Each key's runs alternate between the two jobs, so only the shared gate orders them.
    let run = |index: usize| {
        let (key, place) = (index % KEYS, index / KEYS);
        json!({"job": (["a", "b"][(key + place) % 2]), "input": {"key": key, "place": place}})
    };
    server.post("/v1/runs/batch", json!({"runs": (0..RUNS).map(run).collect::<Vec<_>>()}));
    for kill in 1..=5 {
        until("more calls", || (backend.count() >= kill * 800).then_some(()));
        server.crash_and_restart();
    }
    until("every run", || {
        (server.count("a", "succeeded") + server.count("b", "succeeded") == RUNS as u64).then_some(())
    });

    let ledger = shared.0.lock();
    assert_eq!(ledger.broken, Vec::<String>::new());
    assert_eq!(ledger.done, [RUNS / KEYS; KEYS]);
    assert_eq!((ledger.most_in_gate, ledger.most_in_job), (GATE_LIMIT, JOB_LIMIT));
    assert!(ledger.failures > 400);
    let keys: std::collections::HashSet<_> =
        backend.calls().into_iter().map(|call| call.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys.len(), RUNS);
}

#[test]
fn a_rate_holds_across_kills() {
    let backend = Backend::start(|_| Reply::Status(200));
    let mut server = Server::start(&format!(
        "[job.a]\nhttp = {{ url = '{}' }}\nrate = '50/s'\nburst = 5\nlinger = '0s'\nbackoff = '0s'",
        backend.url
    ));
    let began = Instant::now();
    server.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "a"}); 100]}));
    for calls in [10, 20, 30, 40, 50, 100] {
        until("more calls", || {
            let (count, span) = (backend.count(), began.elapsed());
            assert!(count as f64 <= 50.0 * span.as_secs_f64() + 5.0, "{count} calls in {span:?}");
            (count >= calls).then_some(())
        });
        server.crash_and_restart();
    }
}

#[test]
fn a_restart_remembers_slow_rates_pauses_and_holds() {
    let mut server =
        Server::start("[job.a]\ncommand = ['true']\nkey_rate = '1/h'\n[job.b]\ncommand = ['true']");
    server.finished(server.submit("a", json!({})));
    server.cli(&["pause", "job/b"]);
    let (limited, paused) = (server.submit("a", json!({})), server.submit("b", json!({})));
    server.cli(&["hold", &paused.to_string()]);
    server.crash_and_restart();
    has(server.why(limited), "is at its rate of 1/h: the next start is in 59m");
    assert_eq!(server.why(paused), "run 3 is held until someone releases it\njob b was paused by admin");
}

#[test]
fn a_job_with_one_attempt_is_never_started_again() {
    let mut server =
        Server::start("[job.once]\nshell = 'echo ran >> marks; exec sleep 100'\nconcurrency = 1");
    let (first, second) = (server.submit("once", json!({})), server.submit("once", json!({})));
    until("the first run", || (server.read("marks") == "ran\n").then_some(()));
    server.crash_and_restart();
    let run = server.run(first);
    assert_eq!((run["state"].as_str(), outcomes(&run)), (Some("failed"), vec!["lost"]));
    // Its slot came back with it.
    server.await_state(second, "running");
}

#[test]
fn a_run_that_kills_its_node_uses_up_its_attempts() {
    let mut server = Server::start(
        "[job.poison]\nshell = 'echo ran >> marks; exec sleep 100'\nattempts = 3\nbackoff = '0s'",
    );
    let id = server.submit("poison", json!({}));
    for attempt in 1..=3 {
        until("the next attempt", || (server.read("marks").lines().count() == attempt).then_some(()));
        server.crash_and_restart();
    }
    assert_eq!(outcomes(&server.finished(id)), ["lost"; 3]);
}

#[test]
fn a_call_lost_in_a_kill_keeps_its_gate() {
    let backend = Backend::start(|_| {
        std::thread::sleep(Duration::from_secs(100));
        Reply::HangUp
    });
    let mut server = Server::start(&format!(
        "[job.a]\nhttp = {{ url = '{}' }}\nconcurrency = 1\nlinger = '1h'",
        backend.url
    ));
    let (_, second) = (server.submit("a", json!({})), server.submit("a", json!({})));
    until("the call", || (backend.count() == 1).then_some(()));
    for _ in 0..2 {
        server.crash_and_restart();
        has(
            server.why(second),
            "job a is full: 1 of 1 in use, 1 by work that may still be running; the first lets go in ",
        );
    }
    assert_eq!(backend.count(), 1);
}
