//! Taking the domain's lock, even from a node that froze while holding it.

use std::time::{Duration, Instant};

use futures_util::future::try_join;
use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error};

use super::session::{Params, Rows, Session, send};
use crate::StoreError;
use crate::sql::Result;

/// None of the server's timeouts covers a client that stops in the middle of a message.
const FROZEN_AFTER: Duration = Duration::from_secs(4);
const GIVE_UP_AFTER: Duration = Duration::from_secs(12);

/// The holder, if the server is waiting for it. One that is working or committing is left alone.
const IDLE_HOLDER: &str = "FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = 1416193125 AND objid = $1::oid AND objsubid = 2
    AND datname = current_database() AND wait_event_type = 'Client'";

async fn ask(client: &Client, sql: &str, params: &Params<'_>) -> std::result::Result<Rows, Error> {
    // Explicitly, since a stricter default would take its snapshot before the lock.
    let begin = client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED");
    Ok(try_join(begin, send(client, sql, params)).await?.1)
}

/// A `take` that the server works on while the node does something else.
pub(super) struct Ahead(JoinHandle<std::result::Result<Rows, Error>>);

impl Ahead {
    /// Only while the session is waiting for something, since nothing else would send it.
    pub(super) fn send(session: &Session, sql: String, params: Params<'static>) -> Self {
        let client = session.client.clone();
        Self(tokio::spawn(async move { ask(&client, &sql, &params).await }))
    }

    /// Absent if another node has the lock. The transaction has then ended.
    pub(super) fn taken(self, session: &Session) -> Result<Option<Rows>> {
        match session.wait(async { self.0.await.expect("it neither panics nor is aborted") }) {
            Err(StoreError::Postgres(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                session.execute("ROLLBACK").map(|()| None)
            }
            rows => rows.map(Some),
        }
    }
}

/// Begins a transaction that has the lock.
pub(super) fn begin(session: &Session) -> Result<()> {
    take(session, "SELECT tidegate.lock($1)", &Params::new(session.domain)).map(drop)
}

/// Begins a transaction with `sql`, which takes the lock, and gives its rows.
pub(super) fn take(session: &Session, sql: &str, params: &Params) -> Result<Rows> {
    let (began, mut suspect) = (Instant::now(), None::<(String, Instant)>);
    loop {
        match session.wait(ask(&session.client, sql, params)) {
            Ok(rows) => return Ok(rows),
            Err(StoreError::Postgres(error))
                if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) && began.elapsed() < GIVE_UP_AFTER => {
            }
            Err(error) => return Err(error),
        }
        session.execute("ROLLBACK")?;
        let domain = || Params::new(session.domain);
        let holder = session.query(&format!("SELECT virtualtransaction {IDLE_HOLDER}"), &domain())?.pop();
        suspect = holder.map(|row| row.get::<_, String>(0)).map(|holder| match suspect {
            Some((same, since)) if same == holder => (holder, since),
            _ => (holder, Instant::now()),
        });
        if let Some((holder, _)) = suspect.as_ref().filter(|(_, since)| since.elapsed() >= FROZEN_AFTER) {
            let sql =
                format!("SELECT pg_terminate_backend(pid) {IDLE_HOLDER} AND virtualtransaction = ANY ($2)");
            session.query(&sql, &domain().texts([holder], String::as_str))?;
        }
    }
}
