//! Three nodes, each behind a proxy of its own, and the backend that keeps their ledger.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tidegate::Time;
use tidegate_lab::{Fault, Postgres, Proxy, url};

use crate::support::{Backend, Reply, Server, until};

const KEYS: usize = 20;
const ORDERED: usize = 800;
const ONCE: usize = 200;
const LIMIT: usize = 5;

const DEFINITIONS: &str = "
[gate.erp]
concurrency = 5
[job.ordered]
http = { url = 'URL/ordered' }
gates = ['erp']
key = '{{ input.key }}'
ordered = true
backoff = '20ms'
lost_after = '3s'
linger = '1s'
[job.once]
http = { url = 'URL/once' }
gates = ['erp']
rate = '25/s'
attempts = 1
lost_after = '3s'
linger = '1s'
[job.tick]
worker = true
lost_after = '3s'
schedule = { cron = '* * * * * *', missed = 'all', overlap = 'allow' }
[job.idle]
worker = true
lost_after = '3s'
";

#[derive(Default)]
struct Ledger {
    running: usize,
    most_running: usize,
    busy_keys: HashSet<usize>,
    done: [usize; KEYS],
    once: HashSet<u64>,
    repeats_of_once: usize,
    out_of_turn: Vec<String>,
    overlaps: usize,
    /// Calls take their time until the faults are over, so that every fault meets some.
    hurry: bool,
}

pub struct Cluster {
    pub nodes: Vec<Server>,
    pub proxies: Vec<Proxy>,
    pub database: Postgres,
    backend: Backend,
    ledger: Arc<Mutex<Ledger>>,
}

fn answer(ledger: &Mutex<Ledger>, input: &Value, index: usize) -> Reply {
    let mut book = ledger.lock();
    book.running += 1;
    book.most_running = book.most_running.max(book.running);
    let ordered =
        input["key"].as_u64().zip(input["place"].as_u64()).map(|(key, place)| (key as usize, place as usize));
    if let Some((key, place)) = ordered {
        book.overlaps += usize::from(!book.busy_keys.insert(key));
        let is_in_turn = place == book.done[key] || place + 1 == book.done[key];
        book.out_of_turn.extend((!is_in_turn).then(|| input.to_string()));
    } else {
        book.repeats_of_once += usize::from(!book.once.insert(input.as_u64().unwrap()));
    }
    let pause = Duration::from_millis(if book.hurry { 3 } else { 200 });
    parking_lot::MutexGuard::unlocked(&mut book, || std::thread::sleep(pause));
    book.running -= 1;
    let Some((key, place)) = ordered else { return Reply::Status(200) };
    book.busy_keys.remove(&key);
    if index % 11 == 10 {
        return Reply::Status(500);
    }
    book.done[key] = book.done[key].max(place + 1);
    Reply::Status(200)
}

impl Cluster {
    pub fn under_load() -> Self {
        let (database, ledger) = (Postgres::start(), Arc::<Mutex<Ledger>>::default());
        let at_backend = ledger.clone();
        let backend = Backend::start(move |call| {
            answer(&at_backend, &serde_json::from_str(&call.body).unwrap(), call.index)
        });
        let proxies: Vec<Proxy> = (0..3).map(|_| Proxy::to(database.port)).collect();
        // With two slots each, no node can fill the gate alone.
        let start = |(index, proxy): (usize, &Proxy)| {
            Server::node(
                &DEFINITIONS.replace("URL", &backend.url),
                &url(proxy.port),
                &["--node", &format!("n{index}"), "--slots", "2"],
            )
        };
        let nodes: Vec<Server> = proxies.iter().enumerate().map(start).collect();
        let ordered = (0..ORDERED)
            .map(|index| json!({"job": "ordered", "input": {"key": index % KEYS, "place": index / KEYS}}));
        nodes[0].post("/v1/runs/batch", json!({"runs": ordered.collect::<Vec<_>>()}));
        nodes[1].post(
            "/v1/runs/batch",
            json!({"runs": (0..ONCE).map(|n| json!({"job": "once", "input": n})).collect::<Vec<_>>()}),
        );
        let cluster = Self { nodes, proxies, database, backend, ledger };
        cluster.progress();
        cluster
    }

    /// Waits until the backend has had more calls.
    pub fn progress(&self) {
        let enough = self.backend.count() + 15;
        until("work to go on", || (self.backend.count() >= enough).then_some(()));
    }

    /// A node that has attempts in flight.
    pub fn busiest(&self) -> usize {
        until("a busy node", || {
            let status = self.nodes[0].call("GET", "/v1/status", &Value::Null).1;
            let busy = status["nodes"]
                .as_array()?
                .iter()
                .find(|node| node["slots_in_use"] == 2 && node["silent_ms"].is_null())?;
            busy["name"].as_str()?[1..].parse().ok()
        })
    }

    /// Sets a fault that waits for a request, and gives the node that it struck.
    pub fn strike(&self, fault: Fault) -> usize {
        let victim = self.busiest();
        self.proxies[victim].set(fault);
        until("the fault", || (self.proxies[victim].fault() == Fault::None).then_some(victim))
    }

    pub fn fail_over_to(&mut self, standby: Postgres) {
        self.database.crash();
        standby.administer("SELECT pg_promote()");
        self.proxies.iter().for_each(|proxy| proxy.retarget(standby.port));
        self.database = standby;
    }

    pub fn verify_without(&mut self, victim: usize) {
        let _frozen = self.nodes.remove(victim);
        self.verify();
    }

    pub fn verify(&self) {
        self.verify_after_lost_commits();
        assert_eq!(self.ledger.lock().out_of_turn, Vec::<String>::new());
    }

    /// All but the order: a run with attempts left runs again if the database has lost its result.
    pub fn verify_after_lost_commits(&self) {
        self.progress();
        self.ledger.lock().hurry = true;
        for node in &self.nodes {
            until("every run to end, on every node", || {
                let counts = |job: &str| {
                    node.call("GET", &format!("/v1/jobs/{job}"), &Value::Null).1["counts"].clone()
                };
                let (ordered, once) = (counts("ordered"), counts("once"));
                let ended = once["succeeded"].as_u64()? + once["failed"].as_u64()?;
                let is_idle = node.call("GET", "/v1/gates/erp", &Value::Null).1["in_flight"] == 0;
                (ordered["succeeded"] == ORDERED
                    && ended == ONCE as u64
                    && ordered["waiting"] == 0
                    && is_idle)
                    .then_some(())
            });
        }
        let ledger = self.ledger.lock();
        assert_eq!((ledger.done, ledger.overlaps, ledger.most_running), ([ORDERED / KEYS; KEYS], 0, LIMIT));
        assert_eq!(ledger.repeats_of_once, 0);
        assert!(ledger.once.len() as u64 >= self.nodes[0].count("once", "succeeded"));
        let page = self.nodes[0].get("/v1/runs?job=tick&limit=1000");
        let times = page["runs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["scheduled_at"].as_str().unwrap().parse().unwrap());
        let ticks: Vec<Time> = times.collect();
        assert!(
            ticks.len() > 3 && ticks.windows(2).all(|pair| pair[0].0 - pair[1].0 == 1_000_000),
            "{ticks:?}"
        );
    }
}
