//! Remote workers, over `POST /v1/work`.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{Process, ROOT, Server, has, outcomes, until};

fn take(server: &Server, job: &str) -> Value {
    server.work(json!({"jobs": [job], "wait": "60s"}))["attempts"][0]["token"].clone()
}

fn report(server: &Server, token: &Value, state: &str) -> Value {
    server.work(json!({"results": [{"token": token, "state": state}]}))
}

#[test]
fn the_python_example_works_fails_and_stops() {
    let server = Server::start(
        &std::fs::read_to_string(format!("{ROOT}/examples/python-worker/tidegate.toml")).unwrap(),
    );
    let token = server.cli(&["token", "create", "words", "--role", "worker"]);
    let mut python = server.program("python3");
    python
        .arg(format!("{ROOT}/examples/python-worker/worker.py"))
        .env("TIDEGATE_URL", &server.url)
        .env("TIDEGATE_TOKEN", token);
    let _worker = Process(python.spawn().unwrap());

    assert_eq!(
        server.cli(&["submit", "count-words", r#"{"text": "time and tide"}"#, "--wait"]),
        r#"{"words": 3}"#
    );
    has(server.cli_error(&["submit", "count-words", "{}", "--wait"]), "KeyError");
    let slow = server.submit("count-words", json!({"text": "", "seconds": 300}));
    server.await_state(slow, "running");
    server.write("many.jsonl", "{\"text\": \"a b\"}\n".repeat(50));
    server.cli(&["submit", "count-words", "--file", "many.jsonl", "--wait"]);
    server.cli(&["cancel", &slow.to_string()]);
    let run = server.finished(slow);
    assert_eq!(
        (&run["state"], &run["error"]),
        (&json!("cancelled"), &json!("InterruptedError('told to stop')"))
    );
}

#[test]
fn one_call_reports_renews_and_takes() {
    let server = Server::start("[job.a]\nworker = true\nbackoff = '1h'");
    let ids = [1, 2, 3, 4].map(|n| server.submit("a", json!({"n": n})));
    assert_eq!(server.why(ids[0]), "no worker or node is asking for job a");
    let first = server.work(json!({"jobs": ["a"], "max": 3}));
    assert_eq!((&first["attempts"][1]["input"], &first["lease_ms"]), (&json!({"n": 2}), &json!(30_000)));
    let token = |index: usize| &first["attempts"][index]["token"];
    let results = json!([
        {"token": token(0), "state": "succeeded", "output": [1]},
        {"token": token(1), "state": "retry", "error": "not\u{0} now"},
        {"token": "nonsense", "state": "failed"},
    ]);
    let second = server.work(json!({"jobs": ["a"], "max": 9, "holding": [token(2)], "results": results}));
    assert_eq!((&second["attempts"][0]["run"], &second["refused"]), (&json!(ids[3]), &json!(["nonsense"])));
    assert_eq!(
        ids.map(|id| server.run(id)["state"].clone()),
        ["succeeded", "scheduled", "running", "running"]
    );
    assert_eq!(server.run(ids[0])["output"], json!([1]));
    has(server.why(ids[1]), "1 of 20 attempts used");
}

#[test]
fn a_stalled_worker_cannot_finish_or_free_a_slot_twice() {
    let server = Server::start("[job.a]\nworker = true\nlost_after = '1s'\nbackoff = '0s'\nconcurrency = 1");
    let (id, other) = (server.submit("a", json!({})), server.submit("a", json!({})));
    let stalled = take(&server, "a");
    // The longer lease is for the replacement, which must outlast this test.
    server.write("tidegate.toml", server.read("tidegate.toml").replace("1s", "1h"));
    server.cli(&["apply"]);
    let replacement = take(&server, "a");
    assert_eq!(report(&server, &stalled, "succeeded")["refused"], json!([stalled]));
    assert_eq!(server.work(json!({"holding": [stalled], "max": 0}))["refused"], json!([stalled]));
    has(server.why(other), "job a is full: 1 of 1 in use");
    assert_eq!(report(&server, &replacement, "succeeded")["refused"], json!([]));
    assert_eq!(report(&server, &replacement, "failed")["refused"], json!([replacement]));
    assert_eq!(outcomes(&server.run(id)), ["lost", "succeeded"]);
}

#[test]
fn only_what_is_held_is_renewed() {
    let server = Server::start("[job.a]\nworker = true\nlost_after = '5s'\nbackoff = '1h'");
    let (kept, dropped) = (server.submit("a", json!({})), server.submit("a", json!({})));
    let token = server.work(json!({"jobs": ["a"], "max": 2}))["attempts"][0]["token"].clone();
    until("the other lease to end", || {
        assert_eq!(server.work(json!({"holding": [token], "max": 0, "wait": "200ms"}))["refused"], json!([]));
        (server.run(dropped)["state"] == "scheduled").then_some(())
    });
    assert_eq!(server.run(kept)["state"], "running");
    assert_eq!(server.run(dropped)["error"], "worker w was silent for 5s");
}

#[test]
fn a_workers_attempt_outlives_the_node() {
    let mut server =
        Server::start("[job.a]\nworker = true\nattempts = 1\nconcurrency = 1\nlost_after = '1h'");
    let (id, other) = (server.submit("a", json!({})), server.submit("a", json!({})));
    let token = take(&server, "a");
    server.crash_and_restart();
    has(server.why(other), "job a is full: 1 of 1 in use");
    report(&server, &token, "succeeded");
    assert_eq!(outcomes(&server.run(id)), ["succeeded"]);
}

#[test]
fn a_waiting_call_hears_of_a_timeout() {
    let server = Server::start(
        "[job.a]\nworker = true\ntimeout = '300ms'\nattempts = 1\nlost_after = '1h'\nstop_grace = '1h'",
    );
    let id = server.submit("a", json!({}));
    let token = take(&server, "a");
    assert_eq!(server.work(json!({"holding": [token], "max": 0, "wait": 60}))["stop"], json!([token]));
    assert_eq!(server.run(id)["state"], "running");
    report(&server, &token, "retry");
    assert_eq!(outcomes(&server.finished(id)), ["timed_out"]);
}

#[test]
fn a_worker_that_will_not_stop_keeps_its_slot_until_it_has() {
    let server =
        Server::start("[job.a]\nworker = true\nconcurrency = 1\nstop_grace = '50ms'\nlost_after = '1h'");
    let (id, other) = (server.submit("a", json!({})), server.submit("a", json!({})));
    let token = take(&server, "a");
    server.cli(&["cancel", &id.to_string()]);
    assert_eq!(server.finished(id)["error"], "worker w did not stop within 50ms");
    has(server.why(other), "1 by work that may still be running");
    report(&server, &token, "retry");
    assert!(take(&server, "a").is_string());
}

#[test]
fn a_worker_that_is_never_lost_keeps_its_slot_until_an_operator_releases_it() {
    let server =
        Server::start("[job.a]\nworker = true\nconcurrency = 1\nstop_grace = '10ms'\nlost_after = 'never'");
    let (_, other) = (server.submit("a", json!({})), server.submit("a", json!({})));
    take(&server, "a");
    server.cli(&["cancel", "1"]);
    server.finished(1);
    has(server.why(other), "1 by work that may still be running");
    server.cli(&["release", "1"]);
    assert!(take(&server, "a").is_string());
}

#[test]
fn large_inputs_and_outputs_spoil_no_call() {
    let (server, large) = (Server::start("[job.a]\nworker = true"), "x".repeat(1_000_000));
    server.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "a", "input": large}); 20]}));
    let attempts = server.work(json!({"jobs": ["a"], "max": 100}))["attempts"].take();
    assert_eq!(attempts.as_array().unwrap().len(), 17);
    let result = |index: usize, output: &str| json!({"token": attempts[index]["token"], "state": "succeeded", "output": output});
    server.work(json!({"results": [result(0, &large.repeat(2)), result(1, "fine")]}));
    has(&server.run(1)["error"], "the worker's output is unusable");
    assert_eq!(server.run(2)["state"], "succeeded");
}

#[test]
fn a_call_that_hung_up_costs_no_attempt() {
    let server = Server::start("[job.a]\nworker = true\nattempts = 1\n[job.b]\nworker = true");
    server.submit("b", json!({}));
    let body = json!({"worker": "gone", "jobs": ["a"], "wait": 60, "results": [{"token": take(&server, "b"), "state": "succeeded"}]});
    let mut stream = std::net::TcpStream::connect(&server.url["http://".len()..]).unwrap();
    let (token, length) = (&server.token, body.to_string().len());
    write!(stream, "POST /v1/work HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n{body}").unwrap();
    // Its result shows that the call has reached the node, and the close that the node has let it go.
    server.finished(1);
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    std::io::copy(&mut stream, &mut std::io::sink()).unwrap();
    let id = server.submit("a", json!({}));
    report(&server, &take(&server, "a"), "succeeded");
    assert_eq!(server.run(id)["state"], "succeeded");
}

#[test]
fn asking_for_the_wrong_job_is_an_error() {
    let server = Server::start("[job.resize]\nworker = true\n[job.other]\ncommand = ['true']");
    let ask = |job: &str| {
        server.call("POST", "/v1/work", &json!({"worker": "w", "jobs": [job]})).1["detail"].clone()
    };
    assert_eq!(ask("resise"), "there is no job resise; did you mean resize?");
    assert_eq!(ask("other"), "job other is a `command` job, which workers don't take");
}
