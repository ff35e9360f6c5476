//! A running node, and its shutdown.

use std::ops::Deref;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::inbox::Shutdown;
use crate::{Builder, Handle, sources};

/// For a goodbye to each server, which one that is down would hold up.
const TIME_TO_CLOSE: std::time::Duration = std::time::Duration::from_secs(2);

/// Owns the store and runs work. It dereferences to a [`Handle`], which can be cloned and shared.
///
/// Dropping it stops its attempts and closes the store in the background. [`Node::shutdown`] lets
/// them finish instead.
pub struct Node {
    handle: Handle,
    stopped: CancellationToken,
    /// Ends once the sources' readers have.
    readers: TaskTracker,
}

impl Node {
    /// `data` is the folder for the store. It is made if it is missing.
    pub fn builder(data: impl Into<PathBuf>) -> Builder {
        Builder::new(data.into())
    }

    pub(crate) fn new(handle: Handle, stopped: CancellationToken) -> Self {
        let readers = TaskTracker::new();
        readers.spawn(sources::supervise(handle.clone(), handle.published().reading.subscribe()));
        readers.close();
        tokio::spawn(stopped.clone().run_until_cancelled_owned(handle.clone().watch_for_faults()));
        Self { handle, stopped, readers }
    }

    /// One to clone and share. It doesn't keep the node running.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Starts nothing more, and waits for the attempts that are running. Requests are still served.
    pub async fn drain(&self) {
        self.wind_down(Shutdown::Drain).await;
    }

    /// As `drain`, but tells the attempts to stop. Those of jobs that allow several are queued
    /// again, and don't count.
    pub async fn interrupt(&self) {
        self.wind_down(Shutdown::Interrupt).await;
    }

    /// Drains, and closes the store.
    pub async fn shutdown(self) {
        self.drain().await;
        let published = self.handle.published();
        let goodbyes = futures_util::future::join(published.connections.close(), published.tracer.flush());
        let _ = tokio::time::timeout(TIME_TO_CLOSE, goodbyes).await;
        let stopped = self.stopped.clone();
        drop(self);
        stopped.cancelled().await;
    }

    /// Waits for the node to stop by itself, which only a bug makes it do.
    pub async fn crashed(&self) {
        self.stopped.cancelled().await;
    }

    async fn wind_down(&self, stage: Shutdown) {
        self.stopped.run_until_cancelled(self.handle.begin_shutdown(stage).cancelled()).await;
        self.handle.published().reading.send_replace(None);
        self.readers.wait().await;
    }
}

impl Deref for Node {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.handle.begin_shutdown(Shutdown::Close);
    }
}
