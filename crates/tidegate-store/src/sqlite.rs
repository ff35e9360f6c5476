//! The embedded back end: one file, one writer, and readers beside it.

mod columns;
mod load;
mod migrate;
mod read;
mod sweep;
mod write;

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use read::SqliteReader;
use rusqlite::{Connection, TransactionBehavior};
use tidegate_core::{Head, State};

use crate::{Batch, Fetched, Material, Needs, Store, StoreError, Sweep};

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
    pub fn open(path: &Path) -> Result<(Self, SqliteReader), StoreError> {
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
        Ok((store, SqliteReader::new(real)))
    }

    /// A store that ends with the process, for simulations.
    pub fn in_memory() -> Result<Self, StoreError> {
        Self::new(Connection::open_in_memory()?, Path::new(":memory:"), None)
    }

    fn new(mut connection: Connection, path: &Path, lock: Option<File>) -> Result<Self, StoreError> {
        // Before the settings, which would change a file that is not ours.
        let format = migrate::format(&connection, path)?;
        connection.execute_batch(SETTINGS)?;
        connection.set_prepared_statement_cache_capacity(64);
        migrate::upgrade(&mut connection, format, migrate::MIGRATIONS)?;
        let identity = connection.query_one("SELECT identity FROM head", [], |row| row.get(0))?;
        Ok(Self { connection, identity, _lock: lock })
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

impl Store for Sqlite {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn load(&mut self, new: &mut dyn FnMut(Option<Head>) -> State) -> Result<State, StoreError> {
        load::load(&self.connection, new)
    }

    fn fetch(&mut self, needs: &Needs) -> Result<Fetched, StoreError> {
        if needs.identities.is_empty() && needs.finished.is_empty() {
            return Ok(Fetched::default());
        }
        let snapshot = self.connection.transaction()?;
        load::fetch(&snapshot, needs)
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

    fn sweep(&mut self, sweep: Sweep) -> Result<bool, StoreError> {
        self.transact(|connection| Ok(sweep::sweep(connection, sweep)?))
    }
}
