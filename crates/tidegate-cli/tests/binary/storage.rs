//! The store: retention, its format, and its failures.

use serde_json::json;

use crate::support::{Server, has, outcomes, until};

#[test]
fn retention_takes_old_history_and_keeps_failures() {
    let server = Server::start(
        "[retention]\nsucceeded = '200ms'\n[job.a]\nshell = 'echo log; [ $TIDEGATE_ATTEMPT = $OK ]'\nenv = { OK = '{{ input }}' }\n\
         attempts = 2\nbackoff = '1ms'\n[job.b]\nworker = true",
    );
    let (failed, cancelled) = (server.submit("a", json!(0)), server.submit("b", json!({})));
    server.cli(&["cancel", &cancelled.to_string()]);
    server.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "a", "input": 2}); 20]}));
    server.finished(failed);
    until("retention", || (server.get("/v1/runs")["runs"].as_array().unwrap().len() == 2).then_some(()));
    assert_eq!(["succeeded", "failed"].map(|state| server.count("a", state)), [0, 1]);
    assert_eq!((outcomes(&server.run(failed)).len(), server.cli(&["logs", "1"])), (2, "log".into()));
    for table in ["logs", "attempts"] {
        assert_eq!(server.rows(table, &format!("run <> {failed}")), 0);
    }
    assert_eq!(server.rows("starts", "true"), 0);
}

#[test]
fn retention_leaves_a_failure_that_blocks_a_key() {
    let server = Server::start(
        "retention = { failed = '0s' }\n[job.a]\ncommand = ['false']\nordered = true\n[job.b]\ncommand = ['false']",
    );
    server.finished(server.submit("a", json!({})));
    server.submit("b", json!({}));
    until("retention", || (server.get("/v1/runs?job=b")["runs"] == json!([])).then_some(()));
    assert_eq!(server.cli(&["discard", "--job", "a"]), "Discarded 1 run.");
}

#[test]
fn sqlite_a_reader_that_holds_an_old_snapshot_stops_nothing() {
    let server = Server::start("[job.a]\ncommand = ['true']");
    let reader = rusqlite::Connection::open(server.path(".tidegate/tidegate.db")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM runs").unwrap();
    assert_eq!(server.finished(server.submit("a", json!({})))["state"], "succeeded");
}

#[test]
fn sqlite_a_result_is_kept_while_the_store_fails() {
    let server = Server::start(
        "[job.a]\nshell = 'echo ran >> marks; until [ -e go ]; do sleep 0.01; done; echo done'\nconcurrency = 1",
    );
    let (first, second) = (server.submit("a", json!({})), server.submit("a", json!({})));
    let saboteur = rusqlite::Connection::open(server.path(".tidegate/tidegate.db")).unwrap();
    saboteur
        .execute_batch(
            "CREATE TRIGGER broken BEFORE UPDATE ON head BEGIN SELECT raise(ABORT, 'no space left'); END",
        )
        .unwrap();
    server.write("go", "");
    server.await_log("the store is failing");
    has(server.cli_error(&["submit", "a"]), "the store is unavailable: SQLite: no space left");
    assert_eq!(
        (server.raw("", "GET", "/readyz", "").status().as_u16(), server.read("marks")),
        (503, "ran\n".into())
    );

    saboteur.execute_batch("DROP TRIGGER broken").unwrap();
    assert_eq!([first, second].map(|id| outcomes(&server.finished(id)).join(" ")), ["succeeded"; 2]);
    assert_eq!((server.read("marks"), server.cli(&["logs", "1"])), ("ran\nran\n".into(), "done".into()));
    assert_eq!(server.submit("a", json!({})), 3);
}

#[test]
fn sqlite_a_store_that_cannot_be_used_is_refused_and_left_alone() {
    let mut server = Server::start("[job.a]\nworker = true");
    has(server.cli_error(&["serve"]), "is in use by another Tidegate process");
    has(
        server.cli_error(&["serve", "--data", "other", "--store", ".tidegate/tidegate.db"]),
        "one SQLite store serves one node",
    );
    server.submit("a", json!({}));
    server.kill();

    let database = rusqlite::Connection::open(server.path(".tidegate/tidegate.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    has(server.cli_error(&["serve"]), "the store has format 99, and this release reads up to 1");
    assert_eq!(server.rows("runs", "true"), 1);

    rusqlite::Connection::open(server.path("other.db"))
        .unwrap()
        .execute_batch("CREATE TABLE mine (a)")
        .unwrap();
    let before = std::fs::read(server.path("other.db")).unwrap();
    has(server.cli_error(&["serve", "--store", "sqlite://other.db"]), "other.db is not a Tidegate store");
    assert_eq!(std::fs::read(server.path("other.db")).unwrap(), before);
    has(server.cli_error(&["serve", "--store", "tidegate.toml"]), "file is not a database");
}
