//! Submitting runs, and being refused.

use serde_json::json;

use crate::support::{Server, has};

const SYNC: &str = "[job.sync]\nworker = true\nkey = '{{ input.customer }}'\n[job.plain]\nworker = true\n";

#[test]
fn bad_requests_name_their_cause_and_change_nothing() {
    let server = Server::start(SYNC);
    let deep = format!(r#"{{"job": "plain", "input": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let large = format!(r#"{{"job": "plain", "input": "{}"}}"#, "x".repeat(1 << 20));
    let many = json!({"runs": vec![json!({"job": "plain"}); 10_001]}).to_string();
    let cases = [
        ("/v1/runs", "{", 400, "not valid JSON"),
        ("/v1/runs", "{}", 422, "missing field `job`"),
        ("/v1/runs", r#"{"job": "snyc"}"#, 404, "there is no job snyc; did you mean sync?"),
        ("/v1/runs", r#"{"job": "sync", "input": {"customer": null}}"#, 422, "input.customer is null"),
        ("/v1/runs", r#"{"job": "sync"}"#, 422, "input.customer is missing"),
        ("/v1/runs", r#"{"job": "sync", "input": {"customer": 1}, "key": "k"}"#, 422, "key can't be given"),
        ("/v1/runs", r#"{"job": "plain", "priority": 10}"#, 422, "priority must be from 0 to 9"),
        ("/v1/runs", r#"{"job": "plain", "priority": "high"}"#, 422, "priority: invalid type"),
        ("/v1/runs", r#"{"job": "plain", "at": "tomorrow"}"#, 422, "at: \"tomorrow\" is not a date and time"),
        ("/v1/runs", r#"{"job": "plain", "imput": 1}"#, 422, "unknown field `imput`"),
        ("/v1/runs", r#"{"job": "plain", "key": "\u0000"}"#, 422, "no NUL"),
        ("/v1/runs", &deep, 422, "nested more than 100 levels"),
        ("/v1/runs", &large, 422, "over the limit of 1048576 bytes"),
        (
            "/v1/runs/batch",
            r#"{"runs": [{"job": "plain"}, {"job": "sync"}]}"#,
            422,
            "runs[1]: the run does not fit job sync",
        ),
        ("/v1/runs/batch", &many, 422, "runs: the list is too long: the most is 10000"),
        ("/v1/runs/9/cancel", "", 404, "there is no run 9"),
        ("/v1/runs/18446744073709551615/replay", "", 404, "there is no run"),
        ("/v1/runs/x/cancel", "", 404, "Cannot parse"),
        ("/v1/actions/cancel", "{}", 422, "give either `ids`, or a `job`"),
        ("/v1/gates/erp/pause", "", 404, "there is no gate erp"),
        ("/v1/status", "", 405, "does not take POST"),
        ("/v2", "", 404, "there is no call at /v2"),
    ];
    for (path, body, status, cause) in cases {
        let response = server.raw(&server.token, "POST", path, body);
        assert_eq!((response.status().as_u16(), cause), (status, cause));
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        has(response.json::<serde_json::Value>().unwrap()["detail"].as_str().unwrap(), cause);
    }
    has(&server.call("GET", "/v1/runs?stat=failed", &json!(null)).1["detail"], "unknown field `stat`");
    assert_eq!(server.get("/v1/runs")["runs"], json!([]));
    assert_eq!(server.submit("plain", json!({})), 1);
}

#[test]
fn an_idempotency_key_gives_the_first_run() {
    let mut server = Server::start(&format!("retention = '0s'\n{SYNC}"));
    let submit = |server: &Server, job: &str, input: &str| {
        let body = format!(r#"{{"job": "{job}", "input": {input}, "idempotency_key": "k"}}"#);
        let response = server.raw(&server.token, "POST", "/v1/runs", body);
        (response.status().as_u16(), response.json::<serde_json::Value>().unwrap()["id"].as_u64())
    };
    assert_eq!(submit(&server, "plain", r#"{"a": 1, "b": 2}"#), (201, Some(1)));
    assert_eq!(submit(&server, "plain", r#"{"b":2,"a":1}"#), (200, Some(1)));
    assert_eq!(submit(&server, "plain", r#"{"a": 2}"#), (409, None));
    assert_eq!(submit(&server, "sync", r#"{"customer": 2}"#), (201, Some(2)));

    // It outlasts the run's end, a restart, and a retention that takes the run beside it.
    let beside = server.submit("plain", json!({}));
    server.cli(&["cancel", "--job", "plain"]);
    server.crash_and_restart();
    crate::support::until("retention", || {
        (server.call("GET", &format!("/v1/runs/{beside}"), &json!(null)).0 == 404).then_some(())
    });
    assert_eq!(submit(&server, "plain", r#"{"a": 1, "b": 2}"#), (200, Some(1)));
    let twice = json!({"job": "plain", "idempotency_key": "in a batch"});
    assert_eq!(server.post("/v1/runs/batch", json!({"runs": [twice, twice]}))["ids"], json!([4, 4]));
}

#[test]
fn a_full_backlog_answers_429() {
    let server = Server::start(
        "max_waiting = 4\n[gate.g]\nmax_waiting = 3\nkey_max_waiting = 2\n[job.a]\nworker = true\ngates = ['g']\n[job.b]\nworker = true",
    );
    let submit = |job: &str, keys: &[&str]| {
        let (status, answer) = server.call(
            "POST",
            "/v1/runs/batch",
            &json!({"runs": keys.iter().map(|key| json!({"job": job, "key": key})).collect::<Vec<_>>()}),
        );
        format!("{status} {}", answer["detail"].as_str().unwrap_or_default())
    };
    has(
        submit("a", &["x", "x", "x"]),
        "429 runs[2]: gate g holds 0 waiting runs with key \"x\", and its limit is 2",
    );
    assert_eq!(submit("a", &["x", "x", "y"]), "201 ");
    has(submit("a", &["z"]), "429 runs[0]: gate g holds 3 waiting runs, and its limit is 3");
    has(submit("b", &["", ""]), "429 runs[1]: the domain holds 3 waiting runs, and its limit is 4");
    server.cli(&["cancel", "1"]);
    assert_eq!(submit("a", &["x"]), "201 ");
}

#[test]
fn runs_wait_for_their_time_and_expire() {
    let server = Server::start("[job.a]\ncommand = ['true']\n[job.stale]\nworker = true\nexpires = '50ms'");
    assert_eq!(server.cli(&["submit", "a", "--at", "2100-01-31 09:00"]), "1");
    assert_eq!(server.run(1)["next_attempt_at"], "2100-01-31T09:00:00Z");
    assert_eq!(server.get("/v1/runs/1/why")["reasons"][0]["until"], "2100-01-31T09:00:00Z");
    has(server.cli_error(&["submit", "a", "--at", "01/02/2100"]), "year, month and day");

    server.cli(&["submit", "a", "--at", "300ms", "--wait"]);
    let run = server.run(2);
    let time = |value: &serde_json::Value| value.as_str().unwrap().parse::<tidegate::Time>().unwrap();
    assert!(time(&run["attempts"][0]["started_at"]) >= time(&run["scheduled_at"]));
    assert_eq!(server.finished(server.submit("stale", json!({})))["state"], "expired");
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let server = Server::start(SYNC);
    server.write("in.jsonl", "\u{feff}{\"customer\": \"a\"}\r\n\r\n  {\"customer\": \"é\"}  \r\n\n");
    let submit = ["submit", "sync", "--file", "in.jsonl", "--idempotency-key", "import", "--json"];
    assert_eq!(server.cli(&submit), server.cli(&submit));
    assert_eq!((server.count("sync", "waiting"), &server.run(2)["input"]), (2, &json!({"customer": "é"})));
    let wide = "\u{feff}{\"customer\": \"a\"}\r\n{\"customer\": \"é\"}\r\n".encode_utf16();
    server.write("in.jsonl", wide.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    has(server.cli(&["submit", "sync", "--file", "in.jsonl"]), "Submitted 2 runs");
    assert_eq!(server.run(4)["input"], json!({"customer": "é"}));
    server.write("in.jsonl", b"{\"customer\": \"a\"}\n{\"customer\": \"\xe9\"}");
    has(server.cli_error(&submit), "line 2 is not UTF-8");
}

#[test]
fn one_bad_line_stops_a_whole_file() {
    let server = Server::start(SYNC);
    let good = "{\"customer\": 1}\n".repeat(12_000);
    for (bad, cause) in [
        ("\n{\"customer\": }", "line 12002: not valid JSON"),
        ("{}", "line 12001: the run does not fit job sync"),
    ] {
        server.write("in.jsonl", format!("{good}{bad}"));
        let error = server.cli_error(&["submit", "sync", "--file", "in.jsonl"]);
        assert!(error.contains(cause) && error.contains("nothing was submitted"), "{error}");
    }
    assert_eq!(server.count("sync", "waiting"), 0);
    server.write("in.jsonl", good);
    assert_eq!(
        server.cli(&["submit", "sync", "--file", "in.jsonl"]),
        "Submitted 12000 runs, from 1 to 12000."
    );
}

#[test]
fn many_callers_at_once_never_find_the_store_locked() {
    let server = Server::start(SYNC);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                (0..40).for_each(|_| {
                    assert_eq!(server.run(server.submit("plain", json!({})))["state"], "waiting")
                })
            });
        }
    });
    assert_eq!(server.count("plain", "waiting"), 640);
}
