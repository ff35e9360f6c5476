//! While the store fails: refuse callers, keep results, and try again less and less often.

use std::time::{Duration, Instant};

use tidegate_store::StoreError;

use super::Engine;
use crate::Error;
use crate::cluster::Seen;
use crate::inbox::Write;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Logs past this are dropped, so that a long outage can't use up memory.
const MAX_KEPT_LOG_BYTES: usize = 32 << 20;

pub(super) struct Outage {
    cause: String,
    pause: Duration,
    pub(super) retry_at: Instant,
    /// This pass takes a turn, to see whether the store works.
    pub(super) is_being_tried: bool,
}

impl Outage {
    pub(super) fn error(&self) -> Error {
        Error::Unavailable(self.cause.clone())
    }
}

impl Engine {
    /// `writes` go back to the front of the queue, or are refused.
    pub(super) fn begin_outage(&mut self, error: &StoreError, writes: Vec<Write>) {
        if self.outage.is_none() {
            tracing::error!(target: "tidegate::store", "the store is failing, so submissions are refused and nothing starts: {error}");
        }
        let pause = self.outage.as_ref().map_or(FIRST_PAUSE, |outage| (outage.pause * 2).min(LONGEST_PAUSE));
        self.outage = Some(Outage {
            cause: error.to_string(),
            pause,
            retry_at: Instant::now() + pause,
            is_being_tried: false,
        });
        self.published.set_store_is_failing(true);
        let is_other = |seen: &&Seen| seen.node != self.capacity.node && seen.is_up();
        self.published.desk.set_alone(self.published.roster().nodes.iter().find(is_other).is_none());
        writes.into_iter().rev().for_each(|write| self.writes.push_front(write));
        self.refuse_callers();
        self.polls.release_all(self.state.as_mut());
        if self.state.is_none() && !self.is_shared {
            // If this fails too, reads are refused until the next try.
            let _ = self.load();
        }
    }

    pub(super) fn end_outage(&mut self) {
        if self.outage.take().is_some() {
            self.published.set_store_is_failing(false);
            self.published.desk.set_alone(false);
            tracing::info!(target: "tidegate::store", "the store is working again");
        }
    }

    /// Whether to take a turn now.
    pub(super) fn is_ready(&mut self) -> bool {
        let Some(outage) = &mut self.outage else { return true };
        outage.is_being_tried = Instant::now() >= outage.retry_at;
        if !outage.is_being_tried {
            return false;
        }
        outage.retry_at = Instant::now() + outage.pause;
        if let Err(error) = if self.state.is_none() { self.load() } else { Ok(()) } {
            self.begin_outage(&error, Vec::new());
            return false;
        }
        self.state.iter_mut().for_each(|state| state.resume_listening(self.clock.now().steady));

        true
    }

    pub(super) fn refuse_callers(&mut self) {
        let Some(outage) = &self.outage else { return };
        let mut log_bytes = 0;
        for write in std::mem::take(&mut self.writes) {
            match write {
                Write::Submit(submit) => drop(submit.reply.send(Err(outage.error()))),
                Write::Work(call) => drop(call.reply.send(Err(outage.error()))),
                Write::Act(act) => drop(act.reply.send(Err(outage.error()))),
                Write::Deliver(deliver) => drop(deliver.reply.send(Err(outage.error()))),
                Write::Change(_, reply) => drop(reply.send(Err(outage.error()))),
                Write::Log(ref chunk) if log_bytes < MAX_KEPT_LOG_BYTES => {
                    log_bytes += chunk.bytes.len();
                    self.writes.push_back(write);
                }
                Write::Log(_) => {}
                Write::Report(_) => self.writes.push_back(write),
            }
        }
    }
}
