//! `sql` jobs.

use serde_json::json;
use tidegate_lab::{Bouncer, Mariadb, Postgres, make_certificates, url};

use super::{await_count, await_failure, output_text};
use crate::callbacks::call_back;
use crate::support::{Server, has, outcomes, until};

const INPUT: &str = r#"{"big": 9223372036854775807, "exact": 12345678901234567890.123456789012345678, "none": null, "yes": true,
    "at": "2030-01-31T10:00:00.123456+01:00", "doc": {"n": 123456789012345678901234567890}, "word": "12", "blob": "AP8KAA==",
    "text": "'); DROP TABLE t; -- \\ é 🌊"}"#;
const PARAMS: &str = "['{{ input.big }}', '{{ input.exact }}', '{{ input.none }}', '{{ input.yes }}', { time = '{{ input.at }}' }, \
    '{{ input.doc }}', { json = '{{ input.word }}' }, { base64 = '{{ input.blob }}' }, '{{ input.text }}']";

fn job(name: &str, statement: &str, rest: &str) -> String {
    format!("[job.{name}]\nsql.connection = 'db'\nsql.statement = '''{statement}'''\n{rest}\n")
}

pub(super) fn on_mariadb(database: &Mariadb, rest: &str) -> Server {
    let mut server = Server::new(&format!(
        "[connection.db]\nurl = 'mysql://app@localhost:{}/app'\npassword = {{ file = 'password' }}\n{rest}",
        database.port
    ));
    server.write("password", "s3cret/word\r\n");
    server.up();
    server
}

#[test]
fn a_run_leaves_nothing_in_its_session_on_postgres() {
    let database = Postgres::start();
    let look = "SELECT pg_backend_pid() AS pid, current_setting('search_path') AS path, \
        to_regclass('pg_temp.t') AS t, (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') AS locks";
    let set = "SELECT set_config('search_path', 'other', false), pg_advisory_lock(1)";
    let server = Server::start(&format!(
        "[connection.db]\nurl = '{}'\nmax = 1\n{}{}{}",
        url(database.port),
        job("look", look, ""),
        job("set", set, ""),
        job("make", "CREATE TEMP TABLE t (n int)", "sql.transaction = false"),
    ));
    let before = output_text(&server, "look", "{}");
    for job in ["set", "make"] {
        output_text(&server, job, "{}");
        assert_eq!(output_text(&server, "look", "{}"), before);
    }
}

#[test]
fn a_run_leaves_nothing_in_its_session_on_mariadb() {
    let database = Mariadb::start();
    let jobs = job("look", "SELECT connection_id(), @@time_zone, @who", "")
        + &job("set", "SET time_zone = '+02:00', @who = 'me'", "");
    let server = on_mariadb(&database, &format!("max = 1\n{jobs}"));
    let [before, _, after] = ["look", "set", "look"].map(|job| output_text(&server, job, "{}"));
    assert!(before == after && after.contains("+00:00"), "{before} {after}");
}

#[test]
fn bad_data_is_not_tried_again_on_mariadb() {
    let database = Mariadb::start();
    database.sql("CREATE TABLE app.t (mood enum('ok'), n int NOT NULL)");
    let jobs = job("odd", "INSERT INTO t VALUES ('odd', 1)", "attempts = 5")
        + &job("short", "INSERT INTO t (mood) VALUES ('ok')", "attempts = 5");
    let server = on_mariadb(&database, &jobs);
    for job in ["odd", "short"] {
        assert_eq!(outcomes(&server.finished(server.submit(job, json!({})))), ["failed"]);
    }
}

#[test]
fn values_keep_their_meaning_on_postgres_even_behind_a_pooler() {
    let database = Postgres::start();
    let bouncer = Bouncer::start(&database);
    let table = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (big int8, exact numeric, nothing int, yes bool, at timestamptz, doc jsonb, word json, blob bytea, text text)";
    database.sql(table).unwrap();
    database.administer("ALTER ROLE app SET timezone = 'UTC'");
    let odd = "SELECT 0.1::float4 AS a, 'NaN'::numeric AS a, '1 day 02:00'::interval AS c, ARRAY[1, NULL] AS d, 'ok'::mood AS e, \
        '10.0.0.0/8'::cidr AS f, 'infinity'::date AS g, '[1,5)'::int4range AS h, pg_sleep(0) AS i";
    let server = Server::start(&format!(
        "[connection.db]\nurl = '{}'\n{}{}{}",
        url(bouncer.port),
        job(
            "put",
            "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING *",
            &format!("sql.params = {PARAMS}")
        ),
        job("odd", odd, ""),
        job("many", "SELECT n, now() FROM generate_series(1, 100000) n", ""),
    ));
    assert_eq!(
        output_text(&server, "put", INPUT),
        r#"{"count":1,"rows":[{"big":9223372036854775807,"exact":12345678901234567890.123456789012345678,"nothing":null,"yes":true,"at":"2030-01-31T09:00:00.123456+00:00","doc":{"n": 123456789012345678901234567890},"word":"12","blob":"AP8KAA==","text":"'); DROP TABLE t; -- \\ é 🌊"}]}"#
    );
    assert_eq!(
        database.sql("SELECT blob, exact, json_typeof(word) FROM t").unwrap(),
        "\\x00ff0a00|12345678901234567890.123456789012345678|string"
    );
    assert_eq!(
        output_text(&server, "odd", "{}"),
        r#"{"count":1,"rows":[{"a":0.1,"a_2":"NaN","c":"1 day 02:00:00","d":[1,null],"e":"ok","f":"10.0.0.0/8","g":"infinity","h":"[1,5)","i":null}]}"#
    );
    let many = server.finished(server.submit("many", json!({})));
    assert_eq!((&many["state"], &many["output"]["count"]), (&json!("succeeded"), &json!(100_000)));
    has(&many["warning"], "of the 100000 rows");
    has(&many["output"]["cut"], "only a part");
    has(server.cli_error(&["submit", "put", &INPUT.replace("AP8KAA==", "?")]), "parameter 8 is not base64");
}

#[test]
fn values_keep_their_meaning_on_mariadb_and_its_tls_is_verified() {
    let database = Mariadb::start();
    database.sql(
        "CREATE TABLE app.t (big bigint, exact decimal(38, 18), nothing int, yes bool, at timestamp(6), doc json, word json, bytes blob, text text);
        CREATE TABLE app.odd (a bigint unsigned, b decimal(6, 2) zerofill, c time, d date, e bit(9), f float, g datetime);
        INSERT INTO app.odd VALUES (18446744073709551615, 0.5, '-30:00:01', '2030-01-31', 257, 0.1, '2030-01-31 09:00')",
    );
    let jobs = [
        job("put", "INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", &format!("sql.params = {PARAMS}")),
        job("get", "SELECT * FROM t", ""),
        job("odd", "SELECT * FROM odd", ""),
        job("cipher", "SHOW STATUS LIKE 'Ssl_version' ", ""),
    ]
    .concat();
    let tls = |ca: &str| format!("tls = {{ ca = '{}/{ca}.crt' }}\n{jobs}", database.folder().display());
    let server = on_mariadb(&database, &tls("ca"));
    assert_eq!(output_text(&server, "put", INPUT), r#"{"count":1,"rows":[]}"#);
    assert_eq!(
        output_text(&server, "get", "{}"),
        r#"{"count":1,"rows":[{"big":9223372036854775807,"exact":12345678901234567890.123456789012345678,"nothing":null,"yes":1,"at":"2030-01-31T09:00:00.123456+00:00","doc":"{\"n\": 123456789012345678901234567890}","word":"\"12\"","bytes":"AP8KAA==","text":"'); DROP TABLE t; -- \\ é 🌊"}]}"#
    );
    assert_eq!(database.sql("SELECT hex(bytes), at FROM app.t"), "00FF0A00\t2030-01-31 14:00:00.123456");
    assert_eq!(
        output_text(&server, "odd", "{}"),
        r#"{"count":1,"rows":[{"a":18446744073709551615,"b":0.50,"c":"-30:00:01","d":"2030-01-31","e":257,"f":0.1,"g":"2030-01-31T09:00:00"}]}"#
    );
    has(output_text(&server, "cipher", "{}"), "TLSv1");
    let wary = on_mariadb(&database, &tls("other"));
    wary.submit("get", json!({}));
    has(await_failure(&wary, "db"), "UnknownIssuer");
}

#[test]
fn a_timeout_or_a_cancel_stops_the_statement_on_postgres_and_nothing_is_committed() {
    let database = Postgres::start();
    database.sql("CREATE TABLE t (n int PRIMARY KEY)").unwrap();
    let slow = "INSERT INTO t SELECT 1 FROM pg_sleep(1000)";
    let server = Server::start(&format!(
        "[connection.db]\nurl = '{}'\n{}{}{}{}",
        url(database.port),
        job("late", slow, "timeout = '1s'"),
        job("slow", slow, ""),
        job("twice", "INSERT INTO t VALUES (2), (2)", "attempts = 5"),
        job("vacuum", "VACUUM t", "sql.transaction = false")
            + &job("odd", "SELECT row(1, 2)", "sql.transaction = false"),
    ));
    let active = || {
        database.administer(
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND wait_event = 'PgSleep'",
        )
    };
    assert_eq!(outcomes(&server.finished(server.submit("late", json!({})))), ["timed_out"]);
    assert_eq!((&*active(), &server.get("/v1/jobs/late")["gate"]["lingering"]), ("0", &json!(0)));
    let run = server.submit("slow", json!({}));
    until("the statement", || (active() == "1").then_some(()));
    server.cli(&["cancel", &run.to_string()]);
    assert_eq!((&server.finished(run)["state"], &*active()), (&json!("cancelled"), "0"));
    let broken = server.finished(server.submit("twice", json!({})));
    assert_eq!(outcomes(&broken), ["failed"]);
    has(broken["error"].as_str().unwrap(), "violates unique constraint \"t_pkey\" (SQLSTATE 23505)");
    has(&server.finished(server.submit("odd", json!({})))["warning"], "keeps 0 of the 1 rows");
    assert_eq!(output_text(&server, "vacuum", "{}"), r#"{"count":0,"rows":[]}"#);
    assert_eq!(database.sql("SELECT count(*) FROM t").unwrap(), "0");
}

#[test]
fn a_timeout_stops_the_statement_on_mariadb_and_a_restart_costs_no_attempt() {
    let mut database = Mariadb::start();
    database.sql("CREATE TABLE app.t (n int)");
    let jobs = job("late", "INSERT INTO t SELECT sleep(1000)", "timeout = '1s'")
        + &job("put", "INSERT INTO t VALUES (2)", "");
    let server = on_mariadb(&database, &format!("check_after = 'never'\n{jobs}"));
    assert_eq!(outcomes(&server.finished(server.submit("late", json!({})))), ["timed_out"]);
    assert_eq!(
        database.sql("SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'"),
        "0"
    );
    assert_eq!(server.get("/v1/jobs/late")["gate"]["lingering"], 0);
    output_text(&server, "put", "{}");
    database.crash();
    (0..20).for_each(|_| _ = server.submit("put", json!({})));
    database.up();
    await_count(&server, "put", "succeeded", 21);
    assert_eq!(database.sql("SELECT count(*), sum(n) FROM app.t"), "21\t42");
}

#[test]
fn postgres_is_verified_and_gets_none_of_the_stores_settings() {
    let (database, mut server) = (Postgres::start(), Server::new(""));
    make_certificates(&server.path(""));
    ["server.crt", "server.key"].iter().for_each(|file| database.install(&server.path(file), file));
    database.administer("ALTER SYSTEM SET ssl = on");
    database.administer("SELECT pg_reload_conf()");
    let each = [
        ("good", "localhost", "{ ca = 'ca.crt' }"),
        ("name", "127.0.0.1", "{ ca = 'ca.crt' }"),
        ("issuer", "localhost", "true"),
    ];
    let definitions = each.map(|(name, host, tls)| {
        format!(
            "[connection.{name}]\nurl = 'postgres://app@{host}:{}/app'\ntls = {tls}\n[job.{name}]\n\
            sql = {{ connection = '{name}', statement = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()' }}\n",
            database.port
        )
    });
    server.write("tidegate.toml", definitions.concat());
    server.env.push(("PGSSLMODE", "disable".into()));
    server.up();
    has(output_text(&server, "good", "{}"), r#"{"ssl":true}"#);
    for (name, cause) in [("name", "not valid for name"), ("issuer", "UnknownIssuer")] {
        server.submit(name, json!({}));
        has(await_failure(&server, name), cause);
    }
}

#[test]
fn a_statement_hands_over_and_frees_its_connection_which_has_keepalives() {
    let database = Postgres::start();
    database.sql("CREATE TABLE work (url text, port int)").unwrap();
    let server = Server::start(&format!(
        "[connection.db]\nurl = '{}'\nmax = 1\n[job.a]\nasync = true\nsql.connection = 'db'\n\
         sql.statement = 'INSERT INTO work VALUES ($1, inet_client_port())'\nsql.params = ['{{{{ run.callback_url }}}}']",
        url(database.port)
    ));
    let runs = [(); 2].map(|()| server.submit("a", json!({})));
    runs.iter().for_each(|run| _ = server.await_state(*run, "awaiting"));
    for address in database.sql("SELECT url FROM work").unwrap().lines() {
        assert_eq!(call_back(&server, address, json!({"state": "succeeded"})).0, 200);
    }
    assert!(runs.iter().all(|run| server.finished(*run)["state"] == "succeeded"));

    // The kernel lists a socket's ends, state, queues and timer. Timer 2 is the keepalive's.
    let port: u16 = database.sql("SELECT max(port) FROM work").unwrap().parse().unwrap();
    let ends = format!(":{port:04X} 0100007F:{:04X} ", database.port);
    until("a keepalive", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        sockets.split_once(&ends)?.1.split(' ').nth(2)?.starts_with("02:").then_some(())
    });
}
