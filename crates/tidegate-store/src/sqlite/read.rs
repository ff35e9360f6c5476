//! Queries for the API, on connections that never wait for a turn.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Result, Row};
use tidegate_core::{Filter, RunId, RunState, Scan};
use tidegate_defs::{Json, Time};

use super::columns::Columns;
use crate::batch::{BLOCK, job_bits};
use crate::{AttemptRow, LogChunk, Reader, RunRow, StoreError, Total};

const IDLE_CONNECTIONS: usize = 4;
/// How many blocks of history one step of a search reads.
const BLOCKS_PER_STEP: usize = 256;

pub struct SqliteReader {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl SqliteReader {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }

    /// Runs `query` on one snapshot, so that a run that finishes meanwhile is seen exactly once.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T, StoreError> {
        let idle = self.idle.lock().pop();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = idle.map_or_else(|| Connection::open_with_flags(&self.path, flags), Ok)?;
        let result = query(&*connection.transaction()?)?;
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok(result)
    }
}

impl Reader for SqliteReader {
    fn run(
        &self,
        run: RunId,
        attempts: usize,
    ) -> Result<Option<(RunRow, Json, Vec<AttemptRow>)>, StoreError> {
        self.read(|connection| {
            let Some(row) = summary(connection, run)? else { return Ok(None) };
            let sql =
                "SELECT input FROM live WHERE id = ?1 UNION ALL SELECT input FROM history WHERE id = ?1";
            let input = connection.prepare_cached(sql)?.query_one([run.0], |row| row.json(0))?;
            let mut select = connection.prepare_cached(
                "SELECT number, started_at, ended_at, node, worker, outcome, message, output
                FROM attempts WHERE run = ?1 AND number > ?2
                UNION ALL SELECT attempts, started_at, ended_at, node, worker, outcome, message, output
                FROM history WHERE id = ?1 AND outcome IS NOT NULL ORDER BY 1",
            )?;
            let after = (row.attempts as usize).saturating_sub(attempts);
            let attempts = select.query_map((run.0, after), attempt)?.collect::<Result<_>>()?;
            Ok(Some((row, input.unwrap_or_default(), attempts)))
        })
    }

    fn summaries(&self, runs: &[RunId]) -> Result<Vec<RunRow>, StoreError> {
        self.read(|connection| runs.iter().filter_map(|run| summary(connection, *run).transpose()).collect())
    }

    fn scan(
        &self,
        filter: &Filter,
        ids: RangeInclusive<u64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Scan, StoreError> {
        let (first, last) = (*ids.start().min(&(i64::MAX as u64)), *ids.end().min(&(i64::MAX as u64)));
        let (job, key) = (filter.job.as_deref(), filter.key.as_deref());
        let order = if newest_first { "DESC" } else { "ASC" };
        self.read(|connection| {
            let mut blocks_of = connection.prepare_cached(&format!(
                "SELECT block FROM blocks WHERE state = ?1 AND block BETWEEN ?2 AND ?3 AND jobs & ?5 = ?5
                AND (?4 IS NULL OR (SELECT count FROM totals WHERE job = ?4 AND state = ?1) > 0)
                ORDER BY block {order} LIMIT {BLOCKS_PER_STEP}"
            ))?;
            let mut blocks: Vec<u64> = Vec::new();
            for state in RunState::FINAL.into_iter().filter(|state| filter.admits(*state)) {
                let found = blocks_of.query_map(
                    (<&str>::from(state), first / BLOCK, last / BLOCK, job, job.map_or(0, job_bits)),
                    |row| row.get(0),
                )?;
                blocks.extend(found.collect::<Result<Vec<u64>>>()?);
            }
            blocks.sort_by(|left, right| if newest_first { right.cmp(left) } else { left.cmp(right) });
            blocks.dedup();
            let mut runs_of = connection.prepare_cached(&format!(
                "SELECT id, state FROM history WHERE id BETWEEN ?1 AND ?2
                AND (?3 IS NULL OR job = ?3) AND (?4 IS NULL OR key = ?4) ORDER BY id {order}"
            ))?;
            let mut found = Vec::new();
            for (index, block) in blocks.into_iter().enumerate() {
                let (low, high) = (first.max(block * BLOCK), last.min(block * BLOCK + BLOCK - 1));
                let mut rows = runs_of.query((low, high, job, key))?;
                while let Some(row) = rows.next()? {
                    found.extend(filter.admits(row.parsed(1)?).then_some(row.id(0)?));
                    if found.len() >= limit {
                        return Ok(Scan { stopped_at: found.last().copied(), found });
                    }
                }
                if index + 1 == BLOCKS_PER_STEP {
                    return Ok(Scan {
                        found,
                        stopped_at: Some(RunId(if newest_first { low } else { high })),
                    });
                }
            }
            Ok(Scan { found, stopped_at: None })
        })
    }

    fn totals(&self, job: Option<&str>) -> Result<Vec<Total>, StoreError> {
        let total = |row: &Row| Ok(Total { job: row.name(0)?, state: row.parsed(1)?, count: row.get(2)? });
        self.read(|connection| match job {
            Some(job) => connection
                .prepare_cached("SELECT * FROM totals WHERE job = ?")?
                .query_map([job], total)?
                .collect(),
            None => connection.prepare_cached("SELECT * FROM totals")?.query_map([], total)?.collect(),
        })
    }

    fn log(&self, run: RunId, attempt: u32, from: u64) -> Result<Vec<LogChunk>, StoreError> {
        self.read(|connection| {
            let sql =
                "SELECT start, bytes FROM logs WHERE run = ? AND attempt = ? AND start >= ? ORDER BY start";
            let chunk = |row: &Row| Ok(LogChunk { run, attempt, offset: row.get(0)?, bytes: row.get(1)? });
            connection.prepare_cached(sql)?.query_map((run.0, attempt, from), chunk)?.collect()
        })
    }
}

fn summary(connection: &Connection, run: RunId) -> Result<Option<RunRow>> {
    let Ok(id) = i64::try_from(run.0) else { return Ok(None) };
    let mut select = connection.prepare_cached(
        "SELECT job, key, priority, cost, submitter, idempotency_key, submitted_at, scheduled_at, attempts,
            coalesce(message, (SELECT message FROM attempts WHERE run = ?1 AND number = attempts)), state, ended_at
        FROM history WHERE id = ?1 UNION ALL
        SELECT job, key, priority, cost, submitter, idempotency_key, submitted_at, scheduled_at, attempts,
            (SELECT message FROM attempts WHERE run = ?1 AND number = attempts), NULL, NULL
        FROM live WHERE id = ?1",
    )?;
    let read = |row: &Row| {
        Ok(RunRow {
            id: run,
            job: row.name(0)?,
            key: row.name(1)?,
            priority: row.get(2)?,
            cost: row.get(3)?,
            user: row.name(4)?,
            idempotency_key: row.text(5)?.map(Into::into),
            submitted_at: Time(row.get(6)?),
            scheduled_at: Time(row.get(7)?),
            attempts: row.get(8)?,
            message: row.get(9)?,
            ended: row.time(11)?.map(|at| row.parsed(10).map(|state| (state, at))).transpose()?,
        })
    };
    select.query_row([id], read).optional()
}

fn attempt(row: &Row) -> Result<AttemptRow> {
    Ok(AttemptRow {
        number: row.get(0)?,
        started_at: Time(row.get(1)?),
        ended_at: Time(row.get(2)?),
        node: row.name(3)?,
        worker: row.text(4)?.map(Into::into),
        outcome: row.parsed(5)?,
        message: row.get(6)?,
        output: row.json(7)?,
    })
}
