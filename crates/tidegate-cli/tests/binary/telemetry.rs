//! Metrics and traces.

use serde_json::json;

use crate::support::{BINARY, Backend, Reply, Server, Wire, has, until};

#[test]
fn prometheus_accepts_the_metrics_and_the_alert_rules() {
    let server = Server::start("[job.a]\nshell = 'true'\nconcurrency = 3\n[job.b]\nworker = true\n");
    server.finished(server.submit("a", json!({})));
    server.post("/v1/runs", json!({"job": "b", "key": "customer-7"}));
    let page = server.raw(&server.token, "GET", "/metrics", "").text().unwrap();
    for line in [
        r#"tidegate_runs_finished_total{job_name="a",state="succeeded"} 1"#,
        r#"tidegate_runs{job_name="b",state="waiting"} 1"#,
        r#"tidegate_gate_concurrency{kind="job",name="a"} 3"#,
        r#"tidegate_longest_wait_seconds{job_name="b"}"#,
        r#"tidegate_run_seconds_bucket{le="+Inf"} 1"#,
        "tidegate_runs_submitted_total 2",
    ] {
        has(&page, line);
    }
    assert!(!page.contains("customer-7"));
    server.write("metrics.txt", &page);
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/prometheus/alerts.yml");
    let script = r#"promtool check metrics < metrics.txt && promtool check rules "$0""#;
    let output = server.program("sh").args(["-c", script, rules]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    for word in
        std::fs::read_to_string(rules).unwrap().split(|each: char| !each.is_alphanumeric() && each != '_')
    {
        if word.starts_with("tidegate_") {
            has(&page, &format!("# TYPE {word} "));
        }
    }
}

const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

#[test]
fn a_trace_reaches_the_work_across_a_restart() {
    let mut server = Server::start("[job.a]\nshell = 'echo \"[$TRACEPARENT]\"'\n");
    server.cli(&["pause", "job/a"]);
    for header in [TRACE, "nonsense"] {
        let mut wire = Wire::to(&server.url[7..]);
        wire.send(&format!(
            "POST /v1/runs HTTP/1.0\r\nauthorization: Bearer {}\r\ntraceparent: {header}\r\n\
             content-type: application/json\r\ncontent-length: 11\r\n\r\n{{\"job\":\"a\"}}",
            server.token
        ));
        has(wire.head(), " 201 ");
    }
    server.crash_and_restart();
    server.cli(&["resume", "job/a"]);
    has(&server.finished(1)["output"], &TRACE[..36]);
    has(&server.finished(2)["output"], "[]");
}

#[test]
fn a_trace_reaches_calls_workers_and_steps() {
    let backend = Backend::start(|_| Reply::Status(200));
    let server = Server::start(&format!(
        "[job.call]\nhttp = {{ url = '{}' }}\n[job.remote]\nworker = true\n[job.both]\nsteps = [{{ job = 'call' }}, {{ job = 'remote' }}]",
        backend.url
    ));
    for job in ["call", "remote", "both"] {
        let submitted =
            server.program(BINARY).args(["submit", job]).env("TRACEPARENT", TRACE).output().unwrap();
        assert!(submitted.status.success(), "{submitted:?}");
    }
    until("both calls", || (backend.count() == 2).then_some(()));
    backend.calls().iter().for_each(|call| assert_eq!(call.headers["traceparent"], TRACE));
    for _ in 0..2 {
        assert_eq!(
            server.work(json!({"jobs": ["remote"], "max": 1, "wait": 60}))["attempts"][0]["traceparent"],
            TRACE
        );
    }
    server.finished(server.submit("call", json!({})));
    assert!(!backend.calls()[2].headers.contains_key("traceparent"));
}

#[test]
fn spans_reach_a_collector() {
    let collector = Backend::start(|_| Reply::Status(200));
    let mut server = Server::new("[job.a]\nshell = 'true'\n");
    server.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.clone()));
    server.env.push(("OTEL_EXPORTER_OTLP_HEADERS", "x-team=on%20call".into()));
    server.up();
    server.post("/v1/runs", json!({"job": "a", "traceparent": TRACE}));
    let call = until("a span", || collector.calls().into_iter().next());
    has(&call.line, "POST /v1/traces");
    assert_eq!(call.headers["x-team"], "on call");
    let sent: serde_json::Value = serde_json::from_str(&call.body).unwrap();
    let span = &sent["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
    assert_eq!((&span["traceId"], &span["parentSpanId"]), (&json!(TRACE[3..35]), &json!(TRACE[36..52])));
}

#[test]
fn metrics_tell_of_a_store_that_is_down() {
    let mut database = tidegate_lab::Postgres::start();
    let server = Server::node("[job.a]\nworker = true\n", &tidegate_lab::url(database.port), &[]);
    let page = || server.raw(&server.token, "GET", "/metrics", "").text().unwrap();
    has(page(), "tidegate_ready 1");
    database.crash();
    until("the outage to show", || page().contains("tidegate_ready 0").then_some(()));
}
