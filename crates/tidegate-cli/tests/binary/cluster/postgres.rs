//! What is particular to PostgreSQL: submitting in SQL, TLS, its settings, and moving to it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;
use tidegate_lab::{Postgres, url};

use crate::support::{Process, Server, has, outcomes, until};

const ECHO: &str = "[job.echo]\ncommand = ['echo', '{{ input.n }}']";

#[test]
fn a_submission_in_sql_follows_its_transaction() {
    let database = Postgres::start();
    let node = Server::node(ECHO, &url(database.port), &[]);
    let mut slow = Process(database.console().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut typed = slow.0.stdin.take().unwrap();
    writeln!(typed, r#"BEGIN; SELECT 'sent' FROM tidegate.submit('echo', '{{"n": "late"}}');"#).unwrap();
    assert_eq!(BufReader::new(slow.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "sent");
    database.sql(r#"BEGIN; SELECT tidegate.submit('echo', '{"n": "undone"}'); ROLLBACK"#).unwrap();
    for _ in 0..2 {
        database
            .sql("SELECT tidegate.submit('echo', jsonb_build_object('n', 'prompt'), idempotency_key => 'k')")
            .unwrap();
    }
    until("the prompt one", || (node.count("echo", "succeeded") == 1).then_some(()));
    writeln!(typed, "COMMIT;").unwrap();
    until("the late one", || (node.count("echo", "succeeded") == 2).then_some(()));
    assert_eq!([1, 2].map(|id| node.run(id)["output"].clone()), ["prompt", "late"]);
    assert_eq!(
        (
            database.sql("SELECT count(*) FROM tidegate.submissions").unwrap(),
            node.get("/v1/runs")["runs"][2].is_null()
        ),
        ("0".into(), true)
    );
}

#[test]
fn an_invalid_submission_in_sql_becomes_a_failed_run() {
    let database = Postgres::start();
    let node = Server::node(ECHO, &url(database.port), &[]);
    let cases = [
        ("'eco'", "there is no job eco; did you mean echo?"),
        ("'echo', '{}'", "input.n is missing"),
        ("'echo', '{oops'", "the input is not valid JSON"),
        ("'echo', repeat('1', 2000000)", "the input is over 1048576 bytes"),
        ("'echo', priority => -1", "priority must be from 0 to 9"),
    ];
    cases.iter().for_each(|(arguments, _)| {
        drop(database.sql(&format!("SELECT tidegate.submit({arguments})")).unwrap())
    });
    until("the runs", || (node.count("echo", "failed") == 4).then_some(()));
    (1..).zip(cases).for_each(|(id, (_, cause))| has(&node.run(id)["error"], cause));
    has(node.cli_error(&["replay", "--job", "echo"]), "input.n is missing");
    has(node.cli_error(&["replay", "3"]), "only keeps what could not be read");
    has(
        database.sql("SELECT tidegate.submit('echo', domain => 'other')").unwrap_err(),
        "there is no Tidegate domain other",
    );
}

#[test]
fn a_submission_that_is_sent_again_corrected_is_no_repeat() {
    let database = Postgres::start();
    let node = Server::node(ECHO, &url(database.port), &[]);
    for priority in [-1, 1] {
        let arguments = format!(r#"'echo', '{{"n": 7}}', priority => {priority}, idempotency_key => 'k'"#);
        database.sql(&format!("SELECT tidegate.submit({arguments})")).unwrap();
    }
    until("the second", || (node.count("echo", "succeeded") == 1).then_some(()));
    assert_eq!(node.count("echo", "failed"), 1);
}

#[test]
fn a_run_that_did_not_fit_gets_its_key_when_it_is_replayed() {
    let database = Postgres::start();
    let node = Server::node(ECHO, &url(database.port), &[]);
    database
        .sql(r#"SELECT tidegate.submit(job, '{"n": 7}', idempotency_key => 'k') FROM unnest(ARRAY['plain', 'keyed', 'keyed']) job"#)
        .unwrap();
    until("the runs", || (node.get("/v1/runs")["runs"][1]["state"] == "failed").then_some(()));
    node.write("more.toml", "[job.plain]\nworker = true\n[job.keyed]\nworker = true\nkey = '{{ input.n }}'");
    node.cli(&["apply", "more.toml"]);
    node.cli(&["replay", "1", "2"]);
    assert_eq!([1, 2, 3].map(|id| node.run(id)["state"].clone()), ["waiting", "cancelled", "waiting"]);
    assert_eq!((&node.run(3)["key"], &node.run(3)["input"]), (&json!("7"), &json!({"n": 7})));
    has(&node.await_events("operator.replay", 2)[0]["message"], "run 2 is submitted anew, as run 3");
    has(node.cli_error(&["replay", "2"]), "submitted anew already");
}

#[test]
fn the_light_client_needs_only_the_right_to_submit() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let database = Postgres::start();
    let node = Server::node(ECHO, &url(database.port), &[]);
    database.administer("CREATE ROLE shop LOGIN");
    database.sql("GRANT USAGE ON SCHEMA tidegate TO shop").unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = tidegate::Client::connect(&url(database.port).replace("//app", "//shop"), "default").await.unwrap();
        let runs = vec![tidegate::Submission::new("echo", &json!({"n": 7})).unwrap().priority(9).traceparent(TRACE.parse().ok())];
        has(client.submit(runs.clone()).await.unwrap_err(), "permission denied");
        database.sql("GRANT EXECUTE ON FUNCTION tidegate.submit(text, text, text, integer, timestamptz, text, text, text) TO shop").unwrap();
        client.submit(runs).await.unwrap();
    });
    until("the run", || (node.count("echo", "succeeded") == 1).then_some(()));
    assert_eq!((&node.run(1)["user"], &node.run(1)["priority"]), (&json!("shop"), &json!(9)));
    assert_eq!(database.sql("SELECT trace FROM tidegate.runs").unwrap(), TRACE);
}

#[test]
fn the_databases_own_defaults_weaken_nothing() {
    let mut database = Postgres::start();
    for setting in [
        "synchronous_commit = off",
        "default_transaction_isolation = serializable",
        "wal_writer_delay = 10000",
    ] {
        database.administer(&format!("ALTER SYSTEM SET {setting}"));
    }
    database.administer("SELECT pg_reload_conf()");
    let nodes = [0, 1].map(|_| Server::node("[job.a]\nworker = true", &url(database.port), &[]));
    std::thread::scope(|scope| {
        nodes
            .iter()
            .for_each(|node| drop(scope.spawn(|| (0..100).for_each(|_| _ = node.submit("a", json!({}))))))
    });
    database.crash();
    database.up();
    assert_eq!(database.sql("SELECT count(*) FROM tidegate.runs").unwrap(), "200");
}

#[test]
fn the_journal_is_trimmed_beside_an_old_snapshot_and_a_node_left_behind_loads_again() {
    let database = Postgres::start();
    let [node, behind] =
        [0, 1].map(|_| Server::node("retention = '1s'\n[job.a]\nworker = true", &url(database.port), &[]));
    let mut old = Process(database.console().stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    writeln!(
        old.0.stdin.as_ref().unwrap(),
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM tidegate.journal;"
    )
    .unwrap();
    behind.signal(nix::sys::signal::Signal::SIGSTOP);
    (0..20).for_each(|_| _ = node.submit("a", json!({})));
    // As if it had been silent for long enough to hold nothing back.
    until("the trim", || {
        database.sql("UPDATE tidegate.nodes SET seen_at = seen_at - 100000000 WHERE turn < (SELECT max(turn) FROM tidegate.nodes)").unwrap();
        (database.sql("SELECT count(*) FROM tidegate.journal").unwrap() == "1").then_some(())
    });
    behind.signal(nix::sys::signal::Signal::SIGCONT);
    until("it to load", || {
        (behind.call("GET", "/v1/jobs/a", &json!(null)).1["counts"]["waiting"] == 20).then_some(())
    });
    assert_eq!(behind.submit("a", json!({})), 21);
    old.0.stdin.take();
}

#[test]
fn sslmode_means_what_it_does_in_libpq() {
    let (database, mut node) = (Postgres::start(), Server::new(ECHO));
    tidegate_lab::make_certificates(&node.path(""));
    let store =
        |host: &str, query: &str| format!("postgresql://app:s3cret@{host}:{}/app?{query}", database.port);
    has(
        node.cli_error(&["serve", "--store", &store("localhost", "sslmode=require")]),
        "does not support TLS",
    );
    ["server.crt", "server.key"].iter().for_each(|file| database.install(&node.path(file), file));
    database.administer("ALTER SYSTEM SET ssl = on");
    database.administer("SELECT pg_reload_conf()");
    until("TLS", || {
        (database.administer("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == "t").then_some(())
    });

    for (host, query, cause) in [
        ("localhost", "sslmode=verify-full", "UnknownIssuer"),
        ("localhost", "sslmode=require&sslrootcert=other.crt", "UnknownIssuer"),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.crt", "not valid for name"),
        ("localhost", "sslmode=sure", "sslmode can't be \"sure\""),
    ] {
        let error = node.cli_error(&["serve", "--store", &store(host, query)]);
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
    for (host, query) in [
        ("localhost", "sslmode=verify-full&sslrootcert=ca.crt"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.crt"),
        ("localhost", ""),
    ] {
        node.env = vec![("TIDEGATE_STORE", store(host, query))];
        node.crash_and_restart();
        let plain = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'app' AND NOT ssl";
        assert_eq!(database.administer(plain), "0");
    }
}

#[test]
fn a_store_moves_to_postgres_and_back_with_nothing_lost() {
    let database = Postgres::start();
    let mut node = Server::start(
        "[job.a]\nshell = 'echo log; cat; exit 1'\nordered = true\nattempts = 2\nbackoff = '0s'\n[job.w]\nworker = true\nrate = '1/h'\nlost_after = '1h'",
    );
    node.cli_error(&[
        "submit",
        "a",
        "{\"big\": 123456789012345678901234567890}",
        "--idempotency-key",
        "k",
        "--wait",
    ]);
    ["a", "w", "w"].iter().for_each(|job| _ = node.submit(job, json!("é")));
    let attempt = node.work(json!({"jobs": ["w"]}))["attempts"][0]["token"].clone();
    let viewer = node.cli(&["token", "create", "v", "--role", "viewer"]);
    let picture = |node: &Server| {
        let runs = (1..=4).map(|id| node.raw(&viewer, "GET", &format!("/v1/runs/{id}"), "").text().unwrap());
        // The average is of the attempts that a process has seen, and is not stored.
        let mut jobs = node.get("/v1/jobs");
        jobs["jobs"].as_array_mut().unwrap().iter_mut().for_each(|job| job["gate"]["average_ms"] = json!(0));
        (
            runs.collect::<Vec<_>>(),
            jobs,
            node.cli(&["logs", "1"]),
            node.why(2),
            node.why(4).contains("rate of 1/h"),
        )
    };
    let (before, store) = (picture(&node), url(database.port));
    let restore = ["restore", ".tidegate/tidegate.db", "--store", &store];
    has(node.cli_error(&restore), "is in use");
    node.kill();
    node.cli(&restore);
    has(node.cli_error(&restore), "has been used already");

    node.arguments = vec!["--store".into(), store.clone()];
    node.up();
    assert_eq!(picture(&node), before);
    node.cli(&["backup", "copy.db"]);
    has(node.cli_error(&["backup", "copy.db"]), "exists");
    node.work(json!({"results": [{"token": attempt, "state": "succeeded"}]}));
    assert_eq!((outcomes(&node.run(3)), node.submit("w", json!({}))), (vec!["succeeded"], 5));

    std::fs::copy(node.path("copy.db"), node.path("twin.db")).unwrap();
    node.arguments = vec!["--store".into(), "copy.db".into()];
    node.crash_and_restart();
    assert_eq!(picture(&node), before);
    has(node.cli_error(&["submit", "a", "{}", "--idempotency-key", "k"]), "belongs to run 1");
    let first = node.submit("w", json!({}));
    assert!(first > 1_000_000_000, "receivers know run 5 already");
    node.crash_and_restart();
    assert_eq!(node.cli(&["submit", "w", "{}", "--key", "late"]), (first + 1).to_string());
    node.cli(&["cancel", "--job", "w", "--key", "late"]);
    let page = node.get("/v1/runs?key=late");
    assert_eq!((&page["runs"][0]["id"], &page["next"]), (&json!(first + 1), &json!(null)));

    let newer = node.get("/v1/event-history");
    let older = node.get(&format!("/v1/event-history?cursor={}", newer["next"]));
    assert!(older["events"][0]["id"].as_u64().unwrap() < 100 && older["next"].is_null(), "{older}");

    std::thread::sleep(std::time::Duration::from_secs(1));
    node.arguments = vec!["--store".into(), "twin.db".into()];
    node.crash_and_restart();
    assert!(node.submit("w", json!({})) > first + 1, "receivers know the other copy's runs");
}

#[test]
fn a_replica_that_is_listed_first_is_passed_over() {
    let database = Postgres::start();
    let standby = Postgres::standby_of(database.port);
    let store = format!("postgres://app@127.0.0.1:{},127.0.0.1:{}/app", standby.port, database.port);
    let node = Server::node(ECHO, &store, &[]);
    assert_eq!(node.finished(node.submit("echo", json!({"n": 1})))["state"], "succeeded");
}

#[test]
fn a_connection_to_the_store_that_goes_silent_for_good_is_given_up() {
    let database = Postgres::start();
    let proxy = tidegate_lab::Proxy::to(database.port);
    let node = Server::node(ECHO, &url(proxy.port), &[]);
    proxy.set(tidegate_lab::Fault::StallWithin("end_turn"));
    // In a process, so that a wait with no end meets the deadline of `until`.
    let submit = || {
        let mut command = node.program(crate::support::BINARY);
        command.args(["submit", "echo", r#"{"n": 1}"#]).stdout(Stdio::null()).stderr(Stdio::null());
        Process(command.spawn().unwrap()).wait().success()
    };
    until("a submission to be taken", || submit().then_some(()));
    assert_eq!(proxy.fault(), tidegate_lab::Fault::None);
}

#[test]
fn a_running_attempt_keeps_no_transaction_open_and_its_run_is_never_rewritten() {
    let database = Postgres::start();
    let definitions = "[job.a]\nshell = 'until [ -e go ]; do sleep 0.01; done; [ $TIDEGATE_ATTEMPT = 3 ]'\nattempts = 3\nbackoff = '1ms'";
    let node = Server::node(definitions, &url(database.port), &[]);
    let id = node.submit("a", json!({}));
    node.await_state(id, "running");
    let version = || database.sql("SELECT xmin, ctid FROM tidegate.runs").unwrap();
    let first = version();

    std::thread::sleep(std::time::Duration::from_secs(2));
    let old =
        "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND xact_start < now() - interval '1s'";
    until("no old transaction", || (database.administer(old) == "0").then_some(()));
    node.write("go", "");
    assert_eq!(outcomes(&node.finished(id)), ["failed", "failed", "succeeded"]);
    // Each new version would be a dead row for as long as any old snapshot lasts.
    assert_eq!(version(), first);
}

#[test]
fn a_submission_in_sql_sends_no_notification() {
    let database = Postgres::start();
    // With the node gone, any notification is the caller's own.
    Server::node(ECHO, &url(database.port), &[]).kill();
    let heard = |sql: &str| database.sql(&format!("LISTEN tidegate_1; {sql}")).unwrap();
    has(heard("NOTIFY tidegate_1"), "tidegate_1");
    assert!(!heard(r#"SELECT tidegate.submit('echo', '{"n": 1}')"#).contains("tidegate_1"));
}
