//! From TOML to `Definitions`, collecting every mistake on the way.

mod calendar;
mod command;
mod connection;
mod field;
mod job;
mod limits;
mod pin;
mod placement;
mod request;
mod route;
mod schedule;
mod secret;
mod settings;
mod source;
mod steps;
mod syntax;
mod whole;
mod work;

use std::collections::HashMap;

use std::sync::Arc;

use field::{Field, Fields, File};
use limits::Place;
pub(crate) use schedule::to_json;
use syntax::syntax;

use crate::files::MAX_SOURCE_BYTES;
use crate::name::check_name;
use crate::{
    Definitions, Diagnostic, Diagnostics, Gate, Layer, Mistake, Name, Schedule, SourceFile, Sources, Steps,
    Target, Time,
};

const SECTIONS: [&str; 8] =
    ["job", "gate", "route", "source", "calendar", "exclusion", "assignment", "connection"];

/// Definitions with no errors.
#[derive(Debug, Clone)]
pub struct Checked {
    pub definitions: Definitions,
    pub warnings: Vec<Diagnostic>,
}

/// What a definition can refer to.
struct Scope<'a> {
    definitions: &'a Definitions,
    sources: &'a Sources,
    /// Absent for keys that stand alone, whose names are checked when they are used.
    seen: Option<&'a Seen>,
    /// For warnings. Absent for what is stored, which was checked when it was written.
    now: Option<Time>,
}

impl Scope<'_> {
    /// The name in `field`, if something of that kind has it.
    fn defined(&self, field: Field, kind: fn(Name) -> Target) -> Option<Name> {
        let target = kind(field.string()?.into());
        // One that has mistakes of its own has been reported already.
        if self.definitions.has(&target)
            || self.seen.is_none_or(|seen| seen.0.contains_key(&target.in_words()))
        {
            return Some(target.name);
        }
        field.accept(Err(self.definitions.undefined(&target)))
    }
}

/// Keys that stand alone. They come from a command line or a form, so a mistake has no place.
fn lone<T>(text: &str, read: impl FnOnce(Field, &Scope) -> Option<T>) -> Result<T, Mistake> {
    let file = File::new(&SourceFile { name: String::new(), text: text.into() });
    let scope =
        Scope { definitions: &Definitions::default(), sources: &Sources::default(), seen: None, now: None };
    let read = syntax(&file).and_then(|document| read(Field::root(&file, &document), &scope));
    match file.diagnostics().into_iter().find(|found| !found.warning) {
        Some(Diagnostic { cause, fix, .. }) => Err(Mistake { cause, fix }),
        None => read.ok_or_else(|| Mistake::new("a key is missing", "see the manual's list of keys")),
    }
}

pub(crate) fn policy(text: &str) -> Result<Layer, Mistake> {
    lone(text, |root, scope| {
        let mut fields = root.table()?;
        let layer = limits::read(&mut fields, Place::Policy, scope);
        fields.finish();
        Some(layer)
    })
}

pub(crate) fn lone_schedule(text: &str) -> Result<Schedule, Mistake> {
    lone(text, schedule::one)
}

pub(crate) fn lone_steps(text: &str) -> Result<Steps, Mistake> {
    lone(text, |root, scope| steps::read(root.table()?.get("steps")?, scope))
}

pub(crate) fn parse(sources: &Sources, base: Definitions) -> Result<Checked, Diagnostics> {
    if sources.files.iter().chain(&sources.attachments).map(|source| source.text.len()).sum::<usize>()
        > MAX_SOURCE_BYTES
    {
        let cause = format!("the definitions are over {MAX_SOURCE_BYTES} bytes");
        let mistake = Mistake::new(cause, "apply them in several parts");
        return Err(Diagnostics(vec![Diagnostic::new(&sources.files[0].name, "", 0..0, mistake, false)]));
    }
    read(sources, base, Some(Time::now()))
}

/// Several applies can add up to more than one may hold, so the stored form has no size limit.
pub(crate) fn parse_stored(sources: &Sources) -> Result<Checked, Diagnostics> {
    read(sources, Definitions::default(), None)
}

fn read(sources: &Sources, mut definitions: Definitions, now: Option<Time>) -> Result<Checked, Diagnostics> {
    let files: Vec<File> = sources.files.iter().map(File::new).collect();
    let documents: Vec<_> = files.iter().filter_map(|file| Some((file, syntax(file)?))).collect();
    let mut seen = Seen::default();
    let mut sections: [Vec<(Field, Fields)>; SECTIONS.len()] = Default::default();
    for (file, document) in &documents {
        let Some(mut top) = Field::root(file, document).table() else { continue };
        settings::read(&mut top, &mut definitions, &mut seen);
        for (kind, tables) in SECTIONS.into_iter().zip(&mut sections) {
            tables.extend(section(&mut top, kind, &mut seen));
        }
        top.finish();
    }
    // A file that doesn't parse may define the gates that the others name.
    if documents.len() == files.len() {
        let anywhere = sections.iter().flatten().map(|(owner, _)| *owner).next();
        let [jobs, gates, routes, inputs, calendars, exclusions, assignments, connections] = sections;
        let owners = |tables: &[(_, Fields)]| tables.iter().map(|(owner, _)| *owner).collect::<Vec<Field>>();
        let (job_owners, route_owners, seen) = (owners(&jobs), owners(&routes), Some(&seen));
        let connection_owners = owners(&connections);
        macro_rules! add {
            ($kind:ident, $tables:expr, $read:expr) => {
                let read =
                    read_each($tables, $read, &Scope { definitions: &definitions, sources, seen, now });
                definitions.$kind.extend(read);
            };
        }
        add!(calendars, calendars, calendar::read);
        add!(gates, gates, gate);
        add!(connections, connections, connection::read);
        add!(jobs, jobs, job::read);
        job::share_terms(&mut definitions);
        add!(routes, routes, route::read);
        add!(sources, inputs, source::read);
        add!(exclusions, exclusions, placement::exclusion);
        add!(assignments, assignments, placement::assignment);
        let scope = Scope { definitions: &definitions, sources, seen, now };
        route_owners.into_iter().for_each(|owner| route::check_distinct(owner, &scope));
        connection_owners
            .into_iter()
            .filter(|_| now.is_some())
            .for_each(|owner| connection::check_room(owner, &scope));
        anywhere.filter(|_| now.is_some()).inspect(|field| whole::check(&definitions, &job_owners, *field));
    }
    let found: Vec<Diagnostic> = files.iter().flat_map(File::diagnostics).collect();
    if found.iter().all(|diagnostic| diagnostic.warning) {
        Ok(Checked { definitions, warnings: found })
    } else {
        Err(Diagnostics(found))
    }
}

fn gate<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Gate> {
    let gate = Gate { layer: limits::read(&mut fields, Place::Gate, scope), table: owner.to_table() };
    fields.finish();
    Some(gate)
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
