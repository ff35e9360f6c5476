//! Reading blocks as they stand, with the changes that have not been folded into them yet.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use hashbrown::HashMap;
use tidegate_core::{RunId, RunState};
use tidegate_defs::Time;

use crate::block::{BLOCK, Block};
use crate::packed::unpack;
use crate::sql::{Result, Snapshot, ranges};
use crate::standing::{Change, Standing};
use crate::tally::UNFOLDED;

pub(crate) struct Blocks<'a> {
    snapshot: &'a dyn Snapshot,
    /// By block, oldest first.
    unfolded: HashMap<u64, Vec<(Time, Change)>>,
}

impl<'a> Blocks<'a> {
    /// It is right only for these ids.
    pub(crate) fn of(snapshot: &'a dyn Snapshot, ids: RangeInclusive<u64>) -> Result<Self> {
        let (first, last) = ids.into_inner();
        // A tally with no changes has 0 for both.
        let sql = format!("SELECT changes {UNFOLDED} AND last_run >= $1 AND first_run <= $2 ORDER BY turn");
        let mut unfolded = HashMap::<u64, Vec<_>>::new();
        snapshot.each(&sql, &[first.max(1).into(), last.into()], &mut |row| {
            let (at, changes): (Time, Vec<Change>) = unpack(row.bytes(0)?, "a turn's changes")?;
            let is_wanted =
                |change: &Change| (first / BLOCK..=last / BLOCK).contains(&(change.first / BLOCK));
            for change in changes.into_iter().filter(is_wanted) {
                unfolded.entry(change.first / BLOCK).or_default().push((at, change));
            }
            Ok(())
        })?;
        Ok(Self { snapshot, unfolded })
    }

    pub(crate) fn changed(&self) -> impl Iterator<Item = u64> {
        self.unfolded.keys().copied()
    }

    /// What the table `endings` lacks: by state and block, the bits of the jobs and the oldest end.
    pub(crate) fn endings(&self) -> BTreeMap<(RunState, u64), (i64, Time)> {
        let mut endings = BTreeMap::new();
        for (block, changes) in &self.unfolded {
            for (at, (state, jobs)) in changes.iter().filter_map(|(at, change)| Some((at, change.ends()?))) {
                let (bits, oldest) = endings.entry((state, *block)).or_insert((0, *at));
                (*bits, *oldest) = (*bits | jobs, *at.min(oldest));
            }
        }
        endings
    }

    pub(crate) fn read(&self, numbers: impl IntoIterator<Item = u64>) -> Result<BTreeMap<u64, Block>> {
        let (mut numbers, mut blocks): (Vec<u64>, _) = (numbers.into_iter().collect(), BTreeMap::new());
        numbers.sort_unstable();
        numbers.dedup();
        let sql = "SELECT block, body FROM @blocks WHERE block BETWEEN $1 AND $2";
        self.snapshot.for_pairs(sql, &ranges(numbers.iter().copied()), &mut |row| {
            let number = row.number(0)?;
            Block::decode(number, row.bytes(1)?).map(|block| drop(blocks.insert(number, block)))
        })?;
        for number in numbers {
            let block = blocks.entry(number).or_insert_with(|| Block::empty(number));
            for (at, change) in self.unfolded.get(&number).into_iter().flatten() {
                block.take(change, *at)?;
            }
        }
        Ok(blocks)
    }
}

pub(crate) fn count_open(snapshot: &dyn Snapshot) -> Result<u64> {
    let read = |row: &dyn crate::sql::Row| Ok((row.number(0)?, row.number(1)?));
    let stored = snapshot.all("SELECT block, open FROM @blocks WHERE open > 0", &[], read)?;
    let (mut counts, all): (HashMap<u64, u64>, _) =
        (stored.into_iter().collect(), Blocks::of(snapshot, 1..=u64::MAX)?);
    counts.extend(
        all.read(all.changed())?.iter().map(|(number, block)| (*number, block.open().count() as u64)),
    );
    Ok(counts.values().sum())
}

/// Of those of the runs that exist.
pub(crate) fn standings(snapshot: &dyn Snapshot, runs: &[RunId]) -> Result<BTreeMap<RunId, Standing>> {
    let (Some(first), Some(last)) = (runs.iter().min(), runs.iter().max()) else {
        return Ok(BTreeMap::new());
    };
    let blocks = Blocks::of(snapshot, first.0..=last.0)?.read(runs.iter().map(|run| run.0 / BLOCK))?;
    let standing = |run: &RunId| Some(blocks[&(run.0 / BLOCK)].get(*run).transpose()?.map(|it| (*run, it)));
    runs.iter().filter_map(standing).collect()
}
