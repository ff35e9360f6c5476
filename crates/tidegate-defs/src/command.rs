//! What a `command` or `shell` job starts.

use std::path::PathBuf;

use crate::{Context, FillError, Template, Text};

/// Linux refuses a longer argument or variable.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;

#[derive(Debug, Clone)]
pub struct Command {
    /// The program, then its arguments. A `shell` line is the literal last argument of `/bin/sh -c`.
    pub arguments: Vec<Template>,
    pub dir: PathBuf,
    pub user: Option<String>,
    pub env: Vec<(String, Text)>,
    pub exit_codes: ExitCodes,
}

#[derive(Debug, Clone, Default)]
pub struct ExitCodes {
    /// The run succeeds, with a warning.
    pub warning: Vec<u8>,
    /// The run fails with no further attempt.
    pub fatal: Vec<u8>,
}

impl Command {
    /// Fills one argument or environment variable.
    pub fn program(&self) -> &str {
        self.arguments[0].prefix()
    }

    pub fn fill(template: &Template, context: &Context) -> Result<String, FillError> {
        let text = template.fill_without(context, |each| each == '\0', "an argument or variable")?;
        if text.len() > MAX_ARGUMENT_BYTES {
            let problem = format!("is over {MAX_ARGUMENT_BYTES} bytes long; read large inputs from stdin");
            return Err(FillError::unfit("an argument or variable", problem));
        }
        Ok(text)
    }

    pub(crate) fn check(&self, context: &Context) -> Result<(), FillError> {
        let variables = self.env.iter().filter_map(|(_, value)| match value {
            Text::Template(template) => Some(template),
            Text::Secret(_) => None,
        });
        self.arguments
            .iter()
            .chain(variables)
            .try_for_each(|template| Self::fill(template, context).map(drop))
    }
}
