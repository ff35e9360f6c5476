//! Cron schedules on a real clock. The core's own tests cover the rules on a virtual one.

use serde_json::json;
use tidegate::Time;

use crate::support::{Server, until};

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
