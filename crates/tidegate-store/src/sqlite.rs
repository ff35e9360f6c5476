//! The embedded back end: one file, one writer, and readers beside it.

mod fold;
mod migrate;
mod query;
mod write;

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tidegate_core::{Head, State};
use tidegate_defs::Time;

use crate::fold::Folded;
use crate::sql::{Snapshot, Value};
use crate::{Batch, Fetched, Material, Needs, News, Reader, Store, StoreError, Sweep, events, load};

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = OFF;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8192;
    PRAGMA wal_autocheckpoint = 2048;
    PRAGMA journal_size_limit = 67108864;
";

pub struct Sqlite {
    connection: Connection,
    identity: String,
    /// Memory is an index of the store only while nobody else writes it. Dropped after the connection.
    _lock: Option<File>,
}

impl Sqlite {
    /// Opens or creates the store, and brings its format up to date.
    pub fn open(path: &Path) -> Result<(Self, Reader), StoreError> {
        let failed =
            |error: Box<dyn std::error::Error + Send + Sync>| StoreError::Open { path: path.into(), error };
        // Inputs are often private. SQLite gives its other files the mode of this one.
        let private = |path: &Path| OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        if !path.exists() {
            private(path).map_err(|error| failed(error.into()))?;
        }
        let real: PathBuf = path.canonicalize().map_err(|error| failed(error.into()))?;
        let lock = private(&real.with_added_extension("lock")).map_err(|error| failed(error.into()))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(path.into()),
            TryLockError::Error(error) => failed(error.into()),
        })?;
        let opened = Connection::open(&real)
            .map_err(StoreError::from)
            .and_then(|each| Self::new(each, path, Some(lock)));
        let store = opened.map_err(|error| match error {
            StoreError::Sqlite(error) => failed(error.into()),
            other => other,
        })?;
        Ok((store, Reader(Box::new(query::Readers { path: real, idle: Default::default() }))))
    }

    /// A store that ends with the process, for simulations.
    pub fn in_memory() -> Result<Self, StoreError> {
        Self::new(Connection::open_in_memory()?, Path::new(":memory:"), None)
    }

    fn new(mut connection: Connection, path: &Path, lock: Option<File>) -> Result<Self, StoreError> {
        // Before the settings, which would change a file that is not ours.
        let format = migrate::format(&connection, path)?;
        if connection.is_readonly(rusqlite::MAIN_DB)? {
            return Err(StoreError::Open { path: path.into(), error: "it is read-only".into() });
        }
        connection.execute_batch(SETTINGS)?;
        connection.set_prepared_statement_cache_capacity(64);
        migrate::upgrade(&mut connection, format, migrate::MIGRATIONS)?;
        let identity = connection.query_one("SELECT identity FROM head", [], |row| row.get(0))?;
        Ok(Self { connection, identity, _lock: lock })
    }

    pub(crate) fn sink(&self) -> Result<Transaction<'_>, StoreError> {
        Ok(self.connection.unchecked_transaction()?)
    }

    fn transact<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
}

fn fold(connection: &Connection, now: Time) -> Result<(), StoreError> {
    let folded = Folded::read(connection, now, |blocks| Ok(fold::blocks(connection, blocks)?))?;
    folded.iter().try_for_each(|folded| Ok(fold::fold(connection, folded, now)?))
}

impl Store for Sqlite {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn load(&mut self, new: &mut dyn FnMut(Option<Head>, Time) -> State) -> Result<State, StoreError> {
        let mut state = new(load::head(&self.connection)?, Time::now());
        load::fill(&self.connection, &mut state).map(|()| state)
    }

    /// With one writer there is no lock to take, and no news.
    fn begin(&mut self, needs: &Needs) -> Result<(News, Option<Fetched>), StoreError> {
        let is_much = !needs.identities.is_empty() || !needs.openings.is_empty();
        let _one_read = is_much.then(|| self.connection.unchecked_transaction()).transpose()?;
        let (snapshot, mut found): (&dyn Snapshot, _) = (&self.connection, Vec::new());
        for (job, key) in &needs.identities {
            let values = [job, key].map(|text| Value::Text(Some(text)));
            let run =
                snapshot.all("SELECT run FROM idempotency WHERE job = $1 AND key = $2", &values, |row| {
                    row.id(0)
                })?;
            found.extend(run.first().map(|run| ((job.clone(), key.clone()), *run)));
        }
        Ok((News::default(), Some(load::fetch(snapshot, needs, found)?)))
    }

    fn commit(&mut self, batch: &Batch) -> Result<Vec<Material>, StoreError> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        self.transact(|connection| {
            write::write(connection, batch)?;
            batch.materials(|runs| load::materials(connection, runs))
        })
    }

    fn sweep_events(&mut self, before: Time, through: u64) -> Result<bool, StoreError> {
        let Some(bound) = events::sweep_bound(&self.connection, before.0, through)? else { return Ok(false) };
        let deleted =
            self.connection.execute("DELETE FROM events WHERE id < ? AND at <= ?", (bound, before.0))?;
        Ok(deleted == events::EVENTS_AT_ONCE)
    }

    fn fold(&mut self, now: Time) -> Result<(), StoreError> {
        self.transact(|connection| fold(connection, now))
    }

    fn sweep(&mut self, sweep: Sweep) -> Result<bool, StoreError> {
        if sweep.blocks(&self.connection)?.is_empty() {
            return Ok(false);
        }
        self.transact(|connection| {
            fold(connection, sweep.now)?;
            let swept = sweep.read(connection)?;
            Ok(fold::sweep(connection, sweep.state, &swept).map(|()| swept.may_be_more)?)
        })
    }
}
