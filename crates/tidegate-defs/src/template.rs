//! Text with `{{ expression }}` holes, filled from a run.

mod expression;

use std::borrow::Cow;

use expression::Expression;
pub(crate) use expression::Value;

use crate::{Json, Mistake, Time};

const MAX_TEMPLATE_BYTES: usize = 64 << 10;
const MAX_FILLED_BYTES: usize = 8 << 20;

/// What a template can see: `input`, `steps`, and the rest as fields of `run`.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    pub input: &'a Json,
    pub id: u64,
    pub job: &'a str,
    pub key: &'a str,
    pub attempt: u32,
    pub scheduled_at: Time,
    /// Empty unless the job is `async`.
    pub callback_url: &'a str,
    /// For a step's input: a JSON object of the steps that have ended.
    pub steps: &'a str,
}

/// Why an input does not fit a job.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FillError {
    #[error("{0} is missing")]
    Missing(String),
    #[error("{subject} {problem}")]
    Unfit { subject: String, problem: String },
}

impl FillError {
    pub(crate) fn unfit(subject: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Unfit { subject: subject.into(), problem: problem.into() }
    }
}

#[derive(Debug, Clone)]
pub struct Template {
    parts: Vec<Part>,
}

#[derive(Debug, Clone)]
enum Part {
    Literal(String),
    Hole(Expression),
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, Mistake> {
        if text.len() > MAX_TEMPLATE_BYTES {
            let cause = format!("the template is over {MAX_TEMPLATE_BYTES} bytes long");
            return Err(Mistake::new(cause, "pass large values in the input"));
        }
        let (mut template, mut rest) = (Self::empty(), text);
        while let Some(open) = rest.find("{{") {
            template.push_literal(&rest[..open]);
            let (source, after) = rest[open + 2..].split_once("}}").ok_or_else(|| {
                Mistake::new("`{{` is never closed", "add `}}`; for the braces themselves write {{ '{{' }}")
            })?;
            template.parts.push(Part::Hole(Expression::parse(source.trim())?));
            rest = after;
        }
        template.push_literal(rest);
        Ok(template)
    }

    /// For text that is never a template.
    pub(crate) fn seems_meant(text: &str) -> bool {
        let squeezed = text.replace(' ', "");
        squeezed.contains("{{input") || squeezed.contains("{{run.")
    }

    pub(crate) fn empty() -> Self {
        Self { parts: Vec::new() }
    }

    pub(crate) fn literal(text: &str) -> Self {
        let mut template = Self::empty();
        template.push_literal(text);
        template
    }

    pub(crate) fn push_literal(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Literal(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Literal(text.into())),
        }
    }

    /// Adds another template, with its literal text passed through `escape`.
    pub(crate) fn append(&mut self, other: Self, escape: impl Fn(&str) -> String) {
        for part in other.parts {
            match part {
                Part::Literal(text) => self.push_literal(&escape(&text)),
                hole => self.parts.push(hole),
            }
        }
    }

    pub(crate) fn has_holes(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Hole(_)))
    }

    pub(crate) fn is_one_hole(&self) -> bool {
        matches!(self.parts[..], [Part::Hole(_)])
    }

    pub(crate) fn uses_run(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Hole(hole) if hole.uses_run()))
    }

    fn holes(&self) -> impl Iterator<Item = &Expression> {
        self.parts.iter().filter_map(|part| if let Part::Hole(hole) = part { Some(hole) } else { None })
    }

    /// The steps that it reads. `None` stands for any, where only running it would tell.
    pub(crate) fn steps_read(&self) -> impl Iterator<Item = Option<&str>> {
        self.holes().flat_map(Expression::steps_read)
    }

    /// Whether the holes that read no step can be filled.
    pub(crate) fn check_before_steps(&self, context: &Context) -> Result<(), FillError> {
        let mut holes = self.holes().filter(|hole| hole.steps_read().is_empty());
        holes.try_for_each(|hole| hole.evaluate(context).map(drop))
    }

    /// Whether a hole has this text in its own expression, and so may not have it from the input.
    pub(crate) fn quotes(&self, text: &str) -> bool {
        self.holes().any(|hole| hole.source().split(['\'', '"']).skip(1).step_by(2).any(|each| each == text))
    }

    /// The text before the first hole.
    pub(crate) fn prefix(&self) -> &str {
        match self.parts.first() {
            Some(Part::Literal(text)) => text,
            _ => "",
        }
    }

    /// The text with `stand_in` in every hole, to check its shape without an input.
    pub(crate) fn sketch(&self, stand_in: &str) -> String {
        self.parts.iter().map(|part| if let Part::Literal(text) = part { text } else { stand_in }).collect()
    }

    /// Fills the holes with their values as plain text.
    pub fn fill(&self, context: &Context) -> Result<String, FillError> {
        self.fill_with(context, |out, _, value| {
            out.push_str(&value.text());
            Ok(())
        })
    }

    /// As `fill`, with null counted as missing: as a key, it would put unrelated runs in one line.
    pub(crate) fn fill_present(&self, context: &Context) -> Result<String, FillError> {
        self.fill_with(context, |out, source, value| {
            out.push_str(&value.text());
            if value.json() == "null" { Err(FillError::unfit(source, "is null")) } else { Ok(()) }
        })
    }

    /// As `fill`, refusing values with characters that the place they go to can't hold.
    pub(crate) fn fill_without(
        &self,
        context: &Context,
        forbidden: impl Fn(char) -> bool,
        place: &str,
    ) -> Result<String, FillError> {
        self.fill_with(context, |out, source, value| {
            let text: Cow<str> = value.text();
            match text.chars().find(|each| forbidden(*each)) {
                Some(found) => {
                    Err(FillError::unfit(source, format!("has {found:?}, which {place} can't hold")))
                }
                None => {
                    out.push_str(&text);
                    Ok(())
                }
            }
        })
    }

    /// `write` gets the text so far, the hole's source and its value.
    pub(crate) fn fill_with(
        &self,
        context: &Context,
        mut write: impl FnMut(&mut String, &str, &Value) -> Result<(), FillError>,
    ) -> Result<String, FillError> {
        let mut out = String::new();
        for part in &self.parts {
            match part {
                Part::Literal(text) => out.push_str(text),
                Part::Hole(hole) => {
                    write(&mut out, hole.source(), &hole.evaluate(context)?)?;
                    if out.len() > MAX_FILLED_BYTES {
                        let problem = format!("makes the text longer than {MAX_FILLED_BYTES} bytes");
                        return Err(FillError::unfit(hole.source(), problem));
                    }
                }
            }
        }
        Ok(out)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn with_input<T>(input: &str, fill: impl FnOnce(&Context) -> T) -> T {
        let input = &Json::parse(input).unwrap();
        fill(&Context {
            callback_url: "",
            steps: "{}",
            input,
            id: 7,
            job: "sync",
            key: "k",
            attempt: 2,
            scheduled_at: Time(1_000_000),
        })
    }

    fn fill(template: &str, input: &str) -> Result<String, String> {
        with_input(input, |context| Template::parse(template).unwrap().fill(context))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn fields_keep_their_digits() {
        let input = r#"{"n": 1234567890123456789012345678901234567890123, "a": [{"x": 1.10}], "b-c": "é"}"#;
        assert_eq!(
            fill("{{ input.n }} {{input.a[0].x}} {{ input['b-c'] }}", input).unwrap(),
            "1234567890123456789012345678901234567890123 1.10 é"
        );
    }

    #[test]
    fn text_can_be_sliced() {
        assert_eq!(fill("{{ input.a[4:] }}", r#"{"a": "job/x"}"#).unwrap(), "x");
    }

    #[test]
    fn the_run_is_visible() {
        assert_eq!(
            fill("{{ run.job }}/{{ run.id }}/{{ run.attempt + 1 }} {{ run.scheduled_at }}", "{}").unwrap(),
            "sync/7/3 1970-01-01T00:00:01Z"
        );
    }

    #[test]
    fn a_missing_field_is_named() {
        for template in
            ["{{ input.a.b }}", "{{ input.a.b | upper }}", "{{ input.a.b * 2 }}", "{{ [input.a.b] }}"]
        {
            assert_eq!(fill(template, r#"{"a": {}}"#).unwrap_err(), "input.a.b is missing", "{template}");
        }
        assert_eq!(fill("{{ input.a | default('x') }}", "{}").unwrap(), "x");
    }

    #[test]
    fn only_numbers_are_multiplied() {
        let input = r#"{"text": "5", "list": [1], "n": 100000000}"#;
        assert_eq!(
            fill("{{ input.text * 2 }}", input).unwrap_err(),
            "input.text is multiplied, but is not a number"
        );
        assert_eq!(
            fill("{{ input.n*input.list }}", input).unwrap_err(),
            "input.list is multiplied, but is not a number"
        );
        assert_eq!(fill("{{ 2 * input.text | int }}", input).unwrap(), "10");
        assert!(fill("{{ ['abc'] * (input.n // 100) }}", input).is_err());
    }

    #[test]
    fn a_value_is_never_a_template() {
        assert_eq!(fill("{{ input.a }}", r#"{"a": "{{ run.id }}"}"#).unwrap(), "{{ run.id }}");
        assert_eq!(fill("{{ '{{' }}.Name}}", "{}").unwrap(), "{{.Name}}");
    }

    #[test]
    fn mistakes_are_found_without_an_input() {
        for (template, said) in [
            ("{{ input.a", "never closed"),
            ("{{ inptu.a }}", "did you mean `input`"),
            ("{{ run.atempt }}", "did you mean `run.attempt`"),
            ("{{ input. }}", "can't read"),
        ] {
            let mistake = Template::parse(template).unwrap_err().to_string();
            assert!(mistake.contains(said), "{mistake}");
        }
    }
}
