//! The keys of `command` and `shell` jobs.

use super::Scope;
use super::field::{Field, Fields};
use super::secret::text;
use crate::{Command, ExitCodes, Kind, Mistake, Template, Text};

/// The job keys that go with a process.
pub(super) struct Process<'a> {
    dir: Option<Field<'a>>,
    user: Option<Field<'a>>,
    env: Option<Field<'a>>,
    exit_codes: Option<Field<'a>>,
}

impl<'a> Process<'a> {
    pub(super) fn take(fields: &mut Fields<'a>, kind: Option<Kind>) -> Self {
        let [dir, user, env, exit_codes] = ["dir", "user", "env", "exit_codes"].map(|key| fields.get(key));
        if !matches!(kind, None | Some(Kind::Command | Kind::Shell)) {
            for field in [dir, user, env, exit_codes].into_iter().flatten() {
                field.report_key(Mistake::new(
                    format!("`{}` is for `command` and `shell` jobs", field.key),
                    "remove it",
                ));
            }
        }
        Self { dir, user, env, exit_codes }
    }
}

pub(super) fn read(kind: Kind, field: Field, process: Process, scope: &Scope) -> Option<Command> {
    let arguments = if kind == Kind::Shell { shell(field) } else { arguments(field) };
    let variables = process.env.map(Field::entries).unwrap_or_default();
    Some(Command {
        dir: scope
            .sources
            .folder
            .join(process.dir.and_then(Field::string).unwrap_or_default())
            .components()
            .collect(),
        user: process.user.and_then(Field::scalar).map(Into::into),
        env: variables.into_iter().filter_map(|field| variable(field, scope)).collect(),
        exit_codes: process.exit_codes.and_then(exit_codes).unwrap_or_default(),
        arguments: arguments?,
    })
}

fn shell(field: Field) -> Option<Vec<Template>> {
    let line = field.string_like("shell = \"ls | wc -l\"")?;
    if line.trim().is_empty() {
        return field.fail("`shell` is empty", "give a line to run");
    }
    if Template::seems_meant(line) {
        field.warn(
            "a `shell` line is not a template, so these braces reach the shell as they are",
            "set env = { NAME = \"{{ input.name }}\" } and write \"$NAME\" in the line",
        );
    }
    Some(["/bin/sh", "-c", line].map(Template::literal).into())
}

fn arguments(field: Field) -> Option<Vec<Template>> {
    let items = field.items();
    if !field.value().is_array() || items.is_empty() {
        let fix = "write command = [\"./report.sh\", \"--all\"], or give a whole line as `shell`";
        return field.fail("`command` must be a list of the program and its arguments", fix);
    }
    let templates: Vec<_> = items.iter().map(|item| item.template()).collect();
    let templates: Vec<Template> = templates.into_iter().collect::<Option<_>>()?;
    if templates[0].has_holes() || templates[0].prefix().is_empty() {
        return items[0].fail("the program must be named here", "use templates only in its arguments");
    }
    let is_shell = templates[0]
        .prefix()
        .rsplit('/')
        .next()
        .is_some_and(|name| ["sh", "bash", "dash", "zsh"].contains(&name));
    let runs_next = |flag: &Template| {
        flag.prefix().starts_with('-') && !flag.prefix().starts_with("--") && flag.prefix().ends_with('c')
    };
    if let Some(flag) = templates.iter().position(runs_next).filter(|_| is_shell)
        && templates.get(flag + 1).is_some_and(Template::has_holes)
    {
        let fix = "pass the value in `env` or as a later argument, and write \"$NAME\" or \"$1\" in the line";
        return items[flag + 1].fail("the shell would run the input as code", fix);
    }
    Some(templates)
}

fn variable(field: Field, scope: &Scope) -> Option<(String, Text)> {
    if field.key.is_empty() || field.key.contains(['=', '\0']) {
        field.report_key(Mistake::new(
            format!("{:?} can't name a variable", field.key),
            "use letters, digits and `_`",
        ));
    }
    Some((field.key.into(), text(field, scope)?))
}

fn exit_codes(field: Field) -> Option<ExitCodes> {
    let mut fields = field.table()?;
    let code = |field: Field| field.number(1..=255).map(|code| code as u8);
    let codes = ExitCodes { warning: fields.list("warning", code), fatal: fields.list("fatal", code) };
    fields.finish();
    match codes.warning.iter().find(|code| codes.fatal.contains(code)) {
        Some(code) => field.fail(format!("exit code {code} is both a warning and fatal"), "list it once"),
        None => Some(codes),
    }
}
