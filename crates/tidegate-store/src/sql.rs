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

/// A connection inside a transaction.
pub(crate) trait Snapshot {
    /// The condition that `id` is one of these.
    fn among(&self, runs: &[RunId]) -> String {
        format!("id IN ({})", id_list(runs))
    }

    fn each(&self, sql: &str, values: &[Value], visit: &mut dyn FnMut(&dyn Row) -> Result<()>) -> Result<()>;
}

impl dyn Snapshot + '_ {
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

/// For `IN (..)`, which has no parameter form that both databases take.
pub(crate) fn id_list(runs: &[RunId]) -> String {
    let ids = runs.iter().filter_map(|run| i64::try_from(run.0).ok());
    ids.chain([0]).map(|id| id.to_string()).collect::<Vec<_>>().join(",")
}
