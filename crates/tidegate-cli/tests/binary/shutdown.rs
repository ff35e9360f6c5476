//! SIGTERM.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Server, has, outcomes, until};

const WAITS_FOR_GO: &str = "shell = 'touch ready$TIDEGATE_RUN_ID; until [ -e go ]; do sleep 0.01; done'";

fn start_running(server: &Server, job: &str) -> u64 {
    let id = server.submit(job, json!({}));
    until("the command", || server.path(&format!("ready{id}")).exists().then_some(id))
}

fn begin_draining(server: &Server) {
    server.signal(Signal::SIGTERM);
    until("the drain", || (server.raw("", "GET", "/readyz", "").status() == 503).then_some(()));
}

#[test]
fn running_attempts_finish_and_nothing_more_starts() {
    let mut server = Server::start(&format!("[job.a]\n{WAITS_FOR_GO}\n[job.remote]\nworker = true"));
    let (running, remote) = (start_running(&server, "a"), server.submit("remote", json!({})));
    let token = server.work(json!({"jobs": ["remote"]}))["attempts"][0]["token"].clone();
    begin_draining(&server);
    let late = server.submit("a", json!({}));
    has(server.why(late), "is shutting down");
    // Leases are renewed and results taken to the last.
    assert_eq!(server.work(json!({"holding": [token], "max": 0}))["refused"], json!([]));
    server.work(json!({"results": [{"token": token, "state": "succeeded"}]}));
    server.write("go", "");
    assert!(server.exit_status().success());
    assert!(!server.path(&format!("ready{late}")).exists());
    server.up();
    assert_eq!([running, remote, late].map(|id| outcomes(&server.finished(id)).join(" ")), ["succeeded"; 3]);
}

fn interrupted_runs_are_settled(arguments: &[&str], interrupt: impl Fn(&Server)) {
    let mut server = Server::start_with(
        &format!("[job.once]\n{WAITS_FOR_GO}\n[job.again]\n{WAITS_FOR_GO}\nattempts = 2"),
        arguments,
    );
    let (once, again) = (start_running(&server, "once"), start_running(&server, "again"));
    for _ in 0..3 {
        interrupt(&server);
        assert!(server.exit_status().success());
        server.up();
    }
    server.write("go", "");
    assert_eq!(outcomes(&server.finished(again)), ["interrupted", "interrupted", "interrupted", "succeeded"]);
    let once = server.run(once);
    assert_eq!((once["state"].as_str(), outcomes(&once)), (Some("failed"), vec!["interrupted"]));
}

#[test]
fn a_second_signal_stops_attempts_and_uses_none() {
    interrupted_runs_are_settled(&[], |server| {
        begin_draining(server);
        server.signal(Signal::SIGINT);
    });
}

#[test]
fn the_drain_timeout_does_the_same() {
    interrupted_runs_are_settled(&["--drain-timeout", "100ms"], |server| server.signal(Signal::SIGTERM));
}

#[test]
fn a_client_that_never_finishes_its_first_head_holds_nothing_up() {
    let route = "[route.a]\npath = '/a'\nupstream = 'http://upstream.invalid'";
    let mut server = Server::start_with(route, &["--drain-timeout", "1h"]);
    let mut clients = [server.wire(), server.wire()];
    clients.iter_mut().zip(["GET / HT", "PRI * HT"]).for_each(|(client, start)| _ = client.send(start));
    assert_eq!(server.fetch("/").status, 404);
    server.signal(Signal::SIGTERM);
    assert!(server.exit_status().success());
}
