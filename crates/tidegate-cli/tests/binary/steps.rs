//! Jobs with steps.

use serde_json::{Value, json};

use crate::support::{Server, has, outcomes, until};

const GRAPH: &str = r#"
[job.w]
worker = true
lost_after = "1h"
[job.all]
steps = [
  { name = "last", job = "w", after = ["second", "undo"], when = "always", input = "last {{ steps.second.state }}" },
  { name = "first", job = "w" },
  { name = "second", job = "w", after = "first", input = { from = "{{ steps.first.output.n }}", day = "{{ input.day }}" } },
  { name = "undo", job = "w", after = "second", when = "failed", input = "undo" },
]
"#;

/// Takes the next step, and gives its input and token.
fn take(server: &Server) -> (Value, Value) {
    let taken = server.work(json!({"jobs": ["w"], "wait": "20s"}))["attempts"][0].clone();
    (taken["input"].clone(), taken["token"].clone())
}

fn end(server: &Server, token: &Value, state: &str, output: Value) {
    server.work(json!({"results": [{"token": token, "state": state, "output": output, "error": (state == "failed").then_some("broken")}]}));
}

fn step(server: &Server, state: &str, output: Value) -> Value {
    let (input, token) = take(server);
    end(server, &token, state, output);
    input
}

fn states(run: &Value) -> String {
    ["first", "second", "undo", "last"].map(|name| run["output"][name]["state"].as_str().unwrap()).join(" ")
}

#[test]
fn steps_branch_pass_outputs_survive_a_restart_and_resume_at_the_failed_one() {
    let mut server = Server::start(GRAPH);
    has(server.cli_error(&["submit", "all", "{}"]), "input.day is missing");
    let run = server.submit("all", json!({"day": 31}));
    assert_eq!(step(&server, "succeeded", json!({"n": 12345678901234567890u64})), json!({"day": 31}));
    server.crash_and_restart();
    let input = json!({"from": 12345678901234567890u64, "day": 31});
    assert_eq!(step(&server, "failed", Value::Null), input);
    assert_eq!([(); 2].map(|()| step(&server, "succeeded", Value::Null)), ["undo", "last failed"]);
    let failed = server.finished(run);
    assert_eq!(
        (&failed["error"], states(&failed)),
        (&json!("step second failed: broken"), "succeeded failed succeeded succeeded".into())
    );
    let second = failed["output"]["second"]["run"].as_u64().unwrap();
    assert_eq!(server.run(second)["parent"], run);

    server.cli(&["replay", "1"]);
    assert_eq!([(); 2].map(|()| step(&server, "succeeded", Value::Null)), [input, json!("last succeeded")]);
    assert_eq!(states(&server.await_state(run, "succeeded")), "succeeded succeeded skipped succeeded");
    assert_eq!(outcomes(&server.run(second)), ["failed", "succeeded"]);
}

#[test]
fn a_step_that_was_replayed_by_itself_is_not_run_again() {
    let server = Server::start(GRAPH);
    let run = server.submit("all", json!({"day": 1}));
    ["failed", "succeeded"].iter().for_each(|state| _ = step(&server, state, Value::Null));
    assert_eq!(states(&server.finished(run)), "failed skipped skipped succeeded");
    server.cli(&["replay", "2"]);
    step(&server, "succeeded", json!({"n": 2}));
    server.cli(&["replay", "1"]);
    assert_eq!(take(&server).0, json!({"from": 2, "day": 1}));
}

#[test]
fn hold_release_and_cancel_reach_the_steps_of_steps() {
    let server = Server::start(&format!("{GRAPH}[job.outer]\nsteps = {{ job = 'all' }}"));
    server.submit("outer", json!({"day": 1}));
    until("the step", || (server.count("w", "waiting") == 1).then_some(()));
    server.cli(&["hold", "1"]);
    assert!((1..=3).all(|run| server.run(run)["state"] == "held"));
    server.cli(&["release", "1"]);
    let (_, token) = take(&server);
    server.cli(&["hold", "1"]);
    end(&server, &token, "succeeded", json!({"n": 1}));
    assert_eq!(states(&server.run(2)), "succeeded pending pending pending");
    server.cli(&["release", "1"]);
    let (_, token) = take(&server);
    server.cli(&["cancel", "1"]);
    assert_eq!(server.work(json!({"holding": [token]}))["stop"], json!([token]));
    assert_eq!(server.run(1)["state"], "running");
    end(&server, &token, "retry", Value::Null);
    assert!([1, 2, 4].iter().all(|run| server.finished(*run)["state"] == "cancelled"));
    assert_eq!(states(&server.run(2)), "succeeded cancelled pending pending");
}

#[test]
fn a_parent_holds_its_gates_but_no_slot_and_keeps_the_steps_it_was_submitted_with() {
    let jobs = "[job.old]\nshell = 'while [ ! -e go ]; do sleep 0.02; done'\n[job.new]\nshell = 'true'\n[job.all]\nconcurrency = 1\n";
    let mut server = Server::start_with(&format!("{jobs}steps = [{{ job = 'old' }}]"), &["--slots", "1"]);
    let runs = [(); 2].map(|()| server.submit("all", json!({})));
    until("the step", || (server.count("old", "running") == 1).then_some(()));
    has(server.why(runs[1]), "job all is full");
    server.write("tidegate.toml", format!("{jobs}steps = [{{ job = 'new' }}]"));
    server.cli(&["apply", "tidegate.toml"]);
    server.cli(&["pause", "job/all"]);
    server.write("go", "");
    server.finished(runs[0]);
    server.crash_and_restart();
    let later = server.submit("all", json!({}));
    server.cli(&["resume", "job/all"]);
    assert_eq!(server.finished(runs[1])["output"]["old"]["state"], "succeeded");
    assert_eq!(server.finished(later)["output"]["new"]["state"], "succeeded");
}

#[test]
fn a_hold_outlasts_the_attempt_and_a_replay_keeps_the_steps_too() {
    let all = |input: &str| {
        format!(
            "[job.w]\nworker = true\n[job.all]\nattempts = 2\nbackoff = '1ms'\nsteps = {{ job = 'w', input = '{input}' }}"
        )
    };
    let server = Server::start(&all("old"));
    let run = server.submit("all", json!({}));
    let (_, token) = take(&server);
    server.cli(&["hold", "1"]);
    end(&server, &token, "failed", Value::Null);
    assert_eq!((&server.run(run)["state"], outcomes(&server.run(run))), (&json!("held"), vec!["failed"]));
    server.cli(&["release", "1"]);
    step(&server, "failed", Value::Null);
    server.await_state(run, "failed");

    server.write("tidegate.toml", all("new").replace("job = 'w'", "name = 'other', job = 'w'"));
    server.cli(&["apply"]);
    server.cli(&["replay", "1"]);
    assert_eq!(take(&server).0, "old");
}

#[test]
fn a_stop_ends_a_run_between_steps_and_a_timeout_cancels_them() {
    let server = Server::start(&format!(
        "{GRAPH}[job.brief]\ntimeout = '3s'\nsteps = {{ job = 'idle' }}\n[job.idle]\nworker = true"
    ));
    let run = server.submit("all", json!({"day": 1}));
    let (_, token) = take(&server);
    server.post("/v1/jobs/all/stop?wait=0s", Value::Null);
    end(&server, &token, "succeeded", json!({"n": 3}));
    assert_eq!(outcomes(&server.await_state(run, "waiting")), ["interrupted"]);
    server.cli(&["resume", "job/all"]);
    assert_eq!(take(&server).0["from"], 3);

    let ended = server.finished(server.submit("brief", json!({})));
    assert_eq!(
        (outcomes(&ended), &ended["output"]["idle"]["state"]),
        (vec!["timed_out"], &json!("cancelled"))
    );
}

#[test]
fn a_step_whose_input_cannot_be_filled_fails_by_name() {
    let server = Server::start(GRAPH);
    let run = server.submit("all", json!({"day": 1}));
    assert_eq!([(); 3].map(|()| step(&server, "succeeded", json!({})))[1], "undo");
    has(&server.finished(run)["error"], "step second failed: steps.first.output.n is missing");
}

#[test]
fn a_failure_branch_can_read_steps_that_succeeded_or_were_skipped() {
    let server = Server::start(
        "[job.w]\nworker = true\n[job.all]\nsteps = [{ name = 'a', job = 'w' }, { name = 'b', job = 'w', after = 'a' }, \
         { name = 'c', job = 'w', after = 'b' }, \
         { job = 'w', after = ['b', 'c'], when = 'failed', input = ['{{ steps.a.error }}', '{{ steps.b.error }}', '{{ steps.c.output }}'] }]",
    );
    server.submit("all", json!({}));
    let inputs = ["succeeded", "failed", "failed"].map(|state| step(&server, state, Value::Null));
    assert_eq!(inputs[2], json!([null, "broken", null]));
    assert_eq!(server.finished(1)["error"], "step b failed: broken; step w failed: broken");
    has(
        server.cli(&["show", "1"]).split_whitespace().collect::<Vec<_>>().join(" "),
        "b 3 failed broken w 4 failed broken c skipped",
    );
}

#[test]
fn a_gate_can_move_from_a_running_parent_to_its_step() {
    let definitions = |parent, step| {
        format!(
            "[gate.g]\nconcurrency = 1\n[job.w]\nworker = true\n{step}\n[job.all]\nsteps = {{ job = 'w' }}\n{parent}"
        )
    };
    let server = Server::start(&definitions("gates = 'g'", ""));
    let run = server.submit("all", json!({}));
    server.write("tidegate.toml", definitions("", "gates = 'g'"));
    server.cli(&["apply", "tidegate.toml"]);
    step(&server, "succeeded", Value::Null);
    server.await_state(run, "succeeded");
}

#[test]
fn a_replay_is_not_held_up_by_the_failed_run_of_an_ordered_step_that_it_does_anew() {
    let server = Server::start(
        "[job.a]\nshell = 'test -e fixed'\n[job.b]\nshell = 'test -e fixed'\nordered = true\n\
         [job.all]\nsteps = [{ job = 'a' }, { job = 'b', after = 'a', when = 'always' }]",
    );
    assert_eq!(server.finished(server.submit("all", json!({})))["state"], "failed");
    server.write("fixed", "");
    server.cli(&["replay", "1"]);
    server.await_state(1, "succeeded");
}

#[test]
fn an_output_that_was_cut_is_not_passed_on() {
    let server = Server::start(
        "[job.long]\nshell = 'yes | head -c 100000'\n[job.w]\nworker = true\n[job.all]\n\
        steps = [{ job = 'long' }, { job = 'w', after = 'long', input = '{{ steps.long.output }}' }]",
    );
    has(&server.finished(server.submit("all", json!({})))["error"], "too large to pass on");
}

#[test]
fn time_on_hold_does_not_count_against_a_timeout() {
    let mut server =
        Server::start("[job.w]\nworker = true\n[job.all]\nsteps = { job = 'w' }\ntimeout = '6s'");
    let run = server.submit("all", json!({}));
    until("the step", || (server.count("w", "waiting") == 1).then_some(()));
    server.cli(&["hold", "1"]);
    std::thread::sleep(std::time::Duration::from_millis(6100));
    server.cli(&["release", "1"]);
    server.crash_and_restart();
    step(&server, "succeeded", Value::Null);
    assert_eq!(outcomes(&server.finished(run)), ["succeeded"]);
}

#[test]
fn a_step_from_earlier_definitions_fails_where_it_would_deadlock() {
    let jobs = "[gate.g]\nconcurrency = 1\n[job.other]\nworker = true\n[job.w]\nworker = true\n";
    let server = Server::start(&format!("{jobs}[job.all]\nsteps = {{ job = 'w' }}\nconcurrency = 0"));
    let run = server.submit("all", json!({}));
    server.write(
        "tidegate.toml",
        format!("{jobs}gates = 'g'\n[job.all]\nsteps = {{ job = 'other' }}\ngates = 'g'"),
    );
    server.cli(&["apply", "tidegate.toml"]);
    has(&server.finished(run)["error"], "it would deadlock: a run that it is a step of holds gate g");
}

#[test]
fn a_step_that_takes_its_parents_input_is_checked_at_submission() {
    let server =
        Server::start("[job.a]\nworker = true\nkey = '{{ input.id }}'\n[job.all]\nsteps = [{ job = 'a' }]");
    has(server.cli_error(&["submit", "all", "{}"]), "input.id");
    server.submit("all", json!({"id": 1}));
}

#[test]
fn holding_a_job_reaches_the_steps_of_its_running_runs() {
    let server = Server::start("[job.a]\nworker = true\n[job.all]\nsteps = [{ job = 'a' }]");
    server.submit("all", json!({}));
    until("the step", || (server.count("a", "waiting") == 1).then_some(()));
    assert_eq!((server.cli(&["hold", "--job", "all"]), server.count("a", "held")), ("Held 1 run.".into(), 1));
    server.cli(&["release", "--job", "all"]);
    assert_eq!(server.count("a", "waiting"), 1);
}
