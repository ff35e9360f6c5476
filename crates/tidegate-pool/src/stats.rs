use std::fmt;
use std::time::Duration;

/// How a pool stands, and what it has done.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Lent out.
    pub in_use: usize,
    /// Open, and free.
    pub idle: usize,
    /// Being opened.
    pub opening: usize,
    /// Being checked.
    pub checking: usize,
    /// Being closed.
    pub closing: usize,
    /// Callers that are waiting.
    pub waiting: usize,
    /// How many times a connection has been lent.
    pub checkouts: u64,
    /// The time that those waited, together.
    pub waited: Duration,
    /// Callers that have waited in vain.
    pub timeouts: u64,
    /// Connections that have been opened.
    pub opened: u64,
    /// Attempts to open one that have failed.
    pub failed_connects: u64,
    /// Connections that have failed a check.
    pub failed_checks: u64,
    /// Why the last attempt to connect failed, until one succeeds.
    pub last_failure: Option<String>,
}

impl Stats {
    /// All that count against `max`.
    pub fn total(&self) -> usize {
        self.in_use + self.idle + self.opening + self.checking + self.closing
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { in_use, idle, opening, checking, closing, waiting, .. } = self;
        write!(
            out,
            "{in_use} in use, {idle} idle, {opening} opening, {checking} being checked, {closing} closing, {waiting} waiting"
        )?;
        self.last_failure.iter().try_for_each(|failure| write!(out, "; the last connect failed: {failure}"))
    }
}

/// Why a caller got no connection.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// None came within `wait_timeout`.
    #[error("pool {pool} gave no connection within {waited:?}: of at most {max}, {stats}")]
    TimedOut {
        /// Its name.
        pool: String,
        /// Its `wait_timeout`.
        waited: Duration,
        /// Its `max`.
        max: usize,
        /// How it stood then.
        stats: Box<Stats>,
    },
    /// The pool with this name has been closed.
    #[error("pool {0} is closed")]
    Closed(String),
}
