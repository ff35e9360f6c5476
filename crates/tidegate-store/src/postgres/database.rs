//! One domain in a database: joining it, and all that needs no state.

use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_connect::postgres::Address;
use tidegate_core::{RunState, Submission};
use tidegate_defs::Name;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::types::Type;

use super::session::{InDomain, Params, Session};
use super::{migrate, random_id};
use crate::sql::{Result, Snapshot, Source, Value};
use crate::{Health, PostgresHealth, Reader, StoreError};

/// A queue's tables change size faster than their statistics, so only index plans are allowed.
pub(super) const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";

pub struct Database {
    pub(super) address: Address,
    pub(super) domain: i32,
    pub(super) identity: Name,
    pub(super) name: Name,
    idle: Mutex<Vec<Session>>,
}

#[derive(Debug, Clone)]
pub struct DomainRow {
    pub name: Name,
    /// With a heartbeat in the last ten seconds.
    pub nodes: u64,
    /// With the failed runs that block a line.
    pub unfinished: u64,
    pub succeeded: u64,
    pub failed: u64,
}

impl Database {
    /// Makes the schema and the domain if they are missing.
    pub fn join(url: &str, name: &str) -> Result<Arc<Self>> {
        let address = address(url)?;
        let session = Session::open(&address, 0, String::new())?;
        migrate::upgrade(&session)?;
        let (snapshot, values): (&dyn Snapshot, _) = (&session, [Value::Text(Some(name))]);
        let find = || {
            snapshot.all(
                "SELECT id::bigint, identity FROM tidegate.domains WHERE name = $1",
                &values,
                |row| Ok((row.number(0)?, row.name(1)?)),
            )
        };
        if find()?.is_empty() {
            let sql = format!(
                "WITH new AS (INSERT INTO tidegate.domains (name, identity) VALUES ($1, '{:016x}') ON CONFLICT DO NOTHING RETURNING id)
                INSERT INTO tidegate.journal SELECT id, 0, 0, 0, 0, {}, tidegate.timeline(), '' FROM new",
                random_id(),
                random_id(),
            );
            session.execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            snapshot.all(&sql, &values, |_| Ok(()))?;
            session.execute("COMMIT")?;
        }
        let (domain, identity) = find()?.pop().ok_or_else(|| StoreError::Unreadable("the domain".into()))?;
        Ok(Arc::new(Self { address, domain, identity, name: name.into(), idle: Mutex::default() }))
    }

    /// For a caller that may only use `tidegate.submit`.
    pub fn visit(url: &str, name: &str) -> Result<Self> {
        let mut database = Self {
            address: self::address(url)?,
            domain: 0,
            identity: Name::default(),
            name: name.into(),
            idle: Mutex::default(),
        };
        database.idle = vec![database.connect()?].into();
        Ok(database)
    }

    pub(super) fn connect(&self) -> Result<Session> {
        Session::open(&self.address, self.domain, String::new())
    }

    /// A connection that has been idle may have died, so one that fails to `begin` is replaced.
    fn borrow<T>(&self, begin: &str, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop().filter(|session| session.execute(begin).is_ok());
        let session =
            idle.map_or_else(|| self.connect().and_then(|new| new.execute(begin).map(|()| new)), Ok)?;
        let result = work(&session)?;
        session.execute("COMMIT")?;
        self.idle.lock().push(session);
        Ok(result)
    }

    pub fn reader(self: &Arc<Self>) -> Reader {
        Reader(Box::new(Reading(self.clone(), self.domain)))
    }

    /// For every domain in the database, by name.
    pub fn readers(self: &Arc<Self>) -> Result<Vec<(Name, Reader)>> {
        self.reader().read(|snapshot| {
            snapshot.all("SELECT name, id::bigint FROM tidegate.domains ORDER BY name", &[], |row| {
                Ok((row.name(0)?, Reader(Box::new(Reading(self.clone(), row.number(1)?)))))
            })
        })
    }

    /// Leaves runs for the domain's nodes to take, all or none.
    pub fn post(&self, runs: &[Submission]) -> Result<()> {
        let params = (Params::default().with(self.name.as_str(), Type::TEXT))
            .texts(runs, |run| run.job.as_str())
            .texts(runs, |run| run.input.as_str())
            .texts(runs, |run| run.key.as_deref())
            .integers(runs, |run| run.priority.map(i64::from))
            .texts(runs, |run| run.at.map(|at| at.to_string()))
            .texts(runs, |run| run.idempotency_key.as_deref())
            .texts(runs, |run| run.traceparent.as_ref().map(ToString::to_string));
        let sql =
            "SELECT count(tidegate.submit(job, input, key, priority::integer, at::timestamptz, identity, $1, trace))
            FROM unnest($2, $3, $4, $5, $6, $7, $8) w (job, input, key, priority, at, identity, trace)";
        self.borrow("BEGIN; SET LOCAL synchronous_commit = on", |session| {
            session.query(sql, &params).map(drop)
        })
    }

    /// Every domain in the database.
    pub fn domains(self: &Arc<Self>) -> Result<Vec<DomainRow>> {
        let sql = "SELECT count(*) FROM @nodes WHERE seen_at > tidegate.micros(now() - interval '10s')";
        let read = |(name, reader): (Name, Reader)| {
            let (nodes, unfinished) = reader.read(|snapshot| {
                Ok((snapshot.all(sql, &[], |row| row.number(0))?[0], crate::blocks::count_open(snapshot)?))
            })?;
            let totals = reader.totals(None)?;
            let total = |state| totals.iter().filter(|each| each.state == state).map(|each| each.count).sum();
            Ok(DomainRow {
                name,
                nodes,
                unfinished,
                succeeded: total(RunState::Succeeded),
                failed: total(RunState::Failed),
            })
        };
        self.readers()?.into_iter().map(read).collect()
    }
}

struct Reading(Arc<Database>, i32);

impl Source for Reading {
    fn with_snapshot(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<()>) -> Result<()> {
        self.0.borrow(BEGIN_READING, |session| work(&InDomain(session, self.1)))
    }

    fn health(&self) -> Result<Health> {
        // An ordinary role is shown that a standby is there, but not how it replicates.
        let sql = "SELECT current_setting('server_version'), current_setting('fsync'), current_setting('autovacuum'),
            (SELECT count(*) FROM pg_stat_replication), current_setting('synchronous_standby_names'),
            (SELECT sum(numbackends)::bigint FROM pg_stat_database), current_setting('max_connections')::bigint,
            (SELECT coalesce(extract(epoch FROM now() - min(xact_start)), 0)::bigint FROM pg_stat_activity WHERE backend_type = 'client backend')";
        let read = |row: &dyn crate::sql::Row| {
            Ok(Health::Postgres(PostgresHealth {
                version: row.name(0)?.into(),
                has_fsync: row.name(1)? == "on",
                has_autovacuum: row.name(2)? == "on",
                standbys: row.number(3)?,
                is_synchronous: !row.name(4)?.is_empty(),
                connections: row.number(5)?,
                max_connections: row.number(6)?,
                oldest_transaction: std::time::Duration::from_secs(row.number(7).unwrap_or(0)),
            }))
        };
        self.0.borrow("BEGIN READ ONLY", |session| {
            Ok((session as &dyn Snapshot).all(sql, &[], read)?.remove(0))
        })
    }
}

fn address(url: &str) -> Result<Address> {
    let from_environment = |name: &str| std::env::var(format!("PG{}", name.to_uppercase())).ok();
    let mut address =
        Address::parse(url, from_environment).map_err(|fault| StoreError::Setup(fault.to_string()))?;
    // An old primary can come back as a replica.
    address.config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(address)
}
