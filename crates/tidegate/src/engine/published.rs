//! What callers can read without waiting for the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hashbrown::HashMap;
use parking_lot::RwLock;
use tidegate_core::{Credential, State, Versioned};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Published {
    definitions: RwLock<Arc<Versioned>>,
    credentials: RwLock<HashMap<[u8; 32], Arc<Credential>>>,
    store_is_failing: AtomicBool,
    /// A shutdown has begun, no attempt is running, and every result is recorded.
    pub(crate) drained: CancellationToken,
}

impl Published {
    pub(super) fn update(&self, state: &State) {
        *self.definitions.write() = state.definitions().clone();
        *self.credentials.write() = state.credentials().map(|each| (each.hash, each.clone())).collect();
    }

    pub(super) fn set_store_is_failing(&self, failing: bool) {
        self.store_is_failing.store(failing, Ordering::Relaxed);
    }

    pub(crate) fn store_is_failing(&self) -> bool {
        self.store_is_failing.load(Ordering::Relaxed)
    }

    pub(crate) fn definitions(&self) -> Arc<Versioned> {
        self.definitions.read().clone()
    }

    pub(crate) fn credential(&self, hash: &[u8; 32]) -> Option<Arc<Credential>> {
        self.credentials.read().get(hash).cloned()
    }
}
