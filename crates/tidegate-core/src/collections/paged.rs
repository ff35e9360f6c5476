//! A map from run ids that is compact whether its ids are dense or sparse.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::RunId;

const PAGE: u64 = 64;

#[derive(Debug)]
pub(crate) struct Paged<T> {
    pages: BTreeMap<u64, Page<T>>,
}

/// Holds a value for each bit that is set, in order.
#[derive(Debug)]
struct Page<T> {
    present: u64,
    values: Vec<T>,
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
        Self { pages: BTreeMap::new() }
    }
}

impl<T> Paged<T> {
    pub(crate) fn get(&self, run: RunId) -> Option<&T> {
        let page = self.pages.get(&(run.0 / PAGE))?;
        Some(&page.values[page.find(run).ok()?])
    }

    /// Gives the value that it replaced.
    pub(crate) fn insert(&mut self, run: RunId, value: T) -> Option<T> {
        let page = self.pages.entry(run.0 / PAGE).or_insert_with(|| Page { present: 0, values: Vec::new() });
        match page.find(run) {
            Ok(at) => return Some(std::mem::replace(&mut page.values[at], value)),
            Err(at) => page.values.insert(at, value),
        }
        page.present |= bit(run);
        None
    }

    pub(crate) fn remove(&mut self, run: RunId) -> Option<T> {
        let page = self.pages.get_mut(&(run.0 / PAGE))?;
        let value = page.values.remove(page.find(run).ok()?);
        page.present &= !bit(run);
        if page.values.is_empty() {
            self.pages.remove(&(run.0 / PAGE));
        } else if page.values.len() * 3 <= page.values.capacity() {
            page.values.shrink_to_fit();
        }
        Some(value)
    }

    pub(crate) fn range(&self, ids: RangeInclusive<u64>) -> impl DoubleEndedIterator<Item = (RunId, &T)> {
        let pages = self.pages.range(ids.start() / PAGE..=ids.end().max(ids.start()) / PAGE);
        let all = pages.flat_map(|(number, page)| {
            let ids = (0..PAGE).map(move |offset| RunId(number * PAGE + offset));
            ids.filter_map(|run| Some((run, &page.values[page.find(run).ok()?])))
        });
        all.filter(move |(run, _)| ids.contains(&run.0))
    }
}
