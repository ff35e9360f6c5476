//! Mistakes in what users wrote: where, why, and how to fix them.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

/// A bad value, before its place is known.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Mistake {
    pub cause: String,
    pub fix: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Diagnostic {
    /// A warning does not stop the definitions from being used.
    pub warning: bool,
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub cause: String,
    pub fix: String,
    /// All of the above with the line quoted, for a terminal.
    pub rendered: String,
}

impl Diagnostic {
    pub(crate) fn new(file: &str, text: &str, span: Range<usize>, mistake: Mistake, warning: bool) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |length| start + length);
        let line = text[..line_start].matches('\n').count() + 1;
        let end = text.floor_char_boundary(span.end).clamp(start, line_end);
        let quoted = without_password(&text[line_start..line_end]);
        let snippet = Snippet::source(&quoted)
            .line_start(line)
            .path(file)
            .annotation(AnnotationKind::Primary.span(start - line_start..end - line_start));
        let level = if warning { Level::WARNING } else { Level::ERROR };
        let report =
            level.primary_title(&mistake.cause).element(snippet).element(Level::HELP.message(&mistake.fix));
        let rendered = Renderer::plain().render(&[report]);
        let column = text[line_start..start].chars().count() + 1;
        Self { warning, file: file.into(), line, column, cause: mistake.cause, fix: mistake.fix, rendered }
    }
}

/// Of the same length, so that a span still fits.
fn without_password(line: &str) -> String {
    let hide = || {
        let user = line.find("://")? + 3;
        let url = line[user..].split(['"', '\'']).next()?;
        let (start, end) = (url.find(':')? + 1, url.rfind('@')?);
        let stars = "*".repeat(end.checked_sub(start)?);
        Some([&line[..user + start], &stars, &line[user + end..]].concat())
    };
    let mut line = hide().unwrap_or_else(|| line.into());
    // As `?password=X`, or `password = "X"`.
    let value = line.split_once("password").and_then(|(_, rest)| rest.trim_start().strip_prefix('='));
    if let Some(value) = value.map(str::trim_start).filter(|value| !value.starts_with('{')) {
        let value = value.trim_start_matches(['"', '\'']);
        let (start, length) = (line.len() - value.len(), value.find(['"', '\'']).unwrap_or(value.len()));
        line.replace_range(start..start + length, &"*".repeat(length));
    }
    line
}

/// Everything that is wrong with a set of definitions.
#[derive(Debug, Clone, thiserror::Error)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors = self.0.iter().filter(|diagnostic| !diagnostic.warning).count();
        write!(out, "the definitions have {errors} {}", if errors == 1 { "mistake" } else { "mistakes" })?;
        self.0.iter().try_for_each(|diagnostic| write!(out, "\n\n{}", diagnostic.rendered))
    }
}
