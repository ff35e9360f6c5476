//! What the load, the backend and the faults all share.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use crate::ledger::Ledger;

pub const TOKEN: &str = "a-token-for-the-chaos-run";

/// Where a node listens. Both ports stay the same through its restarts.
#[derive(Clone, Copy)]
pub struct Ports {
    pub api: u16,
    pub routes: u16,
}

pub struct World {
    pub ledger: Mutex<Ledger>,
    pub ports: [Ports; 3],
    pub began: Instant,
    pub is_ending: AtomicBool,
    pub http: Client,
    dice: Mutex<StdRng>,
}

impl World {
    pub fn new(seed: u64) -> reqwest::Result<Self> {
        Ok(Self {
            ledger: Mutex::default(),
            ports: [(); 3]
                .map(|()| Ports { api: tidegate_lab::lasting_port(), routes: tidegate_lab::lasting_port() }),
            began: Instant::now(),
            is_ending: AtomicBool::new(false),
            http: Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(3)).build()?,
            dice: Mutex::new(StdRng::seed_from_u64(seed)),
        })
    }

    pub fn dice(&self, below: u64) -> u64 {
        self.dice.lock().random_range(0..below)
    }

    /// A call that is refused would be refused for ever.
    pub fn has_failed(&self) -> bool {
        !self.ledger.lock().violations.is_empty()
    }

    pub fn any_node(&self) -> Ports {
        self.ports[self.dice(3) as usize]
    }

    pub async fn post(&self, path: &str, body: &Value) -> Option<Value> {
        self.send(Method::POST, path, body).await
    }

    /// To any node. Absent if it has no answer, and may or may not have taken effect.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        let url = format!("http://127.0.0.1:{}{path}", self.any_node().api);
        self.call(self.http.request(method, url).json(body)).await
    }

    pub async fn get(&self, node: usize, path: &str) -> Option<Value> {
        self.call(self.http.get(format!("http://127.0.0.1:{}{path}", self.ports[node].api))).await
    }

    async fn call(&self, request: RequestBuilder) -> Option<Value> {
        match request.bearer_auth(TOKEN).send().await {
            Ok(answer) if answer.status().is_success() => return answer.json().await.ok(),
            Ok(answer) if answer.status() != 503 => {
                let (status, path) = (answer.status(), answer.url().path().to_owned());
                let text = answer.text().await.unwrap_or_default();
                self.ledger.lock().complain(format!("{path} answered {status}: {text}"));
            }
            _ => {}
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        None
    }
}
