//! JSON that is carried as written, so that large integers and odd escapes survive.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// The largest input or output of a run.
pub const MAX_JSON_BYTES: usize = 1 << 20;
/// How deeply an input or output may nest.
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not valid JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("{0} bytes is over the limit of {MAX_JSON_BYTES} bytes")]
    TooLarge(usize),
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

/// One valid JSON value, within the limits on size and depth.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Value))]
pub struct Json(CompactString);

impl Json {
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        Self::bounded(serde_json::from_str::<&RawValue>(text).map_err(JsonError::Syntax)?.get())
    }

    pub fn from_value(value: &(impl Serialize + ?Sized)) -> Result<Self, JsonError> {
        Self::bounded(&serde_json::to_string(value).map_err(JsonError::Syntax)?)
    }

    /// For text that was a `Json` when it was stored.
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_null(&self) -> bool {
        self.0 == "null"
    }

    pub fn to_value<'a, T: Deserialize<'a>>(&'a self) -> Result<T, serde_json::Error> {
        serde_json::from_str(&self.0)
    }

    /// Equal apart from white space, string escapes and the order of fields.
    pub fn means_the_same(&self, other: &Self) -> bool {
        same(&self.0, &other.0)
    }

    fn bounded(text: &str) -> Result<Self, JsonError> {
        if text.len() > MAX_JSON_BYTES {
            return Err(JsonError::TooLarge(text.len()));
        }
        if text.len() > 2 * MAX_DEPTH && too_deep(text) {
            return Err(JsonError::TooDeep);
        }
        Ok(Self(text.into()))
    }
}

impl Default for Json {
    /// The input of a run submitted without one.
    fn default() -> Self {
        Self(CompactString::const_new("{}"))
    }
}

/// Follows JSON text, to tell whether a byte is inside a string.
#[derive(Default)]
pub(crate) struct StringTracker {
    pub(crate) inside: bool,
    escaped: bool,
}

impl StringTracker {
    pub(crate) fn advance(&mut self, byte: u8) {
        self.inside ^= byte == b'"' && !self.escaped;
        self.escaped = byte == b'\\' && !self.escaped;
    }
}

fn too_deep(text: &str) -> bool {
    if text.bytes().filter(|byte| matches!(byte, b'[' | b'{')).count() <= MAX_DEPTH {
        return false;
    }
    let (mut string, mut depth) = (StringTracker::default(), 0);
    text.bytes().any(|byte| {
        string.advance(byte);
        match byte {
            b'[' | b'{' if !string.inside => depth += 1,
            b']' | b'}' if !string.inside => depth -= 1,
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

pub(crate) fn fields(text: &str) -> Option<BTreeMap<CompactString, &RawValue>> {
    text.starts_with('{').then(|| serde_json::from_str(text).ok()).flatten()
}

pub(crate) fn items(text: &str) -> Option<Vec<&RawValue>> {
    text.starts_with('[').then(|| serde_json::from_str(text).ok()).flatten()
}

pub(crate) fn string(text: &str) -> Option<String> {
    text.starts_with('"').then(|| serde_json::from_str(text).ok()).flatten()
}

fn same(left: &str, right: &str) -> bool {
    if left == right {
        true
    } else if let (Some(left), Some(right)) = (fields(left), fields(right)) {
        left.keys().eq(right.keys()) && left.values().zip(right.values()).all(|(a, b)| same(a.get(), b.get()))
    } else if let (Some(left), Some(right)) = (items(left), items(right)) {
        left.len() == right.len() && left.iter().zip(right).all(|(a, b)| same(a.get(), b.get()))
    } else {
        string(left).is_some_and(|left| Some(left) == string(right))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value::<&RawValue>().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::bounded(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_as_written() {
        let text = r#"{"n": 123456789012345678901234567890, "s":"\u0000", "f": 1.10}"#;
        let json: Json = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&json).unwrap(), text);
    }

    #[test]
    fn sameness_ignores_layout_but_not_digits() {
        let same = |a, b| Json::parse(a).unwrap().means_the_same(&Json::parse(b).unwrap());
        assert!(same(r#"{"a":[1, "\u00e9"],"b":2}"#, r#"{ "b": 2, "a": [1,"é"] }"#));
        assert!(!same("[100000000000000000000000001]", "[100000000000000000000000002]"));
        assert!(!same(r#"{"a":1}"#, r#"{"a":"1"}"#));
    }

    #[test]
    fn depth_counts_brackets_outside_strings() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Json::parse(&nested(MAX_DEPTH)).is_ok());
        assert!(matches!(Json::parse(&nested(MAX_DEPTH + 1)), Err(JsonError::TooDeep)));
        assert!(Json::parse(&format!(r#""\"{}""#, "[".repeat(500))).is_ok());
    }
}
