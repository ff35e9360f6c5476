//! How nodes share work, and what each is told to do.

use nix::sys::signal::Signal;
use serde_json::json;
use tidegate_lab::{Fault, Postgres, Proxy, url};

use crate::support::{Server, has, outcomes, until};

fn pair(database: &Postgres, definitions: &str, second: &[&str]) -> [Server; 2] {
    let start = |arguments: &[&str]| Server::node(definitions, &url(database.port), arguments);
    let nodes = [start(&["--node", "a"]), start(&[&["--node", "b"], second].concat())];
    until("the nodes to meet", || {
        nodes.iter().all(|node| node.get("/v1/status")["nodes"].as_array().unwrap().len() == 2).then_some(())
    });
    nodes
}

#[test]
fn what_is_done_through_one_node_is_seen_through_the_other() {
    let database = Postgres::start();
    let [a, b] = pair(&database, "[job.a]\nworker = true", &["--label", "big"]);
    a.write("more.toml", "[job.new]\nworker = true\nconcurrency = 1");
    a.cli(&["apply", "more.toml"]);
    let (first, second) = (b.submit("new", json!({})), b.submit("new", json!({})));
    let token = a.work(json!({"jobs": ["new"], "max": 2}))["attempts"][0]["token"].clone();
    has(b.why(second), "job new is full: 1 of 1 in use");
    b.work(json!({"results": [{"token": token, "state": "succeeded"}]}));
    assert_eq!(a.finished(first)["state"], "succeeded");
    assert_eq!(
        b.raw(&a.cli(&["token", "create", "v", "--role", "viewer"]), "GET", "/v1/status", "").status(),
        200
    );
    has(a.cli(&["status"]), "big");
}

#[test]
fn commands_are_spread_over_the_nodes() {
    let database = Postgres::start();
    let [a, _b] = pair(&database, "[job.a]\ncommand = ['sleep', '300']\nlost_after = '5s'", &[]);
    // Until each has heard that the other takes work.
    std::thread::sleep(std::time::Duration::from_secs(2));
    a.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "a"}); 10]}));
    until("all to start", || (a.count("a", "running") == 10).then_some(()));
    assert!(
        a.get("/v1/status")["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|node| node["slots_in_use"].as_u64() >= Some(4))
    );
}

#[test]
fn a_node_can_be_paused_or_do_no_work() {
    let database = Postgres::start();
    let [a, b] = pair(&database, "[job.a]\ncommand = ['true']", &["--paused"]);
    let idle = Server::node(
        "[job.a]\ncommand = ['true']",
        &url(database.port),
        &["--node", "c", "--no-work", "--no-schedules"],
    );
    b.cli(&["pause", "node/a"]);
    let id = idle.submit("a", json!({}));
    until("both reasons", || {
        Some(idle.why(id))
            .filter(|why| why.contains("node a was paused by admin") && why.contains("node b was paused"))
    });
    has(a.cli_error(&["resume", "node/bb"]), "there is no node bb");
    a.cli(&["resume", "node/b"]);
    assert_eq!(idle.finished(id)["attempts"][0]["node"], "b");
}

#[test]
fn a_freed_slot_goes_to_a_better_run_that_only_another_node_can_take() {
    let database = Postgres::start();
    let definitions = "[gate.g]\nconcurrency = 1\n[job.low]\ncommand = ['sleep', '0.05']\ngates = ['g']\n[job.high]\nworker = true\ngates = ['g']\npriority = 9";
    let [a, b] = pair(&database, definitions, &["--no-work"]);
    a.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "low"}); 5000]}));
    let id = a.submit("high", json!({}));
    assert_eq!(b.work(json!({"jobs": ["high"], "wait": 60}))["attempts"][0]["run"], id);
}

#[test]
fn a_silent_node_has_stopped_its_command_before_another_takes_it() {
    for freeze in [true, false] {
        let (database, marks) = (Postgres::start(), tempfile::tempdir().unwrap());
        let definitions = format!(
            "[job.a]\nshell = '''trap '' TERM; [ $TIDEGATE_ATTEMPT = 2 ] || {{ echo $$ > pid; exec sleep 300; }}; ! kill -0 $(cat pid)'''\n\
             dir = {:?}\nattempts = 2\nbackoff = '0s'\nlost_after = '4s'\nstop_grace = '1h'",
            marks.path()
        );
        let proxy = Proxy::to(database.port);
        let silent = Server::node(&definitions, &url(proxy.port), &["--node", "silent"]);
        let id = silent.submit("a", json!({}));
        until("the command", || marks.path().join("pid").exists().then_some(()));
        let other = Server::node(&definitions, &url(database.port), &["--node", "other"]);
        if freeze {
            silent.signal(Signal::SIGSTOP)
        } else {
            proxy.set(Fault::Cut)
        }
        assert_eq!(outcomes(&other.finished(id)), ["lost", "succeeded"]);
        other.await_log("event=node.lost subject=node/silent");
        if freeze {
            silent.signal(Signal::SIGCONT)
        } else {
            proxy.set(Fault::None)
        }
        until("it to agree", || {
            (silent.call("GET", "/v1/jobs/a", &json!(null)).1["counts"]["succeeded"] == 1).then_some(())
        });
        assert_eq!(outcomes(&silent.run(id)), ["lost", "succeeded"]);
    }
}

#[test]
fn an_attempt_goes_on_through_an_outage_and_is_reported_after_it() {
    let database = Postgres::start();
    let proxy = Proxy::to(database.port);
    let node = Server::node(
        "[job.a]\nshell = 'until [ -e go ]; do sleep 0.01; done; touch done'",
        &url(proxy.port),
        &[],
    );
    let id = node.submit("a", json!({}));
    proxy.set(Fault::Cut);
    node.write("go", "");
    until("the command", || node.path("done").exists().then_some(()));
    has(node.cli_error(&["submit", "a"]), "the store is unavailable");
    proxy.set(Fault::None);
    until("the store", || (node.raw("", "GET", "/readyz", "").status() == 200).then_some(()));
    assert_eq!(outcomes(&node.finished(id)), ["succeeded"]);
}

#[test]
fn a_restart_settles_at_once_but_a_cloned_disk_takes_nothing_from_a_live_node() {
    let (database, definitions) = (Postgres::start(), "[job.a]\ncommand = ['sleep', '300']\ndir = '/'");
    let mut original = Server::node(definitions, &url(database.port), &[]);
    let id = original.submit("a", json!({}));
    let mut clone = Server::node(definitions, &url(database.port), &[]);
    clone.kill();
    // As on another machine with the same disk: its own inode, the original's id, and another boot.
    let field = |node: &Server, index| node.read(".tidegate/node").split(' ').nth(index).unwrap().to_owned();
    clone.write(".tidegate/node", format!("{} {} another-boot\n", field(&clone, 0), field(&original, 1)));
    clone.up();
    assert_eq!(outcomes(&clone.run(id)), ["running"]);
    original.crash_and_restart();
    assert_eq!(outcomes(&clone.run(id)), ["lost"]);
}

#[test]
fn a_wait_for_the_lock_costs_no_worker_its_lease() {
    let database = Postgres::start();
    let node = Server::node("[job.a]\nworker = true\nlost_after = '3s'", &url(database.port), &[]);
    node.submit("a", json!({}));
    let token = node.work(json!({"jobs": ["a"]}))["attempts"][0]["token"].clone();
    std::thread::scope(|scope| {
        scope.spawn(|| database.sql("SELECT tidegate.lock(1), pg_sleep(5)").unwrap());
        until("the lock", || {
            (database.administer("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1")
                .then_some(())
        });
        node.submit("a", json!({}));
    });
    assert_eq!(node.work(json!({"holding": [token], "max": 0}))["refused"], json!([]));
}

#[test]
fn domains_are_isolated_and_seen_together() {
    let database = Postgres::start();
    let [east, west] = ["east", "west"]
        .map(|domain| Server::node("[job.a]\nworker = true", &url(database.port), &["--domain", domain]));
    assert_eq!(
        [east.submit("a", json!(1)), east.submit("a", json!(2)), west.submit("a", json!(3))],
        [1, 2, 1]
    );
    east.cli(&["cancel", "1"]);
    assert_eq!((&west.run(1)["state"], &west.run(1)["input"]), (&json!("waiting"), &json!(3)));
    assert_eq!(
        west.raw(&east.cli(&["token", "create", "v", "--role", "viewer"]), "GET", "/v1/status", "").status(),
        401
    );
    let listed =
        west.cli(&["status", "--all-domains"]).split_whitespace().skip(5).collect::<Vec<_>>().join(" ");
    assert_eq!(listed, "east 1 1 0 0 west 1 1 0 0");

    let token = west.work(json!({"jobs": ["a"]}))["attempts"][0]["token"].clone();
    west.work(json!({"results": [{"token": token, "state": "succeeded"}]}));
    let counts = |more: &[&str]| {
        let csv = west.cli(&[&["report", "--csv"], more].concat());
        csv.lines()
            .skip(1)
            .map(|row| row.split(',').take(6).collect::<Vec<_>>().join(","))
            .collect::<Vec<_>>()
    };
    assert_eq!(counts(&[]), [",a,1,1,0,0"]);
    assert_eq!(counts(&["--all-domains"]), ["east,a,1,0,0,1", "west,a,1,1,0,0"]);
    has(west.cli(&["report", "--all-domains", "--by", "state"]), "east: cancelled");
}

#[test]
fn a_node_whose_clock_is_ahead_follows_the_databases() {
    let database = Postgres::start();
    let mut node = Server::node("[job.a]\nworker = true", &url(database.port), &[]);
    node.kill();
    // Every reading of the database's clock goes through this function.
    database
        .sql(
            "CREATE OR REPLACE FUNCTION tidegate.micros(at timestamptz) RETURNS bigint LANGUAGE sql STABLE
            AS $$ SELECT (extract(epoch FROM at - interval '1 hour') * 1000000)::bigint $$",
        )
        .unwrap();
    node.up();

    let at = tidegate::Time::now().minus(std::time::Duration::from_secs(1800));
    let run = node.post("/v1/runs", json!({"job": "a", "at": at.to_string()}));
    assert_eq!(node.run(run["id"].as_u64().unwrap())["state"], "scheduled");
    assert_eq!(node.work(json!({"jobs": ["a"]}))["attempts"], json!([]));
    until("the warning", || crate::doctor::findings(&node).contains("ahead of the database's").then_some(()));
}

const UNTIL_GO: &str = "[job.a]\nshell = 'touch ready; until [ -e go ]; do sleep 0.01; done'\nlost_after = '4s'\n\
    [job.idle]\nworker = true\n";

/// The first node is running run 1, and the second only watches it.
fn watched(database: &Postgres, folder: &std::path::Path) -> [Server; 2] {
    let definitions = UNTIL_GO.replace("lost_after", &format!("dir = {folder:?}\nlost_after"));
    let nodes = pair(database, &definitions, &["--no-work"]);
    nodes[0].submit("a", json!({}));
    until("the command", || folder.join("ready").exists().then_some(()));
    nodes
}

#[test]
fn a_node_that_waits_for_the_lock_goes_on_beating() {
    let (database, folder) = (Postgres::start(), tempfile::tempdir().unwrap());
    let [busy, other] = watched(&database, folder.path());
    std::thread::scope(|scope| {
        scope.spawn(|| database.sql("SELECT tidegate.lock(1), pg_sleep(7)").unwrap());
        until("the lock", || {
            (database.administer("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1")
                .then_some(())
        });
        // Its turn waits for longer than `lost_after`.
        busy.submit("idle", json!({}));
    });
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(outcomes(&other.finished(1)), ["succeeded"]);
}

#[test]
fn a_node_that_drains_for_longer_than_lost_after_keeps_its_attempt() {
    let (database, folder) = (Postgres::start(), tempfile::tempdir().unwrap());
    let [mut draining, other] = watched(&database, folder.path());
    draining.signal(Signal::SIGTERM);
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert_eq!(outcomes(&other.run(1)), ["running"]);
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert!(draining.exit_status().success());
    assert_eq!(outcomes(&other.finished(1)), ["succeeded"]);
}

#[test]
fn behind_a_pooler_a_node_hears_of_work_with_no_notification() {
    let (database, folder) = (Postgres::start(), tempfile::tempdir().unwrap());
    let bouncer = tidegate_lab::Bouncer::start(&database);
    let definitions = format!("[job.a]\nshell = 'touch ran$TIDEGATE_RUN_ID'\ndir = {:?}", folder.path());
    let _working = Server::node(&definitions, &url(bouncer.port), &["--node", "working"]);
    let front = Server::node(&definitions, &url(bouncer.port), &["--node", "front", "--no-work"]);
    // The working node is never called, since a call would make it catch up. A round of chores
    // could do so too, but those are 10 s apart, and 20 of them would not fit in the deadline.
    let mut runs = 0;
    let mut last = front.submit("a", json!({}));
    until("twenty runs in a row", || {
        if folder.path().join(format!("ran{last}")).exists() {
            (runs, last) = (runs + 1, front.submit("a", json!({})));
        }
        (runs == 20).then_some(())
    });
}
