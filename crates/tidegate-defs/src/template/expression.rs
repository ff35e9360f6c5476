//! What stands between `{{` and `}}`.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Value as Jinja, ValueKind};
use minijinja::{Environment, UndefinedBehavior};

use super::{Context, FillError};
use crate::{MAX_JSON_BYTES, Mistake, json, nearest};

const RUN_FIELDS: [&str; 6] =
    ["run.id", "run.job", "run.key", "run.attempt", "run.scheduled_at", "run.callback_url"];

/// MiniJinja compiles a chain such as `a + 1 + 1` by recursion, with no limit of its own.
const MAX_BYTES: usize = 500;

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(10_000));
    environment
});

#[derive(Debug, Clone)]
pub(super) struct Expression {
    source: String,
    /// Dotted paths that the expression reads, sorted.
    variables: Vec<String>,
    /// Those beside a `*`, which would repeat a string: "5" * 2 is "55".
    factors: Vec<String>,
    /// `None` for a plain path into the input, which is copied from its text to keep every digit.
    compiled: Option<Arc<minijinja::Expression<'static, 'static>>>,
}

/// A hole's value, as JSON text.
pub(crate) struct Value<'a>(Cow<'a, str>);

impl Value<'_> {
    pub(crate) fn json(&self) -> &str {
        &self.0
    }

    /// A string without its quotes; anything else as JSON.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        json::string(&self.0).map_or(Cow::Borrowed(&self.0), Cow::Owned)
    }
}

impl Expression {
    pub(super) fn parse(source: &str) -> Result<Self, Mistake> {
        if source.len() > MAX_BYTES {
            let cause = format!("an expression has {} bytes, and the most is {MAX_BYTES}", source.len());
            return Err(Mistake::new(cause, "compute the value before you submit the run"));
        }
        let compiled = JINJA.compile_expression_owned(source.to_owned()).map_err(|error| {
            let detail = error.detail().unwrap_or("syntax error");
            let fix = match source.is_ascii() {
                true => "write it like {{ input.id }}",
                false => "put a name that isn't ASCII in brackets, like {{ input['größe'] }}",
            };
            Mistake::new(format!("can't read `{{{{ {source} }}}}`: {detail}"), fix)
        })?;
        let mut variables: Vec<String> = compiled.undeclared_variables(true).into_iter().collect();
        variables.sort();
        variables.iter().try_for_each(|variable| check_variable(variable))?;
        let plain = steps(source).is_some_and(|mut steps| steps.all(is_plain_step));
        let squeezed = source.replace(' ', "");
        let is_factor = |path: &&String| {
            let times = format!("*{path}");
            let mut after = squeezed.split(&times).skip(1);
            squeezed.contains(&format!("{path}*")) || after.any(|rest| !rest.starts_with(['|', '[', '.']))
        };
        let factors = variables.iter().filter(is_factor).cloned().collect();
        Ok(Self { source: source.into(), variables, factors, compiled: (!plain).then(|| Arc::new(compiled)) })
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    pub(super) fn uses_run(&self) -> bool {
        self.variables.iter().any(|variable| variable.starts_with("run"))
    }

    pub(super) fn steps_read(&self) -> Vec<Option<&str>> {
        if self.compiled.is_none() && self.source.starts_with("steps") {
            let first = steps(&self.source).and_then(|mut steps| steps.next());
            return vec![first.map(|name| unquoted(name).unwrap_or(name))];
        }
        let paths = self.variables.iter().filter(|variable| variable.starts_with("steps"));
        paths.map(|path| path.split('.').nth(1)).collect()
    }

    pub(super) fn evaluate<'a>(&self, context: &Context<'a>) -> Result<Value<'a>, FillError> {
        let Some(compiled) = &self.compiled else {
            let found = find(context, &self.source).ok_or_else(|| FillError::Missing(self.source.clone()))?;
            return Ok(Value(found.into()));
        };
        let is_number =
            |path: &&String| find(context, path).is_none_or(|value| !value.starts_with(['"', '[']));
        if let Some(factor) = self.factors.iter().find(|path| !is_number(path)) {
            return Err(FillError::unfit(factor, "is multiplied, but is not a number"));
        }
        // `variables` leaves out what is sliced.
        let if_read = |root, text| match self.source.contains(root) {
            true => to_jinja(text),
            false => ().into(),
        };
        let run = minijinja::context! {
            id => context.id,
            job => context.job,
            key => context.key,
            attempt => context.attempt,
            scheduled_at => context.scheduled_at.to_string(),
            callback_url => context.callback_url,
        };
        let (input, steps) = (if_read("input", context.input.as_str()), if_read("steps", context.steps));
        let scope = minijinja::context! { run, input, steps };
        let result = compiled.eval(scope);
        let mut text = String::new();
        if result.as_ref().is_ok_and(|value| write_json(value, &mut text).is_some()) {
            return Ok(Value(text.into()));
        } else if text.len() > MAX_JSON_BYTES {
            return Err(FillError::unfit(&self.source, format!("is over {MAX_JSON_BYTES} bytes long")));
        }
        let absent =
            self.variables.iter().find(|path| self::steps(path).is_some() && find(context, path).is_none());
        Err(match (absent, result) {
            (Some(path), _) => FillError::Missing(path.clone()),
            (None, Ok(_)) => FillError::Missing(self.source.clone()),
            (None, Err(error)) => {
                let detail = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
                FillError::unfit(&self.source, format!("can't be worked out: {detail}"))
            }
        })
    }
}

fn check_variable(variable: &str) -> Result<(), Mistake> {
    let root = variable.split('.').next().unwrap_or_default();
    if ["input", "steps"].contains(&root)
        || RUN_FIELDS.contains(&variable)
        || JINJA.globals().any(|(name, _)| name == root)
    {
        return Ok(());
    }
    let guess = if root == "run" { nearest(variable, RUN_FIELDS) } else { nearest(root, ["input", "run"]) };
    let fix = match guess {
        Some(guess) => format!("did you mean `{guess}`?"),
        None => format!(
            "use input.FIELD or {}; write input['a-b'] for a field with a dash",
            RUN_FIELDS.join(", ")
        ),
    };
    Err(Mistake::new(format!("a template has no `{variable}`"), fix))
}

/// Splits what follows `input` or `steps` at its dots and brackets.
fn steps(path: &str) -> Option<impl Iterator<Item = &str>> {
    let rest = path.strip_prefix("input").or(path.strip_prefix("steps"))?;
    Some(rest.split(['.', '[', ']']).filter(|step| !step.is_empty())).filter(|_| {
        rest.split('[').skip(1).all(|index| index.starts_with(|first: char| !first.is_alphabetic()))
    })
}

fn unquoted(step: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| step.strip_prefix(quote)?.strip_suffix(quote))
}

fn is_plain_step(step: &str) -> bool {
    match unquoted(step) {
        Some(field) => !field.contains(['"', '\'', '\\']),
        None => step.chars().all(|each| each.is_ascii_alphanumeric() || each == '_'),
    }
}

fn find<'a>(context: &Context<'a>, path: &str) -> Option<&'a str> {
    let root = if path.starts_with("steps") { context.steps } else { context.input.as_str() };
    steps(path)?.try_fold(root, |value, step| match json::fields(value) {
        Some(fields) => Some(fields.get(unquoted(step).unwrap_or(step))?.get()),
        None => Some(json::items(value)?.get(step.parse::<usize>().ok()?)?.get()),
    })
}

fn to_jinja(text: &str) -> Jinja {
    if let Some(fields) = json::fields(text) {
        Jinja::from_pairs(fields.iter().map(|(name, value)| (name.as_str(), to_jinja(value.get()))))
    } else if let Some(items) = json::items(text) {
        items.iter().map(|item| to_jinja(item.get())).collect::<Vec<_>>().into()
    } else if let Some(string) = json::string(text) {
        string.into()
    } else {
        let integer = text.parse::<i128>().map(Jinja::from).ok();
        let number = || text.parse::<f64>().map(Jinja::from).ok();
        integer.or_else(number).or_else(|| text.parse::<bool>().map(Jinja::from).ok()).unwrap_or(().into())
    }
}

/// `None` if any part of the value is undefined, or once it is too long: a list can be lazy and huge.
fn write_json(value: &Jinja, out: &mut String) -> Option<()> {
    let quoted = |value: &Jinja| serde_json::to_string(&value.to_string()).ok();
    match value.kind() {
        ValueKind::Undefined | ValueKind::Invalid => return None,
        ValueKind::None => out.push_str("null"),
        ValueKind::Bool => out.push_str(&value.is_true().to_string()),
        ValueKind::Number => {
            out.push_str(&Some(value.to_string()).filter(|text| text.parse().is_ok_and(f64::is_finite))?)
        }
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
            let is_map = value.kind() == ValueKind::Map;
            out.push(if is_map { '{' } else { '[' });
            for (index, item) in value.try_iter().ok()?.enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                if is_map {
                    out.push_str(&(quoted(&item)? + ":"));
                }
                write_json(&if is_map { value.get_item(&item).ok()? } else { item }, out)?;
            }
            out.push(if is_map { '}' } else { ']' });
        }
        _ => out.push_str(&quoted(value)?),
    }
    (out.len() <= MAX_JSON_BYTES).then_some(())
}
