//! Settings as people type them: `KEY=VALUE`.

use serde_json::Value;
use tidegate::api::Keys;

/// Tables are built by recursion.
const MOST_PARTS: usize = 16;

/// A value is read as in the definitions, but text needs no quotes.
pub fn read_pair(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, like concurrency=5")?;
    if key.split('.').count() > MOST_PARTS {
        return Err(format!("a key can have at most {MOST_PARTS} parts"));
    }
    let value = match value.trim() {
        "" => Value::Null,
        list if ["except", "blackout", "at"].contains(&key.trim()) && !list.starts_with(['[', '"', '\'']) => {
            list.split(',').map(str::trim).collect()
        }
        // As `pairs` writes a list of tables.
        list if let Ok(tables @ Value::Array(_)) = serde_json::from_str(list) => tables,
        value => tidegate::defs::Policy::read_value(value).unwrap_or_else(|| value.into()),
    };
    let spelt = |key: &str| key.to_lowercase().replace('-', "_");
    // The names in an input are the user's own.
    Ok(match key.trim().split_once('.') {
        Some((outer, field)) if spelt(outer) == "input" => (format!("input.{field}"), value),
        _ => (spelt(key.trim()), value),
    })
}

/// `breaker.samples` is a key of the table `breaker`.
pub fn nested(pairs: Vec<(String, Value)>) -> Keys {
    let mut keys = Keys::new();
    pairs.into_iter().for_each(|(key, value)| put(&mut keys, &key, value));
    keys
}

fn put(keys: &mut Keys, key: &str, value: Value) {
    let Some((outer, inner)) = key.split_once('.') else { return drop(keys.insert(key.into(), value)) };
    let table = keys.entry(outer).or_insert(Value::Null);
    let mut within = table.as_object().cloned().unwrap_or_default();
    put(&mut within, inner, value);
    *table = within.into();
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
