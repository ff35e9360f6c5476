//! Work that takes too long, and work that an operator stops.

use serde_json::json;

use crate::support::{Counted, Server, has, outcomes, until};

const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.01; done";

#[test]
fn with_notify_a_late_attempt_goes_on_and_both_events_are_published() {
    let counted = Counted::start();
    let keys = "timeout = '100ms'\non_timeout = 'notify'\nstop_grace = '0s'";
    let server = Server::start(&counted.fill(&format!(
        "[job.a]\nshell = '{UNTIL_GO}'\n{keys}\n[job.b]\nhttp = {{ url = 'URL/hold' }}\n{keys}\n[job.c]\nworker = true\n{keys}"
    )));
    let runs = ["a", "b", "c"].map(|job| server.submit(job, json!({})));
    let token = server.work(json!({"jobs": ["c"]}))["attempts"][0]["token"].clone();
    has(&server.await_events("run.timeout", 3)[0]["message"], "timed out after 100ms, and goes on");
    assert_eq!(server.work(json!({"holding": [token], "wait": "200ms"}))["stop"], json!([]));
    server.write("go", "");
    counted.release(1);
    server.work(json!({"results": [{"token": token, "state": "succeeded"}]}));
    assert!(runs.iter().all(|run| outcomes(&server.finished(*run)) == ["succeeded"]));
    assert_eq!(["run.timeout", "run.finished_late"].map(|kind| server.events(kind).len()), [3, 3]);
}

#[test]
fn with_restart_a_command_is_stopped_and_the_node_goes_on() {
    let server = Server::start(
        "[job.a]\nshell = 'trap \"\" TERM; sleep 100'\ntimeout = '100ms'\non_timeout = 'restart'\nstop_grace = '100ms'",
    );
    assert_eq!(outcomes(&server.finished(server.submit("a", json!({})))), ["timed_out"]);
    assert_eq!(
        ["run.timeout", "run.finished_late", "node.restarting"].map(|kind| server.events(kind).len()),
        [1, 0, 0]
    );
}

#[test]
fn stop_signals_every_kind_of_job_and_uses_no_attempt() {
    let counted = Counted::start();
    let keys = "gates = 'erp'\nattempts = 2";
    let mut server = Server::start(&counted.fill(&format!(
        "[gate.erp]\n[job.a]\nshell = 'trap \"echo term >> marks; exit\" TERM; echo up >> marks; {UNTIL_GO}'\n{keys}\n\
         [job.b]\nhttp = {{ url = 'URL/hold' }}\n{keys}\n[job.c]\nworker = true\n{keys}"
    )));
    let runs = ["a", "b", "c"].map(|job| server.submit(job, json!({})));
    let token = server.work(json!({"jobs": ["c"]}))["attempts"][0]["token"].clone();
    counted.await_running(1);
    until("the command", || (server.read("marks") == "up\n").then_some(()));
    std::thread::scope(|scope| {
        let stopping = scope.spawn(|| server.output(&["stop", "gate/erp", "--wait", "2m"]));
        until("the worker to be told", || {
            (server.work(json!({"holding": [token], "wait": 5}))["stop"] == json!([token])).then_some(())
        });
        assert!(!stopping.is_finished());
        server.work(json!({"results": [{"token": token, "state": "retry"}]}));
        let output = stopping.join().unwrap();
        has(String::from_utf8_lossy(&output.stdout), "gate/erp is stopped.");
        has(String::from_utf8_lossy(&output.stderr), "1 call may still be running");
    });
    assert_eq!(server.read("marks"), "up\nterm\n");
    server.crash_and_restart();
    for run in runs {
        assert_eq!(outcomes(&server.run(run)), ["interrupted"]);
        has(server.why(run), "gate erp was paused by admin");
    }
    assert_eq!(server.events("operator.stop")[0]["user"], "admin");
}

#[test]
fn stop_only_asks_and_force_ends() {
    let counted = Counted::start();
    let server = Server::start(&counted.fill(
        "[gate.erp]\n[job.a]\nshell = 'trap \"\" TERM; touch up; sleep 100'\ngates = 'erp'\nstop_grace = '50ms'\nattempts = 2\n\
         [job.c]\nworker = true\ngates = 'erp'\nstop_grace = '50ms'\n[route.r]\npath = '/'\nupstream = 'URL'\ngates = 'erp'",
    ));
    let runs = ["a", "c"].map(|job| server.submit(job, json!({})));
    let token = server.work(json!({"jobs": ["c"]}))["attempts"][0]["token"].clone();
    let mut request = server.begin("/hold");
    counted.await_running(1);
    until("the command", || server.path("up").exists().then_some(()));
    has(
        server.cli_error(&["stop", "gate/erp", "--wait", "1s"]),
        "still has 2 attempts and 1 request after 1s; --force ends them",
    );
    assert_eq!(
        (runs.map(|run| server.run(run)["state"] == "running"), server.fetch("/").status),
        ([true; 2], 503)
    );
    server.cli(&["stop", "gate/erp", "--force"]);
    has(request.answer().body, "an operator has stopped the route");
    assert!(runs.iter().all(|run| outcomes(&server.run(*run)) == ["interrupted"]));
    assert_eq!(server.work(json!({"holding": [token]}))["refused"], json!([token]));
    server.cli(&["resume", "gate/erp"]);
    assert_eq!(server.fetch("/").status, 200);
}
