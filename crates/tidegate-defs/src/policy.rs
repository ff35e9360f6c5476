//! Gate keys that are kept in the store and edited live: a policy's, or an on-call's limit.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{Layer, Mistake, parse};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    pub layer: Layer,
    table: toml::Table,
}

impl Policy {
    /// These keys with `patch` laid over them, as in RFC 7396: a null takes a key out.
    pub fn patched(&self, patch: &Map<String, Value>) -> Result<Self, Mistake> {
        let mut keys = self.keys();
        merge(&mut keys, patch);
        let table = toml::Table::try_from(keys).map_err(|error| {
            Mistake::new(format!("a value can't be used: {error}"), "give numbers, text and tables")
        })?;
        Self::from_table(table)
    }

    /// One value in TOML's spelling.
    pub fn read_value(text: &str) -> Option<Value> {
        text.parse().ok().map(parse::to_json)
    }

    pub fn keys(&self) -> Map<String, Value> {
        self.table.iter().map(|(key, value)| (key.clone(), parse::to_json(value.clone()))).collect()
    }

    fn from_table(table: toml::Table) -> Result<Self, Mistake> {
        Ok(Self { layer: parse::policy(&table.to_string())?, table })
    }
}

fn merge(keys: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        let merged = match value {
            Value::Null => None,
            Value::Object(patch) => {
                let mut inner = keys.get(key).and_then(Value::as_object).cloned().unwrap_or_default();
                merge(&mut inner, patch);
                (patch.is_empty() || !inner.is_empty()).then_some(inner.into())
            }
            value => Some(value.clone()),
        };
        match merged {
            Some(value) => keys.insert(key.clone(), value),
            None => keys.remove(key),
        };
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.table)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
        Self::from_table(table).map_err(serde::de::Error::custom)
    }
}
