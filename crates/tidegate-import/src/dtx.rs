//! Transformation Extender's `dtx.ini`: the Connection Manager's settings become the defaults of pools.

use std::collections::BTreeMap;

use ini::{Ini, ParseOption};
use toml_edit::{Item, Table, Value};

use crate::old::{Old, milliseconds, seconds};
use crate::output::{Output, set};
use crate::{ImportError, Verdict};

/// `hlimtimeout` is before `hlim`, which would take the rest of it for an adapter.
const KEYS: [(&str, &str); 6] = [
    ("hlimtimeout", "wait_timeout"),
    ("hlim", "max"),
    ("slim", "soft_max"),
    ("min", "min"),
    ("idle", "idle_timeout"),
    ("keep", "check_after"),
];

/// Where the old defaults differ from Tidegate's.
const DEFAULTS: [(&str, &str); 5] = [
    ("max", "unlimited"),
    ("idle_timeout", "never"),
    ("max_age", "never"),
    ("check_after", "never"),
    ("wait_timeout", "never"),
];

const ALL: &str = "pool";

#[derive(Default)]
pub(crate) struct Pools {
    /// The first file that was read, for remarks on what no file sets.
    file: Option<String>,
    settings: Vec<Old>,
}

impl Pools {
    pub fn read(&mut self, file: &str, text: &str, output: &mut Output) -> Result<(), ImportError> {
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split(';').next().unwrap_or_default().trim();
            // The parser would join a line with no `=` to the next one.
            let is_stray = !(line.is_empty() || line.starts_with(['#', '[']) || line.contains('='));
            if is_stray {
                output.remark(
                    file,
                    &format!("line {number}"),
                    Verdict::NeedsPerson,
                    "left out: it is not NAME=VALUE",
                );
            }
            lines.push(if is_stray { "" } else { line });
        }
        // Other sections hold Windows paths.
        let options = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
        let ini = Ini::load_from_str_opt(&lines.join("\n"), options)
            .map_err(|error| ImportError::file(file, format!("it is not a valid INI file: {error}")))?;
        if !ini.sections().flatten().any(is_manager) {
            return Err(ImportError::file(file, "it has no [Connections Manager] section"));
        }
        self.file.get_or_insert_with(|| file.into());
        for (section, properties) in &ini {
            let section = section.unwrap_or_default();
            for (key, value) in properties {
                let value = value.trim().trim_matches('"');
                match is_manager(section) {
                    true => self.settings.push(Old::new(file, "", key, value)),
                    false => output.unknown(&Old::new(file, section, key, value)),
                }
            }
        }
        Ok(())
    }

    pub fn write(mut self, output: &mut Output) {
        let Some(file) = self.file else { return };
        // `min` is judged against `max`.
        self.settings.sort_by_key(|old| old.key.starts_with("min"));
        let mut tables = BTreeMap::<&str, Table>::new();
        for old in &self.settings {
            match KEYS.iter().find_map(|(prefix, key)| Some((*key, old.key.strip_prefix(prefix)?))) {
                _ if old.value.is_empty() => output.not_needed(old, "it has no value"),
                Some((key, adapter)) => limit(&mut tables, key, adapter, old, output),
                None => remark(old, output),
            }
        }
        let mut all = tables.remove(ALL).unwrap_or_default();
        let mut written = Vec::new();
        for (key, value) in DEFAULTS {
            if !all.contains_key(key) {
                written.push(set(&mut all, key, value));
            }
        }
        output.remark(&file, "defaults", Verdict::Mapped, format!("[pool] {}", written.join(", ")));
        for (path, table) in tables {
            all.insert(path.trim_start_matches("pool."), Item::Table(table));
        }
        output.define_pools(all);
    }
}

fn is_manager(section: &str) -> bool {
    matches!(section.replace(' ', "").to_lowercase().as_str(), "connectionsmanager" | "connectionmanager")
}

fn limit(tables: &mut BTreeMap<&str, Table>, key: &str, adapter: &str, old: &Old, output: &mut Output) {
    let paths: &[&'static str] = match adapter {
        "" => &[ALL],
        "db" => &["pool.postgres", "pool.mysql"],
        "mqs" | "mqsc" => &["pool.amqp"],
        "ftp" => &["pool.ftp"],
        _ => {
            return output
                .needs_person(old, format!("left out: no adapter matches {}", adapter.to_uppercase()));
        }
    };
    let least = if matches!(key, "check_after" | "wait_timeout") { -1 } else { 0 };
    let Some(number) = old.number(least, output) else { return };
    let value: Value = match (key, number) {
        ("max", 0) => "unlimited".into(),
        ("max" | "soft_max" | "min", _) => number.into(),
        ("check_after", -1) => "0s".into(),
        (_, ..=0) => "never".into(),
        _ => seconds(number).into(),
    };
    let get = |path: &str, key: &str| tables.get(path)?.get(key)?.as_value();
    if let Some(earlier) = get(paths[0], key).filter(|earlier| earlier.to_string() != value.to_string()) {
        return output.needs_person(old, format!("left out: [{}] already has {key} = {earlier}", paths[0]));
    }
    let max = get(paths[0], "max").or(get(ALL, "max")).and_then(Value::as_integer);
    if key == "min" && max.is_some_and(|max| number > max) {
        return output.needs_person(old, "left out: it is above HLim");
    }
    let shown =
        paths.iter().map(|path| format!("[{path}] {}", set(tables.entry(path).or_default(), key, &value)));
    output.mapped(old, shown.collect::<Vec<_>>().join(", "));
}

fn remark(old: &Old, output: &mut Output) {
    match old.key.as_str() {
        key if key.starts_with("hsleep") => {
            output.not_needed(old, "a waiter is woken when a connection is free")
        }
        "shareconnectionthreads" => output.not_needed(old, "connections always share threads"),
        "ignoregpfs" => output.not_needed(old, "a panic fails only its own attempt"),
        key @ ("pollwaittimemin" | "pollwaittimemax") => {
            if let Some(time) = old.number(1, output) {
                let (end, time) = (key.trim_start_matches("pollwaittime"), milliseconds(time));
                output.needs_person(old, format!("set poll_{end} = \"{time}\" on each source that polls"));
            }
        }
        key if key.starts_with("log") => {
            output.needs_person(old, "choose levels with `serve --log`, like pool=debug,source=info");
        }
        _ => output.unknown(old),
    }
}
