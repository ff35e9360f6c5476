//! What callers can read without waiting for the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::RwLock;
use tidegate_core::{Credential, State, Versioned};
use tidegate_defs::Name;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Contact, Presence, Roster};

/// An engine that has not come round for this long is stuck, and is left no work.
const STUCK_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct Published {
    pub(crate) contact: Contact,
    /// With when the engine last showed life.
    presence: RwLock<(Presence, Option<Instant>)>,
    roster: RwLock<Arc<Roster>>,
    definitions: RwLock<Arc<Versioned>>,
    credentials: RwLock<HashMap<[u8; 32], Arc<Credential>>>,
    store_is_failing: AtomicBool,
    /// A shutdown has begun, no attempt is running, and every result is recorded.
    pub(crate) drained: CancellationToken,
}

impl Published {
    pub(crate) fn new(presence: Presence) -> Self {
        let (contact, roster, definitions, credentials, store_is_failing, drained) = Default::default();
        Self {
            contact,
            presence: (presence, None).into(),
            roster,
            definitions,
            credentials,
            store_is_failing,
            drained,
        }
    }

    pub(crate) fn presence(&self) -> Presence {
        let (presence, showed_life) = self.presence.read().clone();
        Presence {
            responsive: showed_life.is_some_and(|at| at.elapsed() < STUCK_AFTER) && !self.store_is_failing(),
            ..presence
        }
    }

    pub(crate) fn change_presence(&self, change: impl FnOnce(&mut Presence)) {
        change(&mut self.presence.write().0);
    }

    pub(super) fn show_life(&self, polled: Vec<Name>) {
        let mut presence = self.presence.write();
        (presence.0.polled, presence.1) = (polled, Some(Instant::now()));
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    pub(crate) fn set_roster(&self, roster: Roster) {
        *self.roster.write() = Arc::new(roster);
    }

    pub(super) fn update(&self, state: &State) {
        self.contact.keep_up_with(&state.definitions().definitions);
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
