//! This node's pools, one for each connection. The core decides who may have a connection, from
//! the room that is reported here.

mod custom;
mod dial;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use custom::Pooled;
pub(crate) use custom::{Adapters, erase};
use dial::Dialer;
use parking_lot::{Mutex, RwLock};
use tidegate_connect::Fault;
use tidegate_core::Room;
use tidegate_defs::{Connection, Definitions, EventKind, Name, PoolDefaults, Protocol, Target};
use tidegate_pool::{Pool, Settings};
use tokio::sync::watch;

use crate::api::PoolView;
use crate::inbox::{Inbox, Input};
use crate::secret::Secrets;

/// How many messages may await their confirms on one connection. With more, a broker that has
/// stalled could take all of a node's slots.
const UNCONFIRMED: u32 = 8;

pub(crate) type Lease = tidegate_pool::Lease<Dialer>;

pub(crate) struct Connections {
    pools: RwLock<BTreeMap<Name, Arc<NodePool>>>,
    adapters: Arc<Adapters>,
    news: News,
    runtime: tokio::runtime::Handle,
}

/// Tells the engine that some pool's room may have changed.
#[derive(Clone)]
struct News(Arc<AtomicBool>, Arc<Inbox>);

impl News {
    fn tell(&self) {
        self.0.store(true, SeqCst);
        self.1.send(Input::Confer);
    }
}

pub(crate) struct NodePool {
    pool: Pool<Dialer>,
    definition: Mutex<(Arc<Connection>, PoolDefaults)>,
    /// For a URL that is a secret, it is known once that has been read.
    protocol: Arc<Mutex<Option<Protocol>>>,
    /// Those that its latest connection was made with, which its server may echo.
    pub(crate) secrets: Arc<Mutex<Secrets>>,
    /// How many sources keep one of its connections.
    kept: AtomicU32,
    news: News,
}

impl Connections {
    pub(crate) fn new(adapters: Adapters, inbox: Arc<Inbox>) -> Self {
        let (news, runtime) = (News(Arc::default(), inbox), tokio::runtime::Handle::current());
        Self { pools: RwLock::default(), adapters: Arc::new(adapters), news, runtime }
    }

    /// A pool that is replaced closes as its connections come back.
    pub(crate) fn follow(&self, definitions: &Definitions) {
        let (mut pools, _entered) = (self.pools.write(), self.runtime.enter());
        let is_stale = |name: &Name, pool: &mut Arc<NodePool>| {
            definitions
                .connections
                .get(name)
                .is_none_or(|new| !new.reaches_the_same(&pool.definition.lock().0))
        };
        pools
            .extract_if(.., is_stale)
            .for_each(|(_, old)| _ = tokio::spawn(async move { old.pool.close().await }));
        for (name, connection) in &definitions.connections {
            let pool = pools.entry(name.clone()).or_insert_with(|| self.open(connection));
            *pool.definition.lock() = (connection.clone(), definitions.settings.pools.clone());
            pool.resize();
        }
        self.news.0.store(true, SeqCst);
    }

    fn open(&self, connection: &Arc<Connection>) -> Arc<NodePool> {
        let (protocol, secrets) = (Arc::new(Mutex::new(connection.protocol())), Arc::<Mutex<_>>::default());
        let dialer = Dialer {
            connection: connection.clone(),
            adapters: self.adapters.clone(),
            protocol: protocol.clone(),
            secrets: secrets.clone(),
        };
        let pool = Arc::new(NodePool {
            pool: Pool::new(connection.name.as_str(), dialer, Settings::default()),
            definition: Mutex::new((connection.clone(), PoolDefaults::default())),
            protocol,
            secrets,
            kept: AtomicU32::new(0),
            news: self.news.clone(),
        });
        tokio::spawn(watch_over(Arc::downgrade(&pool), pool.pool.watch_connects()));
        pool
    }

    pub(crate) fn get(&self, name: &str) -> Result<Arc<NodePool>, Fault> {
        self.pools
            .read()
            .get(name)
            .cloned()
            .ok_or_else(|| Fault::Refused(format!("connection {name} is no longer defined")))
    }

    pub(crate) fn take_rooms(&self) -> Option<Vec<(Name, Room)>> {
        (self.news.0.load(SeqCst) && self.news.0.swap(false, SeqCst)).then(|| self.rooms())
    }

    pub(crate) fn rooms(&self) -> Vec<(Name, Room)> {
        self.pools.read().iter().map(|(name, pool)| (name.clone(), pool.room())).collect()
    }

    pub(crate) fn probe(&self, name: &str) {
        self.get(name).iter().for_each(|each| each.pool.probe());
    }

    pub(crate) fn views(&self, node: &Name) -> Vec<(Name, PoolView)> {
        self.pools
            .read()
            .iter()
            .map(|(name, each)| (name.clone(), PoolView::new(node, each.pool.settings(), each.pool.stats())))
            .collect()
    }

    pub(crate) async fn close(&self) {
        let pools: Vec<_> = std::mem::take(&mut *self.pools.write()).into_values().collect();
        futures_util::future::join_all(pools.iter().map(|each| each.pool.close())).await;
    }
}

/// Keeps trying a server that is down, and publishes when it goes and when it is back.
async fn watch_over(pool: Weak<NodePool>, mut connects: watch::Receiver<bool>) {
    let mut was_down = false;
    while connects.changed().await.is_ok()
        && let Some(each) = pool.upgrade()
    {
        each.resize();
        let (name, stats) = (each.definition.lock().0.name.clone(), each.pool.stats());
        let failure = stats.last_failure.filter(|_| stats.in_use + stats.idle == 0);
        let event = match (&failure, std::mem::replace(&mut was_down, failure.is_some())) {
            (Some(failure), false) => {
                Some((EventKind::ConnectionDown, format!("connection {name} is down: {failure}")))
            }
            (None, true) => Some((EventKind::ConnectionUp, format!("connection {name} is up again"))),
            _ => None,
        };
        event
            .into_iter()
            .for_each(|(kind, message)| each.news.1.remark(kind, Target::connection(name.clone()), message));
        if was_down {
            each.pool.probe();
        }
        each.news.tell();
    }
}

impl NodePool {
    fn resize(&self) {
        let ((connection, defaults), protocol) = (&*self.definition.lock(), *self.protocol.lock());
        let (keys, usual) = (defaults.keys_of(connection, protocol), Settings::default());
        let count = |given: Option<u32>, usual| given.map_or(usual, |count| count as usize);
        // Its adapter's `max` may prove to be lower.
        let ceiling = if protocol.is_none() && connection.adapter.is_none() { 1 } else { usize::MAX };
        self.pool.resize(Settings {
            max: count(keys.max, usual.max).min(ceiling),
            soft_max: count(keys.soft_max, usual.soft_max),
            min: count(keys.min, usual.min),
            idle_timeout: keys.idle_timeout.unwrap_or(usual.idle_timeout),
            max_age: keys.max_age.unwrap_or(usual.max_age),
            check_after: keys.check_after.unwrap_or(usual.check_after),
            wait_timeout: keys.wait_timeout.map_or(usual.wait_timeout, |wait| wait.unwrap_or(Duration::MAX)),
        });
    }

    fn room(&self) -> Room {
        let (stats, max, kept) = (self.pool.stats(), self.max(), self.kept.load(SeqCst));
        let is_untried = max > 0 && stats.opened + stats.failed_connects == 0;
        let open = stats.in_use + stats.idle + stats.checking;
        let usable = if is_untried || stats.last_failure.is_some() { open.min(max) } else { max };
        let is_broker = matches!(*self.protocol.lock(), Some(Protocol::Amqp | Protocol::Mqtt));
        let attempts =
            (usable as u32).saturating_sub(kept).saturating_mul(if is_broker { UNCONFIRMED } else { 1 });
        Room { attempts, kept, failure: stats.last_failure, is_untried }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.pool.stats().in_use >= self.max()
    }

    pub(crate) fn max(&self) -> usize {
        self.pool.settings().max
    }

    /// Gives up as soon as a connect fails, so that nobody holds a gate while a server is down.
    pub(crate) async fn lease(&self) -> Result<Lease, Fault> {
        let mut connects = self.pool.watch_connects();
        let failure = async {
            while connects.changed().await.is_ok() && !*connects.borrow_and_update() {}
            self.news.tell();
            self.pool.stats().last_failure.unwrap_or_else(|| "a connect failed".into())
        };
        tokio::select! {
            biased;
            lease = self.pool.get() => lease.map_err(|error| Fault::Unsent(error.to_string())),
            failure = failure => Err(Fault::Unsent(failure)),
        }
    }

    /// Takes one connection out of the room for runs, until the result is dropped.
    pub(crate) fn keep_one(&self) -> impl Sized + Send {
        struct Kept<'a>(&'a NodePool);

        impl Drop for Kept<'_> {
            fn drop(&mut self) {
                self.0.kept.fetch_sub(1, SeqCst);
                self.0.news.tell();
            }
        }

        self.kept.fetch_add(1, SeqCst);
        self.news.tell();
        Kept(self)
    }
}
