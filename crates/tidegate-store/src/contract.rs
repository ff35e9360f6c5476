//! What a back end must do.

use std::collections::HashMap;

use std::path::PathBuf;
use std::time::Duration;

use tidegate_connect::postgres::cause;
use tidegate_core::{Event, Fact, Finished, Head, Idempotency, Opening, RunId, State, Submission};
use tidegate_defs::{Json, Name, Time};

use crate::{Batch, Sweep};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{} is in use by another Tidegate process; one SQLite store serves one node", .0.display())]
    InUse(PathBuf),
    #[error("{} is not a Tidegate store", .0.display())]
    Foreign(PathBuf),
    #[error("the store has format {found}, and this release reads up to {known}; use a newer Tidegate")]
    Newer { found: u32, known: u32 },
    #[error("can't open {}: {error}", path.display())]
    Open { path: PathBuf, error: Box<dyn std::error::Error + Send + Sync> },
    #[error("the store holds something unreadable: {0}")]
    Unreadable(String),
    #[error("the SQLite store is damaged; go back to a backup, or try `sqlite3 FILE .recover` on a copy")]
    Damaged,
    #[error("SQLite: {0}")]
    Sqlite(rusqlite::Error),
    #[error("PostgreSQL: {}", cause(.0))]
    Postgres(tokio_postgres::Error),
    #[error("PostgreSQL did not answer within {0:?}")]
    Silent(Duration),
    #[error("{0}; the last commit may or may not have landed")]
    InDoubt(Box<StoreError>),
    #[error("{0}")]
    Setup(String),
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Postgres(error)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt) => Self::Damaged,
            _ => Self::Sqlite(error),
        }
    }
}

/// Rows that a turn's inputs refer to.
#[derive(Debug, Default)]
pub struct Needs {
    /// By job and idempotency key.
    pub identities: Vec<(Name, Name)>,
    pub finished: Vec<RunId>,
    /// Runs with steps that have started, in order, with how many attempts each has had.
    pub openings: Vec<(RunId, u32)>,
    pub mail: Vec<i64>,
    /// For event sources.
    pub events_after: Option<u64>,
}

/// A submission that `tidegate.submit` has left in the store.
#[derive(Debug, Clone)]
pub struct Mail {
    pub id: i64,
    pub submission: Submission,
    pub user: Name,
    /// Why it can't be a run, if reading it has shown that already.
    pub fault: Option<String>,
}

/// A turn that another node took.
#[derive(Debug)]
pub struct Entry {
    pub head: Head,
    pub facts: Vec<Fact>,
}

/// What has happened since this node last looked.
#[derive(Debug, Default)]
pub struct News {
    /// The store's clock, if it has one.
    pub wall: Option<Time>,
    pub entries: Vec<Entry>,
    /// There are more entries.
    pub is_behind: bool,
    /// The journal doesn't lead on from the state.
    pub must_reload: bool,
    /// The database may have lost commits, and no node has dealt with that yet.
    pub has_failed_over: bool,
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub idempotency: Idempotency,
    pub finished: HashMap<RunId, Finished>,
    pub openings: Vec<(RunId, Opening)>,
    /// The mail that no other node took first.
    pub mail: hashbrown::HashSet<i64>,
    /// With the id that they follow, and whether they are all that follow it.
    pub events: Option<(u64, Vec<Event>, bool)>,
}

/// What an attempt needs that tickets don't hold.
#[derive(Debug, Clone)]
pub struct Material {
    pub input: Json,
    pub scheduled_at: Time,
    pub trace: Option<Box<tidegate_core::Trace>>,
}

impl Material {
    pub(crate) fn stored(scheduled_at: i64, input: &str, trace: Option<&str>) -> Self {
        let trace = trace.and_then(|text| text.parse().ok()).map(Box::new);
        Self { scheduled_at: Time(scheduled_at), input: Json::from_stored(input), trace }
    }
}

/// The writing side, used by one thread.
pub trait Store: Send {
    /// Random, and made with the store. With a run's id it names the run everywhere.
    fn identity(&self) -> &str;

    /// Fills the state that `new` makes from the head, if a turn was ever taken, and the store's clock.
    fn load(&mut self, new: &mut dyn FnMut(Option<Head>, Time) -> State) -> Result<State, StoreError>;

    /// Begins a turn, which `commit` must end. With nothing fetched it has not begun: the node must
    /// take in the news and try again.
    fn begin(&mut self, needs: &Needs) -> Result<(News, Option<Fetched>), StoreError>;

    /// Writes all of the batch durably, or none. Gives the material of its starts, in order.
    fn commit(&mut self, batch: &Batch) -> Result<Vec<Material>, StoreError>;

    /// Folds in the turns' tallies and changes, which readers must go through until then.
    fn fold(&mut self, now: Time) -> Result<(), StoreError>;

    /// Deletes a bounded amount of history. True if there may be more.
    fn sweep(&mut self, sweep: Sweep) -> Result<bool, StoreError>;

    /// The same for events from before a time, up to an id.
    fn sweep_events(&mut self, before: Time, through: u64) -> Result<bool, StoreError>;

    // The rest matters only where nodes share the store.

    /// Reads the news without the lock.
    fn catch_up(&mut self) -> Result<News, StoreError> {
        Ok(News::default())
    }

    /// The oldest mail, read without the lock.
    fn mail(&mut self) -> Result<Vec<Mail>, StoreError> {
        Ok(Vec::new())
    }

    /// Trims what the nodes no longer need.
    fn tidy(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether it has taken the lock ahead, for a turn that is expected at once.
    fn is_poised(&self) -> bool {
        false
    }

    /// That turn has not come.
    fn relax(&mut self) {}

    /// A node that is alone needs to tell nobody of its turns.
    fn set_has_peers(&mut self, _: bool) {}
}
