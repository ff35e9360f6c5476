//! What the doctor and the metrics say of several nodes.

use tidegate_lab::{Postgres, url};

use crate::doctor::findings;
use crate::support::{Server, until};

#[test]
fn the_doctor_sees_a_clusters_nodes_store_and_pools() {
    let database = Postgres::start();
    let address = url(database.port);
    let definitions = format!(
        "[job.bound]\nshell = 'true'\n[assignment.big]\nmatch = {{ jobs = 'bound' }}\nnodes = 'big'\nexclusive = true
        [connection.wide]\nurl = '{address}'\nmax = 60\n[connection.narrow]\nurl = '{address}'\nmax = 2
        [connection.wrong]\nurl = '{address}-absent'
        [job.eager]\nsql = {{ connection = 'narrow', statement = 'SELECT 1' }}\nconcurrency = 5"
    );
    let node = Server::node(&definitions, &address, &["--node", "twin"]);
    let _other = Server::node(&definitions, &address, &["--node", "twin", "--label", "big"]);
    database.administer("ALTER SYSTEM SET fsync = off");
    database.administer("SELECT pg_reload_conf()");
    let mut found = String::new();
    for part in [
        "warning connection/wide: the nodes' pools may open 120 sessions, and the server allows ",
        "warning connection/narrow: job eager may run 5 at once, and the pools have only 4 connections",
        "error connection/wrong: can't connect: ",
        "warning node/twin: several nodes have this name",
        "warning job/bound: only node twin would run it",
        "error store: fsync is off",
        "ok replication: the database has no standby",
    ] {
        // The other node is known from its heartbeats.
        until(part, || {
            found.contains(part).then_some(()).or_else(|| {
                found = findings(&node);
                None
            })
        });
    }
}

#[test]
fn nodes_that_share_a_name_are_one_series() {
    let database = Postgres::start();
    let [node, _other] =
        ["3", "4"].map(|slots| Server::node("", &url(database.port), &["--node", "twin", "--slots", slots]));
    until("the nodes to meet", || (node.get("/v1/status")["nodes"].as_array()?.len() == 2).then_some(()));
    let page = node.raw(&node.token, "GET", "/metrics", "").text().unwrap();
    let series: Vec<&str> = page.lines().filter(|line| line.starts_with("tidegate_node_slots{")).collect();
    assert_eq!(series, [r#"tidegate_node_slots{node="twin"} 7"#]);
}
