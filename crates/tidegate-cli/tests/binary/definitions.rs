//! `init`, `check` and `apply`.

use serde_json::json;

use crate::support::{Server, has};

#[test]
fn init_writes_a_file_that_runs_and_overwrites_none() {
    let mut server = Server::new("mine");
    has(server.cli_error(&["init"]), "exists, and was left as it is");
    assert_eq!(server.read("tidegate.toml"), "mine");
    server.cli(&["init", "new.toml"]);
    server.arguments = vec!["new.toml".into()];
    server.up();
    assert_eq!(server.cli(&["submit", "greet", r#"{"name": "Ada"}"#, "--wait"]), "Hello, Ada");
}

#[test]
fn mistakes_are_shown_together_and_change_nothing() {
    let server = Server::start("[job.a]\nworker = true");
    server.write(
        "bad.toml",
        "[job.b]\nworker = true\n\n[job.a]\nworker = true\nconcurency = 1\nrate = 'fast'\n",
    );
    for command in ["check", "apply", "serve"] {
        let error = server.cli_error(&[command, "bad.toml"]);
        for part in [
            "2 mistakes",
            "bad.toml:6:1",
            "did you mean `concurrency`?",
            "bad.toml:7:8",
            "\"fast\" is not a rate",
        ] {
            has(&error, part);
        }
    }
    assert_eq!(server.get("/v1/definitions"), json!({"version": 1, "toml": "[job.a]\nworker = true\n"}));
    has(server.cli_error(&["check", "absent.toml"]), "can't read absent.toml");
}

#[test]
fn apply_takes_effect_at_once_and_removes_only_when_told() {
    let server = Server::start("[gate.g]\nconcurrency = 0\n[job.a]\ncommand = ['true']\ngates = ['g']");
    let id = server.submit("a", json!({}));
    assert_eq!(server.why(id), "gate g is closed: its limit is 0");
    server.write("gate.toml", "[gate.g]\nconcurrency = 'unlimited'");
    has(
        server.cli(&["apply", "gate.toml", "--dry-run", "--prune"]),
        "- job/a\n~ gate/g\n    concurrency: 0 -> \"unlimited\"\n2 changes to make",
    );
    assert_eq!(server.run(id)["state"], "waiting");
    has(server.cli(&["apply", "gate.toml"]), "Kept, though not in gate.toml: job/a.");
    assert_eq!(server.finished(id)["state"], "succeeded");
    has(server.cli(&["apply", "gate.toml"]), "Nothing to change. The definitions are version 2.");
}

#[test]
fn runs_of_a_removed_job_wait_for_its_return() {
    let mut server = Server::start("retention = '0s'\n[job.a]\nworker = true");
    let id = server.submit("a", json!({}));
    server.write("tidegate.toml", "retention = '0s'\n[job.b]\nworker = true");
    server.crash_and_restart();
    assert_eq!(server.why(id), "job a is no longer defined");
    has(server.cli(&["status"]), "no longer defined");
    has(server.cli_error(&["submit", "a"]), "there is no job a");
    server.write("a.toml", "[job.a]\ncommand = ['touch', 'ran']");
    server.cli(&["apply", "a.toml"]);
    crate::support::until("the run", || server.path("ran").exists().then_some(()));
}

#[test]
fn an_empty_file_removes_nothing() {
    let mut server = Server::start("[job.a]\nworker = true");
    server.kill();
    server.write("empty.toml", "");
    has(
        server.cli_error(&["serve", "empty.toml"]),
        "the definitions have no jobs or routes, and the store's have some",
    );
}

#[test]
fn stored_definitions_serve_without_their_file() {
    let mut server = Server::start("[job.a]\ncommand = ['echo', 'stored']");
    server.arguments.clear();
    server.crash_and_restart();
    assert_eq!(server.cli(&["submit", "a", "--wait"]), "stored");
}

#[test]
fn an_attempt_keeps_its_gate_when_its_job_is_renamed() {
    let server =
        Server::start("[gate.g]\nconcurrency = 1\n[job.old]\ncommand = ['sleep', '300']\ngates = ['g']");
    server.submit("old", json!({}));
    server.write("tidegate.toml", server.read("tidegate.toml").replace("old", "new"));
    server.cli(&["apply", "--prune"]);
    assert_eq!(server.why(server.submit("new", json!({}))), "gate g is full: 1 of 1 in use");
}
