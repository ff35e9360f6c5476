//! Queries for the API, on connections that never wait for a turn. They block.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use tidegate_core::{Filter, RunId, RunState, Scan};
use tidegate_defs::{Json, Time};

use crate::batch::{BLOCK, job_bits};
use crate::key_filter::{self, SEGMENT};
use crate::sql::{Result, Row, Snapshot, Source, Value};
use crate::{AttemptRow, Health, LogChunk, RunRow};

/// How many blocks of history one step of a search reads.
const BLOCKS_PER_STEP: usize = 256;

/// And how many keys' filters.
const SEGMENTS_PER_STEP: u64 = 2048;

/// Reading this many whole is quicker than listing a step's blocks.
const FEW_SEGMENTS: usize = 32;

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

    /// A run with its input, and its latest `attempts` that have ended, oldest first.
    pub fn run(&self, run: RunId, attempts: u32) -> Result<Option<(RunRow, Json, Vec<AttemptRow>)>> {
        self.read(|snapshot| {
            let Some(row) = summaries(snapshot, &[run])?.pop() else { return Ok(None) };
            let sql =
                "SELECT input FROM @live WHERE id = $1 UNION ALL SELECT input FROM @history WHERE id = $1";
            let input = snapshot.all(sql, &[run.0.into()], |row| row.json(0))?.pop().flatten();
            let sql = "SELECT number, started_at, ended_at, node, worker, outcome, message, output
                FROM @attempts WHERE run = $1 AND number > $2
                UNION ALL SELECT attempts, started_at, ended_at, node, worker, outcome, message, output
                FROM @history WHERE id = $1 AND outcome IS NOT NULL ORDER BY 1";
            let after = u64::from(row.attempts.saturating_sub(attempts));
            Ok(Some((
                row,
                input.unwrap_or_default(),
                snapshot.all(sql, &[run.0.into(), after.into()], attempt)?,
            )))
        })
    }

    /// Those of the runs that exist, in the order given.
    pub fn summaries(&self, runs: &[RunId]) -> Result<Vec<RunRow>> {
        self.read(|snapshot| summaries(snapshot, runs))
    }

    /// One bounded step of a search for finished runs.
    pub fn scan(
        &self,
        filter: &Filter,
        ids: RangeInclusive<u64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Scan> {
        let Some(key) = filter.key.as_deref().filter(|key| !key.is_empty()) else {
            return self.scan_blocks(filter, ids, newest_first, limit, None);
        };
        let latest = self.read(crate::load::head)?.map_or(0, |head| head.last_run);
        let (first, last, reach) = (*ids.start(), latest.min(*ids.end()), SEGMENTS_PER_STEP * SEGMENT);
        let (low, high) = if newest_first {
            (first.max(last.saturating_sub(reach)), last)
        } else {
            (first, last.min(first.saturating_add(reach)))
        };
        let segments =
            self.read(|snapshot| key_filter::candidates(snapshot, key, low / SEGMENT..=high / SEGMENT))?;
        let scan = if segments.is_empty() {
            Scan::default()
        } else {
            self.scan_blocks(filter, low..=high, newest_first, limit, Some(&segments))?
        };
        let end = if newest_first { (low > first).then_some(low) } else { (high < last).then_some(high) };
        Ok(Scan { stopped_at: scan.stopped_at.or(end.map(RunId)), ..scan })
    }

    fn scan_blocks(
        &self,
        filter: &Filter,
        ids: RangeInclusive<u64>,
        newest_first: bool,
        limit: usize,
        segments: Option<&BTreeSet<u64>>,
    ) -> Result<Scan> {
        let (first, last) = ids.into_inner();
        let most = if segments.is_some() { u32::MAX as usize } else { BLOCKS_PER_STEP };
        let (job, key) = (Value::Text(filter.job.as_deref()), Value::Text(filter.key.as_deref()));
        let order = if newest_first { "DESC" } else { "ASC" };
        let blocks_of = format!(
            "SELECT block FROM @blocks WHERE state = $1 AND block BETWEEN $2 AND $3 AND jobs & $4 = $4
            ORDER BY block {order} LIMIT {most}"
        );
        let runs_of = format!(
            "SELECT id, state FROM @history WHERE id BETWEEN $1 AND $2
            AND ($3 IS NULL OR job = $3) AND ($4 IS NULL OR key = $4) ORDER BY id {order}"
        );
        let bits = Value::Integer(Some(filter.job.as_deref().map_or(0, job_bits)));
        let few = segments.filter(|segments| segments.len() <= FEW_SEGMENTS);
        let size = if few.is_some() { SEGMENT } else { BLOCK };
        let totals =
            filter.job.as_deref().filter(|_| few.is_none()).map(|job| self.totals(Some(job))).transpose()?;
        let has_some = |state| {
            totals.as_ref().is_none_or(|all| all.iter().any(|each| each.state == state && each.count > 0))
        };
        self.read(|snapshot| {
            let mut blocks: Vec<u64> = few.into_iter().flatten().copied().collect();
            let is_listed = |state: &RunState| few.is_none() && filter.admits(*state) && has_some(*state);
            for state in RunState::FINAL.into_iter().filter(is_listed) {
                let values =
                    [Value::Text(Some(state.into())), (first / BLOCK).into(), (last / BLOCK).into(), bits];
                blocks.extend(snapshot.all(&blocks_of, &values, |row| row.number::<u64>(0))?);
            }
            blocks.sort_by(|left, right| if newest_first { right.cmp(left) } else { left.cmp(right) });
            blocks.dedup();
            blocks
                .retain(|block| segments.is_none_or(|segments| segments.contains(&(block * size / SEGMENT))));
            let mut found = Vec::new();
            for (index, block) in blocks.into_iter().enumerate() {
                let (low, high) = (first.max(block * size), last.min(block * size + size - 1));
                let runs = snapshot.all(&runs_of, &[low.into(), high.into(), job, key], |row| {
                    Ok((row.id(0)?, row.parsed(1)?))
                })?;
                found.extend(runs.into_iter().filter(|(_, state)| filter.admits(*state)).map(|(run, _)| run));
                if found.len() >= limit {
                    found.truncate(limit);
                    return Ok(Scan { stopped_at: found.last().copied(), found });
                } else if index + 1 == BLOCKS_PER_STEP {
                    return Ok(Scan {
                        found,
                        stopped_at: Some(RunId(if newest_first { low } else { high })),
                    });
                }
            }
            Ok(Scan { found, stopped_at: None })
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

fn summaries(snapshot: &dyn Snapshot, runs: &[RunId]) -> Result<Vec<RunRow>> {
    let common =
        "id, job, key, priority, cost, submitter, idempotency_key, submitted_at, scheduled_at, attempts";
    let said =
        |table| format!("(SELECT message FROM @attempts WHERE run = id AND number = {table}.attempts)");
    let mut found: HashMap<RunId, RunRow> = HashMap::new();
    for rest in [
        format!("coalesce(message, {}), state, ended_at FROM @history", said("history")),
        format!("{}, CAST(NULL AS text), CAST(NULL AS bigint) FROM @live", said("live")),
    ] {
        let left: Vec<RunId> = runs.iter().filter(|run| !found.contains_key(*run)).copied().collect();
        if !left.is_empty() {
            let sql = format!("SELECT {common}, {rest} WHERE {}", snapshot.among(&left));
            found.extend(snapshot.all(&sql, &[], summary)?.into_iter().map(|row| (row.id, row)));
        }
    }
    Ok(runs.iter().filter_map(|run| found.remove(run)).collect())
}

fn summary(row: &dyn Row) -> Result<RunRow> {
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
        attempts: row.number(9)?,
        message: row.text(10)?.map(Into::into),
        ended: row.time(12)?.map(|at| row.parsed(11).map(|state| (state, at))).transpose()?,
    })
}

fn attempt(row: &dyn Row) -> Result<AttemptRow> {
    Ok(AttemptRow {
        number: row.number(0)?,
        started_at: Time(row.number(1)?),
        ended_at: Time(row.number(2)?),
        node: row.name(3)?,
        worker: row.text(4)?.map(Into::into),
        outcome: row.parsed(5)?,
        message: row.text(6)?.map(Into::into),
        output: row.json(7)?,
    })
}
