//! A node's place among others: its heartbeat, and what it hears of theirs.

mod contact;
mod roster;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use contact::{ASKED_TO_STOP, Contact, ENDED, monotonic};
use roster::Observer;
pub(crate) use roster::{Presence, Roster, Seen, total_traffic};
use tidegate_core::NodeId;
use tidegate_store::StoreError;
use tidegate_store::postgres::Pulse;

use crate::engine::Published;
use crate::inbox::{Inbox, Input};

/// Notifications are only hints, and `tidegate.submit` sends none.
const POLL_EVERY: Duration = Duration::from_millis(100);

/// Runs on a thread of its own, and needs neither the lock nor the state.
pub(crate) struct Heart {
    pulse: Pulse,
    node: NodeId,
    observer: Observer,
    last_beat: Option<Instant>,
    inbox: Arc<Inbox>,
    published: Arc<Published>,
}

impl Heart {
    pub(crate) fn new(pulse: Pulse, node: NodeId, inbox: Arc<Inbox>, published: Arc<Published>) -> Self {
        Self { pulse, node, observer: Observer::default(), last_beat: None, inbox, published }
    }

    /// Polls, and beats if it is time to.
    pub(crate) fn look(&mut self) -> Result<(), StoreError> {
        let contact = &self.published.contact;
        let (asked_at, sent_at, interval) = (Instant::now(), monotonic(), contact.interval());
        let is_beat = self.last_beat.is_none_or(|last| asked_at + POLL_EVERY / 2 >= last + interval);
        let presence =
            is_beat.then(|| serde_json::to_string(&self.published.presence()).expect("it is plain data"));
        let heard = self
            .pulse
            .look(contact.turn(), presence.as_deref())
            .inspect_err(|_| self.observer = Observer::default())?;
        if is_beat {
            self.last_beat = Some(asked_at);
            // First, so that a turn that may start runs again knows what the guard was using.
            self.published.desk.heartbeat_was_heard(asked_at);
            contact.beat_was_heard(sent_at);
            self.published.set_roster(self.observer.observe(heard.members, asked_at, interval));
        }
        let has_news = heard.turn != contact.turn();
        if is_beat || has_news || heard.has_mail {
            self.inbox.send(Input::Nudge { has_news, has_mail: heard.has_mail });
        }
        Ok(())
    }

    /// Beats until the engine has stopped, so that no attempt is counted as lost while it drains.
    pub(crate) fn run(mut self, mut predecessors: Vec<NodeId>) {
        while !self.inbox.is_closed() {
            let next = Instant::now() + POLL_EVERY;
            if let Err(error) = self.look() {
                tracing::debug!(target: "tidegate::store", "a heartbeat failed: {error}");
                // An idle engine would not notice the outage, and would hold it against workers.
                self.inbox.send(Input::Nudge { has_news: true, has_mail: false });
            }
            // Only once the first turn has settled their attempts.
            if !predecessors.is_empty() && self.published.presence().responsive {
                let _ = self.pulse.remove(&std::mem::take(&mut predecessors));
            }
            while self.pulse.wait_for_hint(next.saturating_duration_since(Instant::now())) {
                self.inbox.send(Input::Nudge { has_news: true, has_mail: false });
                if Instant::now() >= next {
                    break;
                }
            }
        }
        // With results unrecorded, the row must stay for its silence to be timed.
        if !self.published.store_is_failing() {
            let _ = self.pulse.remove(&[self.node]);
        }
    }
}
