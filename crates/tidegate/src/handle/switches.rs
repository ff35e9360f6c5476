//! Pause, resume and stop.

use std::time::{Duration, Instant};

use tidegate_defs::{Target, TargetKind};

use super::Handle;
use crate::Error;
use crate::api::{Stop, Stopped};

const USUAL_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_millis(20);

impl Handle {
    /// Nothing more starts through it until `resume`, even after a restart.
    pub async fn pause(&self, target: Target) -> Result<(), Error> {
        self.change(move |turn, user| turn.pause(&target, user).map(|()| true)).await.map(drop)
    }

    /// Also closes its breakers, clears their samples, and ends its deferrals.
    pub async fn resume(&self, target: Target) -> Result<(), Error> {
        self.change(move |turn, user| turn.resume(&target, user).map(|()| true)).await.map(drop)
    }

    /// Pauses, tells what is in flight to stop, and waits for it. Gives what is left.
    pub async fn stop(&self, target: Target, Stop { force, wait }: Stop) -> Result<Stopped, Error> {
        let deadline = Instant::now() + wait.map_or(USUAL_WAIT, |wait| wait.0.min(LONGEST_WAIT));
        let stopping = target.clone();
        self.change(move |turn, user| turn.stop(&stopping, force, user).map(|()| true)).await?;
        // Other nodes' requests are known from heartbeats, which must be from after they heard of this.
        let may_have_requests = matches!(target.kind, TargetKind::Gate | TargetKind::Route)
            && self.shared.published.roster().nodes.len() > 1
            && !self.shared.published.definitions().definitions.routes.is_empty();
        let known_at =
            Instant::now() + self.shared.published.contact.interval() * 3 * u32::from(may_have_requests);
        loop {
            let left = self.in_flight(target.clone()).await?;
            if left.attempts + left.requests == 0 && Instant::now() >= known_at || Instant::now() >= deadline
            {
                return Ok(left);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn in_flight(&self, target: Target) -> Result<Stopped, Error> {
        let requests =
            crate::cluster::total_traffic(&self.presences()).get(&target).map_or(0, |each| each.in_flight);
        self.read(move |state, _| Stopped {
            attempts: state.running_under(&target),
            requests,
            lingering: state.gate_use(&target).map_or(0, |used| used.lingering),
        })
        .await
    }
}
