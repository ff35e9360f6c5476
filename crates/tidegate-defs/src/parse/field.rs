//! Typed access to TOML values. A reader that returns `None` has reported why.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use strum::VariantNames;
use toml::Spanned;
use toml::de::DeValue;

use crate::{Diagnostic, Mistake, SourceFile, Template, nearest, parse_duration};

/// Past this many mistakes, the file is probably something else altogether.
const MAX_DIAGNOSTICS: usize = 100;

pub(super) struct File {
    pub(super) name: String,
    pub(super) text: String,
    found: RefCell<Vec<Diagnostic>>,
}

impl File {
    pub(super) fn new(source: &SourceFile) -> Self {
        // A carriage return left in a multi-line `shell` string would reach the shell.
        let text = source.text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Self { name: source.name.clone(), text, found: RefCell::default() }
    }

    pub(super) fn report(&self, span: Range<usize>, mistake: Mistake, warning: bool) {
        let mut found = self.found.borrow_mut();
        if found.iter().filter(|earlier| earlier.warning == warning).count() < MAX_DIAGNOSTICS {
            found.push(Diagnostic::new(&self.name, &self.text, span, mistake, warning));
        }
    }

    /// So that one mistake doesn't bring warnings about what it left out.
    pub(super) fn has_errors(&self) -> bool {
        self.found.borrow().iter().any(|found| !found.warning)
    }

    pub(super) fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut found = self.found.take();
        found.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        found
    }
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub(super) file: &'a File,
    pub(super) key: &'a str,
    key_span: (usize, usize),
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    pub(super) fn root(file: &'a File, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { file, key: "", key_span: (0, 0), value }
    }

    pub(super) fn value(self) -> &'a DeValue<'a> {
        self.value.get_ref()
    }

    pub(super) fn fail<T>(self, cause: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.accept(Err(Mistake::new(cause, fix)))
    }

    pub(super) fn warn(self, cause: impl Into<String>, fix: impl Into<String>) {
        self.file.report(self.value.span(), Mistake::new(cause, fix), true);
    }

    pub(super) fn report_key(self, mistake: Mistake) {
        self.file.report(self.key_span.0..self.key_span.1, mistake, false);
    }

    pub(super) fn accept<T>(self, result: Result<T, Mistake>) -> Option<T> {
        result.map_err(|mistake| self.file.report(self.value.span(), mistake, false)).ok()
    }

    fn expected<T>(self, what: &str, example: &str) -> Option<T> {
        let found = match self.value() {
            DeValue::String(_) => "text in quotes",
            DeValue::Integer(_) => "a whole number",
            DeValue::Float(_) => "a fraction",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.fail(format!("`{}` must be {what}, not {found}", self.key), format!("write it like {example}"))
    }

    pub(super) fn is_table(self) -> bool {
        self.value().is_table()
    }

    pub(super) fn is_word(self, word: &str) -> bool {
        self.value().as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    pub(super) fn string_like(self, example: &str) -> Option<&'a str> {
        self.value().as_str().or_else(|| self.expected("text in quotes", example))
    }

    pub(super) fn string(self) -> Option<&'a str> {
        self.string_like("\"text\"")
    }

    pub(super) fn filled(self) -> Option<&'a str> {
        let text = self.string()?;
        if text.trim().is_empty() {
            self.fail(format!("`{}` is empty", self.key), "give it a value")
        } else {
            Some(text)
        }
    }

    /// As brokers need their names.
    pub(super) fn short_text(self) -> Option<&'a str> {
        let text = self.filled()?;
        if text.len() > 255 {
            self.fail(format!("`{}` is too long", self.key), "use at most 255 bytes")
        } else {
            Some(text)
        }
    }

    /// Text, or a number or boolean as it was written.
    pub(super) fn scalar(self) -> Option<&'a str> {
        match self.value() {
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) => {
                self.file.text.get(self.value.span())
            }
            _ => self.string(),
        }
    }

    /// Text, or one of TOML's own dates.
    pub(super) fn date_text(self) -> Option<&'a str> {
        match self.value() {
            DeValue::Datetime(_) => self.file.text.get(self.value.span()),
            _ => self.string_like("\"2030-01-31\""),
        }
    }

    pub(super) fn template(self) -> Option<Template> {
        self.without_steps(self.template_with_steps()?)
    }

    pub(super) fn without_steps(self, template: Template) -> Option<Template> {
        if template.steps_read().next().is_some() {
            return self.fail("only a step's `input` can use `steps`", "pass the value in the step's input");
        }
        Some(template)
    }

    pub(super) fn template_with_steps(self) -> Option<Template> {
        self.accept(Template::parse(self.scalar()?))
    }

    pub(super) fn boolean(self) -> Option<bool> {
        self.value().as_bool().or_else(|| self.expected("true or false", "true, without quotes"))
    }

    pub(super) fn number(self, range: RangeInclusive<u32>) -> Option<u32> {
        if let Some(word) = self.value().as_str().filter(|text| text.trim().parse::<u64>().is_err()) {
            return self
                .fail(format!("`{}` must be a whole number, not {word:?}", self.key), "write it like 5");
        }
        let integer =
            self.value().as_integer().or_else(|| self.expected("a whole number", "5, without quotes"))?;
        let number = u32::from_str_radix(integer.as_str(), integer.radix()).ok();
        number.filter(|number| range.contains(number)).or_else(|| {
            let fix = format!("use a number from {} to {}", range.start(), range.end());
            self.fail(format!("`{}` is out of range", self.key), fix)
        })
    }

    pub(super) fn duration(self) -> Option<Duration> {
        self.accept(parse_duration(self.string_like("\"30s\", with a unit")?))
    }

    pub(super) fn duration_from(self, least: Duration) -> Option<Duration> {
        self.duration().and_then(|duration| match duration < least {
            true => self.fail(
                format!("`{}` is too short", self.key),
                format!("use at least {}", crate::show_duration(least)),
            ),
            false => Some(duration),
        })
    }

    /// A duration of at least `least`, or "never".
    pub(super) fn duration_or_never(self, least: Duration) -> Option<Option<Duration>> {
        if self.is_word("never") {
            return Some(None);
        }
        let duration = self.duration()?;
        if duration < least {
            let fix = format!("use at least {}, or \"never\"", crate::show_duration(least));
            return self.fail(format!("`{}` is too short", self.key), fix);
        }
        Some(Some(duration))
    }

    pub(super) fn choice<T: FromStr + VariantNames>(self) -> Option<T> {
        let text = self.string()?;
        text.trim().parse().ok().or_else(|| {
            self.fail(
                format!("`{}` can't be {text:?}", self.key),
                format!("use \"{}\"", T::VARIANTS.join("\" or \"")),
            )
        })
    }

    /// The items of a list. Any other value counts as a list of one.
    pub(super) fn items(self) -> Vec<Self> {
        match self.value().as_array() {
            Some(array) => array.iter().map(|value| Self { value, ..self }).collect(),
            None => vec![self],
        }
    }

    pub(super) fn has(self, key: &str) -> bool {
        self.is_table() && self.entries().iter().any(|field| field.key == key)
    }

    pub(super) fn entries(self) -> Vec<Self> {
        let table = self.value().as_table().or_else(|| self.expected("a table", "{ key = \"value\" }"));
        let entry = |(key, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| Self {
            file: self.file,
            key: key.get_ref(),
            key_span: (key.span().start, key.span().end),
            value,
        };
        table.into_iter().flatten().map(entry).collect()
    }

    pub(super) fn table(self) -> Option<Fields<'a>> {
        let entries = self.entries();
        self.is_table().then_some(Fields { owner: self, entries, known: Vec::new() })
    }

    pub(super) fn to_toml(self) -> Option<toml::Value> {
        let value = toml::Value::deserialize(self.value.clone().into_deserializer());
        self.accept(value.map_err(|error| Mistake::new(error.message(), "put the value in quotes")))
    }

    pub(super) fn to_table(self) -> toml::Table {
        match self.to_toml() {
            Some(toml::Value::Table(table)) => table,
            _ => toml::Table::new(),
        }
    }
}

/// A table whose keys are fixed. Those that nobody asked for are reported by `finish`.
pub(super) struct Fields<'a> {
    owner: Field<'a>,
    entries: Vec<Field<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub(super) fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.extend(Some(key).filter(|key| !self.known.contains(key)));
        self.entries.iter().find(|field| field.key == key).copied()
    }

    pub(super) fn read<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Field<'a>) -> Option<T>,
    ) -> Option<T> {
        self.get(key).and_then(read)
    }

    pub(super) fn list<T>(&mut self, key: &'static str, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        self.get(key).map(Field::items).unwrap_or_default().into_iter().filter_map(read).collect()
    }

    pub(super) fn require(&mut self, key: &'static str, example: &str) -> Option<Field<'a>> {
        let found = self.get(key);
        // A misspelling is reported once, as an unknown key.
        if found.is_none() && !self.has_one_like(&[key]) {
            let cause = format!("`{}` needs `{key}`", self.owner.key);
            self.owner.report_key(Mistake::new(cause, format!("add {key} = {example}")));
        }
        found
    }

    /// Exactly one of the keys must be there.
    pub(super) fn one_of(
        &mut self,
        keys: &[&'static str],
        none: impl FnOnce() -> Mistake,
    ) -> Option<Field<'a>> {
        let given: Vec<Field> = keys.iter().filter_map(|key| self.get(key)).collect();
        match given[..] {
            [] if !self.has_one_like(keys) => self.owner.report_key(none()),
            [first, second, ..] => {
                let cause =
                    format!("`{}` can't be both `{}` and `{}`", self.owner.key, first.key, second.key);
                second.report_key(Mistake::new(cause, "keep one of them"));
            }
            _ => {}
        }
        given.first().copied()
    }

    /// For a table whose mistake has kept these keys from being read.
    pub(super) fn finish_knowing(mut self, keys: &[&'static str]) {
        self.known.extend(keys);
        self.finish();
    }

    pub(super) fn has_one_like(&self, keys: &[&str]) -> bool {
        let unknown = self.entries.iter().filter(|field| !self.known.contains(&field.key));
        unknown.into_iter().any(|field| nearest(field.key, keys.iter().copied()).is_some())
    }

    pub(super) fn finish(self) {
        for field in self.entries.iter().filter(|field| !self.known.contains(&field.key)) {
            let fix = match nearest(field.key, self.known.iter().copied()) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("the keys here are {}", self.known.join(", ")),
            };
            field.report_key(Mistake::new(format!("unknown key `{}`", field.key), fix));
        }
    }
}
