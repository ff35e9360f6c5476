//! Telling an attempt to stop, more and more firmly.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tidegate_core::Urgency;
use tokio::sync::Notify;

/// Signals share an allocation, which a long attempt keeps.
const TOGETHER: usize = 32;

#[derive(Debug, Clone)]
pub(super) struct Signal(Arc<[(AtomicU8, Notify)]>, usize);

impl Signal {
    pub(super) fn many(count: usize) -> impl Iterator<Item = Self> {
        (0..count).step_by(TOGETHER).flat_map(move |first| {
            let some: Arc<[_]> = (first..count.min(first + TOGETHER)).map(|_| Default::default()).collect();
            (0..some.len()).map(move |index| Self(some.clone(), index))
        })
    }

    fn own(&self) -> &(AtomicU8, Notify) {
        &self.0[self.1]
    }

    pub(super) fn raise(&self, urgency: Urgency) {
        self.own().0.fetch_max(urgency as u8, Ordering::SeqCst);
        self.own().1.notify_waiters();
    }

    pub(super) fn has_reached(&self, urgency: Urgency) -> bool {
        self.own().0.load(Ordering::SeqCst) >= urgency as u8
    }

    pub(super) async fn reaches(&self, urgency: Urgency) {
        loop {
            let raised = self.own().1.notified();
            if self.has_reached(urgency) {
                return;
            }
            raised.await;
        }
    }
}
