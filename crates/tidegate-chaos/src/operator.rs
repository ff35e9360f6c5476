//! An operator who changes limits, holds runs and applies definitions while the faults go on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::world::World;

/// Longer than any fault, so that a call with no answer can't take effect after a later one.
const TIME_TO_SETTLE: Duration = Duration::from_secs(9);
const BETWEEN_CALLS: Duration = Duration::from_millis(1500);

/// Until the end. Gives how many of its calls were answered.
pub async fn operate(world: Arc<World>) -> u64 {
    let mut operator = Operator { world: world.clone(), calls: 0 };
    operator.call(Method::PUT, "policies/narrow", json!({"concurrency": 2})).await;
    for round in (0..).take_while(|_| !world.is_ending.load(Relaxed)) {
        operator.act(round).await;
        sleep(BETWEEN_CALLS).await;
    }
    operator.calls
}

struct Operator {
    world: Arc<World>,
    calls: u64,
}

impl Operator {
    async fn act(&mut self, round: u64) {
        use Method as M;
        match round % 6 {
            0 => self.steer(0, (M::POST, "pause", json!({})), (M::POST, "resume")).await,
            1 => {
                let limit = json!({"keys": {"concurrency": 1}, "for": "1h"});
                self.steer(1, (M::POST, "limit", limit), (M::DELETE, "limit")).await;
            }
            2 => self.steer(2, (M::PUT, "policy", json!({"policy": "narrow"})), (M::DELETE, "policy")).await,
            3 => {
                self.call(M::POST, "actions/hold", json!({"job": "lined"})).await;
                sleep(BETWEEN_CALLS).await;
                self.call(M::POST, "actions/release", json!({"job": "lined"})).await;
            }
            4 => self.call(M::POST, "actions/retry", json!({"job": "flaky"})).await,
            _ => {
                let file =
                    json!({"name": "spare.toml", "text": format!("[gate.spare]\nconcurrency = {round}")});
                self.call(M::POST, "definitions", json!({"files": [file], "folder": "/"})).await;
            }
        }
    }

    /// The ledger holds the job to `limit` from the first call's answer until the second is sent.
    async fn steer(&mut self, limit: usize, tighten: (Method, &str, Value), lift: (Method, &str)) {
        self.call(tighten.0, &format!("jobs/steered/{}", tighten.1), tighten.2).await;
        self.world.ledger.lock().steer(Some(limit));
        sleep(2 * BETWEEN_CALLS).await;
        self.world.ledger.lock().steer(None);
        self.call(lift.0, &format!("jobs/steered/{}", lift.1), json!({})).await;
    }

    async fn call(&mut self, method: Method, path: &str, body: Value) {
        while self.world.send(method.clone(), &format!("/v1/{path}"), &body).await.is_none()
            && !self.world.has_failed()
        {
            sleep(TIME_TO_SETTLE).await;
        }
        self.calls += 1;
    }
}
