//! What callers can read without waiting for the engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};
use tidegate_core::{Credential, State, Versioned};
use tidegate_defs::{Name, Source};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::api::{SourceHealth, WorkerView};
use crate::cluster::{Contact, Presence, Roster};
use crate::connections::Connections;
use crate::guard::Desk;
use crate::measures::{Counters, Readings};
use crate::traces::Tracer;

/// An engine that has not come round for this long is stuck, and is left no work.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// Idle routes are left out of heartbeats after this.
const TIMINGS_SHARED_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Published {
    pub(crate) contact: Contact,
    /// With when the engine last showed life.
    presence: RwLock<(Presence, Option<Instant>)>,
    roster: RwLock<Arc<Roster>>,
    definitions: watch::Sender<Arc<Versioned>>,
    pub(crate) desk: Arc<Desk>,
    pub(crate) connections: Connections,
    /// The sources that this node is to read. `None` once it is shutting down.
    pub(crate) reading: watch::Sender<Option<Vec<Arc<Source>>>>,
    pub(crate) health: Mutex<BTreeMap<Name, SourceHealth>>,
    pub(crate) workers: Mutex<BTreeMap<Name, WorkerView>>,
    pub(crate) counters: Mutex<Counters>,
    pub(crate) readings: Mutex<Readings>,
    pub(crate) tracer: Tracer,
    /// Names the store, so that ids that are sent out differ between stores.
    pub(crate) identity: String,
    /// `None` once the node has stopped.
    pub(crate) last_event: watch::Sender<Option<u64>>,
    credentials: RwLock<HashMap<[u8; 32], Arc<Credential>>>,
    store_is_failing: AtomicBool,
    /// A shutdown has begun, no attempt is running, and every result is recorded.
    pub(crate) drained: CancellationToken,
}

impl Published {
    pub(crate) fn new(
        presence: Presence,
        desk: Arc<Desk>,
        connections: Connections,
        tracer: Tracer,
        identity: String,
    ) -> Self {
        let (contact, roster, definitions, credentials, store_is_failing, drained) = Default::default();
        Self {
            contact,
            presence: (presence, None).into(),
            roster,
            definitions,
            desk,
            connections,
            reading: watch::Sender::new(Some(Vec::new())),
            health: Mutex::default(),
            workers: Mutex::default(),
            counters: Mutex::default(),
            readings: Mutex::default(),
            tracer,
            identity,
            last_event: watch::Sender::new(Some(0)),
            credentials,
            store_is_failing,
            drained,
        }
    }

    pub(crate) fn presence(&self) -> Presence {
        let (presence, showed_life) = self.presence.read().clone();
        Presence {
            responsive: showed_life.is_some_and(|at| at.elapsed() < STUCK_AFTER) && !self.store_is_failing(),
            traffic: self.desk.traffic(TIMINGS_SHARED_FOR),
            rooms: self.connections.rooms(),
            pools: self.connections.views(&presence.capacity.name).into_iter().collect(),
            sources: self.health.lock().clone(),
            workers: self.recent_workers(),
            ..presence
        }
    }

    fn recent_workers(&self) -> Vec<WorkerView> {
        const GONE_AFTER: std::time::Duration = std::time::Duration::from_secs(300);
        let (now, mut workers) = (tidegate_defs::Time::now(), self.workers.lock());
        workers.retain(|_, worker| now.since(worker.last_call_at) < GONE_AFTER);
        workers.values().cloned().collect()
    }

    /// This node as it is, and the others that are up as of their last heartbeats.
    pub(crate) fn presences(&self) -> Vec<Presence> {
        let (own, roster) = (self.presence(), self.roster());
        let others = roster.nodes.iter().filter(|seen| seen.node != own.capacity.node && seen.is_up());
        let mut all: Vec<Presence> = others.filter_map(|seen| seen.presence.clone()).collect();
        all.push(Presence { traffic: self.desk.traffic(Duration::MAX), ..own });
        all
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.presence.read().0.draining
    }

    pub(crate) fn change_presence(&self, change: impl FnOnce(&mut Presence)) {
        change(&mut self.presence.write().0);
    }

    pub(super) fn show_life(&self, polled: Vec<Name>, asked: Vec<Name>) {
        let mut presence = self.presence.write();
        (presence.0.polled, presence.0.asked, presence.1) = (polled, asked, Some(Instant::now()));
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    pub(crate) fn set_roster(&self, roster: Roster) {
        *self.roster.write() = Arc::new(roster);
    }

    pub(super) fn update(&self, state: &State) {
        self.contact.keep_up_with(&state.definitions().definitions);
        self.connections.follow(&state.definitions().definitions);
        self.definitions.send_replace(state.definitions().clone());
        *self.credentials.write() = state.credentials().map(|each| (each.hash, each.clone())).collect();
    }

    pub(super) fn set_store_is_failing(&self, failing: bool) {
        self.store_is_failing.store(failing, Ordering::Relaxed);
    }

    pub(crate) fn store_is_failing(&self) -> bool {
        self.store_is_failing.load(Ordering::Relaxed)
    }

    pub(crate) fn definitions(&self) -> Arc<Versioned> {
        self.definitions.borrow().clone()
    }

    pub(crate) fn watch_definitions(&self) -> watch::Receiver<Arc<Versioned>> {
        self.definitions.subscribe()
    }

    pub(crate) fn credential(&self, hash: &[u8; 32]) -> Option<Arc<Credential>> {
        self.credentials.read().get(hash).cloned()
    }
}
