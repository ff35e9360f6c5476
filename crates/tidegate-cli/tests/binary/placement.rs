//! Exclusions and assignments.

use serde_json::{Value, json};

use crate::support::{Server, has, until};

const PAIR: &str = "[job.post]\nworker = true\npriority = 9\n[job.close]\nworker = true\n[exclusion.ledger]\njobs = ['post', 'close']\n";
const WAITS: &str = "shell = 'while [ ! -e go ]; do sleep 0.02; done'";

/// Gives the attempts that one more call gets.
fn take(server: &Server, done: &[Value]) -> Vec<Value> {
    let results: Vec<Value> =
        done.iter().map(|each| json!({"token": each["token"], "state": "succeeded"})).collect();
    server.work(json!({"jobs": ["post", "close"], "max": 10, "results": results}))["attempts"]
        .as_array()
        .unwrap()
        .clone()
}

fn runs(attempts: &[Value]) -> Vec<u64> {
    attempts.iter().map(|each| each["run"].as_u64().unwrap()).collect()
}

#[test]
fn jobs_of_an_exclusion_take_turns_whatever_their_priorities() {
    let mut server = Server::start(PAIR);
    let posts = [(); 2].map(|()| server.submit("post", json!({})));
    let first = take(&server, &[]);
    assert_eq!(runs(&first), posts);
    let [close, post] = ["close", "post"].map(|job| server.submit(job, json!({})));
    server.crash_and_restart();
    assert!(take(&server, &first[..1]).is_empty());
    has(server.cli(&["status"]), "post (1)");
    has(server.why(close), "exclusion ledger is held by job post, with 1 in flight");
    has(server.why(post), &format!("exclusion ledger is kept for run {close} of job close"));
    let second = take(&server, &first[1..]);
    assert_eq!(runs(&second), [close]);
    server.submit("close", json!({}));
    assert_eq!(runs(&take(&server, &second)), [post]);
}

#[test]
fn a_claim_lapses_while_its_run_cannot_start() {
    let server = Server::start(&format!("{PAIR}[calendar.always]\nweekly = 'daily'"));
    server.submit("post", json!({}));
    take(&server, &[]);
    server.submit("close", json!({}));
    server.cli(&["policy", "set", "dark", "blackout=always"]);
    for (lapse, back) in [
        (&["hold", "2"][..], &["release", "2"][..]),
        (&["pause", "job/close"], &["resume", "job/close"]),
        (&["policy", "attach", "dark", "job/close"], &["policy", "detach", "job/close"]),
    ] {
        let post = server.submit("post", json!({}));
        assert!(take(&server, &[]).is_empty());
        server.cli(lapse);
        until("the claim to lapse", || (runs(&take(&server, &[])) == [post]).then_some(()));
        server.cli(back);
    }
}

#[test]
fn a_run_with_nowhere_to_run_holds_up_nobody() {
    let server = Server::start(PAIR);
    server.submit("close", json!({}));
    for _ in 0..2 {
        server.submit("post", json!({}));
        assert_eq!(server.work(json!({"jobs": ["post"]}))["attempts"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn an_exclusion_by_key_parts_only_equal_keys() {
    let server = Server::start(&format!("{PAIR}by_key = true"));
    let submit = |job, key| server.post("/v1/runs", json!({"job": job, "key": key}))["id"].as_u64().unwrap();
    let all = [submit("post", "eu"), submit("close", "us")];
    let taken = take(&server, &[]);
    assert_eq!(runs(&taken), all);
    let blocked = submit("close", "eu");
    has(server.why(blocked), "key \"eu\" of exclusion ledger is held by job post");
    assert_eq!(runs(&take(&server, &taken[..1])), [blocked]);
}

#[test]
fn assignments_match_bind_and_share_a_node_in_proportion() {
    let definitions = format!(
        "[job.batch]\n{WAITS}\ntags = 'batch'\n[job.small]\n{WAITS}\n[job.gpu]\n{WAITS}\n[job.other]\n{WAITS}
        [assignment.batch]\nmatch = {{ tags = 'batch', not = {{ users = 'ops' }} }}\nnodes = 'big'\nslots = 6
        [assignment.small]\nmatch = {{ any = [{{ jobs = 'small' }}] }}\nnodes = 'n1'\nslots = 2
        [assignment.gpu]\nmatch = {{ jobs = 'gpu' }}\nnodes = 'gpu'\nexclusive = true"
    );
    let mut server = Server::start_with(&definitions, &["--node", "n1", "--label", "big", "--slots", "4"]);
    let ops = server.cli(&["token", "create", "ops", "--role", "submitter"]);
    server.raw(&ops, "POST", "/v1/runs", r#"{"job": "batch"}"#);
    server.crash_and_restart();
    let last =
        ["batch", "small", "gpu", "other"].map(|job| [(); 4].map(|()| server.submit(job, json!({})))[3]);
    assert_eq!(["batch", "small", "gpu", "other"].map(|job| server.count(job, "running")), [3, 1, 0, 0]);
    has(server.why(last[0]), "assignment batch is full on node n1: 3 of 3 slots in use");
    has(
        server.why(last[2]),
        "assignment gpu is exclusive, and no node that runs job gpu has the name or label gpu",
    );
    [1, last[3]].iter().for_each(|run| has(server.why(*run), "is kept for assignments that don't match it"));
    ["n1: 3 of 3", "NO NODE"].iter().for_each(|part| has(server.cli(&["status"]), part));
    server.write("go", "");
    server.finished(last[0]);
}

#[test]
fn shifts_set_slots_and_how_many_may_await() {
    let definitions = "[job.a]\nshell = 'true'\nasync = true\n[job.b]\nshell = 'true'
        [calendar.now]\nweekly = 'daily'\n[calendar.later]\ndates = '2999-01-01'
        [assignment.a]\nmatch = { jobs = 'a' }\nshift = [{ during = 'later', awaiting = 9 }, { during = 'now', slots = 1, awaiting = 2 }]
        [assignment.b]\nmatch = { jobs = ['a', 'b'] }\nshift = { during = 'later', slots = 5 }";
    let server = Server::start(definitions);
    let runs = ["a", "a", "a", "b"].map(|job| server.submit(job, json!({})));
    server.await_state(runs[1], "awaiting");
    has(server.why(runs[2]), "assignment a is full: 2 of 2 runs await a callback");
    let reason = &server.get("/v1/runs/4/why")["reasons"][0];
    assert_eq!([&reason["subject"], &reason["until"]], ["assignment/b", "2999-01-01T00:00:00Z"]);
    server.cli(&["cancel", "1"]);
    server.await_state(runs[2], "awaiting");
}

#[test]
fn starved_runs_take_turns_in_one_extra_slot_within_their_gates() {
    let definitions = format!(
        "starvation_after = '300ms'\n[job.high]\n{WAITS}\npriority = 9\n[job.low]\nshell = 'true'\npriority = 0\n[job.shut]\nshell = 'true'\nconcurrency = 0"
    );
    let server = Server::start_with(&definitions, &["--slots", "1"]);
    let runs = ["high", "shut", "low", "low"].map(|job| server.submit(job, json!({})));
    let time = |run: &Value, field: &str| {
        run.pointer(field).unwrap().as_str().unwrap().parse::<tidegate::Time>().unwrap()
    };
    let [first, second] = [runs[2], runs[3]].map(|run| server.finished(run));
    assert!(time(&first, "/attempts/0/started_at").since(time(&first, "/submitted_at")).as_millis() >= 290);
    assert!(time(&second, "/attempts/0/started_at") >= time(&first, "/finished_at"));
    assert_eq!([&server.run(runs[0])["state"], &server.run(runs[1])["state"]], ["running", "waiting"]);
}
