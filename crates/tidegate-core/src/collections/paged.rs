//! A map from run ids that is compact whether its ids are dense or sparse.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use hashbrown::HashMap;

use crate::RunId;

const PAGE: u64 = 64;

#[derive(Debug)]
pub(crate) struct Paged<T> {
    pages: HashMap<u64, Page<T>>,
    /// Of the pages, for ranges.
    numbers: BTreeSet<u64>,
}

/// Holds a value for each bit that is set, in order.
#[derive(Debug)]
struct Page<T> {
    present: u64,
    values: VecDeque<T>,
}

impl<T> Page<T> {
    fn find(&self, run: RunId) -> Result<usize, usize> {
        let at = (self.present & (bit(run) - 1)).count_ones() as usize;
        if self.present & bit(run) == 0 { Err(at) } else { Ok(at) }
    }
}

fn bit(run: RunId) -> u64 {
    1 << (run.0 % PAGE)
}

impl<T> Default for Paged<T> {
    fn default() -> Self {
        Self { pages: HashMap::new(), numbers: BTreeSet::new() }
    }
}

impl<T> Paged<T> {
    pub(crate) fn get(&self, run: RunId) -> Option<&T> {
        let page = self.pages.get(&(run.0 / PAGE))?;
        Some(&page.values[page.find(run).ok()?])
    }

    /// Gives the value that it replaced.
    pub(crate) fn insert(&mut self, run: RunId, value: T) -> Option<T> {
        let page = self.pages.entry(run.0 / PAGE).or_insert_with(|| {
            self.numbers.insert(run.0 / PAGE);
            // Ids come in order, so a page that has its first will soon have them all.
            let room = if run.0.is_multiple_of(PAGE) { PAGE as usize } else { 1 };
            Page { present: 0, values: VecDeque::with_capacity(room) }
        });
        match page.find(run) {
            Ok(at) => return Some(std::mem::replace(&mut page.values[at], value)),
            Err(at) => page.values.insert(at, value),
        }
        page.present |= bit(run);
        None
    }

    pub(crate) fn remove(&mut self, run: RunId) -> Option<T> {
        let page = self.pages.get_mut(&(run.0 / PAGE))?;
        let value = page.values.remove(page.find(run).ok()?)?;
        page.present &= !bit(run);
        if page.values.is_empty() {
            self.pages.remove(&(run.0 / PAGE));
            self.numbers.remove(&(run.0 / PAGE));
        } else if page.values.len() * 4 <= page.values.capacity() && page.values.capacity() > 4 {
            page.values.shrink_to_fit();
        }
        Some(value)
    }

    pub(crate) fn range(&self, ids: RangeInclusive<u64>) -> impl DoubleEndedIterator<Item = (RunId, &T)> {
        let numbers = self.numbers.range(ids.start() / PAGE..=ids.end().max(ids.start()) / PAGE);
        let all = numbers.flat_map(|number| {
            let page = &self.pages[number];
            let ids = (0..PAGE).map(move |offset| RunId(number * PAGE + offset));
            ids.filter_map(|run| Some((run, &page.values[page.find(run).ok()?])))
        });
        all.filter(move |(run, _)| ids.contains(&run.0))
    }
}
