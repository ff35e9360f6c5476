//! A running node, and its shutdown.

use std::ops::Deref;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use crate::inbox::Shutdown;
use crate::{Builder, Handle};

/// Owns the store and runs work. It dereferences to a [`Handle`], which can be cloned and shared.
///
/// Dropping it stops its attempts and closes the store in the background. [`Node::shutdown`] lets
/// them finish instead.
pub struct Node {
    handle: Handle,
    stopped: CancellationToken,
}

impl Node {
    /// `data` is the folder for the store. It is made if it is missing.
    pub fn builder(data: impl Into<PathBuf>) -> Builder {
        Builder::new(data.into())
    }

    pub(crate) fn new(handle: Handle, stopped: CancellationToken) -> Self {
        Self { handle, stopped }
    }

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
