//! What a back end must do.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use tidegate_core::{Filter, Finished, Head, IDEMPOTENCY_WINDOW, Idempotency, RunId, RunState, Scan, State};
use tidegate_defs::{Json, Name, Retention, Time};

use crate::{AttemptRow, Batch, LogChunk, RunRow, Total};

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
    #[error("SQLite: {0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// Rows that a turn's inputs refer to.
#[derive(Debug, Default)]
pub struct Needs {
    /// By job and idempotency key.
    pub identities: Vec<(Name, Name)>,
    pub finished: Vec<RunId>,
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub idempotency: Idempotency,
    pub finished: HashMap<RunId, Finished>,
}

/// What an attempt needs that tickets don't hold.
#[derive(Debug, Clone)]
pub struct Material {
    pub input: Json,
    pub scheduled_at: Time,
}

/// History that is past its time.
#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub state: RunState,
    pub ended_before: Time,
    /// How much longer a run with an idempotency key stays, so that a repeat still finds it.
    pub idempotent_extra: Duration,
}

impl Sweep {
    pub fn due(retention: &Retention, now: Time) -> impl Iterator<Item = Self> + use<> {
        let periods = [retention.succeeded, retention.failed, retention.cancelled, retention.expired];
        RunState::FINAL.into_iter().zip(periods).filter_map(move |(state, period)| {
            Some(Self {
                state,
                ended_before: now.minus(period?),
                idempotent_extra: IDEMPOTENCY_WINDOW.saturating_sub(period?),
            })
        })
    }
}

/// The writing side, used by one thread.
pub trait Store: Send {
    /// Random, and made with the store. With a run's id it names the run everywhere.
    fn identity(&self) -> &str;

    /// Fills the state that `new` makes, which is given no head if no turn was ever taken.
    fn load(&mut self, new: &mut dyn FnMut(Option<Head>) -> State) -> Result<State, StoreError>;

    fn fetch(&mut self, needs: &Needs) -> Result<Fetched, StoreError>;

    /// Writes all of the batch durably, or none. Gives the material of its starts, in order.
    fn commit(&mut self, batch: &Batch) -> Result<Vec<Material>, StoreError>;

    /// Deletes a bounded amount of history. True if there may be more.
    fn sweep(&mut self, sweep: Sweep) -> Result<bool, StoreError>;
}

/// The reading side, with connections of its own. Its calls block.
pub trait Reader: Send + Sync {
    /// A run with its input, and its latest `attempts` that have ended, oldest first.
    fn run(&self, run: RunId, attempts: usize)
    -> Result<Option<(RunRow, Json, Vec<AttemptRow>)>, StoreError>;

    /// Those of the runs that exist, in the order given.
    fn summaries(&self, runs: &[RunId]) -> Result<Vec<RunRow>, StoreError>;

    /// One bounded step of a search for finished runs.
    fn scan(
        &self,
        filter: &Filter,
        ids: RangeInclusive<u64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Scan, StoreError>;

    /// Finished runs by job and state.
    fn totals(&self, job: Option<&str>) -> Result<Vec<Total>, StoreError>;

    /// What an attempt has written from byte `from` on.
    fn log(&self, run: RunId, attempt: u32, from: u64) -> Result<Vec<LogChunk>, StoreError>;
}
