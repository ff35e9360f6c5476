//! All that a caller can ask of a node. The HTTP API is a thin layer over this.

mod actions;
mod callbacks;
mod definitions;
mod doctor;
mod events;
mod insight;
mod listing;
mod logs;
mod nodes;
mod policies;
mod reports;
mod routes;
mod runs;
mod scheduling;
mod sources;
mod status;
mod switches;
mod timeline;
mod tokens;
mod work;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use events::EventReader;
pub use logs::LogReader;
pub use routes::Routing;
use tidegate_core::{Now, Refusal, State, Turn, Versioned};
use tidegate_defs::Name;
use tidegate_store::postgres::Database;
use tidegate_store::{Reader, StoreError};
pub use tokens::token_hash;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::engine::Published;
use crate::inbox::{Inbox, Input, Reply, Shutdown, Write};

/// The most runs, results or attempts in one call.
pub const MAX_BATCH: usize = 10_000;
/// Each query has a thread and a connection.
const QUERIES_AT_ONCE: usize = 4;

/// Submits, reads and operates on one node's domain. A [`Node`](crate::Node) derefs to one, and clones are cheap.
#[derive(Clone)]
pub struct Handle {
    shared: Arc<Shared>,
    user: Name,
}

struct Shared {
    inbox: Arc<Inbox>,
    published: Arc<Published>,
    reader: Reader,
    database: Option<Arc<Database>>,
    data: PathBuf,
    queries: Arc<Semaphore>,
    polls_made: AtomicU64,
}

impl Handle {
    pub(crate) fn new(
        inbox: Arc<Inbox>,
        published: Arc<Published>,
        reader: Reader,
        database: Option<Arc<Database>>,
        data: PathBuf,
    ) -> Self {
        let shared = Shared {
            inbox,
            published,
            reader,
            queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            database,
            data,
            polls_made: AtomicU64::new(0),
        };
        Self { shared: Arc::new(shared), user: Name::const_new("library") }
    }

    /// A handle whose submissions and actions are recorded as this user's.
    pub fn as_user(&self, user: impl Into<Name>) -> Self {
        Self { shared: self.shared.clone(), user: user.into() }
    }

    /// Shows a warning with this node in `status`, as well as in the log.
    pub fn warn(&self, warning: String) {
        tracing::warn!(target: "tidegate::node", "{warning}");
        self.shared.published.change_presence(|presence| presence.warnings.push(warning));
    }

    /// Once its cause has gone.
    pub fn withdraw_warning(&self, warning: &str) {
        self.shared.published.change_presence(|presence| presence.warnings.retain(|each| each != warning));
    }

    /// Why the node should get no new traffic, if it shouldn't.
    pub fn unreadiness(&self) -> Option<&'static str> {
        if self.shared.published.is_draining() {
            Some("the node is shutting down")
        } else {
            (self.shared.published.store_is_failing() || self.shared.published.contact.is_cut_off())
                .then_some("the store is failing")
        }
    }

    /// Gives what is cancelled once the node has drained.
    pub(crate) fn begin_shutdown(&self, stage: Shutdown) -> &CancellationToken {
        self.shared.published.change_presence(|presence| presence.draining = true);
        self.shared.inbox.send(Input::Shutdown(stage));
        &self.shared.published.drained
    }

    async fn ask<T>(&self, input: impl FnOnce(Reply<T>) -> Input) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.shared.inbox.send(input(reply));
        answer.await.map_err(|_| Error::Stopped)?
    }

    /// Looks at the state between two turns.
    async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut State, Now) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|reply| {
            Input::Read(Box::new(move |state| drop(reply.send(state.map(|(state, now)| look(state, now))))))
        })
        .await
    }

    /// Takes in what other nodes have committed. A name that is unknown here may have just been
    /// given there.
    async fn catch_up(&self) {
        if self.shared.database.is_some() {
            let _ = self.read(|_, _| ()).await;
        }
    }

    async fn definitions_with<'a>(&self, mut jobs: impl Iterator<Item = &'a Name>) -> Arc<Versioned> {
        let known = self.shared.published.definitions();
        if self.shared.database.is_none() || jobs.all(|job| known.definitions.jobs.contains_key(job)) {
            return known;
        }
        self.catch_up().await;
        self.shared.published.definitions()
    }

    /// Makes a change in a turn, as this handle's user.
    async fn change(
        &self,
        change: impl FnOnce(&mut Turn, &Name) -> Result<bool, Refusal> + Send + 'static,
    ) -> Result<bool, Error> {
        let user = self.user.clone();
        self.ask(|reply| Input::Write(Write::Change(Box::new(move |turn| change(turn, &user)), reply))).await
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Reader) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let (shared, permit) = (self.shared.clone(), self.shared.queries.clone().acquire_owned().await);
        let answer = crate::try_blocking(move || {
            let _permit = permit;
            Ok(query(&shared.reader)?)
        });
        answer.await
    }
}

fn check_count(what: &str, count: usize, most: usize) -> Result<usize, Error> {
    if count > most {
        Err(Error::invalid(format!("{what} is {count}, and the most is {most}")))
    } else {
        Ok(count)
    }
}

/// Names of users and workers are shown in tables and logs.
fn check_label(what: &str, label: &str) -> Result<Name, Error> {
    if label.is_empty() || label.len() > 200 || label.contains(char::is_control) {
        return Err(Error::invalid(format!("{what} must be 1 to 200 bytes, with no control characters")));
    }
    Ok(label.into())
}
