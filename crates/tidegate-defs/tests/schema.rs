//! The JSON Schema has the parser's keys and words.

use std::collections::BTreeSet;

use serde_json::Value;
use tidegate_defs::{Definitions, SCHEMA, SourceFile, Sources};

/// Each of the schema's tables, and files with a `%` inside it. Where the keys depend on each other, the
/// schema has those of all the files together.
const TABLES: &[(&str, &[&str])] = &[
    ("", &["%"]),
    ("assignment", &["assignment.a = { % }"]),
    ("backoff", &["job.a = { worker = true, backoff = { % } }"]),
    ("breaker", &["gate.a.breaker = { % }"]),
    ("calendar", &["calendar.a = { ics_events = '', % }"]),
    ("connection", &["connection.a = { % }"]),
    ("exclusion", &["exclusion.a = { % }"]),
    ("exit_codes", &["job.a = { shell = 'ls', exit_codes = { % } }"]),
    ("fallback", &["route.a.fallback = { % }"]),
    ("gate", &["gate.a = { % }"]),
    ("http", &["job.a.http = { % }"]),
    ("job", &["job.a = { worker = true, % }"]),
    ("match", &["assignment.a.match = { % }"]),
    ("pool", &["pool = { % }"]),
    ("pool_keys", &["pool.http = { % }"]),
    ("publish", &["job.a.publish = { exchange = 'e', % }", "job.a.publish = { topic = 't', % }"]),
    ("retention", &["retention = { % }"]),
    ("route", &["route.a = { % }"]),
    ("schedule", &["job.a = { worker = true, schedule = { cron = '@daily', % } }"]),
    ("secret", &["connection.a.password = { % }"]),
    ("shift", &["gate.a.shift = { % }"]),
    (
        "source",
        &[
            "source.a = { directory = 'in', % }",
            "source.a = { events = '*', % }",
            "source.a = { query = 'SELECT 1', % }",
            "source.a = { queue = 'q', % }",
            "source.a = { topic = 't', % }",
        ],
    ),
    ("sql", &["job.a.sql = { % }"]),
    ("step", &["job.a.steps = { % }"]),
    ("tls", &["connection.a.tls = { % }"]),
    ("transfer", &["job.a.transfer = { % }"]),
    ("workshift", &["assignment.a.shift = { % }"]),
];

fn schema() -> Value {
    serde_json::from_str(SCHEMA).unwrap()
}

fn table<'a>(schema: &'a Value, name: &str) -> &'a Value {
    if name.is_empty() { schema } else { &schema["definitions"][name] }
}

fn resolve<'a>(schema: &'a Value, value: &'a Value) -> &'a Value {
    let Some(path) = value["$ref"].as_str() else { return value };
    schema.pointer(&path[1..]).unwrap_or_else(|| panic!("nothing is at {path}"))
}

fn descendants(value: &Value) -> Vec<&Value> {
    let children: Vec<&Value> = match value {
        Value::Object(members) => members.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(descendants).chain([value]).collect()
}

/// The parser's help for the mistake whose cause has `cause` in it.
fn help(file: &str, entry: &str, cause: &str) -> Option<String> {
    let files = vec![SourceFile { name: "t.toml".into(), text: file.replace('%', entry) }];
    let found = Definitions::parse(&Sources { files, ..Sources::default() }).err()?.0;
    found.into_iter().find(|each| each.cause.contains(cause)).map(|each| each.fix)
}

#[test]
fn each_table_has_the_parsers_keys() {
    let schema = schema();
    for (name, files) in TABLES {
        let mut known = BTreeSet::new();
        for file in *files {
            let help = help(file, "zzzz = 1", "unknown key `zzzz`").expect(file);
            known.extend(help.strip_prefix("the keys here are ").expect(file).split(", ").map(String::from));
        }
        let table = table(&schema, name);
        let listed: BTreeSet<String> = table["properties"].as_object().expect(name).keys().cloned().collect();
        assert_eq!(listed, known, "the keys of {name:?}");
        assert_eq!(table["additionalProperties"], false, "{name:?} admits other keys");
    }
    let count = descendants(&schema).into_iter().filter(|each| each.get("properties").is_some()).count();
    assert_eq!(count, TABLES.len(), "a table of the schema is not in TABLES");
}

#[test]
fn each_choice_has_the_parsers_words() {
    let schema = schema();
    for (name, key) in [
        ("calendar", "dialect"),
        ("gate", "on_failure"),
        ("job", "on_timeout"),
        ("schedule", "missed"),
        ("schedule", "overlap"),
        ("schedule", "roll"),
        ("source", "after"),
        ("source", "format"),
        ("step", "when"),
    ] {
        let file = TABLES.iter().find(|(each, _)| *each == name).unwrap().1[0];
        let choice = resolve(&schema, &table(&schema, name)["properties"][key]);
        let words: Vec<String> =
            choice["anyOf"][0]["enum"].as_array().expect(key).iter().map(Value::to_string).collect();
        let help = help(file, &format!("{key} = 'zzzz'"), "can't be \"zzzz\"");
        assert_eq!(help, Some(format!("use {}", words.join(" or "))), "the words of `{key}`");
    }
}

#[test]
fn references_resolve_and_keys_are_described() {
    let schema = schema();
    for value in descendants(&schema) {
        let properties = resolve(&schema, value)["properties"].as_object();
        for (key, property) in properties.into_iter().flatten() {
            assert!(resolve(&schema, property)["description"].is_string(), "`{key}` has no description");
        }
    }
}
