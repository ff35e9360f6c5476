//! Choosing the history that is past its time, a few blocks at once.

use std::collections::BTreeSet;
use std::time::Duration;

use hashbrown::HashMap;
use tidegate_core::{IDEMPOTENCY_WINDOW, RunId, RunState};
use tidegate_defs::{Name, Retention, Time};

use crate::block::BLOCK;
use crate::blocks::Blocks;
use crate::fold::Written;
use crate::key_filter::SEGMENT;
use crate::sql::{Result, Snapshot, Value, ranges};

/// More than a turn finishes, so that sweeping between turns keeps up.
const BLOCKS_AT_ONCE: usize = 64;

/// History that is past its time.
#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub state: RunState,
    pub ended_before: Time,
    /// How much longer a run with an idempotency key stays, so that a repeat still finds it.
    pub idempotent_extra: Duration,
    pub now: Time,
}

/// What a back end is to delete.
#[derive(Default)]
pub(crate) struct Swept {
    /// With their attempts and logs.
    pub(crate) runs: Vec<(u64, u64)>,
    pub(crate) identities: Vec<(Name, Name, RunId)>,
    /// Negative.
    pub(crate) totals: HashMap<(Name, RunState), i64>,
    /// One that is to go takes its endings with it, those of other states too.
    pub(crate) blocks: Vec<Written>,
    /// By block, when to look there again, if the state has any runs left in it.
    pub(crate) endings: Vec<(u64, Option<Time>)>,
    /// Their filters go if they have no runs left.
    pub(crate) segments: BTreeSet<u64>,
    pub(crate) may_be_more: bool,
}

impl Sweep {
    pub fn due(retention: &Retention, now: Time) -> impl Iterator<Item = Self> + use<> {
        let periods = [retention.succeeded, retention.failed, retention.cancelled, retention.expired];
        RunState::FINAL.into_iter().zip(periods).filter_map(move |(state, period)| {
            let idempotent_extra = IDEMPOTENCY_WINDOW.saturating_sub(period?);
            Some(Self { state, ended_before: now.minus(period?), idempotent_extra, now })
        })
    }

    pub(crate) fn blocks(self, snapshot: &dyn Snapshot) -> Result<Vec<u64>> {
        let sql = format!(
            "SELECT block FROM @endings WHERE state = '{}' AND oldest <= $1 ORDER BY oldest LIMIT {BLOCKS_AT_ONCE}",
            self.state
        );
        snapshot.all(&sql, &[Value::Integer(Some(self.ended_before.0))], |row| row.number(0))
    }

    /// Nothing may be unfolded, or its changes would be applied to the blocks twice.
    pub(crate) fn read(self, snapshot: &dyn Snapshot) -> Result<Swept> {
        let mut blocks = Blocks::of(snapshot, 1..=u64::MAX)?.read(self.blocks(snapshot)?)?;
        let (mut old, mut left) = (Vec::new(), HashMap::<u64, Time>::new());
        let mut keep = |run: u64, from: Time| {
            let oldest = left.entry(run / BLOCK).or_insert(from);
            *oldest = from.min(*oldest);
        };
        for block in blocks.values() {
            for (ids, standing) in block.standings()? {
                match standing.end.filter(|(state, _)| *state == self.state) {
                    // A run that blocks a line stays, and lists must still find it.
                    Some(_) if standing.is_open() => keep(ids.start, Time::NEVER),
                    Some((_, at)) if at > self.ended_before => keep(ids.start, at),
                    Some((_, at)) => old.extend(ids.map(|id| (id, at))),
                    None => {}
                }
            }
        }
        let (mut swept, mut gone) = (Swept::default(), Vec::with_capacity(old.len()));
        let sql = "SELECT id, job, idempotency_key FROM @runs WHERE id BETWEEN $1 AND $2";
        snapshot.for_pairs(sql, &ranges(old.iter().map(|(id, _)| *id)), &mut |row| {
            let (run, job, identity) = (row.id(0)?, row.name(1)?, row.text(2)?);
            let kept_from = || old[old.partition_point(|(id, _)| *id < run.0)].1 + self.idempotent_extra;
            if identity.is_some() && kept_from() > self.ended_before {
                keep(run.0, kept_from());
            } else {
                swept.identities.extend(identity.map(|key| (job.clone(), key.into(), run)));
                *swept.totals.entry((job, self.state)).or_default() -= 1;
                gone.push(run.0);
            }
            Ok(())
        })?;
        gone.sort_unstable();
        for ids in gone.chunk_by(|left, right| left / BLOCK == right / BLOCK) {
            let block = blocks.get_mut(&(ids[0] / BLOCK)).expect("the run was found in it");
            ids.iter().for_each(|id| block.remove(RunId(*id)));
        }
        Ok(Swept {
            runs: ranges(gone),
            endings: blocks.keys().map(|block| (*block, left.get(block).copied())).collect(),
            segments: blocks.keys().map(|block| block * BLOCK / SEGMENT).collect(),
            may_be_more: blocks.len() == BLOCKS_AT_ONCE,
            blocks: blocks.into_iter().map(Written::of).collect(),
            ..swept
        })
    }
}
