//! Queries for the API, on connections that never wait for a turn. They block.

use hashbrown::HashMap;
use tidegate_core::RunId;
use tidegate_defs::{Json, Time};

use crate::blocks::standings;
use crate::sql::{Result, Row, Snapshot, Source, ranges};
use crate::standing::Standing;
use crate::{AttemptRow, Health, LogChunk, RunRow, attempts};

const COLUMNS: &str = "id, job, key, priority, cost, submitter, idempotency_key, submitted_at, scheduled_at";

pub struct Reader(pub(crate) Box<dyn Source>);

impl Reader {
    /// Runs `query` on one snapshot, so that a run that finishes meanwhile is seen exactly once.
    pub(crate) fn read<T>(&self, mut query: impl FnMut(&dyn Snapshot) -> Result<T>) -> Result<T> {
        let mut answer = None;
        self.0.with_snapshot(&mut |snapshot| query(snapshot).map(|found| answer = Some(found)))?;
        Ok(answer.expect("the query ran"))
    }

    pub fn health(&self) -> Result<Health> {
        self.0.health()
    }

    /// A run with its input, and its `latest` attempts that have ended, oldest first.
    pub fn run(&self, run: RunId, latest: u32) -> Result<Option<(RunRow, Json, Vec<AttemptRow>)>> {
        self.read(|snapshot| {
            let Some(standing) = standings(snapshot, &[run])?.remove(&run) else { return Ok(None) };
            let ended =
                attempts::after(snapshot, run, &standing, standing.attempts().saturating_sub(latest))?;
            let read = |row: &dyn Row| Ok((summary(row, &standing, ended.last())?, row.json(9)?));
            let found = snapshot
                .all(&format!("SELECT {COLUMNS}, input FROM @runs WHERE id = $1"), &[run.0.into()], read)?
                .pop();
            Ok(found.map(|(row, input)| (row, input.unwrap_or_default(), ended)))
        })
    }

    /// Those of the runs that exist, in the order given.
    pub fn summaries(&self, runs: &[RunId]) -> Result<Vec<RunRow>> {
        let sql = format!("SELECT {COLUMNS} FROM @runs WHERE id BETWEEN $1 AND $2");
        self.read(|snapshot| {
            let (standings, mut found) = (standings(snapshot, runs)?, HashMap::new());
            let last = attempts::last(snapshot, &standings, false)?;
            snapshot.for_pairs(&sql, &ranges(standings.keys().map(|run| run.0)), &mut |row| {
                let run = row.id(0)?;
                summary(row, &standings[&run], last.get(&run)).map(|row| drop(found.insert(run, row)))
            })?;
            Ok(runs.iter().filter_map(|run| found.remove(run)).collect())
        })
    }

    /// What an attempt has written from byte `from` on.
    pub fn log(&self, run: RunId, attempt: u32, from: u64) -> Result<Vec<LogChunk>> {
        let sql =
            "SELECT start, bytes FROM @logs WHERE run = $1 AND attempt = $2 AND start >= $3 ORDER BY start";
        let chunk = |row: &dyn Row| {
            Ok(LogChunk { run, attempt, offset: row.number(0)?, bytes: row.bytes(1)?.into() })
        };
        self.read(|snapshot| {
            snapshot.all(sql, &[run.0.into(), u64::from(attempt).into(), from.into()], chunk)
        })
    }
}

fn summary(row: &dyn Row, standing: &Standing, last: Option<&AttemptRow>) -> Result<RunRow> {
    Ok(RunRow {
        id: row.id(0)?,
        job: row.name(1)?,
        key: row.name(2)?,
        priority: row.number(3)?,
        cost: row.number(4)?,
        user: row.name(5)?,
        idempotency_key: row.text(6)?.map(Into::into),
        submitted_at: Time(row.number(7)?),
        scheduled_at: Time(row.number(8)?),
        attempts: standing.attempts(),
        message: last.and_then(|attempt| attempt.message.clone()),
        ended: standing.end,
    })
}
