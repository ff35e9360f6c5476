//! Three real nodes on PostgreSQL, under load, through each kind of failure. Limits, order and
//! repeats are counted at the backend.

mod load;
mod monitoring;
mod month_end;
mod nodes;
mod postgres;
mod routes;

use std::time::Duration;

use load::Cluster;
use nix::sys::signal::Signal;
use tidegate_lab::{Fault, Postgres, Proxy};

use crate::support::{has, until};

#[test]
fn a_node_is_killed() {
    let mut cluster = Cluster::under_load();
    let victim = cluster.busiest();
    cluster.nodes[victim].kill();
    cluster.progress();
    cluster.nodes[victim].up();
    cluster.verify();
}

#[test]
fn a_node_is_frozen() {
    let mut cluster = Cluster::under_load();
    let victim = cluster.busiest();
    cluster.nodes[victim].signal(Signal::SIGSTOP);
    cluster.verify_without(victim);
}

#[test]
fn a_node_is_frozen_in_mid_message_while_it_holds_the_lock() {
    let mut cluster = Cluster::under_load();
    let victim = cluster.strike(Fault::StallWithin("end_turn"));
    cluster.nodes[victim].signal(Signal::SIGSTOP);
    cluster.verify_without(victim);
}

#[test]
fn a_node_is_cut_off() {
    let cluster = Cluster::under_load();
    for fault in [Fault::Cut, Fault::Stall] {
        let victim = cluster.busiest();
        cluster.proxies[victim].set(fault);
        std::thread::sleep(Duration::from_secs(4));
        cluster.progress();
        cluster.proxies[victim].set(Fault::None);
    }
    cluster.verify();
}

#[test]
fn commits_lose_their_replies_and_land_late() {
    let cluster = Cluster::under_load();
    for _ in 0..8 {
        cluster.strike(Fault::DeliverLate("COMMIT"));
    }
    cluster.verify();
}

#[test]
fn the_database_crashes_briefly_and_then_for_longer_than_lost_after() {
    let mut cluster = Cluster::under_load();
    for outage in [0, 5] {
        cluster.database.crash();
        std::thread::sleep(Duration::from_secs(outage));
        cluster.database.up();
        cluster.proxies.iter().for_each(|proxy| proxy.retarget(cluster.database.port));
        cluster.progress();
    }
    cluster.verify();
}

#[test]
fn a_synchronous_standby_takes_over() {
    let mut cluster = Cluster::under_load();
    let standby = Postgres::standby_of(cluster.database.port);
    cluster.database.administer("ALTER SYSTEM SET synchronous_standby_names = '*'");
    cluster.database.administer("SELECT pg_reload_conf()");
    until("the standby", || {
        (cluster.database.administer("SELECT sync_state FROM pg_stat_replication") == "sync").then_some(())
    });
    cluster.progress();
    cluster.fail_over_to(standby);
    cluster.verify();
}

#[test]
fn a_lagging_standby_is_noticed_and_the_nodes_agree_again() {
    let mut cluster = Cluster::under_load();
    let replication = Proxy::to(cluster.database.port);
    let standby = Postgres::standby_of(replication.port);
    replication.set(Fault::Cut);
    let lost = cluster.nodes[0].submit("idle", serde_json::json!({}));
    cluster.progress();
    cluster.fail_over_to(standby);
    cluster.verify_after_lost_commits();
    has(
        cluster.nodes[0].cli(&["runs", "--job", "once", "--state", "failed"]),
        "the database lost the result",
    );
    until("the event", || {
        cluster.nodes.iter().find(|node| node.read("server.log").contains("event=store.failover"))
    });
    for node in &cluster.nodes {
        assert_eq!(node.call("GET", &format!("/v1/runs/{lost}"), &serde_json::Value::Null).0, 404);
        assert!(node.submit("idle", serde_json::json!({})) > lost + 1_000_000);
    }
}

#[test]
fn a_rolling_restart_changes_the_definitions() {
    let mut cluster = Cluster::under_load();
    for index in 0..3 {
        let node = &mut cluster.nodes[index];
        node.signal(Signal::SIGTERM);
        assert!(node.exit_status().success());
        node.write(
            "tidegate.toml",
            node.read("tidegate.toml").replace("backoff = '20ms'", "backoff = '30ms'")
                + "[job.new]\nworker = true",
        );
        node.up();
        if index == 0 {
            // A node that restarts with the old file must not undo the deploy.
            cluster.nodes[2].crash_and_restart();
            has(
                cluster.nodes[2].cli(&["status"]),
                "started with earlier definitions, and uses version 2 instead",
            );
        }
        cluster.progress();
    }
    cluster.verify();
    assert!(cluster.nodes.iter().all(|node| node.get("/v1/definitions")["version"] == 2));
}

#[test]
fn a_short_chaos_run_breaks_no_promise() {
    let summary = tidegate_chaos::run(crate::support::BINARY.as_ref(), 1, Duration::from_secs(30));
    has(summary.unwrap_or_else(|error| panic!("{error:#}")), "passed");
}
