//! Submitters and live requests.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::world::World;

/// Runs come in bursts, so that they meet their limits.
const EVERY: Duration = Duration::from_secs(1);
/// A stream waits once the backend is this many bursts behind, so the backlog says nothing of memory.
const MOST_BURSTS_AHEAD: u64 = 20;

#[derive(Clone, Copy)]
pub struct Stream {
    pub job: &'static str,
    /// The job that takes each of its runs to the backend in the end.
    pub witness: &'static str,
    burst: u64,
}

const fn direct(job: &'static str, burst: u64) -> Stream {
    Stream { job, witness: job, burst }
}

pub const STREAMS: [Stream; 29] = [
    direct("bulk", 900),
    direct("lined", 60),
    direct("post", 10),
    direct("close", 10),
    direct("ordered", 30),
    direct("once", 10),
    direct("keyed", 12),
    direct("rated", 10),
    direct("costly", 10),
    direct("metered", 10),
    direct("flaky", 12),
    direct("patchy", 10),
    direct("slow", 3),
    direct("steered", 20),
    direct("urgent", 8),
    direct("humble", 4),
    direct("dark", 8),
    direct("shifted", 8),
    direct("placed", 5),
    direct("shared", 10),
    direct("command", 2),
    direct("shell", 2),
    direct("handover", 6),
    Stream { job: "chain", witness: "second", burst: 5 },
    Stream { job: "publish", witness: "heard", burst: 10 },
    Stream { job: "insert", witness: "read", burst: 10 },
    Stream { job: "enqueue", witness: "consumed", burst: 10 },
    Stream { job: "record", witness: "selected", burst: 10 },
    Stream { job: "upload", witness: "found", burst: 2 },
];

impl Stream {
    /// `bulk` has no idempotency keys, which would keep retention from its runs.
    pub fn is_idempotent(self) -> bool {
        self.job != "bulk"
    }

    /// Until the end. Gives how many were acknowledged, and how many sent, with repeats.
    pub async fn submit(self, world: Arc<World>) -> (u64, u64) {
        let (mut acknowledged, mut sent) = (0, 0);
        while !world.is_ending.load(Relaxed) {
            let behind = acknowledged - world.ledger.lock().done(self.witness).min(acknowledged);
            // A run with one attempt may never arrive.
            if behind < MOST_BURSTS_AHEAD * self.burst || self.job == "once" {
                let run = |n: u64| {
                    let key = self.is_idempotent().then(|| n.to_string());
                    json!({"job": self.job, "input": {"n": n}, "idempotency_key": key})
                };
                let batch =
                    json!({"runs": (acknowledged..acknowledged + self.burst).map(run).collect::<Vec<_>>()});
                sent += self.burst;
                while world.post("/v1/runs/batch", &batch).await.is_none() && !world.has_failed() {
                    sent += self.burst;
                }
                acknowledged += self.burst;
            }
            sleep(EVERY).await;
        }
        (acknowledged, sent)
    }
}

/// A broker keeps nothing for a subscriber that has yet to subscribe.
pub async fn await_sources(world: &World) -> anyhow::Result<()> {
    let reading = async {
        while world.get(0, "/v1/sources/topic").await.is_none_or(|source| source["state"] != "reading") {
            sleep(Duration::from_millis(50)).await;
        }
    };
    Ok(tokio::time::timeout(Duration::from_secs(120), reading).await?)
}

/// One client of the route. Gives how many of its requests were served.
pub async fn request(world: Arc<World>) -> u64 {
    let mut served = 0;
    while !world.is_ending.load(Relaxed) {
        let answer = world.http.get(format!("http://127.0.0.1:{}/", world.any_node().routes)).send().await;
        served += u64::from(answer.is_ok_and(|answer| answer.status().is_success()));
        sleep(Duration::from_millis(20 + world.dice(200))).await;
    }
    served
}
