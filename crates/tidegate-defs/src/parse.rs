//! From TOML to `Definitions`, collecting every mistake on the way.

mod command;
mod field;
mod job;
mod limits;
mod pin;
mod request;
mod route;
mod schedule;
mod settings;
mod source;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use field::{Field, Fields, File};
use limits::Place;
pub(crate) use schedule::to_json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::files::MAX_SOURCE_BYTES;
use crate::name::check_name;
use crate::{Definitions, Diagnostic, Diagnostics, Gate, Layer, Mistake, Name, SourceFile, Sources, Target};

/// Definitions with no errors.
#[derive(Debug, Clone)]
pub struct Checked {
    pub definitions: Definitions,
    pub warnings: Vec<Diagnostic>,
}

/// What a job's definition can refer to.
struct Scope<'a> {
    definitions: &'a Definitions,
    folder: &'a Path,
    seen: &'a Seen,
}

impl Scope<'_> {
    /// The name in `field`, if something of that kind has it.
    fn defined(&self, field: Field, kind: fn(Name) -> Target) -> Option<Name> {
        let target = kind(field.string()?.into());
        // One that has mistakes of its own has been reported already.
        if self.definitions.has(&target) || self.seen.0.contains_key(&target.in_words()) {
            return Some(target.name);
        }
        let fix = match self.definitions.nearest(&target) {
            Some(known) => format!("did you mean \"{known}\"?"),
            None => format!("define it with a [{}.{}] table", target.kind, target.name),
        };
        field.fail(format!("there is no {} {:?}", target.kind, target.name), fix)
    }
}

/// Gate keys that stand alone. They come from a command line or a form, so a mistake has no place.
pub(crate) fn policy(text: &str) -> Result<Layer, Mistake> {
    let file = File::new(&SourceFile { name: "policy".into(), text: text.into() });
    let layer = syntax(&file).and_then(|document| {
        let mut fields = Field::root(&file, &document).table()?;
        let layer = limits::read(&mut fields, Place::Policy);
        fields.finish();
        Some(layer)
    });
    match file.diagnostics().into_iter().find(|found| !found.warning) {
        Some(Diagnostic { cause, fix, .. }) => Err(Mistake { cause, fix }),
        None => Ok(layer.unwrap_or_default()),
    }
}

pub(crate) fn parse(sources: &Sources, base: Definitions) -> Result<Checked, Diagnostics> {
    if sources.files.iter().map(|source| source.text.len()).sum::<usize>() > MAX_SOURCE_BYTES {
        let cause = format!("the definitions are over {MAX_SOURCE_BYTES} bytes");
        let mistake = Mistake::new(cause, "apply them in several parts");
        return Err(Diagnostics(vec![Diagnostic::new(&sources.files[0].name, "", 0..0, mistake, false)]));
    }
    read(sources, base)
}

/// Several applies can add up to more than one may hold, so the stored form has no size limit.
pub(crate) fn parse_stored(sources: &Sources) -> Result<Checked, Diagnostics> {
    read(sources, Definitions::default())
}

fn read(sources: &Sources, mut definitions: Definitions) -> Result<Checked, Diagnostics> {
    let files: Vec<File> = sources.files.iter().map(File::new).collect();
    let documents: Vec<_> = files.iter().filter_map(|file| Some((file, syntax(file)?))).collect();
    let mut seen = Seen::default();
    let (mut jobs, mut routes, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
    for (file, document) in &documents {
        let Some(mut top) = Field::root(file, document).table() else { continue };
        settings::read(&mut top, &mut definitions, &mut seen);
        for (field, mut fields) in section(&mut top, "gate", &mut seen) {
            let gate = Gate { layer: limits::read(&mut fields, Place::Gate), table: field.to_table() };
            fields.finish();
            definitions.gates.insert(field.key.into(), Arc::new(gate));
        }
        jobs.extend(section(&mut top, "job", &mut seen));
        routes.extend(section(&mut top, "route", &mut seen));
        inputs.extend(section(&mut top, "source", &mut seen));
        top.finish();
    }
    // A file that doesn't parse may define the gates that the others name.
    if documents.len() == files.len() {
        let (folder, seen) = (&*sources.folder, &seen);
        let jobs = read_each(jobs, job::read, &Scope { definitions: &definitions, folder, seen });
        definitions.jobs.extend(jobs);
        let owners: Vec<Field> = routes.iter().map(|(owner, _)| *owner).collect();
        let routes = read_each(routes, route::read, &Scope { definitions: &definitions, folder, seen });
        definitions.routes.extend(routes);
        let scope = Scope { definitions: &definitions, folder, seen };
        owners.into_iter().for_each(|owner| route::check_distinct(owner, &scope));
        let inputs = read_each(inputs, source::read, &scope);
        definitions.sources.extend(inputs);
    }
    let found: Vec<Diagnostic> = files.iter().flat_map(File::diagnostics).collect();
    if found.iter().all(|diagnostic| diagnostic.warning) {
        Ok(Checked { definitions, warnings: found })
    } else {
        Err(Diagnostics(found))
    }
}

fn read_each<'a, T>(
    tables: Vec<(Field<'a>, Fields<'a>)>,
    read: fn(Field<'a>, Fields<'a>, &Scope) -> Option<T>,
    scope: &Scope,
) -> Vec<(Name, Arc<T>)> {
    let read =
        |(owner, fields): (Field<'a>, _)| Some((owner.key.into(), Arc::new(read(owner, fields, scope)?)));
    tables.into_iter().filter_map(read).collect()
}

fn syntax(file: &File) -> Option<Spanned<DeValue<'_>>> {
    let (table, mut errors) = DeTable::parse_recoverable(&file.text);
    let line_of = |error: &toml::de::Error| {
        file.text[..file.text.floor_char_boundary(error.span().map_or(0, |span| span.start))].rfind('\n')
    };
    // One slip makes several errors on its line, and the first says it best.
    errors.dedup_by_key(|error| line_of(error));
    for error in &errors {
        let line = file.text[line_of(error).map_or(0, |newline| newline + 1)..]
            .split('\n')
            .next()
            .unwrap_or_default();
        let fix = if error.message().contains("duplicate") {
            "keep one of the two"
        } else if line.contains('\r') {
            "the file's lines end with a lone carriage return; save it with LF or CRLF"
        } else if line.contains(|each: char| !each.is_ascii() && each.is_whitespace() || each == '\u{200b}') {
            "the line has a no-break or invisible space; type it again with plain spaces"
        } else if line.starts_with("```") {
            "remove the Markdown fence"
        } else {
            "this is TOML syntax: text goes in straight quotes, as in rate = \"30/s\""
        };
        file.report(error.span().unwrap_or(0..0), Mistake::new(error.message(), fix), false);
    }
    errors.is_empty().then(|| Spanned::new(table.span(), DeValue::Table(table.into_inner())))
}

fn section<'a>(top: &mut Fields<'a>, kind: &'static str, seen: &mut Seen) -> Vec<(Field<'a>, Fields<'a>)> {
    let entries = top.get(kind).map(Field::entries).unwrap_or_default();
    let read = |field: Field<'a>| {
        if let Err(mistake) = check_name(field.key) {
            field.report_key(mistake);
        }
        seen.once(format!("{kind} {}", field.key), field);
        if !field.is_table() {
            let fix = format!("start it with a line like [{kind}.NAME]");
            return field.fail(format!("`{}` is not a {kind}'s definition", field.key), fix);
        }
        Some((field, field.table()?))
    };
    entries.into_iter().filter_map(read).collect()
}

/// Which file defined each thing, since TOML only refuses a repeat within one.
#[derive(Default)]
struct Seen(HashMap<String, String>);

impl Seen {
    fn once(&mut self, what: String, field: Field) {
        if let Some(first) = self.0.insert(what.clone(), field.file.name.clone()) {
            field.report_key(Mistake::new(
                format!("{what} is also defined in {first}"),
                "keep one of the two",
            ));
        }
    }
}
