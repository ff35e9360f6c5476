//! Reading events, and alerts that are jobs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{BINARY, Process, Server, Wire, has, until};

const FAILS: &str = "[job.a]\nshell = 'echo partial; echo broken >&2; false'\n";

#[test]
fn events_stream_and_resume_by_id() {
    let mut server = Server::start(FAILS);
    let open = |server: &Server, token: &str, rest: &str| {
        let mut wire = Wire::to(&server.url[7..]);
        wire.send(&format!("GET /v1/events{rest}\r\nauthorization: Bearer {token}\r\n\r\n"));
        has(wire.head(), "content-type: text/event-stream");
        wire
    };
    let mut stream = open(&server, &server.token, "?last=0&type=run.*,operator.pause HTTP/1.0");
    server.finished(server.submit("a", json!({})));
    let frame = stream.head();
    let event: Value =
        serde_json::from_str(frame.strip_prefix("id: 2\nevent: run.failed\ndata: ").unwrap()).unwrap();
    assert_eq!(
        (&event["subject"], &event["run"], &event["output"]),
        (&json!("job/a"), &json!(1), &json!("partial"))
    );
    has(&event["message"], "broken");

    server.cli(&["discard", "1"]);
    server.cli(&["pause", "job/a"]);
    has(stream.head(), "id: 4\nevent: operator.pause");
    server.crash_and_restart();
    let viewer = server.post("/v1/tokens", json!({"user": "v", "role": "viewer"}));
    let mut stream =
        open(&server, viewer["token"].as_str().unwrap(), "?after=0 HTTP/1.0\r\nlast-event-id: 2");
    ["id: 3\n", "id: 4\n", "id: 5\n"].iter().for_each(|id| has(stream.head(), id));
    server.cli(&["token", "revoke", viewer["id"].as_str().unwrap()]);
    assert_eq!(stream.rest(), "");

    has(server.cli(&["events", "--subject", "run/*"]), "discard of run 1 (by admin)");
    has(server.cli_error(&["events", "--type", "run.faild"]), "did you mean \"run.failed\"?");
}

#[test]
fn following_goes_on_through_a_restart() {
    let mut server = Server::start(FAILS);
    let mut command = server.program(BINARY);
    let mut follower =
        Process(command.args(["events", "-f"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    has(lines.next().unwrap(), "operator.apply");
    server.crash_and_restart();
    server.cli(&["pause", "job/a"]);
    has(lines.next().unwrap(), "job a is paused (by admin)");
}

#[test]
fn a_source_makes_one_run_of_each_event_through_pauses_backlogs_and_crashes() {
    let mut server = Server::start(&format!(
        "{FAILS}[job.alert]\nworker = true\nmax_waiting = 2\n[source.alerts]\njob = 'alert'\nevents = 'run.failed'"
    ));
    server.cli(&["pause", "source/alerts"]);
    let failed = [(); 5].map(|()| server.finished(server.submit("a", json!({})))["id"].clone());
    assert_eq!(server.count("alert", "waiting"), 0);
    server.crash_and_restart();
    server.cli(&["resume", "source/alerts"]);
    until("the backlog to fill", || (server.count("alert", "waiting") == 2).then_some(()));
    server.crash_and_restart();
    let take =
        |()| server.work(json!({"jobs": ["alert"], "wait": 60}))["attempts"][0]["input"]["run"].clone();
    assert_eq!([(); 5].map(take), failed);
    server.await_field("sources/alerts", "behind", 0);
    assert_eq!((server.count("alert", "waiting"), &server.run(6)["user"]), (0, &json!("source/alerts")));
}

#[test]
fn alerts_do_not_feed_on_alerts() {
    let source = |name: &str, more: &str| {
        format!(
            "[job.{name}]\ncommand = ['false']\n[source.{name}]\njob = '{name}'\nevents = 'run.*'\n{more}\n"
        )
    };
    let server = Server::start(
        &[FAILS, &source("mail", ""), &source("chat", ""), &source("pager", "subjects = 'job/mail'")]
            .concat(),
    );
    server.submit("a", json!({}));
    server.await_events("run.failed", 4);
    ["mail", "chat", "pager"]
        .iter()
        .for_each(|name| server.await_field(&format!("sources/{name}"), "behind", 0));
    assert_eq!(server.get("/v1/runs")["runs"].as_array().unwrap().len(), 4);
}

#[test]
fn old_events_are_deleted_once_every_source_has_had_them() {
    let source = "[job.alert]\nworker = true\n[source.alerts]\njob = 'alert'\nevents = 'run.failed'";
    let server = Server::start(&format!("retention = {{ events = '100ms' }}\n{FAILS}{source}"));
    server.cli(&["pause", "source/alerts"]);
    server.finished(server.submit("a", json!({})));
    until("retention", || (server.rows("events", "true") == 2).then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(600));
    server.cli(&["resume", "source/alerts"]);
    until("retention", || (server.rows("events", "true") == 0).then_some(()));
    assert_eq!(server.count("alert", "waiting"), 1);
}

#[test]
fn an_alert_with_steps_does_not_feed_on_them() {
    let server = Server::start(
        "[job.work]\nshell = 'exit 1'\n[job.mail]\nshell = 'exit 1'\n[job.alert]\nsteps = { job = 'mail' }\n\
        [job.idle]\nworker = true\n[source.alerts]\nevents = ['run.failed', 'operator.pause']\njob = 'alert'",
    );
    server.submit("work", json!({}));
    server.await_events("run.failed", 3);
    // Events are taken in order, so this one's run comes after any that those made.
    server.cli(&["pause", "job/idle"]);
    server.await_events("run.failed", 5);
    assert_eq!(server.get("/v1/runs?job=alert")["runs"].as_array().unwrap().len(), 2);
    assert_eq!(server.run(4)["input"]["type"], "operator.pause");
}

#[test]
fn an_expiry_between_attempts_a_refused_flood_and_a_backup_are_events() {
    let server = Server::start(
        "[job.a]\nshell = 'exit 1'\nattempts = 2\nbackoff = '1h'\nexpires = '4s'\n\
        [job.full]\nworker = true\nmax_waiting = 1\nnotify_rate = '10/m'\nnotify_window = '1m'",
    );
    server.submit("a", json!({}));
    let flood = json!({"runs": vec![json!({"job": "full"}); 50]});
    assert_eq!(server.call("POST", "/v1/runs/batch", &flood).0, 429);
    server.cli(&["backup", "copy.db"]);
    for (kind, subject) in
        [("rate.above", "job/full"), ("operator.backup", "store"), ("run.expired", "job/a")]
    {
        assert_eq!(server.await_events(kind, 1)[0]["subject"], subject);
    }
}
