//! `async` jobs.

use serde_json::{Value, json};

use crate::support::{Backend, Reply};
use crate::support::{Server, has, outcomes, until};

/// With no token but the one in the URL.
pub fn call_back(server: &Server, url: &str, body: Value) -> (u16, Value) {
    let answer = server.raw("", "POST", &url[url.find("/v1/").unwrap()..], body.to_string());
    (answer.status().as_u16(), serde_json::from_str(&answer.text().unwrap()).unwrap())
}

fn url_of(server: &Server, attempt: u32) -> String {
    until("the hand-over", || {
        Some(server.read(&format!("url{attempt}")).trim().to_owned()).filter(|url| !url.is_empty())
    })
}

const HAND_OVER: &str = "[job.a]\nasync = true\nshell = 'echo $TIDEGATE_CALLBACK_URL | tee url$TIDEGATE_ATTEMPT; while [ -e slow ]; do sleep 0.02; done'\n";

#[test]
fn an_awaiting_run_frees_its_slot_keeps_its_gates_and_survives_a_restart() {
    let definitions = format!(
        "{HAND_OVER}gates = 'g'\n[gate.g]\nconcurrency = 1\n[job.b]\nshell = 'true'\ngates = 'g'\n[job.c]\nshell = 'true'"
    );
    let mut server = Server::start_with(&definitions, &["--slots", "1"]);
    let run = server.submit("a", json!({}));
    server.await_state(run, "awaiting");
    let (url, blocked) = (url_of(&server, 1), server.submit("b", json!({})));
    assert!(url.starts_with(&server.url));
    assert!(!server.cli(&["logs", "1"]).contains(url.rsplit('/').next().unwrap()), "the log shows the token");
    server.crash_and_restart();
    assert_eq!(server.finished(server.submit("c", json!({})))["state"], "succeeded");
    has(server.why(blocked), "gate g is full");
    has(server.why(run), "awaits its callback");
    assert_eq!(server.count("a", "awaiting"), 1);

    assert_eq!(call_back(&server, &format!("{url}0"), json!({"state": "succeeded"})).0, 404);
    has(call_back(&server, &url, json!({"status": "done"})).1, "unknown field `status`");
    let result = json!({"state": "succeeded", "output": {"rows": 7}});
    assert_eq!(call_back(&server, &url, result.clone()), (200, json!({"run": run, "accepted": true})));
    assert_eq!(
        call_back(&server, &url, json!({"state": "failed"})),
        (200, json!({"run": run, "accepted": false}))
    );
    let ended = server.run(run);
    assert_eq!((&ended["output"], outcomes(&ended)), (&result["output"], vec!["succeeded"]));
    server.finished(blocked);
}

#[test]
fn a_callback_may_come_before_the_hand_over_is_recorded() {
    for crashes in [false, true] {
        let mut server = Server::start(HAND_OVER);
        server.write("slow", "");
        let run = server.submit("a", json!({}));
        let url = url_of(&server, 1);
        for accepted in [true, false] {
            assert_eq!(
                call_back(&server, &url, json!({"state": "succeeded", "output": 1})).1["accepted"],
                accepted
            );
        }
        assert_eq!(server.run(run)["state"], "running");
        if crashes {
            server.crash_and_restart()
        } else {
            std::fs::remove_file(server.path("slow")).unwrap()
        }
        let ended = server.finished(run);
        assert_eq!((&ended["output"], outcomes(&ended)), (&json!(1), vec!["succeeded"]));
    }
}

#[test]
fn a_callback_that_never_comes_times_out_and_a_late_success_still_counts() {
    let server =
        Server::start(&format!("{HAND_OVER}timeout = '4s'\nattempts = 3\nbackoff = '1h'\nconcurrency = 1"));
    let run = server.submit("a", json!({}));
    has(&server.await_state(run, "scheduled")["error"], "no callback had come");
    assert_eq!(
        (server.events("run.timeout").len(), &server.get("/v1/jobs/a")["gate"]["lingering"]),
        (1, &json!(1))
    );
    call_back(&server, &url_of(&server, 1), json!({"state": "succeeded"}));
    assert_eq!(
        (&server.run(run)["state"], &server.get("/v1/jobs/a")["gate"]["in_flight"]),
        (&json!("succeeded"), &json!(0))
    );
}

#[test]
fn a_retry_hands_over_again_and_a_cancel_lingers() {
    let server = Server::start(&format!("{HAND_OVER}attempts = 3\nbackoff = '0s'\nconcurrency = 1"));
    let run = server.submit("a", json!({}));
    let first = url_of(&server, 1);
    call_back(&server, &first, json!({"state": "retry", "error": "busy"}));
    assert_ne!(url_of(&server, 2), first);
    server.await_state(run, "awaiting");
    assert_eq!(call_back(&server, &first, json!({"state": "retry"})).1["accepted"], false);
    server.cli(&["cancel", "1"]);
    assert_eq!(outcomes(&server.finished(run)), ["failed", "cancelled"]);
    has(server.why(server.submit("a", json!({}))), "the first lets go in 23h59m");
    server.cli(&["release", "1"]);
    server.await_state(2, "awaiting");
    server.cli(&["stop", "job/a", "--force"]);
    server.cli(&["resume", "job/a"]);
    has(server.why(2), "the first lets go in 23h59m");
    server.cli(&["release", "2"]);
    server.await_state(2, "awaiting");
}

#[test]
fn a_workers_error_does_not_show_the_token() {
    let server = Server::start("[job.a]\nasync = true\nworker = true");
    let run = server.submit("a", json!({}));
    let taken = &server.work(json!({"jobs": ["a"]}))["attempts"][0];
    let url = &taken["callback_url"];
    server.work(
        json!({"results": [{"token": taken["token"], "state": "retry", "error": url, "output": [url]}]}),
    );
    assert!(!server.run(run).to_string().contains(taken["token"].as_str().unwrap()));
    has(&server.run(run)["error"], "/v1/callbacks/[secret]");
}

#[test]
fn calls_and_workers_are_given_the_url() {
    let backend = Backend::start(|_| Reply::Status(202));
    let definitions = format!(
        "[job.call]\nasync = true\nhttp = {{ url = '{}', body = {{ notify = '{{{{ run.callback_url }}}}' }} }}\n\
         [job.w]\nasync = true\nworker = true\nlost_after = '3s'\n[job.plain]\nworker = true",
        backend.url
    );
    let server = Server::start_with(&definitions, &["--public-url", "https://jobs.example.com/tidegate/"]);
    let runs = ["call", "w", "plain"].map(|job| server.submit(job, json!({})));
    server.await_state(runs[0], "awaiting");
    let call = backend.calls().remove(0);
    let url = &call.headers["tidegate-callback-url"];
    assert!(url.starts_with("https://jobs.example.com/tidegate/v1/callbacks/") && call.body.contains(url));
    call_back(&server, url, json!({"state": "failed", "error": "no funds"}));
    assert_eq!(server.finished(runs[0])["error"], "no funds");

    let taken = ["w", "plain"].map(|job| server.work(json!({"jobs": [job]}))["attempts"][0].clone());
    server.work(
        json!({"results": taken.clone().map(|each| json!({"token": each["token"], "state": "awaiting"}))}),
    );
    has(&server.finished(runs[2])["error"], "only an `async` job");
    assert_eq!(
        call_back(&server, &format!("/v1/callbacks/{}", taken[1]["token"].as_str().unwrap()), json!({})).0,
        404
    );
    std::thread::sleep(std::time::Duration::from_millis(3500));
    call_back(&server, taken[0]["callback_url"].as_str().unwrap(), json!({"state": "succeeded"}));
    assert_eq!(outcomes(&server.run(runs[1])), ["succeeded"]);
}
