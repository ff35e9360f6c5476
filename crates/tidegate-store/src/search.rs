//! Finding finished runs, with no index of jobs, states or keys for each run.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tidegate_core::{Filter, RunId, RunState, Scan};

use crate::Reader;
use crate::block::{BLOCK, job_bits};
use crate::blocks::Blocks;
use crate::key_filter::{self, SEGMENT};
use crate::sql::{Result, Snapshot, Value, ranges};

/// How many blocks one step of a search reads.
const BLOCKS_PER_STEP: usize = 256;

struct Search<'a> {
    snapshot: &'a dyn Snapshot,
    filter: &'a Filter,
    ids: RangeInclusive<u64>,
    newest_first: bool,
    blocks: Blocks<'a>,
}

impl Reader {
    /// One bounded step of a search.
    pub fn scan(
        &self,
        filter: &Filter,
        ids: RangeInclusive<u64>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Scan> {
        let mut states: Vec<RunState> =
            RunState::FINAL.into_iter().filter(|state| filter.admits(*state)).collect();
        // The filters of jobs are too coarse to rule out a whole store.
        if let Some(job) = filter.job.as_deref().filter(|_| !states.is_empty()) {
            let totals = self.totals(Some(job))?;
            states.retain(|state| totals.iter().any(|total| total.state == *state && total.count > 0));
        }
        if states.is_empty() {
            return Ok(Scan::default());
        }
        self.read(|snapshot| {
            let blocks = Blocks::of(snapshot, ids.clone())?;
            let search = Search { snapshot, filter, ids: ids.clone(), newest_first, blocks };
            let (candidates, end) = match filter.key.as_deref().filter(|key| !key.is_empty()) {
                Some(key) => search.blocks_with_key(key)?,
                None => (search.blocks_with(&states)?, None),
            };
            let scan = search.through(candidates, limit)?;
            Ok(Scan { stopped_at: scan.stopped_at.or(end), ..scan })
        })
    }
}

impl Search<'_> {
    /// Those that may have it, and where this step's reach ends.
    fn blocks_with_key(&self, key: &str) -> Result<(BTreeSet<u64>, Option<RunId>)> {
        let (segments, reached) = key_filter::candidates(self.snapshot, key, &self.ids, self.newest_first)?;
        let end = reached.map(|segment| segment * SEGMENT + if self.newest_first { 0 } else { SEGMENT - 1 });
        let blocks =
            segments.into_iter().flat_map(|each| each * SEGMENT / BLOCK..(each + 1) * SEGMENT / BLOCK);
        Ok((blocks.filter(|block| self.overlaps(*block)).collect(), end.map(RunId)))
    }

    fn overlaps(&self, block: u64) -> bool {
        (self.ids.start() / BLOCK..=self.ids.end() / BLOCK).contains(&block)
    }

    fn blocks_with(&self, states: &[RunState]) -> Result<BTreeSet<u64>> {
        let bits = self.filter.job.as_deref().map_or(0, job_bits);
        let order = if self.newest_first { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT block FROM @endings WHERE state = $1 AND block BETWEEN $2 AND $3 AND jobs & $4 = $4
            ORDER BY block {order} LIMIT {BLOCKS_PER_STEP}"
        );
        let recent = self.blocks.endings().into_iter();
        let recent = recent.filter(|((state, _), (jobs, _))| states.contains(state) && jobs & bits == bits);
        let mut found: BTreeSet<u64> = recent.map(|((_, block), _)| block).collect();
        let [first, last] = [self.ids.start(), self.ids.end()].map(|id| Value::from(id / BLOCK));
        for state in states {
            let values = [Value::Text(Some(state.into())), first, last, Value::Integer(Some(bits))];
            found.extend(self.snapshot.all(&sql, &values, |row| row.number::<u64>(0))?);
        }
        Ok(found)
    }

    /// Reads twice as many blocks each time, since the first often has all that is wanted.
    fn through(&self, candidates: BTreeSet<u64>, limit: usize) -> Result<Scan> {
        let mut numbers: Vec<u64> = candidates.into_iter().collect();
        if self.newest_first {
            numbers.reverse();
        }
        numbers.truncate(BLOCKS_PER_STEP);
        let (mut found, mut left, mut size) = (Vec::new(), &numbers[..], 2);
        while let Some(some) = left.split_off(..size.min(left.len())).filter(|some| !some.is_empty()) {
            found.extend(self.runs_in(some)?);
            if found.len() >= limit {
                found.truncate(limit);
                return Ok(Scan { stopped_at: found.last().copied(), found });
            }
            size *= 2;
        }
        let edge = |block: &u64| {
            let id = block * BLOCK + if self.newest_first { 0 } else { BLOCK - 1 };
            RunId(id.max(*self.ids.start()).min(*self.ids.end()))
        };
        Ok(Scan { found, stopped_at: numbers.get(BLOCKS_PER_STEP - 1).map(edge) })
    }

    fn runs_in(&self, numbers: &[u64]) -> Result<Vec<RunId>> {
        let mut ended = Vec::new();
        for block in self.blocks.read(numbers.iter().copied())?.values() {
            for (ids, standing) in block.standings()? {
                if standing.end.is_some_and(|(state, _)| self.filter.admits(state)) {
                    ended.extend(ids.filter(|id| self.ids.contains(id)));
                }
            }
        }
        let Filter { job, key, .. } = self.filter;
        if job.is_some() || key.is_some() {
            let sql = "SELECT id FROM @runs WHERE id BETWEEN $1 AND $2
                AND ($3 IS NULL OR job = $3) AND ($4 IS NULL OR key = $4)";
            let values = [job.as_deref(), key.as_deref()].map(Value::Text);
            self.snapshot.for_pairs_with(sql, &ranges(ended.drain(..)), &values, &mut |row| {
                row.number(0).map(|id| ended.push(id))
            })?;
        }
        ended.sort_unstable_by_key(|id| if self.newest_first { u64::MAX - id } else { *id });
        Ok(ended.into_iter().map(RunId).collect())
    }
}
