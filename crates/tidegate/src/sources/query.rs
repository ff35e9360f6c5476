//! Rows of a query. There is no cursor, since one would skip a row whose transaction commits late.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use tidegate_connect::{Fault, Rows};
use tidegate_defs::{Json, Name, Param};

use super::body;
use super::polling::{MOST_FOUND, Poller};
use super::reader::{End, Reader};

const BATCH: usize = 2000;
const MOST_BYTES: usize = 64 << 20;
const LONGEST_STATEMENT: Duration = Duration::from_secs(300);
const TIME_TO_ABORT: Duration = Duration::from_secs(3);

struct Row {
    identity: Name,
    id: Param,
    object: String,
}

pub(super) async fn read(
    reader: &mut Reader,
    poller: &mut Poller,
    statement: &str,
    after: Option<&str>,
) -> Result<Infallible, End> {
    poller.load(reader).await?;
    let mut marker = Marker { query: statement, after, ..Marker::default() };
    loop {
        let found = look(reader, statement).await?;
        if after.is_none() && (found.is_cut || found.cells.len() > MOST_FOUND) {
            return Err(Fault::Refused(format!(
                "the query gives over {MOST_FOUND} rows or 64 MB; narrow it, or add `after`"
            ))
            .into());
        }
        let (rows, problem) = identify(reader, &found)?;
        // A look that finds nothing is cut short by no LIMIT, so all that a crash left are marked.
        if after.is_some() && found.count == 0 {
            poller.forget(poller.seen().cloned().collect(), reader).await?;
        }
        poller.forget_all_but(rows.iter().map(|row| &row.identity).collect(), reader).await?;
        let (old, new): (Vec<_>, Vec<_>) = rows.iter().partition(|row| poller.has_seen(&row.identity));
        marker.begin_look();
        marker.mark(reader, poller, &old).await?;
        let mut count = 0;
        for mut batch in new.chunks(BATCH) {
            let mut arrivals = VecDeque::new();
            for Row { identity, object, .. } in batch {
                arrivals.push_back(match Json::parse(object) {
                    Ok(input) => reader.arrival(input, Some(identity.clone())),
                    Err(error) => {
                        let cause = format!("the row can't be an input: {error}");
                        reader
                            .failure(object.as_bytes(), body::About::new(), Some(identity.clone()), cause)
                            .await?
                    }
                });
            }
            while !arrivals.is_empty() {
                let taken = reader.hand_over(&mut arrivals).await?;
                count += taken.new;
                poller.remember(taken.seen);
                // The rest may wait long for room, and a change to one of these meanwhile would be lost.
                let part;
                (part, batch) = batch.split_at(batch.len() - arrivals.len());
                marker.mark(reader, poller, part).await?;
            }
        }
        match problem.or(marker
            .is_stuck
            .then(|| "rows that were taken came again; `after` must take them out of the query".into()))
        {
            Some(problem) => reader.fail(problem),
            None => reader.is_well(),
        }
        let pause = poller.next_pause(reader, count > 0);
        // Behind a LIMIT, more may be waiting.
        if count == 0 || after.is_none() {
            reader.sleep(pause).await?;
        }
    }
}

/// Read-only, so that a query can't use rows up before their runs are committed.
async fn look(reader: &Reader, statement: &str) -> Result<Rows, End> {
    let mut lease = reader.until_stopped(reader.lease()).await?.expect("a query has a connection");
    let database = lease.database()?;
    let query = async {
        database.begin(true).await?;
        let rows = database.run(statement, &[], MOST_BYTES).await;
        let ended = database.end(false).await;
        Ok((rows, ended))
    };
    match reader.until_stopped(patiently(query)).await {
        Ok((rows, ended)) => {
            if ended.is_ok() {
                lease.release();
            }
            Ok(rows?)
        }
        Err(end) => {
            let _ = tokio::time::timeout(TIME_TO_ABORT, database.abort()).await;
            Err(end)
        }
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Err(Fault::Broken("the database gave no answer within 5 minutes".into()));
    tokio::time::timeout(LONGEST_STATEMENT, work).await.unwrap_or_else(late)
}

/// A result with no rows may name no columns.
fn id_column(reader: &Reader, found: &Rows) -> Result<usize, Fault> {
    let name = reader.source.id.as_deref().unwrap_or_default();
    let column = found.columns.iter().position(|column| column.eq_ignore_ascii_case(name));
    column.or(found.cells.is_empty().then_some(0)).ok_or_else(|| {
        Fault::Refused(format!(
            "the query gives no column {name:?}; set `id` to one of {}",
            found.columns.join(", ")
        ))
    })
}

/// Rows that can't be told apart are left where they are, since `after` would mark them all.
fn identify(reader: &Reader, found: &Rows) -> Result<(Vec<Row>, Option<String>), Fault> {
    let (name, column) = (reader.source.id.as_deref().unwrap_or_default(), id_column(reader, found)?);
    let mut counts = HashMap::<&str, u32>::new();
    found.cells.iter().for_each(|row| *counts.entry(&row[column]).or_default() += 1);
    let ids = found.cells.iter().map(|row| row[column].as_str());
    let row = |(id, object): (&str, String)| Row {
        identity: body::identity(&reader.source, id),
        id: found.param(column, id),
        object,
    };
    let rows: Vec<Row> =
        ids.zip(found.objects()).filter(|(id, _)| *id != "null" && counts[id] == 1).map(row).collect();
    let left = found.cells.len() - rows.len();
    Ok((
        rows,
        (left > 0).then(|| format!("{left} rows are not taken, since their {name:?} is NULL or not unique")),
    ))
}

/// Runs `after`, and forgets the rows that it took out of the query, so that one that comes with the same
/// id a moment later is new.
#[derive(Default)]
struct Marker<'a> {
    query: &'a str,
    after: Option<&'a str>,
    /// In this look, the query has run again to see what `after` does. To run it for each part would make
    /// a long backlog quadratic.
    has_checked: bool,
    /// In this look, `after` has left a row in the query.
    is_stuck: bool,
    /// Forgotten in this look with no check.
    trusted: HashSet<Name>,
    /// Those of the last look. If they come again they are checked, so that none repeats for ever.
    doubted: HashSet<Name>,
}

impl Marker<'_> {
    fn begin_look(&mut self) {
        (self.has_checked, self.is_stuck) = (false, false);
        self.doubted = std::mem::take(&mut self.trusted);
    }

    async fn mark(&mut self, reader: &Reader, poller: &mut Poller, rows: &[&Row]) -> Result<(), Fault> {
        let Some(statement) = self.after.filter(|_| !rows.is_empty()) else { return Ok(()) };
        let checks =
            !self.has_checked || self.is_stuck || rows.iter().any(|row| self.doubted.contains(&row.identity));
        let mut lease = reader.lease().await?.expect("a query has a connection");
        let (database, ids) = (lease.database()?, rows.iter().map(|row| row.id.clone()).collect::<Vec<_>>());
        let marked = patiently(async {
            database.begin(false).await?;
            database.run_each(statement, &ids).await?;
            // While they are locked, nobody else can have put them back.
            let left = if checks { Some(database.run(self.query, &[], MOST_BYTES).await?) } else { None };
            database.end(true).await.map(|()| left)
        });
        let left = marked.await.map_err(|fault| fault.during("`after` failed"))?;
        lease.release();
        let mut gone: Vec<Name> = rows.iter().map(|row| row.identity.clone()).collect();
        if let Some(left) = left {
            let column = id_column(reader, &left)?;
            let left: HashSet<Name> =
                left.cells.iter().map(|row| body::identity(&reader.source, &row[column])).collect();
            gone.retain(|id| !left.contains(id));
            (self.has_checked, self.is_stuck) = (true, self.is_stuck || gone.len() < rows.len());
        } else {
            self.trusted.extend(gone.iter().cloned());
        }
        poller.forget(gone, reader).await
    }
}
