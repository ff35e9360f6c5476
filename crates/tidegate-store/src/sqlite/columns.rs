//! Reading Tidegate's types from a row.

use std::error::Error;
use std::str::FromStr;

use rusqlite::types::Type;
use rusqlite::{Result, Row};
use tidegate_core::RunId;
use tidegate_defs::{Json, Name, Time};

pub(super) trait Columns {
    fn text(&self, index: usize) -> Result<Option<&str>>;

    fn id(&self, index: usize) -> Result<RunId>;

    fn time(&self, index: usize) -> Result<Option<Time>>;

    fn name(&self, index: usize) -> Result<Name> {
        Ok(self.text(index)?.unwrap_or_default().into())
    }

    fn json(&self, index: usize) -> Result<Option<Json>> {
        Ok(self.text(index)?.map(Json::from_stored))
    }

    fn parsed<T: FromStr<Err: Error + Send + Sync + 'static>>(&self, index: usize) -> Result<T> {
        let parsed = self.text(index)?.unwrap_or_default().parse();
        parsed.map_err(|error| rusqlite::Error::FromSqlConversionFailure(index, Type::Text, Box::new(error)))
    }
}

impl Columns for Row<'_> {
    fn text(&self, index: usize) -> Result<Option<&str>> {
        Ok(self.get_ref(index)?.as_str_or_null()?)
    }

    fn id(&self, index: usize) -> Result<RunId> {
        self.get(index).map(RunId)
    }

    fn time(&self, index: usize) -> Result<Option<Time>> {
        Ok(self.get::<_, Option<i64>>(index)?.map(Time))
    }
}
