//! PostgreSQL. No statement's name outlasts its transaction, so a pooler can stand in between.

mod address;
mod values;

use std::collections::HashSet;
use std::time::Duration;

pub use address::{Address, cause};
use async_trait::async_trait;
use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};
use secrecy::ExposeSecret;
use tidegate_defs::Param;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;
use values::{Pending, bound};

use crate::{Database, Endpoint, Fault, Link, Result, Rows, blocking};

/// A cancel that comes before its statement has begun does nothing.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(250);
const PIPELINED: usize = 256;
/// Behind a pooler, the encoding is a setting like any other.
const RESET: &str = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; SET client_encoding = 'UTF8'; \
    DISCARD TEMP; SELECT pg_advisory_unlock_all()";

pub(crate) struct Postgres {
    client: Client,
    tls: MakeRustlsConnect,
    driver: AbortOnDropHandle<Result<(), Error>>,
    described: HashSet<String>,
    is_in_transaction: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.as_db_error() {
            Some(said) => Self::of_sql(said.code().code(), cause(&error)),
            None => Self::Broken(cause(&error)),
        }
    }
}

impl Postgres {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let Endpoint { url, password, tls, .. } = endpoint;
        let otherwise = move |name: &str| {
            let path = match name {
                "sslmode" => {
                    return tls.is_on.map(|is_on| if is_on { "verify-full" } else { "disable" }.into());
                }
                "sslrootcert" => tls.ca.as_ref()?,
                "sslcert" => &tls.identity.as_ref()?.0,
                "sslkey" => &tls.identity.as_ref()?.1,
                _ => return None,
            };
            Some(path.to_string_lossy().into())
        };
        let Address { mut config, tls } =
            blocking(move || Address::parse(url.expose_secret(), otherwise)).await?;
        if let Some(password) = password {
            config.password(password.expose_secret());
        }
        let (client, connection) = config.connect(tls.clone()).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(connection));
        Ok(Self { client, tls, driver, described: HashSet::new(), is_in_transaction: false })
    }

    /// The driver looks up a column's type when it first meets it. If rows are coming by then, the
    /// answer waits behind them for ever.
    async fn describe(&mut self, statement: &str, params: &[Param]) -> Result<(), Error> {
        if self.described.contains(statement) {
            return Ok(());
        }
        // Behind a pooler, a name lasts only for its transaction.
        let around = |step| self.client.batch_execute(if self.is_in_transaction { "" } else { step });
        let types: Vec<_> = params.iter().map(|param| bound(param).1).collect();
        around("BEGIN").await?;
        let described = self.client.prepare_typed(statement, &types).await.map(drop);
        around("ROLLBACK").await?;
        described.map(|()| _ = self.described.insert(statement.into()))
    }

    async fn query(
        &self,
        statement: &str,
        params: &[Param],
        most_bytes: usize,
    ) -> Result<(Rows, Pending), Error> {
        let found = self.client.query_typed_raw(statement, params.iter().map(bound)).await?;
        let (mut found, mut rows, mut pending) = (std::pin::pin!(found), Rows::default(), Pending::default());
        while let Some(row) = found.try_next().await? {
            if rows.count == 0 {
                rows.name_columns(
                    row.columns().iter().map(|column| (column.name().into(), *column.type_() == Type::BYTEA)),
                );
            }
            rows.count += 1;
            if !rows.is_cut {
                rows.keep(pending.cells(&row, rows.cells.len())?, most_bytes);
            }
        }
        rows.count = rows.count.max(found.rows_affected().unwrap_or(0));
        Ok((rows, pending))
    }
}

#[async_trait]
impl Link for Postgres {
    async fn check(&mut self) -> Result<()> {
        Ok(self.client.batch_execute("").await?)
    }

    async fn close(self: Box<Self>) {
        drop(self.client);
        let _ = self.driver.await;
    }

    fn database(&mut self) -> Result<&mut dyn Database> {
        Ok(self)
    }
}

#[async_trait]
impl Database for Postgres {
    async fn begin(&mut self, is_read_only: bool) -> Result<()> {
        self.is_in_transaction = true;
        Ok(self.client.batch_execute(if is_read_only { "BEGIN READ ONLY" } else { "BEGIN" }).await?)
    }

    async fn run(&mut self, statement: &str, params: &[Param], most_bytes: usize) -> Result<Rows> {
        self.describe(statement, params).await?;
        let (mut rows, pending) = match self.query(statement, params, most_bytes).await {
            // An old primary comes back as a replica, and a new connection may find the new one.
            Err(error) if error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                self.driver.abort();
                return Err(error.into());
            }
            Err(error) if error.code() == Some(&SqlState::PROTOCOL_VIOLATION) => {
                return Err(Fault::Invalid(cause(&error)));
            }
            result => result?,
        };
        if let Err(fault) = pending.convert(&self.client, &mut rows).await {
            if self.is_in_transaction {
                return Err(fault);
            }
            // The statement has committed, so it must not seem to have failed.
            (rows.cells, rows.is_cut) = (Vec::new(), true);
        }
        Ok(rows)
    }

    async fn run_each(&mut self, statement: &str, values: &[Param]) -> Result<()> {
        let Some(first) = values.first() else { return Ok(()) };
        let (client, prepared) =
            (&self.client, &self.client.prepare_typed(statement, &[bound(first).1]).await?);
        let run = |at: usize| client.execute_raw(prepared, [bound(&values[at]).0]);
        stream::iter(0..values.len()).map(run).buffered(PIPELINED).try_for_each(async |_| Ok(())).await?;
        Ok(())
    }

    async fn end(&mut self, commits: bool) -> Result<()> {
        let ending = if commits { "COMMIT" } else { "ROLLBACK" };
        let ending = if std::mem::take(&mut self.is_in_transaction) || !commits { ending } else { "" };
        // In one round trip, and apart, so that the commit has an answer of its own.
        let (ended, reset) = join(self.client.batch_execute(ending), self.client.batch_execute(RESET)).await;
        if reset.is_err() {
            self.driver.abort();
        }
        Ok(ended?)
    }

    async fn most_sessions(&mut self) -> Result<Option<u64>> {
        let sql = "SELECT least(current_setting('max_connections')::int, nullif(rolconnlimit, -1), nullif(datconnlimit, -1))
            FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()";
        Ok(self.run(sql, &[], 1000).await?.number())
    }

    async fn abort(&mut self) -> Result<()> {
        // Its answer comes after the statement's.
        let mut answered = std::pin::pin!(self.client.batch_execute("ROLLBACK"));
        loop {
            self.client.cancel_token().cancel_query(self.tls.clone()).await?;
            match tokio::time::timeout(CANCEL_AGAIN_AFTER, &mut answered).await {
                Ok(Err(error)) if error.as_db_error().is_none() => return Err(error.into()),
                Ok(_) => return Ok(()),
                Err(_) => {}
            }
        }
    }
}
