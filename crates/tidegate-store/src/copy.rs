//! A whole domain, from one store to another. Both back ends have the same tables.

use std::path::Path;

use tidegate_core::{Head, Record};

use crate::batch::encode_record;
use crate::sql::{Result, Row, Snapshot, Value};
use crate::{Reader, Sqlite, load};

/// A column is an integer unless its name ends in `:text` or `:bytes`.
const TABLES: [(&str, &str); 13] = [
    ("records", "kind:text name:text body:text"),
    (
        "runs",
        "id job:text key:text priority cost position expires_at not_before submitted_at scheduled_at \
        submitter:text idempotency_key:text trace:text input:text",
    ),
    ("starts", "turn body:bytes"),
    ("blocks", "block open body:bytes"),
    ("events", "id at type:text subject:text body:text"),
    (
        "attempts",
        "run number started_at ended_at node:text worker:text outcome:text message:text output:text",
    ),
    ("endings", "state:text block jobs oldest"),
    ("totals", "job:text state:text count"),
    ("tallies", "turn first_run last_run body:bytes changes:bytes"),
    (
        "rollups",
        "grain at job:text submitter:text assignment:text state:text runs tried waited_ms longest_wait_ms ran_us \
        longest_run_us last_at",
    ),
    ("key_filters", "segment bits:bytes"),
    ("idempotency", "job:text key:text run"),
    ("logs", "run attempt start bytes:bytes"),
];

/// An empty domain that is being filled, in one transaction.
pub(crate) trait Sink {
    fn insert(&mut self, table: &str, columns: &str, values: &[Value]) -> Result<()>;

    /// After a table's last row.
    fn flush(&mut self) -> Result<()>;

    fn commit(&mut self, head: Head, identity: &str) -> Result<()>;
}

impl Reader {
    /// Writes the domain as it is now to a new SQLite file, which a node can serve.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let (store, _) = Sqlite::open(path)?;
        self.read(|snapshot| {
            let (mut sink, mark) = (store.sink()?, Record::Backup);
            let (name, body) = (mark.id().name(), encode_record(&mark));
            let row = [mark.id().kind(), &name, &body].map(|text| Value::Text(Some(text)));
            let sql = "SELECT 1 FROM @records WHERE kind = $1";
            if snapshot.all(sql, &row[..1], |_| Ok(()))?.is_empty() {
                sink.insert("records", "kind, name, body", &row)?;
                sink.flush()?;
            }
            copy(snapshot, &mut sink)
        })
    }
}

pub(crate) fn copy(from: &dyn Snapshot, to: &mut dyn Sink) -> Result<()> {
    for (table, columns) in TABLES {
        let (names, kinds): (Vec<&str>, Vec<&str>) =
            columns.split(' ').map(|each| each.split_once(':').unwrap_or((each, ""))).unzip();
        let names = names.join(", ");
        let sql = match table {
            // PostgreSQL keeps a row for each change, and SQLite one for each sum.
            "totals" => {
                "SELECT job, state, CAST(sum(count) AS bigint) FROM @totals GROUP BY job, state".into()
            }
            _ => format!("SELECT {names} FROM @{table}"),
        };
        from.each(&sql, &[], &mut |row| to.insert(table, &names, &values(row, &kinds)?))?;
        to.flush()?;
    }
    let identity = from.all("SELECT identity FROM @head", &[], |row| row.name(0))?.concat();
    to.commit(load::head(from)?.unwrap_or_default(), &identity)
}

fn values<'a>(row: &'a dyn Row, kinds: &[&str]) -> Result<Vec<Value<'a>>> {
    let value = |(index, kind): (usize, &&str)| match *kind {
        "text" => row.text(index).map(Value::Text),
        "bytes" => row.bytes(index).map(Value::Bytes),
        _ => row.integer(index).map(Value::Integer),
    };
    kinds.iter().enumerate().map(value).collect()
}
