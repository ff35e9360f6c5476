//! Reading the sources that the core has given this node.

mod body;
mod broker;
mod directory;
mod polling;
mod query;
mod reader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reader::Reader;
use tidegate_defs::{Name, Source};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::Handle;
use crate::connections::NodePool;
use crate::engine::Published;

/// For a reader to acknowledge what it has committed, and to say goodbye.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

struct Running {
    source: Arc<Source>,
    pool: Option<Arc<NodePool>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

fn pool_of(source: &Source, published: &Published) -> Option<Arc<NodePool>> {
    published.connections.get(source.connection.as_ref()?).ok()
}

impl Running {
    fn start(source: &Arc<Source>, handle: &Handle) -> Self {
        let (pool, stop) = (pool_of(source, handle.published()), CancellationToken::new());
        let task =
            tokio::spawn(Reader::new(source.clone(), pool.clone(), handle.clone(), stop.clone()).run());
        Self { source: source.clone(), pool, stop, task }
    }

    fn is_for(&self, source: &Source, published: &Published) -> bool {
        self.source.is_like(source)
            && self.pool.as_ref().map(Arc::as_ptr) == pool_of(source, published).as_ref().map(Arc::as_ptr)
    }

    async fn stop(mut self, published: &Published) {
        self.stop.cancel();
        if tokio::time::timeout(TIME_TO_STOP, &mut self.task).await.is_err() {
            self.task.abort();
        }
        published.health.lock().remove(&self.source.name);
    }
}

/// Keeps a reader going for each source in `wanted`, until that is `None`.
pub(crate) async fn supervise(handle: Handle, mut wanted: watch::Receiver<Option<Vec<Arc<Source>>>>) {
    let (mut running, published) = (BTreeMap::<Name, Running>::new(), handle.published());
    loop {
        let latest = wanted.borrow_and_update().clone();
        let sources: BTreeMap<&Name, _> =
            latest.iter().flatten().map(|source| (&source.name, source)).collect();
        let stale = running.extract_if(.., |name, each| {
            sources.get(name).is_none_or(|source| !each.is_for(source, published))
        });
        join_all(stale.map(|(_, each)| each.stop(published)).collect::<Vec<_>>()).await;
        for (name, source) in sources {
            running.entry(name.clone()).or_insert_with(|| Running::start(source, &handle));
        }
        if latest.is_none() || wanted.changed().await.is_err() {
            return;
        }
    }
}
