//! Values to and from PostgreSQL. The server does most of the converting, so every type is right.

use std::error::Error;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use tidegate_defs::Param;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row};

use crate::{Result, Rows, rows};

type Failure = Box<dyn Error + Sync + Send>;

/// A statement can have 32,767 parameters.
const CONVERTED_AT_ONCE: usize = 4096;

/// A value as it goes over the wire.
#[derive(Debug)]
pub(super) struct Wire<T>(Option<T>, Format);

impl<T: AsRef<[u8]> + std::fmt::Debug> ToSql for Wire<T> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        self.0.iter().for_each(|bytes| out.extend_from_slice(bytes.as_ref()));
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.1
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Wire<&'a [u8]> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(Self(Some(raw), Format::Binary))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self(None, Format::Binary))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// As text of no type, which the server reads as the statement needs.
pub(super) fn bound(param: &Param) -> (Wire<Vec<u8>>, Type) {
    let text = match param {
        Param::Null => None,
        Param::Bytes(bytes) => return (Wire(Some(bytes.clone()), Format::Binary), Type::BYTEA),
        Param::Boolean(value) => Some(value.to_string()),
        Param::Number(text) | Param::Text(text) => Some(text.clone()),
        Param::Time(time) => Some(time.to_string()),
    };
    let kind = if let Param::Time(_) = param { Type::TIMESTAMPTZ } else { Type::UNKNOWN };
    (Wire(text.map(String::into_bytes), Format::Text), kind)
}

/// Cells that the driver gives only in binary, each with its row and column.
#[derive(Default)]
pub(super) struct Pending(Vec<(usize, usize, Vec<u8>, Type)>);

impl Pending {
    /// A cell that is left for `convert` holds about as much as it will.
    pub(super) fn cells(&mut self, row: &Row, number: usize) -> Result<Vec<String>, tokio_postgres::Error> {
        let cell = |(at, column): (usize, &tokio_postgres::Column)| {
            let Wire(Some(raw), _) = row.try_get::<_, Wire<&[u8]>>(at)? else { return Ok("null".into()) };
            let text = |raw| String::from_utf8_lossy(raw);
            Ok(match column.type_().clone() {
                Type::VOID => "null".into(),
                Type::BOOL => row.try_get::<_, bool>(at)?.to_string(),
                Type::INT2 => row.try_get::<_, i16>(at)?.to_string(),
                Type::INT4 => row.try_get::<_, i32>(at)?.to_string(),
                Type::INT8 => row.try_get::<_, i64>(at)?.to_string(),
                Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::UNKNOWN => {
                    rows::text(&text(raw))
                }
                kind if matches!(kind.kind(), Kind::Enum(_)) => rows::text(&text(raw)),
                Type::JSON => text(raw).trim().into(),
                // After a byte for its version.
                Type::JSONB => text(raw.get(1..).unwrap_or_default()).into(),
                Type::BYTEA => rows::bytes(raw),
                kind => {
                    self.0.push((number, at, raw.into(), kind));
                    " ".repeat(raw.len() + 26)
                }
            })
        };
        row.columns().iter().enumerate().map(cell).collect()
    }

    /// Sends them back, for `to_json`.
    pub(super) async fn convert(mut self, client: &Client, rows: &mut Rows) -> Result<()> {
        self.0.retain(|(row, ..)| *row < rows.cells.len());
        for cells in self.0.chunks(CONVERTED_AT_ONCE) {
            let calls: Vec<String> = (1..=cells.len()).map(|at| format!("to_json(${at})::text")).collect();
            let params: Vec<_> = cells
                .iter()
                .map(|(.., raw, kind)| (Wire(Some(raw.clone()), Format::Binary), kind.clone()))
                .collect();
            let statement = format!("SELECT ARRAY[{}]", calls.join(","));
            let answer = async {
                let found: Vec<Row> = client.query_typed_raw(&statement, params).await?.try_collect().await?;
                found[0].try_get::<_, Vec<String>>(0)
            };
            let texts = answer
                .await
                .map_err(|error| crate::Fault::from(error).during("a column must be cast to text or json"))?;
            cells.iter().zip(texts).for_each(|((row, column, ..), text)| rows.cells[*row][*column] = text);
        }
        Ok(())
    }
}
