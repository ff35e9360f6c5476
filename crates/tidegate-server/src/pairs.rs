//! Settings as people type them: `KEY=VALUE`.

use serde_json::Value;
use tidegate::api::Keys;

/// A value is read as in the definitions, but text needs no quotes.
pub fn read_pair(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, like concurrency=5")?;
    let value = match value.trim() {
        "" => Value::Null,
        list if ["except", "blackout", "at"].contains(&key.trim()) && !list.starts_with(['[', '"', '\'']) => {
            list.split(',').map(str::trim).collect()
        }
        // As `pairs` writes a list of tables.
        list if let Ok(tables @ Value::Array(_)) = serde_json::from_str(list) => tables,
        value => tidegate::defs::Policy::read_value(value).unwrap_or_else(|| value.into()),
    };
    Ok((key.trim().to_lowercase().replace('-', "_"), value))
}

/// `breaker.samples` is a key of the table `breaker`.
pub fn nested(pairs: Vec<(String, Value)>) -> Keys {
    let mut keys = Keys::new();
    for (key, value) in pairs {
        match key.split_once('.') {
            Some((outer, inner)) => {
                let table = keys.entry(outer).or_insert(Value::Null);
                *table =
                    table.as_object().cloned().into_iter().flatten().chain([(inner.into(), value)]).collect();
            }
            None => drop(keys.insert(key, value)),
        }
    }
    keys
}

/// The reverse of `nested`.
pub fn pairs(prefix: &str, keys: &Keys) -> Vec<String> {
    let each = |(key, value): (&String, &Value)| match value {
        Value::Object(inner) => pairs(&format!("{prefix}{key}."), inner),
        Value::String(text) => vec![format!("{prefix}{key}={text}")],
        other => vec![format!("{prefix}{key}={other}")],
    };
    keys.iter().flat_map(each).collect()
}
