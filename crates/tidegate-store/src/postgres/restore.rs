//! Filling an unused domain from a SQLite store.

use std::path::Path;

use tidegate_core::Head;
use tokio_postgres::types::Type;

use super::session::{Params, Session};
use super::{Database, lock};
use crate::copy::{Sink, copy};
use crate::sql::{Result, Snapshot, Value};
use crate::{Sqlite, StoreError};

impl Database {
    /// Fills the domain, which must be unused, from a SQLite store that no node has open.
    pub fn restore(&self, path: &Path) -> Result<()> {
        path.metadata().map_err(|error| StoreError::Open { path: path.into(), error: error.into() })?;
        let ((_lock, from), session) = (Sqlite::open(path)?, self.connect()?);
        lock::begin(&session)?;
        let sql = "SELECT turn FROM @head WHERE turn > 0 UNION ALL SELECT turn FROM @nodes";
        if !(&session as &dyn Snapshot).all(sql, &[], |_| Ok(()))?.is_empty() {
            return Err(StoreError::Setup(format!(
                "the domain {} has been used already; restore into a new one",
                self.name
            )));
        }
        from.read(|snapshot| {
            copy(snapshot, &mut Filling { session: &session, sql: String::new(), rows: Vec::new(), bytes: 0 })
        })
    }
}

/// Gathers rows into one array for each column.
struct Filling<'a> {
    session: &'a Session,
    sql: String,
    rows: Vec<Column>,
    bytes: usize,
}

enum Column {
    Integers(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
    Bytes(Vec<Vec<u8>>),
}

impl Sink for Filling<'_> {
    fn insert(&mut self, table: &str, columns: &str, values: &[Value]) -> Result<()> {
        if self.rows.is_empty() {
            let arrays: Vec<String> =
                (0..values.len()).map(|index| format!("unnest(${})", index + 2)).collect();
            self.sql =
                format!("INSERT INTO tidegate.{table} (domain, {columns}) SELECT $1, {}", arrays.join(", "));
            self.rows.extend(values.iter().map(|value| match value {
                Value::Integer(_) => Column::Integers(Vec::new()),
                Value::Text(_) => Column::Texts(Vec::new()),
                Value::Bytes(_) => Column::Bytes(Vec::new()),
            }));
        }
        for pair in self.rows.iter_mut().zip(values) {
            self.bytes += 8 + match pair {
                (Column::Integers(all), Value::Integer(number)) => all.push_mut(*number).map_or(0, |_| 8),
                (Column::Texts(all), Value::Text(text)) => {
                    all.push_mut(text.map(Into::into)).as_ref().map_or(0, String::len)
                }
                (Column::Bytes(all), Value::Bytes(bytes)) => all.push_mut(bytes.to_vec()).len(),
                _ => unreachable!("a column keeps its kind"),
            };
        }
        if self.bytes > 4 << 20 { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        let params =
            self.rows.drain(..).fold(Params::new(self.session.domain), |params, column| match column {
                Column::Integers(all) => params.with(all, Type::INT8_ARRAY),
                Column::Texts(all) => params.with(all, Type::TEXT_ARRAY),
                Column::Bytes(all) => params.with(all, Type::BYTEA_ARRAY),
            });
        self.session.query(&self.sql, &params).map(drop)
    }

    fn commit(&mut self, Head { turn, last_run, now }: Head, identity: &str) -> Result<()> {
        let domain = || Params::new(self.session.domain);
        let head = [turn as i64, last_run as i64, now.wall.0, now.steady.0]
            .into_iter()
            .fold(domain(), Params::integer);
        self.session.pipeline(&[
            ("UPDATE tidegate.journal SET turn = $2, last_run = $3, wall = $4, steady = $5 WHERE domain = $1", head),
            ("UPDATE tidegate.domains SET identity = $2 WHERE id = $1", domain().with(identity, Type::TEXT)),
            ("COMMIT", Params::default()),
        ])?;
        Ok(())
    }
}
