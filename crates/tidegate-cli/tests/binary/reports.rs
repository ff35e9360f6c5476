//! Reports, searches by key, and backlogs.

use serde_json::{Value, json};

use crate::support::{Server, has, until};

const JOBS: &str = "[job.a]\nworker = true\n[job.b]\nworker = true\n";

/// Finishes `count` runs of a job, of which every third fails.
fn finish(server: &Server, token: &str, job: &str, count: usize) {
    let runs: Vec<Value> = (0..count).map(|at| json!({"job": job, "key": format!("k{}", at % 50)})).collect();
    assert_eq!(server.raw(token, "POST", "/v1/runs/batch", json!({"runs": runs}).to_string()).status(), 201);
    let taken = server.work(json!({"jobs": [job], "max": count}));
    let results = taken["attempts"].as_array().unwrap().iter().enumerate();
    let results: Vec<Value> = results
        .map(|(at, run)| json!({"token": run["token"], "state": if at % 3 == 0 { "failed" } else { "succeeded" }}))
        .collect();
    assert_eq!(results.len(), count);
    server.work(json!({"jobs": [job], "max": 0, "results": results}));
}

fn rows(server: &Server, query: &str) -> Value {
    let report = server.get(&format!("/v1/report?{query}"));
    let mut rows = report["rows"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["name"].to_string());
    rows.iter().map(|row| json!([row["name"], row["runs"], row["succeeded"], row["failed"]])).collect()
}

#[test]
fn reports_agree_with_a_known_workload_and_survive_a_restart() {
    let mut server = Server::start(JOBS);
    let shop = server.cli(&["token", "create", "shop", "--role", "submitter"]);
    finish(&server, &server.token, "a", 300);
    finish(&server, &shop, "a", 30);
    finish(&server, &shop, "b", 9);
    server.cli(&["cancel", &server.submit("b", json!({})).to_string()]);
    server.submit("b", json!({}));
    for _ in 0..2 {
        assert_eq!(rows(&server, "by=job"), json!([["a", 330, 220, 110], ["b", 10, 6, 3]]));
        assert_eq!(rows(&server, "by=user"), json!([["admin", 301, 200, 100], ["shop", 39, 26, 13]]));
        assert_eq!(rows(&server, "by=user&job=b&from=400d"), json!([["admin", 1, 0, 0], ["shop", 9, 6, 3]]));
        assert_eq!(rows(&server, "by=assignment&all_domains=true"), json!([["", 340, 226, 113]]));
        assert_eq!(
            rows(&server, "by=state"),
            json!([
                ["cancelled", 1, 0, 0],
                ["failed", 113, 0, 113],
                ["succeeded", 226, 226, 0],
                ["waiting", 1, 0, 0]
            ])
        );
        assert_eq!(rows(&server, "from=2020-01-01&to=2020-12-31"), json!([]));
        server.crash_and_restart();
    }
    has(server.cli(&["report", "--csv"]), "\n,a,330,220,110,0,0,");
    has(server.cli(&["report", "--by", "User"]), "shop");
    assert_eq!(
        server.cli(&["report", "--csv", "--from", "2020-01-01", "--to", "2020-01-01"]).lines().count(),
        1
    );
    has(server.cli_error(&["report", "--from", "soon"]), "soon");
    let viewer = server.cli(&["token", "create", "v", "--role", "viewer"]);
    assert_eq!(server.raw(&viewer, "GET", "/v1/report?all_domains=true", "").status(), 403);
}

#[test]
fn a_report_gives_each_assignments_waits_run_times_and_last_run() {
    let server = Server::start(
        "[job.slow]\nshell = 'sleep 0.1'\n[job.bad]\nshell = 'false'\n[job.free]\nshell = 'true'
        [assignment.batch]\nmatch = { jobs = ['slow', 'bad'] }\nslots = 1\n[assignment.rest]\nmatch = { jobs = 'free' }",
    );
    let runs = ["slow", "slow", "bad", "free"].map(|job| json!({"job": job}));
    server.post("/v1/runs/batch", json!({"runs": runs}));
    let runs = [1, 2, 3, 4].map(|run| server.finished(run));
    assert_eq!(rows(&server, "by=assignment"), json!([["batch", 3, 2, 1], ["rest", 1, 1, 0]]));
    let row = &server.get("/v1/report?by=assignment")["rows"][0];
    let ms = |field: &str| row[field].as_f64().unwrap();
    assert!(
        ms("total_run_ms") >= 200.0 && ms("longest_run_ms") >= 100.0 && ms("longest_wait_ms") >= 100.0,
        "{row}"
    );
    assert!((ms("average_run_ms") * 3.0 - ms("total_run_ms")).abs() < 0.01, "{row}");
    let time = |value: &Value| value.as_str().unwrap().parse::<tidegate::Time>().unwrap();
    let last = runs[..3].iter().map(|run| time(&run["finished_at"])).max();
    assert_eq!(Some(time(&row["last_finished_at"])), last);
    let table = server.cli(&["report", "--by", "assignment"]);
    ["66.6%", "100.0%", " ago"].iter().for_each(|part| has(&table, part));
    has(server.cli_error(&["report", "--to", "2020-01-01"]), "by default; give an earlier one");
    has(
        server.cli_error(&["report", "--by", "minute", "--from", "30d"]),
        "give a later `from`, or report by day",
    );
}

#[test]
fn a_report_outlives_the_runs() {
    let server = Server::start("retention = { succeeded = '1s', failed = '1s' }\n[job.a]\nworker = true\n");
    finish(&server, &server.token, "a", 30);
    until("the runs to go", || (server.get("/v1/runs")["runs"] == json!([])).then_some(()));
    assert_eq!(rows(&server, "by=job"), json!([["a", 30, 20, 10]]));
}

#[test]
fn a_name_stays_text_in_a_spreadsheet() {
    let server = Server::start(JOBS);
    finish(&server, &server.cli(&["token", "create", "=1+1", "--role", "submitter"]), "a", 1);
    has(server.cli(&["report", "--by", "user", "--csv"]), "\n,'=1+1,1,");
}

#[test]
fn a_search_by_key_finds_every_finished_run() {
    let server = Server::start(JOBS);
    finish(&server, &server.token, "a", 5000);
    assert_eq!(server.get("/v1/runs?key=k7&limit=1000")["runs"].as_array().unwrap().len(), 100);
    // Now the key is in too many stretches of ids to read each whole.
    (0..6).for_each(|_| finish(&server, &server.token, "a", 5000));
    let found =
        |key: &str| server.get(&format!("/v1/runs?key={key}&limit=1000"))["runs"].as_array().unwrap().len();
    assert_eq!((found("k7"), found("k49"), found("k50")), (700, 700, 0));
}

#[test]
fn a_backlog_says_what_it_waits_for() {
    let server = Server::start(JOBS);
    server.cli(&["pause", "job/a"]);
    server.submit("a", json!({}));
    let backlogs = server.get("/v1/backlogs")["backlogs"].clone();
    assert_eq!((&backlogs[0]["job"], &backlogs[0]["reasons"][0]["code"]), (&json!("a"), &json!("paused")));
    assert_eq!(server.get("/v1/jobs/b/why")["reasons"], json!([]));
}

#[test]
fn a_small_backlog_is_explained_beside_a_large_one() {
    let server =
        Server::start("[job.a]\nworker = true\nkey_rate = '1/h'\n[job.z]\nworker = true\nkey_rate = '1/h'\n");
    let keys = (0..25_000).map(|key| json!({"job": "a", "key": key.to_string()}));
    let runs: Vec<Value> = keys.chain([json!({"job": "z", "key": "last"})]).collect();
    for batch in runs.chunks(10_000).chain(runs.chunks(10_000)) {
        server.post("/v1/runs/batch", json!({"runs": batch}));
    }
    while server.work(json!({"jobs": ["a", "z"], "max": 10_000}))["attempts"] != json!([]) {}
    for backlog in [server.get("/v1/jobs/z/why"), server.get("/v1/backlogs")["backlogs"][1].clone()] {
        has(&backlog["reasons"], r#""code":"key_rate""#);
        assert!(backlog["longest_wait_ms"].is_u64());
    }
}
