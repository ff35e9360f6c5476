//! Telling an attempt to stop, more and more firmly.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tidegate_core::Urgency;
use tokio::sync::Notify;

#[derive(Debug, Clone, Default)]
pub(super) struct Signal(Arc<(AtomicU8, Notify)>);

impl Signal {
    pub(super) fn raise(&self, urgency: Urgency) {
        self.0.0.fetch_max(urgency as u8, Ordering::SeqCst);
        self.0.1.notify_waiters();
    }

    pub(super) fn has_reached(&self, urgency: Urgency) -> bool {
        self.0.0.load(Ordering::SeqCst) >= urgency as u8
    }

    pub(super) async fn reaches(&self, urgency: Urgency) {
        loop {
            let raised = self.0.1.notified();
            if self.has_reached(urgency) {
                return;
            }
            raised.await;
        }
    }
}
