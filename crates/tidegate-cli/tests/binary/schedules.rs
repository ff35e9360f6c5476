//! Cron schedules on a real clock. The core's own tests cover the rules on a virtual one.

use serde_json::json;
use tidegate::Time;

use crate::support::{Server, has, until};

#[test]
fn each_tick_makes_one_run_through_kills() {
    let mut server = Server::start(
        "[job.a]\nworker = true\nkey = '{{ input.who }}'\n\
         schedule = { cron = '* * * * * *', missed = 'all', overlap = 'allow', input = { who = 'cron' } }",
    );
    for ticks in [1, 2, 4] {
        until("more ticks", || (server.count("a", "waiting") >= ticks).then_some(()));
        server.kill();
        std::thread::sleep(std::time::Duration::from_millis(ticks * 400));
        server.up();
    }
    let page = server.get("/v1/runs");
    let times: Vec<Time> = page["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["scheduled_at"].as_str().unwrap().parse().unwrap())
        .collect();
    assert!(times.len() >= 5 && times.windows(2).all(|pair| pair[0].0 - pair[1].0 == 1_000_000), "{times:?}");
    assert_eq!((&server.run(1)["user"], &server.run(1)["key"]), (&json!("schedule"), &json!("cron")));
}

/// Of a job's runs, the oldest first.
fn ticks(server: &Server, job: &str) -> Vec<Time> {
    let page = server.get(&format!("/v1/runs?job={job}&limit=1000"));
    let runs = page["runs"].as_array().unwrap().iter().rev();
    runs.map(|run| run["scheduled_at"].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn sqlite_ticks_missed_in_a_blackout_run_once_or_many_times_afterwards() {
    let definitions = |blackout: &str| {
        let job = |missed| {
            format!(
                "[job.{missed}]\nworker = true\ngates = 'g'\nschedule = {{ every = '100ms', missed = '{missed}', overlap = 'allow' }}\n"
            )
        };
        format!("[calendar.always]\nweekly = 'daily'\n[gate.g]\n{blackout}\n{}{}", job("all"), job("latest"))
    };
    let server = Server::start(&definitions("blackout = 'always'"));
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(server.get("/v1/runs")["runs"], json!([]));
    server.write("tidegate.toml", definitions(""));
    let end = Time::now();
    server.cli(&["apply", "tidegate.toml"]);
    let missed = |job| {
        let made =
            until("a later tick", || Some(ticks(&server, job)).filter(|made| made.last() > Some(&end)));
        made.iter().filter(|tick| **tick < end).count()
    };
    let (all, latest) = (missed("all"), missed("latest"));
    assert!(all >= 4 && latest <= 1, "{all} and {latest}");
}

#[test]
fn sqlite_a_node_with_no_schedules_makes_no_tick_and_still_works() {
    let mut server = Server::start_with(
        "[job.a]\nworker = true\nschedule = { every = '100ms' }\n[job.b]\nshell = 'sleep 0.3'",
        &["--no-schedules"],
    );
    assert_eq!(server.finished(server.submit("b", json!({})))["state"], "succeeded");
    assert!(ticks(&server, "a").is_empty());
    server.arguments.pop();
    server.crash_and_restart();
    until("a tick", || ticks(&server, "a").pop());
}

#[test]
fn a_command_is_told_its_tick() {
    let server = Server::start(
        "zone = 'Asia/Kolkata'\n[job.a]\ncommand = ['echo', '{{ run.scheduled_at }}']\nschedule = { cron = '* * * * * *' }",
    );
    until("a tick", || (server.count("a", "succeeded") > 0).then_some(()));
    let run = server.run(1);
    assert_eq!(run["output"], run["scheduled_at"]);
    assert_eq!(server.get("/v1/jobs/a")["schedules"][0]["schedule"], "* * * * * * Asia/Kolkata");
}

#[test]
fn an_input_keeps_its_names_and_a_time_its_zone() {
    let server = Server::start("[job.a]\nworker = true");
    server.cli(&["schedule", "set", "a", "s", "Every=100ms", "input.customerId=7", "input.to.zip-code=8"]);
    until("a tick", || (server.count("a", "waiting") > 0).then_some(()));
    assert_eq!(server.run(1)["input"], json!({"customerId": 7, "to": {"zip-code": 8}}));
    has(server.cli_error(&["schedule", "set", "a", "s", &format!("{}a=1", "a.".repeat(50_000))]), "16 parts");
    let run = server.cli(&["submit", "a", "{}", "--at", "2999-03-01 09:00[Asia/Tokyo]"]);
    has(&server.run(run.parse().unwrap())["scheduled_at"], "2999-03-01T00:00:00");
    has(server.cli_error(&["submit", "a", "{}", "--at", "2999-03-01 09:00[Atlantis]"]), "write a delay");
}

#[test]
fn next_prints_times_in_the_zone() {
    let arguments = [
        "next",
        "--cron",
        "30 2 * * *",
        "--zone",
        "europe/berlin",
        "--after",
        "2030-03-30T12:00Z",
        "-n",
        "2",
    ];
    assert_eq!(Server::new("").cli(&arguments), "2030-03-31T03:00:00+02:00\n2030-04-01T02:30:00+02:00");
}

#[test]
fn ticks_are_missed_while_every_node_is_paused() {
    let definitions = "[job.a]\nshell = 'true'\nschedule = { every = '200ms', overlap = 'allow' }";
    let server = Server::start_with(definitions, &["--node", "n", "--paused"]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(server.count("a", "waiting"), 0);
    server.cli(&["resume", "node/n"]);
    server.await_events("schedule.skipped", 1);
    assert_eq!(server.finished(1)["state"], "succeeded");
}
