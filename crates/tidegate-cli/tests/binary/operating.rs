//! Finding runs, asking why, and acting on them.

use serde_json::{Value, json};

use crate::support::{Server, has, outcomes};

fn submit_all(server: &Server, runs: impl IntoIterator<Item = Value>) {
    server.post("/v1/runs/batch", json!({"runs": runs.into_iter().collect::<Vec<_>>()}));
}

fn taken(reply: &Value) -> Vec<u64> {
    reply["attempts"].as_array().unwrap().iter().map(|attempt| attempt["run"].as_u64().unwrap()).collect()
}

#[test]
fn priority_goes_first_then_jobs_take_turns_then_keys() {
    let server = Server::start("[job.a]\nworker = true\n[job.b]\nworker = true");
    let runs = [
        ("a", "x", 4),
        ("a", "x", 4),
        ("a", "x", 4),
        ("a", "y", 4),
        ("b", "", 4),
        ("b", "", 4),
        ("b", "", 9),
        ("a", "", 0),
    ];
    submit_all(
        &server,
        runs.map(|(job, key, priority)| json!({"job": job, "key": key, "priority": priority})),
    );
    assert_eq!(taken(&server.work(json!({"jobs": ["a", "b"], "max": 99}))), [7, 1, 5, 4, 6, 2, 3, 8]);
}

#[test]
fn why_gives_every_reason_with_figures() {
    let server = Server::start(
        "[gate.erp]\nconcurrency = 15\n[job.a]\nworker = true\ngates = ['erp']\n\
         [job.b]\nworker = true\nkey_concurrency = 1\ncost = '{{ input }}'\ncost_rate = '1000/h'\nburst = 100",
    );
    submit_all(&server, vec![json!({"job": "a"}); 16]);
    submit_all(&server, vec![json!({"job": "b", "key": "k", "input": 60}); 2]);
    assert_eq!(taken(&server.work(json!({"jobs": ["a", "b"], "max": 99}))).len(), 16);
    let reason = &server.get("/v1/runs/16/why")["reasons"][0];
    assert_eq!(
        reason,
        &json!({"code": "concurrency", "subject": "gate/erp", "message": "gate erp is full: 15 of 15 in use", "until": null})
    );
    let why = server.cli(&["why", "18"]);
    has(&why, "job b is at its cost rate of 1000/h: a cost of 60 fits in 1m");
    has(&why, "key \"k\" of job b is full: 1 of 1 in use");
    assert_eq!(server.cli(&["why", "1"]), "Run 1 is running.");
}

#[test]
fn a_throttled_flood_holds_nothing() {
    let server = Server::start_with(
        "[job.slow]\ncommand = ['true']\nrate = '1/h'\npriority = 9\n[job.free]\ncommand = ['true']",
        &["--slots", "1"],
    );
    submit_all(&server, vec![json!({"job": "slow"}); 5000]);
    assert_eq!(server.finished(server.submit("free", json!({})))["state"], "succeeded");
    assert_eq!(server.count("slow", "waiting"), 4999);
}

#[test]
fn a_failed_run_blocks_its_key_until_it_is_dealt_with() {
    let mut server = Server::start(
        "[job.a]\nshell = 'test ! -e broken$N && echo $N >> done'\nenv = { N = '{{ input }}' }\nordered = true\nattempts = 2\nbackoff = '20ms'",
    );
    ["broken1", "broken2"].iter().for_each(|name| server.write(name, ""));
    submit_all(
        &server,
        [(1, "k"), (2, "k"), (3, "k"), (4, "other")]
            .map(|(n, key)| json!({"job": "a", "input": n, "key": key})),
    );
    server.finished(1);
    server.finished(4);
    server.crash_and_restart();
    assert_eq!(
        server.why(3),
        "key \"k\" of job a is ordered, and run 1 goes first: it has failed, so replay or discard it"
    );
    has(server.cli_error(&["cancel", "1"]), "its state is failed; discard it instead");

    std::fs::remove_file(server.path("broken1")).unwrap();
    assert_eq!(server.cli(&["replay", "--job", "a"]), "Replayed 1 run.");
    assert_eq!(outcomes(&server.finished(1)), ["failed", "failed", "succeeded"]);
    server.finished(2);
    server.cli(&["discard", "2"]);
    server.finished(3);
    assert_eq!(server.read("done"), "4\n1\n3\n");
    assert_eq!(
        (server.run(2)["state"].as_str(), outcomes(&server.run(2))),
        (Some("cancelled"), vec!["failed"; 2])
    );
    assert_eq!(["succeeded", "failed", "cancelled"].map(|state| server.count("a", state)), [3, 0, 1]);
    has(server.cli_error(&["replay", "3"]), "submit a new run instead");
}

#[test]
fn sqlite_an_ordered_gate_is_one_line_for_all_of_its_jobs() {
    let server = Server::start(
        "[gate.g]\nordered = true\n[job.a]\nworker = true\ngates = 'g'\n[job.b]\nworker = true\ngates = 'g'\npriority = 9",
    );
    submit_all(&server, ["a", "b", "a"].map(|job| json!({"job": job, "key": "queue"})));
    let mut results = json!([]);
    for run in 1..=3 {
        let taken = server.work(json!({"jobs": ["a", "b"], "max": 3, "results": results}))["attempts"].take();
        assert_eq!((taken.as_array().unwrap().len(), &taken[0]["run"]), (1, &json!(run)));
        results = json!([{"token": taken[0]["token"], "state": "succeeded"}]);
    }
}

#[test]
fn sqlite_failed_runs_are_replayed_by_id_by_number_or_all() {
    let server = Server::start("[job.a]\nshell = 'false'");
    let runs = [(); 5].map(|()| server.submit("a", json!({})));
    runs.iter().for_each(|run| _ = server.finished(*run));
    server.cli(&["pause", "job/a"]);
    let replay = |arguments: &[&str]| {
        server.cli(&[&["replay"], arguments].concat());
        runs.into_iter().filter(|run| server.run(*run)["state"] == "failed").collect::<Vec<_>>()
    };
    assert_eq!(replay(&["4"]), [1, 2, 3, 5]);
    assert_eq!(replay(&["--job", "a", "--limit", "2"]), [3, 5]);
    assert!(replay(&["--job", "a"]).is_empty());
}

#[test]
fn bulk_actions_go_through_pages() {
    let server = Server::start("[job.a]\nworker = true\n[job.b]\nworker = true");
    for _ in 0..3 {
        submit_all(
            &server,
            (0..8000).map(|n| json!({"job": if n % 8 == 0 { "b" } else { "a" }, "key": (n % 2).to_string()})),
        );
    }
    assert_eq!(server.cli(&["hold", "--job", "a", "--key", "1"]), "Held 12000 runs.");
    assert_eq!(server.cli(&["release", "--job", "a", "--limit", "10001"]), "Released 10001 runs.");
    assert_eq!(
        (server.run(2)["state"].as_str(), server.run(24_000)["state"].as_str()),
        (Some("waiting"), Some("held"))
    );
    assert_eq!(server.cli(&["cancel", "--job", "a", "--state", "waiting"]), "Cancelled 19001 runs.");
    assert_eq!(
        server.cli(&["replay", "--job", "a", "--state", "cancelled", "--key", "0"]),
        "Replayed 9000 runs."
    );
    assert_eq!(["held", "waiting", "cancelled"].map(|state| server.count("a", state)), [1999, 9000, 10_001]);
    assert_eq!(server.count("b", "waiting"), 3000);
    has(server.cli_error(&["cancel", "--job", "c"]), "there is no job c");
}

#[test]
fn lists_page_through_finished_and_unfinished_runs_alike() {
    let server = Server::start("[job.a]\nworker = true\n[job.b]\nworker = true");
    let job_of = |id: u64| if id.is_multiple_of(3) { "a" } else { "b" };
    submit_all(&server, (1..=2000).map(|id| json!({"job": job_of(id), "key": (id % 5).to_string()})));
    server.post(
        "/v1/actions/cancel",
        json!({"ids": (1..=2000).filter(|id| id % 700 < 400).collect::<Vec<u64>>()}),
    );
    let check = |query: &str, wanted: &dyn Fn(u64) -> bool| {
        let (mut listed, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = server.get(&format!("/v1/runs?limit=97{query}{cursor}"));
            listed.extend(page["runs"].as_array().unwrap().iter().map(|run| run["id"].as_u64().unwrap()));
            let Some(next) = page["next"].as_u64() else { break };
            cursor = format!("&cursor={next}");
        }
        assert_eq!(listed, (1..=2000).rev().filter(|id| wanted(*id)).collect::<Vec<_>>(), "{query}");
    };
    check("", &|_| true);
    check("&job=a&key=2", &|id| id % 15 == 12);
    check("&state=cancelled&job=b", &|id| id % 700 < 400 && job_of(id) == "b");
    check("&state=waiting", &|id| id % 700 >= 400);
    check("&state=failed", &|_| false);
    assert_eq!(server.cli(&["runs", "-n", "1500"]).lines().count(), 1501);
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    let server = Server::start(r#"job.a.shell = 'printf "\033[2Jred\n2030 INFO forged" >&2; exit 1'"#);
    server.cli_error(&["submit", "a", "--key", "\x1b]0;title\x07", "--wait"]);
    for shown in [server.cli(&["runs"]), server.cli(&["show", "1"]), server.read("server.log")] {
        assert!(
            shown.contains("[2Jred") && !shown.contains('\x1b') && !shown.contains("\n2030"),
            "{shown:?}"
        );
    }
}

#[test]
fn every_command_has_an_example_and_reports_in_json() {
    let server = Server::start("[job.a]\ncommand = ['true']");
    let help = server.cli(&["--help"]);
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in
        listed.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help")
    {
        has(server.cli(&[command, "--help"]), &format!("  tidegate {command}"));
    }
    let commands = "check|apply|submit a --wait|status|runs|show 1|logs 1|why 1|cancel --job a|pause job/a|token list|next --cron @daily";
    for command in commands.split('|') {
        let arguments: Vec<&str> = command.split(' ').chain(["--json"]).collect();
        serde_json::from_str::<Value>(&server.cli(&arguments)).unwrap();
    }
}

#[test]
fn retry_ends_a_backoff_and_leaves_what_is_not_due() {
    let mut server = Server::start(
        "[job.a]\nshell = '[ $TIDEGATE_ATTEMPT = 2 ]'\nattempts = 2\nbackoff = '1h'\nordered = true",
    );
    let (first, second) = (server.submit("a", json!({})), server.submit("a", json!({})));
    server.cli(&["submit", "a", "--at", "1h"]);
    server.await_state(first, "scheduled");
    has(
        server.cli(&["why", "--job", "a"]),
        "Job a has 1 run waiting, and 2 scheduled:\n  job a is ordered, and run 1 goes first",
    );
    assert_eq!(server.cli(&["retry", "--job", "a"]), "Retried 1 run.");
    assert_eq!(server.finished(first)["state"], "succeeded");

    server.await_state(second, "scheduled");
    server.cli(&["pause", "job/a"]);
    server.cli(&["retry", "2"]);
    server.crash_and_restart();
    server.cli(&["resume", "job/a"]);
    assert_eq!([&server.finished(second)["state"], &server.run(3)["state"]], ["succeeded", "scheduled"]);
}
