//! What an `sql` job runs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use crate::body::Body;
use crate::{Context, FillError, Time, json};

#[derive(Debug, Clone)]
pub struct Sql {
    pub statement: String,
    pub(crate) params: Vec<(Reading, Body)>,
    /// False for a statement that refuses to run in one, such as VACUUM.
    pub transaction: bool,
}

/// What a parameter's JSON value stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Reading {
    #[strum(disabled)]
    Itself,
    Json,
    Base64,
    Time,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Param {
    Null,
    Boolean(bool),
    /// With the digits that it was written with.
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    Time(Time),
}

impl Param {
    /// An object or a list is bound as its text.
    pub fn of_json(value: &str) -> Self {
        match value.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(first @ (b't' | b'f')) => Self::Boolean(*first == b't'),
            Some(b'-' | b'0'..=b'9') => Self::Number(value.into()),
            _ => Self::Text(json::string(value).unwrap_or_else(|| value.into())),
        }
    }
}

impl Sql {
    pub fn fill(&self, context: &Context) -> Result<Vec<Param>, FillError> {
        let fill = |(at, (reading, body)): (usize, &(Reading, Body))| {
            let value = body.fill(context)?;
            let unfit = |what| FillError::unfit(format!("parameter {}", at + 1), format!("is not {what}"));
            match (reading, Param::of_json(&value)) {
                (Reading::Json, _) => Ok(Param::Text(value)),
                (Reading::Itself, param) | (_, param @ Param::Null) => Ok(param),
                (Reading::Base64, Param::Text(mut text)) => {
                    text.retain(|each| !each.is_ascii_whitespace());
                    BASE64.decode(text).map(Param::Bytes).map_err(|_| unfit("base64"))
                }
                (Reading::Time, Param::Text(text)) => {
                    text.parse().map(Param::Time).map_err(|_| unfit("a time like 2030-01-31T09:00:00Z"))
                }
                _ => Err(unfit("text")),
            }
        };
        self.params.iter().enumerate().map(fill).collect()
    }
}
