//! The body of an `http` job, with values escaped for its format.

use percent_encoding::utf8_percent_encode;

use crate::address::RESERVED;
use crate::json::StringTracker;
use crate::{Context, FillError, Mistake, Template};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Xml,
    Form,
    Text,
}

impl Format {
    pub(crate) fn of(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match essence.rsplit(['/', '+']).next() {
            Some("json" | "x-ndjson") => Self::Json,
            Some("xml" | "html") => Self::Xml,
            Some("x-www-form-urlencoded") => Self::Form,
            _ => Self::Text,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Body {
    template: Template,
    format: Format,
}

/// A string's JSON form without its quotes.
pub(crate) fn escape_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

impl Body {
    pub(crate) fn new(template: Template, format: Format) -> Result<Self, Mistake> {
        let sketch = template.sketch("0");
        match format {
            Format::Json => {
                let mut values =
                    serde_json::Deserializer::from_str(&sketch).into_iter::<serde::de::IgnoredAny>();
                if let Some(error) = values.find_map(Result::err) {
                    let fix = "correct it, or set `content_type` to what it is";
                    return Err(Mistake::new(format!("the body is not valid JSON: {error}"), fix));
                }
            }
            Format::Xml if template.sketch("\0").split("<![CDATA[").skip(1).any(has_hole_before_end) => {
                let fix = "take it out of the CDATA section: values are escaped for you";
                return Err(Mistake::new("a value can't be escaped inside CDATA", fix));
            }
            _ => {}
        }
        Ok(Self { template, format })
    }

    pub(crate) fn template(&self) -> &Template {
        &self.template
    }

    pub(crate) fn fill(&self, context: &Context) -> Result<String, FillError> {
        let (mut string, mut tracked) = (StringTracker::default(), 0);
        self.template.fill_with(context, |out, source, value| {
            match self.format {
                Format::Json => {
                    out[tracked..].bytes().for_each(|byte| string.advance(byte));
                    out.push_str(&if string.inside {
                        escape_json(&value.text())
                    } else {
                        value.json().into()
                    });
                    tracked = out.len();
                }
                Format::Xml => push_xml(out, &value.text()).map_err(|found| {
                    FillError::unfit(source, format!("has {found:?}, which XML can't hold"))
                })?,
                Format::Form => out.extend(utf8_percent_encode(&value.text(), RESERVED)),
                Format::Text => out.push_str(&value.text()),
            }
            Ok(())
        })
    }
}

fn has_hole_before_end(section: &str) -> bool {
    section.split("]]>").next().is_some_and(|inside| inside.contains('\0'))
}

fn push_xml(out: &mut String, text: &str) -> Result<(), char> {
    for each in text.chars() {
        match each {
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '&' => out.push_str("&amp;"),
            // A parser would turn literal white space in an attribute into spaces.
            '"' | '\'' | '\t' | '\n' | '\r' => out.push_str(&format!("&#{};", u32::from(each))),
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => return Err(each),
            _ => out.push(each),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::tests::with_input;

    fn fill(content_type: &str, template: &str) -> String {
        let body = Body::new(Template::parse(template).unwrap(), Format::of(content_type)).unwrap();
        with_input(r#"{"s": "a\"<b>&c=", "n": 12345678901234567890123}"#, |context| body.fill(context))
            .unwrap()
    }

    #[test]
    fn json_values_are_escaped_inside_strings_and_typed_outside() {
        assert_eq!(
            fill(
                "application/vnd.a+JSON; charset=utf-8",
                r#"{"a":"\"{{ input.s }}","b":{"c":{{ input.s }},"d":{{ input.n }}}}"#
            ),
            r#"{"a":"\"a\"<b>&c=","b":{"c":"a\"<b>&c=","d":12345678901234567890123}}"#
        );
    }

    #[test]
    fn xml_and_forms_have_their_own_escapes() {
        assert_eq!(fill("text/xml", "<a>{{ input.s }}</a>"), "<a>a&#34;&lt;b&gt;&amp;c=</a>");
        assert_eq!(fill("application/x-www-form-urlencoded", "a={{ input.s }}"), "a=a%22%3Cb%3E%26c%3D");
        assert!(Body::new(Template::parse("<![CDATA[{{ input.s }}]]>").unwrap(), Format::Xml).is_err());
    }
}
