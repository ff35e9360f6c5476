//! Shared queries on SQLite, and the connections that serve the API's.

use std::path::PathBuf;

use parking_lot::Mutex;
use rusqlite::types::Assign;
use rusqlite::{CachedStatement, Connection, OpenFlags, ToSql, Transaction, params_from_iter};
use tidegate_core::Head;

use crate::copy::Sink;
use crate::sql::{Result, Row, Snapshot, Source, Value, Visit, unreadable};

impl ToSql for Value<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(place),
            Self::Text(text) => text.to_sql(place),
            Self::Bytes(bytes) => bytes.to_sql(place),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn integer(&self, index: usize) -> Result<Option<i64>> {
        self.get_ref(index)?.as_i64_or_null().map_err(|_| unreadable(index))
    }

    fn text(&self, index: usize) -> Result<Option<&str>> {
        self.get_ref(index)?.as_str_or_null().map_err(|_| unreadable(index))
    }

    fn bytes(&self, index: usize) -> Result<&[u8]> {
        self.get_ref(index)?.as_blob().map_err(|_| unreadable(index))
    }
}

impl Snapshot for Connection {
    fn each(&self, sql: &str, values: &[Value], visit: Visit) -> Result<()> {
        run(&mut prepare(self, sql)?, values, visit)
    }

    fn for_pairs_with(&self, sql: &str, pairs: &[(u64, u64)], values: &[Value], visit: Visit) -> Result<()> {
        let (mut statement, mut all) = (prepare(self, sql)?, [&[Value::Integer(None); 2], values].concat());
        pairs.iter().try_for_each(|&(first, second)| {
            (all[0], all[1]) = (first.into(), second.into());
            run(&mut statement, &all, visit)
        })
    }
}

fn prepare<'a>(connection: &'a Connection, sql: &str) -> Result<CachedStatement<'a>> {
    Ok(connection.prepare_cached(&sql.replace('@', "").replace('$', "?"))?)
}

fn run(statement: &mut CachedStatement, values: &[Value], visit: Visit) -> Result<()> {
    let mut rows = statement.query(params_from_iter(values))?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

pub(super) struct Readers {
    pub(super) path: PathBuf,
    pub(super) idle: Mutex<Vec<Connection>>,
}

impl Source for Readers {
    fn health(&self) -> Result<crate::Health> {
        Ok(crate::Health::Sqlite { path: self.path.clone() })
    }

    fn with_snapshot(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<()>) -> Result<()> {
        let idle = self.idle.lock().pop();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = idle.map_or_else(|| Connection::open_with_flags(&self.path, flags), Ok)?;
        work(&*connection.transaction()?)?;
        self.idle.lock().push(connection);
        Ok(())
    }
}

impl Sink for Transaction<'_> {
    fn insert(&mut self, table: &str, columns: &str, values: &[Value]) -> Result<()> {
        let sql = format!("INSERT INTO {table} ({columns}) VALUES ({})", vec!["?"; values.len()].join(","));
        Ok(self.prepare_cached(&sql)?.execute(params_from_iter(values)).map(drop)?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self, Head { turn, last_run, now }: Head, identity: &str) -> Result<()> {
        let sql = "UPDATE head SET identity = ?, turn = ?, last_run = ?, wall = ?, steady = ?";
        self.execute(sql, (identity, turn, last_run, now.wall.0, now.steady.0))?;
        Ok(self.execute_batch("COMMIT")?)
    }
}
