//! Calendars, and schedules that are made through the API.

use std::time::Duration;

use serde_json::json;
use tidegate::Time;

use crate::support::Counted;
use crate::support::{Server, has, until};

fn soon(millis: u64) -> Time {
    Time::now() + Duration::from_millis(millis)
}

const ICS: &str = "BEGIN:VCALENDAR\nBEGIN:VEVENT\nUID:a\nSUMMARY:private\nDTSTART;VALUE=DATE:29991225\nEND:VEVENT\nEND:VCALENDAR\n";

#[test]
fn a_blackout_holds_runs_and_refuses_requests_until_it_ends_and_is_then_reported_as_run_out() {
    let counted = Counted::start();
    let server = Server::start("");
    let end = soon(6000);
    let definitions = format!(
        "[calendar.works]\ndates = '2020-01-01..{end}'\n[gate.g]\nblackout = 'works'\n[job.a]\nshell = 'true'\ngates = 'g'\n\
         [route.r]\npath = '/'\nupstream = 'URL'\ngates = 'g'"
    );
    server.write("tidegate.toml", counted.fill(&definitions));
    server.cli(&["apply", "tidegate.toml"]);
    let run = server.submit("a", json!({}));
    let reason = &server.get("/v1/runs/1/why")["reasons"][0];
    assert_eq!([&reason["code"], &reason["until"]], ["blackout", &end.to_string()]);
    let refused = server.fetch("/");
    assert!(refused.status == 503 && refused.body.contains("blackout"), "{}", refused.body);
    let started: Time = server.finished(run)["attempts"][0]["started_at"].as_str().unwrap().parse().unwrap();
    assert!(started >= end);
    assert_eq!(server.fetch("/").status, 200);
    assert_eq!(server.await_events("calendar.ended", 1)[0]["subject"], "calendar/works");
    has(server.cli(&["status"]), "RUN OUT");
    has(String::from_utf8_lossy(&server.output(&["check"]).stderr), "calendar works has run out");
}

#[test]
fn a_shift_sets_limits_under_any_policy() {
    let server = Server::start(
        "[calendar.now]\nweekly = 'Mon-Sun'\n[calendar.later]\ndates = 2999-01-01\n[gate.g]\nconcurrency = 1\nrate = '1/s'\n\
         shift = [{ during = 'later', concurrency = 2 }, { during = 'now', concurrency = 3, rate = '3/s' }]\n[job.a]\nworker = true",
    );
    has(server.cli_error(&["policy", "set", "p", "blackout=latr"]), "did you mean \"later\"?");
    server.cli(&["policy", "set", "p", "rate=5/s"]);
    let limits =
        server.cli(&["policy", "attach", "p", "gate/g"]).split_whitespace().collect::<Vec<_>>().join(" ");
    has(limits, "concurrency 3 shift/now rate 5/s policy/p");
}

#[test]
fn an_ics_file_is_stored_with_the_definitions_without_its_summaries() {
    let mut server = Server::start("");
    server.write("tidegate.toml", "[calendar.off]\nics = 'days.ics'\nzone = 'Asia/Tokyo'");
    has(server.cli_error(&["apply", "tidegate.toml"]), "there is no file");
    server.write("days.ics", ICS);
    server.cli(&["apply", "tidegate.toml"]);
    let (span, day) = (
        ["--from", "2999-01-01", "--to", "2999-12-25"],
        "2999-12-25T00:00:00+09:00 2999-12-26T00:00:00+09:00",
    );
    assert_eq!(server.cli(&[&["calendar", "days.ics", "--zone", "Asia/Tokyo"], &span[..]].concat()), day);
    server.write("days.ics", ICS.replace("1225", "1224"));
    has(server.cli(&["apply", "tidegate.toml", "--dry-run"]), "its events have changed");
    std::fs::remove_file(server.path("days.ics")).unwrap();
    server.arguments.clear();
    server.crash_and_restart();
    assert_eq!(server.cli(&[&["calendar", "off"], &span[..]].concat()), day);
    assert!(!server.get("/v1/definitions").to_string().contains("private"));
    has(server.cli_error(&["calendar", "of"]), "off");
}

#[test]
fn schedules_are_made_and_removed_through_the_api_and_outlive_an_apply() {
    let mut server = Server::start("zone = 'Europe/Berlin'\n[job.a]\nworker = true\nkey = '{{ input.who }}'");
    let set = |server: &Server, name: &str, body| {
        server.call("PUT", &format!("/v1/jobs/a/schedules/{name}"), &body)
    };
    has(set(&server, "s", json!({"every": "1h"})).1, "input.who is missing");
    let input = json!({"who": "x", "none": null});
    has(set(&server, "s", json!({"at": "2020-01-01", "input": input})).1, "no ticks from now on");
    has(
        set(&server, "s", json!({"cron": "0 0 * * *", "except": "off", "input": input})).1,
        "there is no calendar",
    );
    assert_eq!(set(&server, "often", json!({"every": "200ms", "overlap": "allow", "input": input})).0, 200);
    server.cli(&[
        "schedule",
        "set",
        "a",
        "rare",
        "rrule=FREQ=YEARLY;BYHOUR=9",
        "start=2999-03-01",
        "--input",
        "{\"who\": 1}",
    ]);
    server.write("tidegate.toml", "[job.a]\nworker = true");
    server.crash_and_restart();
    let before = server.count("a", "waiting");
    until("more ticks", || (server.count("a", "waiting") > before + 1).then_some(()));
    assert_eq!(server.run(1)["input"], input);
    server.cli(&["schedule", "delete", "a", "often"]);
    has(server.cli_error(&["schedule", "delete", "a", "often"]), "has no schedule");
    assert_eq!(server.cli(&["next", "a", "-n", "2"]), "2999-03-01T09:00:00+01:00\n3000-03-01T09:00:00+01:00");
    has(server.cli(&["schedule", "list", "a"]), "rare");
    assert_eq!(server.events("operator.schedule_*").len(), 3);
}

#[test]
fn a_deadline_is_missed_even_by_a_tick_that_never_started() {
    let server = Server::start("[job.a]\nworker = true");
    server.cli(&["pause", "job/a"]);
    let schedule = json!({"at": soon(4000).to_string(), "deadline": "200ms"});
    assert_eq!(server.call("PUT", "/v1/jobs/a/schedules/s", &schedule).0, 200);
    has(
        &server.await_events("schedule.overdue", 1)[0]["message"],
        "has not succeeded within 200ms: no run was submitted",
    );
}
