//! Running one query on either database.
//!
//! Shared queries write parameters as `$1`, and a table of the domain as `@table`.

use std::str::FromStr;

use tidegate_core::RunId;
use tidegate_defs::{Json, Name, Time};

use crate::StoreError;

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
}

impl From<u64> for Value<'_> {
    /// No row has an id past `i64::MAX`, so the largest stands for them all.
    fn from(number: u64) -> Self {
        Self::Integer(Some(number.try_into().unwrap_or(i64::MAX)))
    }
}

pub(crate) trait Row {
    fn integer(&self, index: usize) -> Result<Option<i64>>;

    fn text(&self, index: usize) -> Result<Option<&str>>;

    fn bytes(&self, index: usize) -> Result<&[u8]>;
}

impl dyn Row + '_ {
    pub(crate) fn number<T: TryFrom<i64>>(&self, index: usize) -> Result<T> {
        self.integer(index)?.and_then(|number| number.try_into().ok()).ok_or_else(|| unreadable(index))
    }

    pub(crate) fn id(&self, index: usize) -> Result<RunId> {
        self.number(index).map(RunId)
    }

    pub(crate) fn time(&self, index: usize) -> Result<Option<Time>> {
        Ok(self.integer(index)?.map(Time))
    }

    pub(crate) fn name(&self, index: usize) -> Result<Name> {
        Ok(self.text(index)?.unwrap_or_default().into())
    }

    pub(crate) fn json(&self, index: usize) -> Result<Option<Json>> {
        Ok(self.text(index)?.map(Json::from_stored))
    }

    pub(crate) fn trace(&self, index: usize) -> Result<Option<tidegate_core::Trace>> {
        Ok(self.text(index)?.and_then(|text| text.parse().ok()))
    }

    pub(crate) fn parsed<T: FromStr>(&self, index: usize) -> Result<T> {
        self.text(index)?.and_then(|text| text.parse().ok()).ok_or_else(|| unreadable(index))
    }
}

pub(crate) fn unreadable(index: usize) -> StoreError {
    StoreError::Unreadable(format!("a value in column {index}"))
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&dyn Row) -> Result<()>;

/// A connection inside a transaction.
pub(crate) trait Snapshot {
    fn each(&self, sql: &str, values: &[Value], visit: Visit) -> Result<()>;

    /// Runs `sql` for each pair in turn, as `$1` and `$2`. The `values` follow them.
    fn for_pairs_with(&self, sql: &str, pairs: &[(u64, u64)], values: &[Value], visit: Visit) -> Result<()>;
}

impl dyn Snapshot + '_ {
    pub(crate) fn for_pairs(&self, sql: &str, pairs: &[(u64, u64)], visit: Visit) -> Result<()> {
        if pairs.is_empty() { Ok(()) } else { self.for_pairs_with(sql, pairs, &[], visit) }
    }

    pub(crate) fn all<T>(
        &self,
        sql: &str,
        values: &[Value],
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, values, &mut |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }
}

/// Lends out connections for reading.
pub(crate) trait Source: Send + Sync {
    fn health(&self) -> Result<crate::Health>;

    fn with_snapshot(&self, work: &mut dyn FnMut(&dyn Snapshot) -> Result<()>) -> Result<()>;
}

/// The first and last of each stretch of consecutive numbers, which one statement can read or delete.
pub(crate) fn ranges(sorted: impl IntoIterator<Item = u64>) -> Vec<(u64, u64)> {
    let mut ranges: Vec<(u64, u64)> = Vec::new();
    for number in sorted {
        match ranges.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => ranges.push((number, number)),
        }
    }
    ranges
}
