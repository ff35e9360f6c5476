//! Moving what turns have logged into the tables that are kept.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use tidegate_core::RunState;
use tidegate_defs::{Name, Time};

use crate::block::Block;
use crate::blocks::Blocks;
use crate::packed::pack;
use crate::sql::{Result, Snapshot};
use crate::tally::{GRAINS, UNFOLDED, each_unfolded, floor};
use crate::{Batch, Group, Sum, Tally, key_filter};

/// About five milliseconds for each reader.
const MOST_WEIGHT: usize = 50_000;
/// A fold may change every block of a backlog, and they must not all be in memory.
const BLOCKS_AT_ONCE: usize = 1024;
/// So many sums cost more to write than to read, so they stay in a tally until their minute is over.
const CARRIED: std::ops::Range<usize> = 500..MOST_WEIGHT / 2;

/// What a node has written since it last folded.
#[derive(Default)]
pub struct Unfolded {
    weight: usize,
}

impl Unfolded {
    pub fn add(&mut self, batch: &Batch) {
        if !batch.changes.is_empty() {
            self.weight += 50 + batch.tally.weight() + batch.changes.len() / 2;
        }
    }

    pub fn is_too_much(&self) -> bool {
        self.weight >= MOST_WEIGHT
    }
}

/// A row of `blocks`.
pub(crate) struct Written {
    pub(crate) block: u64,
    pub(crate) open: i64,
    /// Absent if the row is to go.
    pub(crate) body: Option<Vec<u8>>,
}

impl Written {
    pub(crate) fn of((block, standings): (u64, Block)) -> Self {
        Self { block, open: standings.open().count() as i64, body: standings.encode() }
    }
}

/// What a back end is to write in place of all of its tallies.
#[derive(Default)]
pub(crate) struct Folded {
    pub(crate) endings: BTreeMap<(RunState, u64), (i64, Time)>,
    pub(crate) totals: HashMap<(Name, RunState), i64>,
    /// By the grain in seconds, and the start of the span.
    pub(crate) rollups: HashMap<(i64, Time, Group), Sum>,
    /// Whole, by segment.
    pub(crate) filters: BTreeMap<u64, Vec<u8>>,
    /// No tally of this turn or an earlier one is left.
    pub(crate) through: u64,
    /// A tally for the turn after that, with no changes.
    pub(crate) carried: Option<Vec<u8>>,
}

impl Folded {
    /// Gives the blocks to `write` as it goes. Absent if there is nothing to do.
    pub(crate) fn read(
        snapshot: &dyn Snapshot,
        now: Time,
        write: impl Fn(&[Written]) -> Result<()>,
    ) -> Result<Option<Self>> {
        let sql = format!("SELECT turn, last_run {UNFOLDED} ORDER BY turn DESC LIMIT 1");
        let last = snapshot.all(&sql, &[], |row| Ok((row.number(0)?, row.number::<u64>(1)? == 0)))?.pop();
        let Some((through, is_only_carried)) = last else { return Ok(None) };
        let mut folded = Self { through, ..Self::default() };
        let minutes = folded.add_tallies(snapshot)?;
        folded.roll_up(minutes, floor(now, GRAINS[0].0));
        if is_only_carried && folded.rollups.is_empty() {
            return Ok(None);
        }
        folded.merge_filters(snapshot)?;
        let blocks = Blocks::of(snapshot, 1..=u64::MAX)?;
        let mut changed: Vec<u64> = blocks.changed().collect();
        changed.sort_unstable();
        for numbers in changed.chunks(BLOCKS_AT_ONCE) {
            write(&blocks.read(numbers.iter().copied())?.into_iter().map(Written::of).collect::<Vec<_>>())?;
        }
        Ok(Some(Self { endings: blocks.endings(), ..folded }))
    }

    /// Gives their sums by minute.
    fn add_tallies(&mut self, snapshot: &dyn Snapshot) -> Result<HashMap<(Time, Group), Sum>> {
        let mut minutes = HashMap::<(Time, Group), Sum>::new();
        each_unfolded(snapshot, |tally| {
            for (job, state, change) in tally.corrections {
                *self.totals.entry((job, state)).or_default() += change;
            }
            for (group, sum) in tally.sums {
                minutes.entry((floor(sum.last_at, GRAINS[0].0), group)).or_default().add(&sum);
            }
            for (segment, hashes) in tally.keys {
                let filter = self.filters.entry(segment).or_insert_with(key_filter::empty);
                hashes.into_iter().for_each(|hash| key_filter::insert(filter, hash));
            }
        })?;
        Ok(minutes)
    }

    fn roll_up(&mut self, mut minutes: HashMap<(Time, Group), Sum>, this_minute: Time) {
        if CARRIED.contains(&minutes.keys().filter(|(at, _)| *at == this_minute).count()) {
            let sums = minutes.extract_if(|(at, _), _| *at == this_minute);
            self.carried = Some(pack(&Tally::of(sums.map(|((_, group), sum)| (group, sum)).collect())));
            self.through -= 1;
        }
        for ((at, group), sum) in minutes {
            *self.totals.entry((group.job.clone(), group.state)).or_default() += sum.runs;
            for (grain, _) in GRAINS {
                let span = (grain.as_secs() as i64, floor(at, grain), group.clone());
                self.rollups.entry(span).or_default().add(&sum);
            }
        }
    }

    fn merge_filters(&mut self, snapshot: &dyn Snapshot) -> Result<()> {
        let Some(&first) = self.filters.keys().next() else { return Ok(()) };
        snapshot.each(
            "SELECT segment, bits FROM @key_filters WHERE segment >= $1",
            &[first.into()],
            &mut |row| {
                let (filter, stored) = (self.filters.get_mut(&row.number(0)?), row.bytes(1)?);
                filter.into_iter().flatten().zip(stored).for_each(|(new, old)| *new |= old);
                Ok(())
            },
        )
    }

    /// By grain, the time before which sums are no longer kept. The end of a period is read in fine
    /// spans from the start of a coarser one, so they stay for that much longer.
    pub(crate) fn horizons(now: Time) -> impl Iterator<Item = (i64, i64)> {
        let longer = GRAINS[2].0 + GRAINS[1].0;
        GRAINS
            .into_iter()
            .map(move |(grain, kept)| (grain.as_secs() as i64, now.minus(kept.saturating_add(longer)).0))
    }
}
