//! Pool keys, counted at the server.

use std::time::Duration;

use serde_json::{Value, json};
use tidegate_lab::{Fault, Postgres, Proxy, connections_to, url};

use super::{await_count, await_failure};
use crate::support::{Backend, Counted, Reply, Server, has, outcomes, until};

const SESSIONS: &str = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'";
/// Waits for a row, so that the test says when it ends.
const JOBS: &str = "[job.hold]\nsql = { connection = 'db', statement = 'DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM go) LOOP \
    PERFORM pg_sleep(0.01); END LOOP; END $$' }\n[job.pid]\nsql = { connection = 'db', statement = 'SELECT pg_backend_pid() AS pid' }\n";

fn start(keys: &str) -> (Postgres, Server) {
    let database = Postgres::start();
    database.sql("CREATE TABLE go ()").unwrap();
    let server = Server::start(&format!("{JOBS}[connection.db]\nurl = '{}'\n{keys}", url(database.port)));
    (database, server)
}

fn await_sessions(database: &Postgres, count: u32) {
    until(&format!("{count} sessions"), || {
        (database.administer(SESSIONS) == count.to_string()).then_some(())
    });
}

fn submit(server: &Server, job: &str, count: usize) {
    server.post("/v1/runs/batch", json!({"runs": vec![json!({"job": job}); count]}));
}

fn pid(server: &Server) -> Value {
    let run = server.finished(server.submit("pid", json!({})));
    assert_eq!(outcomes(&run), ["succeeded"]);
    run["output"]["rows"][0]["pid"].clone()
}

#[test]
fn a_peak_reaches_max_then_falls_to_soft_max_then_to_min() {
    let (database, server) = start("max = 6\nsoft_max = 3\nmin = 1\nidle_timeout = '6s'");
    submit(&server, "hold", 20);
    await_sessions(&database, 6);
    assert_eq!((server.count("hold", "running"), server.count("hold", "waiting")), (6, 14));
    let reason = &server.get("/v1/runs/20/why")["reasons"][0];
    assert_eq!((&reason["code"], &reason["subject"]), (&json!("connection"), &json!("connection/db")));
    has(&reason["message"], "6 of 6 in use");
    has(server.cli(&["status"]), "6 of 6");
    database.sql("INSERT INTO go DEFAULT VALUES").unwrap();
    await_count(&server, "hold", "succeeded", 20);
    assert_eq!(server.get("/v1/connections/db")["pools"][0]["opened"], 6);
    await_sessions(&database, 3);
    await_sessions(&database, 1);
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(database.administer(SESSIONS), "1");
}

#[test]
fn an_adapter_has_its_own_defaults_and_a_pool_is_resized_live() {
    let database = Postgres::start();
    database.sql("CREATE TABLE go ()").unwrap();
    let definitions = |keys: &str| {
        format!(
            "[pool]\nmax = 7\n[pool.postgres]\nmax = 2\n[pool.ftp]\nmax = 1\n{JOBS}[connection.db]\nurl = {{ env = 'DB' }}\n{keys}"
        )
    };
    let mut server = Server::new(&definitions(""));
    server.env.push(("DB", url(database.port)));
    server.up();
    submit(&server, "hold", 9);
    await_sessions(&database, 2);
    has(server.why(9), "2 of 2 in use");
    server.write("tidegate.toml", definitions("max = 4"));
    server.cli(&["apply", "tidegate.toml"]);
    await_sessions(&database, 4);
    server.write("tidegate.toml", definitions("max = 0"));
    server.cli(&["apply", "tidegate.toml"]);
    database.sql("INSERT INTO go DEFAULT VALUES").unwrap();
    await_sessions(&database, 0);
    await_count(&server, "hold", "succeeded", 4);
    has(server.why(9), "connection db is closed: its `max` is 0");
}

#[test]
fn a_connection_that_is_changed_closes_its_idle_sessions_at_once() {
    let (database, server) = start("min = 9");
    server.submit("hold", json!({}));
    await_sessions(&database, 1);
    pid(&server);
    server.write(
        "tidegate.toml",
        format!("[connection.db]\nurl = '{}?application_name=new'", url(database.port)),
    );
    server.cli(&["apply", "tidegate.toml"]);
    await_sessions(&database, 1);
}

#[test]
fn runs_wait_for_a_server_that_is_down_and_hold_nothing() {
    let database = Postgres::start();
    let proxy = Proxy::to(database.port);
    proxy.set(Fault::Cut);
    let server = Server::start(&format!(
        "[connection.db]\nurl = '{}'\n[gate.one]\nconcurrency = 1\n[job.other]\nshell = 'true'\ngates = 'one'\n\
        [job.pid]\nsql = {{ connection = 'db', statement = 'SELECT 1' }}\ngates = 'one'\npriority = 9",
        url(proxy.port)
    ));
    let first = server.submit("pid", json!({}));
    await_failure(&server, "db");
    until("the reason", || server.why(first).contains("connection db is down on node").then_some(()));
    assert_eq!(server.finished(server.submit("other", json!({})))["state"], "succeeded");
    has(server.cli(&["status"]), "CAN'T CONNECT");
    proxy.set(Fault::None);
    assert_eq!(outcomes(&server.finished(first)), ["succeeded"]);

    // It goes while the pool believes it up, and the job has only one attempt.
    proxy.set(Fault::Cut);
    let second = server.submit("pid", json!({}));
    server.await_events("connection.down", 2);
    server.await_state(second, "waiting");
    proxy.set(Fault::None);
    assert_eq!(outcomes(&server.finished(second)), ["interrupted", "succeeded"]);
    server.await_events("connection.up", 2);
}

#[test]
fn a_server_that_allows_fewer_than_max_still_does_all_the_work() {
    let (database, server) = start("max = 8");
    database.administer("ALTER ROLE app CONNECTION LIMIT 2");
    submit(&server, "hold", 30);
    until("the reason", || {
        server.why(30).contains("another could not be opened: too many connections").then_some(())
    });
    database.administer("ALTER ROLE app CONNECTION LIMIT 3");
    await_sessions(&database, 3);
    database.administer("ALTER ROLE app CONNECTION LIMIT -1");
    database.sql("INSERT INTO go DEFAULT VALUES").unwrap();
    await_count(&server, "hold", "succeeded", 30);
}

#[test]
fn check_after_says_when_a_connection_is_tested_and_max_age_ends_it() {
    for (keys, failed_checks) in [("check_after = '0s'", 1), ("check_after = 'never'", 0)] {
        let (database, server) = start(keys);
        let first = pid(&server);
        assert_eq!(pid(&server), first);
        database.administer(&format!("SELECT pg_terminate_backend({first}, 10000)"));
        assert_ne!(pid(&server), first);
        assert_eq!(server.get("/v1/connections/db")["pools"][0]["failed_checks"], failed_checks);
    }
    let (database, server) = start("max_age = '200ms'\nmin = 1");
    pid(&server);
    await_sessions(&database, 0);
}

#[test]
fn wait_timeout_ends_a_wait_with_the_pools_counts() {
    let (_database, server) = start(
        "max = 1\nwait_timeout = '200ms'\n[source.rows]\nconnection = 'db'\nquery = 'SELECT 1 AS id WHERE false'\njob = 'pid'\npoll_max = '50ms'",
    );
    server.submit("hold", json!({}));
    // The first look may time out while the connection is still being opened.
    until("the counts", || {
        let problem = super::await_source(&server, "rows", "failing")["problem"].to_string();
        problem.contains("pool db gave no connection within 200ms: of at most 1, 1 in use").then_some(())
    });
}

#[test]
fn an_http_connection_has_no_more_sockets_than_max() {
    let counted = Counted::start();
    let port = counted.backend.url.rsplit(':').next().unwrap().parse().unwrap();
    let server = Server::start(&counted.fill(
        "[connection.erp]\nurl = 'URL'\nmax = 3\nidle_timeout = '300ms'\n[job.a]\nhttp = { connection = 'erp', url = '/sleep/20' }",
    ));
    submit(&server, "a", 40);
    await_count(&server, "a", "succeeded", 40);
    assert_eq!(counted.most(), 3);
    until("idle sockets to close", || (connections_to(port) == 0).then_some(()));
}

#[test]
fn an_http_connection_gives_the_base_of_the_url_and_the_password() {
    let backend = Backend::start(|call| {
        if call.index == 0 {
            Reply::HangUp
        } else {
            Reply::Full(200, "connection: close".into(), "[1]".into())
        }
    });
    let mut server = Server::new(&format!(
        "[connection.erp]\nurl = '{}/v2/?k=1'\npassword = {{ env = 'WORD' }}\n\
        [job.a]\nhttp = {{ connection = 'erp', url = 'orders/{{{{ input.id }}}}?a=b' }}\nbackoff = '1ms'",
        backend.url.replace("//", "//me@")
    ));
    server.env.push(("WORD", "open sesame".into()));
    server.up();
    let run = server.finished(server.submit("a", json!({"id": "a/b"})));
    assert_eq!(
        (outcomes(&run), &run["output"]),
        (vec!["failed", "succeeded"], &json!({"status": 200, "body": [1]}))
    );
    assert_eq!(outcomes(&server.finished(server.submit("a", json!({"id": 2})))), ["succeeded"]);
    let call = &backend.calls()[1];
    assert_eq!(
        (&*call.line, &*call.headers["authorization"]),
        ("POST /v2/orders/a%2Fb?k=1&a=b", "Basic bWU6b3BlbiBzZXNhbWU=")
    );
}

#[test]
fn the_log_is_chosen_by_component_and_never_has_a_password() {
    let database = Postgres::start();
    let definitions =
        format!("{JOBS}[connection.db]\nurl = 'postgres://app:hunter22@127.0.0.1:{}/app'", database.port);
    let server = Server::start_with(&definitions, &["--log", "warn, POOL=debug", "--log-format", "json"]);
    pid(&server);
    let log = server.read("server.log");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |level: &str, target: &str| {
        lines.iter().find(|line| line["level"] == level && line["target"] == target)
    };
    assert_eq!(of("DEBUG", "tidegate::pool").unwrap()["connection"], "db");
    has(&of("WARN", "tidegate::node").unwrap()["message"], "a password in the URL");
    assert!(of("INFO", "tidegate::node").is_none() && of("DEBUG", "tidegate::run").is_none());
    let checked = String::from_utf8(server.output(&["check", "tidegate.toml"]).stderr).unwrap();
    has(&checked, "app:********@");
    assert!(![log, checked, server.cli(&["status", "--json"])].concat().contains("hunter22"));
    has(server.cli_error(&["serve", "--log", "pol=debug"]), "they are node, store");
}

#[test]
fn a_connection_that_has_become_read_only_is_not_used_again() {
    let (database, server) = start(
        "[job.put]\nsql = { connection = 'db', statement = 'INSERT INTO go DEFAULT VALUES' }\nattempts = 2\nbackoff = '1ms'",
    );
    // Only the session that opens meanwhile is read-only, as one to an old primary would be.
    database.administer("ALTER ROLE app SET default_transaction_read_only = on");
    pid(&server);
    database.administer("ALTER ROLE app RESET default_transaction_read_only");
    assert_eq!(outcomes(&server.finished(server.submit("put", json!({})))), ["failed", "succeeded"]);
}
