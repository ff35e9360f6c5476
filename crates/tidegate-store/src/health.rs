//! What a database says of itself, for `doctor`.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, Clone)]
pub enum Health {
    Sqlite { path: PathBuf },
    Postgres(PostgresHealth),
}

#[derive(Debug, Clone, Default)]
pub struct PostgresHealth {
    pub version: String,
    pub has_fsync: bool,
    pub has_autovacuum: bool,
    pub standbys: u64,
    /// `synchronous_standby_names` is set.
    pub is_synchronous: bool,
    pub connections: u64,
    pub max_connections: u64,
    pub oldest_transaction: Duration,
}
