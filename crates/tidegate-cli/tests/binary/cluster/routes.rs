//! Three nodes that serve the same routes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tidegate_lab::{Fault, Postgres, Proxy, url};

use crate::support::{Counted, Server, Traffic, Wire, has, until};

const ROUTE: &str = "[route.erp]\npath = '/'\nupstream = 'URL'\ngates = 'erp'\nmax_wait = '2m'\n[gate.erp]\n";
const JOB: &str = "\n[job.sync]\nhttp = { url = 'URL/sleep/20' }\ngates = 'erp'";

struct Three {
    nodes: Vec<Server>,
    proxies: Vec<Proxy>,
    database: Postgres,
    counted: Counted,
}

fn three(keys: &str) -> Three {
    let (database, counted) = (Postgres::start(), Counted::start());
    let proxies: Vec<Proxy> = (0..3).map(|_| Proxy::to(database.port)).collect();
    let start = |(index, proxy): (usize, &Proxy)| {
        Server::node(
            &counted.fill(&format!("{ROUTE}{keys}")),
            &url(proxy.port),
            &["--node", &format!("n{index}")],
        )
    };
    let nodes: Vec<Server> = proxies.iter().enumerate().map(start).collect();
    nodes.iter().for_each(|node| assert_eq!(node.fetch("/").status, 200));
    Three { nodes, proxies, database, counted }
}

fn backlog(node: &Server, count: usize) {
    node.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "sync"}); count]}));
}

#[test]
fn runs_and_requests_on_every_node_keep_to_one_limit() {
    let Three { nodes, counted, .. } = &three(&format!("concurrency = 7{JOB}"));
    backlog(&nodes[0], 400);
    for clients in [1, 6, 1] {
        let traffic: Vec<Traffic> =
            nodes.iter().map(|node| Traffic::start(node, "/sleep/20", clients)).collect();
        traffic.iter().for_each(|each| each.await_more(200, 30));
        assert!(traffic.into_iter().all(|each| each.finish() == [200]));
    }
    until("the backlog", || (nodes[1].count("sync", "succeeded") == 400).then_some(()));
    assert_eq!(counted.most(), 7);
}

#[test]
fn one_slot_and_one_rate_go_round_all_the_nodes() {
    let began = Instant::now();
    let Three { nodes, counted, .. } = &three(&format!("concurrency = 1\nrate = '30/s'{JOB}"));
    backlog(&nodes[0], 10);
    let traffic: Vec<Traffic> = nodes.iter().map(|node| Traffic::start(node, "/", 2)).collect();
    traffic.iter().for_each(|each| each.await_more(200, 20));
    assert!(traffic.into_iter().all(|each| each.finish() == [200]));
    until("the backlog", || (nodes[1].count("sync", "succeeded") == 10).then_some(()));
    assert!(
        counted.most() == 1 && counted.backend.count() as f64 <= 30.0 * began.elapsed().as_secs_f64() + 1.0
    );
}

#[test]
fn each_node_in_turn_can_have_the_whole_limit_and_a_policy_reaches_all() {
    let Three { nodes, counted, .. } = &three("concurrency = 20");
    let fill = |node: &Server, limit: usize| {
        let held: Vec<Wire> = (0..limit + 2).map(|_| node.begin("/hold")).collect();
        counted.await_running(limit);
        nodes[0].await_field("gates/erp", "in_flight", limit);
        nodes[0].await_field("routes/erp", "queued", 2);
        assert_eq!(
            (nodes[0].get("/v1/gates/erp")["in_flight"].as_u64(), counted.most()),
            (Some(limit as u64), limit)
        );
        counted.release(limit + 2);
        assert!(held.into_iter().all(|mut wire| wire.answer().status == 200));
        nodes[0].await_field("gates/erp", "in_flight", 0);
    };
    nodes.iter().for_each(|node| fill(node, 20));
    nodes[0].cli(&["policy", "set", "wide", "concurrency=25"]);
    nodes[1].cli(&["policy", "attach", "wide", "gate/erp"]);
    fill(&nodes[2], 25);
}

#[test]
fn a_trip_spreads_and_one_probe_goes_out() {
    let Three { nodes, counted, .. } =
        &three("breaker = { failure_rate = 1, samples = 3, reopen_after = '400ms' }");
    (0..3).for_each(|_| _ = nodes[0].fetch("/status/500"));
    nodes.iter().for_each(|node| node.await_field("gates/erp", "enabled", false));
    let (calls, since) = (counted.backend.count(), Instant::now());
    let traffic: Vec<Traffic> = nodes.iter().map(|node| Traffic::start(node, "/status/500", 2)).collect();
    until("some probes", || (counted.backend.count() >= calls + 5).then_some(()));
    assert!(since.elapsed() >= Duration::from_millis(4 * 400));
    drop(traffic);
    nodes
        .iter()
        .for_each(|node| until("the gate to reopen", || (node.fetch("/").status == 200).then_some(())));
    assert_eq!(nodes[2].await_events("gate.*", 2).len(), 2);
}

#[test]
fn routes_keep_serving_within_the_limit_while_the_store_is_down() {
    let mut cluster = three("concurrency = 9");
    let busy = Traffic::start(&cluster.nodes[0], "/sleep/20", 12);
    until("one node to have it all", || (cluster.counted.most() == 9).then_some(()));
    cluster.database.crash();
    let others = [1, 2].map(|index| Traffic::start(&cluster.nodes[index], "/sleep/20", 6));
    others.iter().chain([&busy]).for_each(|each| each.await_more(200, 100));
    cluster.database.up();
    cluster.proxies.iter().for_each(|proxy| proxy.retarget(cluster.database.port));
    until("the store", || {
        cluster.nodes.iter().all(|node| node.read("server.log").contains("working again")).then_some(())
    });
    sleep(Duration::from_secs(3));
    assert!(others.into_iter().chain([busy]).all(|each| each.finish() == [200]));
    let _held: Vec<Wire> = (0..9).map(|_| cluster.nodes[1].begin("/hold")).collect();
    cluster.counted.await_running(9);
    assert_eq!(cluster.counted.most(), 9);
}

#[test]
fn the_share_of_a_node_that_is_cut_off_or_killed_comes_back() {
    let mut cluster = three("concurrency = 9");
    cluster.nodes.iter().chain(&cluster.nodes).for_each(Server::await_shares);
    cluster.proxies[0].set(Fault::Stall);
    cluster.nodes[1].kill();
    let _held: Vec<Wire> = (0..9).map(|_| cluster.nodes[2].begin("/hold")).collect();
    cluster.counted.await_running(9);
    // The one that is cut off goes on with its equal share, and no more.
    let _more: Vec<Wire> = (0..9).map(|_| cluster.nodes[0].begin("/hold")).collect();
    cluster.counted.await_running(12);
    sleep(Duration::from_millis(500));
    assert_eq!(cluster.counted.most(), 12);
    has(cluster.nodes[2].cli(&["status"]), "SILENT");
}
