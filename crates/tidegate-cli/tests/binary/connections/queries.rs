//! Sources of rows.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use tidegate_lab::{Mariadb, Postgres, Proxy, url};

use super::sql::on_mariadb;
use super::{await_count, await_source, inputs, numbers};
use crate::support::{Process, Server, has, until};

const JOB: &str = "[job.a]\nworker = true\nkey = '{{ input.id }}'\n";

fn source(query: &str, rest: &str) -> String {
    format!(
        "{JOB}[source.rows]\nconnection = 'db'\njob = 'a'\npoll_max = '50ms'\nquery = '''{query}'''\n{rest}\n"
    )
}

/// Kills Tidegate twice and the database once, each while rows are being taken.
fn every_row_is_one_run(server: &mut Server, mut restart: impl FnMut(), left: impl Fn() -> bool) {
    for step in 1..4 {
        await_count(server, "a", "waiting", step * 300);
        if step == 2 { restart() } else { server.crash_and_restart() }
    }
    until("the table to empty", || (!left()).then_some(()));
    assert_eq!(numbers(server, "a"), (1..=3000).collect::<Vec<_>>());
}

#[test]
fn rows_of_postgres_are_taken_once_through_kills_and_a_restart() {
    let database = std::cell::RefCell::new(Postgres::start());
    let proxy = Proxy::to(database.borrow().port);
    database
        .borrow()
        .sql("CREATE TABLE outbox (id int PRIMARY KEY); INSERT INTO outbox SELECT generate_series(1, 3000)")
        .unwrap();
    let rows = source(
        "SELECT id, clock_timestamp() FROM outbox ORDER BY id LIMIT 10",
        "after = 'DELETE FROM outbox WHERE id = $1'",
    );
    let mut server = Server::start(&format!("[connection.db]\nurl = '{}'\n{rows}", url(proxy.port)));
    let restart = || {
        let mut database = database.borrow_mut();
        database.crash();
        database.up();
        proxy.retarget(database.port);
    };
    every_row_is_one_run(&mut server, restart, || {
        database.borrow().sql("SELECT count(*) FROM outbox").unwrap() != "0"
    });
}

#[test]
fn rows_of_mariadb_are_taken_once_through_kills_and_a_restart() {
    let database = std::cell::RefCell::new(Mariadb::start());
    database.borrow().sql("USE app; CREATE TABLE outbox (id int PRIMARY KEY, sent bool); INSERT INTO outbox SELECT seq, 0 FROM seq_1_to_3000");
    let rows = source(
        "SELECT id FROM outbox WHERE NOT sent ORDER BY id LIMIT 10",
        "after = 'UPDATE outbox SET sent = 1 WHERE id = ?'",
    );
    let mut server = on_mariadb(&database.borrow(), &rows);
    let restart = || {
        database.borrow_mut().crash();
        database.borrow_mut().up();
    };
    every_row_is_one_run(&mut server, restart, || {
        database.borrow().sql("SELECT count(*) FROM app.outbox WHERE NOT sent") != "0"
    });
}

#[test]
fn rows_that_stay_are_remembered_and_a_late_commit_is_not_skipped() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t (id int, note text); INSERT INTO t VALUES (2, 'a')").unwrap();
    let mut late = Process(database.console().stdin(Stdio::piped()).spawn().unwrap());
    writeln!(late.0.stdin.as_ref().unwrap(), "BEGIN; INSERT INTO t VALUES (1, 'late');").unwrap();
    let mut server = Server::start(&format!(
        "[connection.db]\nurl = '{}'\n{}",
        url(database.port),
        source("SELECT * FROM t", "")
    ));
    await_count(&server, "a", "waiting", 1);
    server.kill();

    server.up();
    writeln!(late.0.stdin.take().unwrap(), "UPDATE t SET note = 'b' WHERE id = 2; COMMIT;").unwrap();
    await_count(&server, "a", "waiting", 2);
    database
        .sql("INSERT INTO t VALUES (NULL, 'x'), (7, 'y'), (7, 'z'), (3, repeat('x', 2000000)), (4, 'c')")
        .unwrap();
    has(&await_source(&server, "rows", "failing")["problem"], "3 rows are not taken");
    let found = inputs(&server, "a");
    assert_eq!(
        [&found[0], &found[1], &found[3]],
        [&json!({"id": 2, "note": "a"}), &json!({"id": 1, "note": "late"}), &json!({"id": 4, "note": "c"})]
    );
    assert_eq!((found.len(), server.count("a", "failed")), (4, 1));
    assert!(std::fs::metadata(found[2]["kept_in"].as_str().unwrap()).unwrap().len() > 2_000_000);
}

#[test]
fn an_id_may_be_bytes_and_may_be_given_again_once_its_row_has_gone() {
    let database = Postgres::start();
    let fill = "INSERT INTO t SELECT int4send(n), 'ok', repeat('x', 200) FROM generate_series(1, 1500) n";
    database
        .sql(&format!(
            "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id bytea PRIMARY KEY, m mood, pad text); {fill}"
        ))
        .unwrap();
    let rows = source("SELECT * FROM t LIMIT 1000", "after = 'DELETE FROM t WHERE id = $1'");
    let server = Server::start(&format!("[connection.db]\nurl = '{}'\n{rows}", url(database.port)));
    await_count(&server, "a", "waiting", 1500);
    until("all to be forgotten", || (server.rows("records", "kind = 'seen'") == 0).then_some(()));
    database.sql(fill).unwrap();
    await_count(&server, "a", "waiting", 3000);
}

#[test]
fn a_row_that_comes_again_before_the_next_look_is_a_new_one() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t AS SELECT generate_series(1, 2100) AS id; CREATE INDEX ON t (id)").unwrap();
    let rows = source("SELECT id FROM t ORDER BY id", "after = 'DELETE FROM t WHERE id = $1'");
    let server = Server::start(&format!(
        "max_waiting = 2050\n[connection.db]\nurl = '{}'\n{rows}",
        url(database.port)
    ));
    await_source(&server, "rows", "full");
    let left = database.sql("INSERT INTO t VALUES (1); SELECT count(*) FROM t").unwrap();
    assert_eq!(left, "51", "rows that were taken don't wait for the rest of their batch");
    server.cli(&["cancel", "--job", "a", "--limit", "100"]);
    await_count(&server, "a", "waiting", 2001);
    assert_eq!(numbers(&server, "a").last(), Some(&1));
}

#[test]
fn an_after_that_leaves_its_row_makes_no_second_run_and_another_id_starts_afresh() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t (id int, other int); INSERT INTO t VALUES (1, 2), (2, 1)").unwrap();
    let definitions = |keys: &str| {
        let rows =
            source("SELECT * FROM t", &format!("after = 'UPDATE t SET id = id WHERE id = $1'\n{keys}"));
        format!("[connection.db]\nurl = '{}'\n{rows}", url(database.port))
    };
    let server = Server::start(&definitions(""));
    has(&server.await_events("source.failing", 1)[0]["message"], "must take them out of the query");
    assert_eq!(server.count("a", "waiting"), 2);
    server.write("tidegate.toml", definitions("id = 'other'"));
    server.cli(&["apply"]);
    await_count(&server, "a", "waiting", 4);
}

#[test]
fn a_row_that_stays_at_the_end_of_a_long_backlog_repeats_only_once() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t AS SELECT generate_series(1, 20000) AS id; CREATE INDEX ON t (id)").unwrap();
    let rows = source("SELECT id FROM t", "after = 'DELETE FROM t WHERE id = $1 AND id < 20000'");
    let server = Server::start(&format!("[connection.db]\nurl = '{}'\n{rows}", url(database.port)));
    has(&server.await_events("source.failing", 1)[0]["message"], "must take them out of the query");
    assert_eq!(server.count("a", "waiting"), 20001);
}

#[test]
fn a_connection_that_is_renamed_or_moved_keeps_its_rows_and_another_starts_afresh() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t AS SELECT 1 AS id").unwrap();
    let definitions = |name: &str, url: &str| {
        let rows = source("SELECT id FROM t", "").replace("'db'", &format!("'{name}'"));
        format!("[connection.{name}]\nurl = '{url}'\n{rows}")
    };
    let (url, proxy) = (url(database.port), Proxy::to(database.port));
    let server = Server::start(&definitions("db", &url));
    await_count(&server, "a", "waiting", 1);
    let moved = tidegate_lab::url(proxy.port);
    for (row, name, url) in [(2, "shop", &url), (3, "shop", &moved), (4, "other", &url)] {
        server.write("tidegate.toml", definitions(name, url));
        server.cli(&["apply", "--prune"]);
        database.sql(&format!("INSERT INTO t VALUES ({row})")).unwrap();
        until("the row", || numbers(&server, "a").contains(&row).then_some(()));
    }
    await_count(&server, "a", "waiting", 7);
    assert_eq!(numbers(&server, "a")[..3], [1, 2, 3]);
}

#[test]
fn a_query_may_change_nothing_and_polling_backs_off() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)").unwrap();
    let idle = "[source.idle]\nconnection = 'quiet'\njob = 'a'\nquery = 'SELECT 1 AS id WHERE false'\npoll_min = '10ms'\npoll_max = '1h'";
    let url = url(database.port);
    let server = Server::start(&format!(
        "[connection.db]\nurl = '{url}'\n[connection.quiet]\nurl = '{url}'\n{}{idle}",
        source("DELETE FROM t RETURNING id", "")
    ));
    has(&await_source(&server, "rows", "failing")["problem"], "read-only transaction");
    has(&server.await_events("source.failing", 1)[0]["message"], "source rows is failing");
    assert_eq!(database.sql("SELECT count(*) FROM t").unwrap(), "1");
    let looks = || server.get("/v1/connections/quiet")["pools"][0]["checkouts"].as_u64().unwrap();
    until("eight looks", || (looks() >= 8).then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(looks() < 15);
}

#[test]
fn one_node_reads_a_source_and_another_takes_over() {
    let database = Postgres::start();
    database.sql("CREATE TABLE outbox AS SELECT generate_series(1, 500) AS id").unwrap();
    let rows = source(
        "SELECT id FROM outbox ORDER BY id LIMIT 10",
        "after = 'DELETE FROM outbox WHERE id = $1'\nnodes = 'edge'",
    );
    let (definitions, store) =
        (format!("[connection.db]\nurl = '{}'\n{rows}", url(database.port)), url(database.port));
    let other = Server::node(&definitions, &store, &["--node", "inner"]);
    await_source(&other, "rows", "unread");
    let mut nodes =
        ["a", "b"].map(|name| Server::node(&definitions, &store, &["--node", name, "--label", "edge"]));
    await_count(&other, "a", "waiting", 500);
    let reader = usize::from(await_source(&other, "rows", "reading")["node"] == "b");
    nodes[reader].kill();
    database.sql("INSERT INTO outbox SELECT generate_series(501, 1000)").unwrap();
    await_count(&other, "a", "waiting", 1000);
    other.await_field("sources/rows", "node", ["b", "a"][reader]);
    assert_eq!(numbers(&other, "a"), (1..=1000).collect::<Vec<_>>());
    let pools = other.get("/v1/connections/db")["pools"].clone();
    assert!(pools.as_array().unwrap().iter().any(|pool| pool["node"] == "inner" && pool["checkouts"] == 0));
}
