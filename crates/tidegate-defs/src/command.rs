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
    pub fn program(&self) -> &str {
        self.arguments[0].prefix()
    }

    /// A value that a program would take for an option is refused.
    pub fn fill_arguments(&self, context: &Context) -> Result<Vec<String>, FillError> {
        let mut takes_options = true;
        let fill = |template: &Template| {
            let text = Self::fill(template, context)?;
            let is_number = text.parse::<serde_json::Number>().is_ok();
            let is_given = template.prefix().is_empty() && !template.quotes(&text);
            if takes_options && is_given && text.starts_with('-') && !is_number {
                let problem = "would be taken for an option; in the job's `command`, put \"--\" before it, \
                    or join it to its option, as in \"--name={{ input.name }}\"";
                return Err(FillError::unfit(format!("the argument {:?}", format!("{text:.40}")), problem));
            }
            takes_options &= text != "--";
            Ok(text)
        };
        self.arguments.iter().map(fill).collect()
    }

    /// Fills one argument or environment variable.
    pub fn fill(template: &Template, context: &Context) -> Result<String, FillError> {
        let text = template.fill_without(context, |each| each == '\0', "an argument or variable")?;
        if text.len() > MAX_ARGUMENT_BYTES {
            let problem = format!("is over {MAX_ARGUMENT_BYTES} bytes long; read large inputs from stdin");
            return Err(FillError::unfit("an argument or variable", problem));
        }
        Ok(text)
    }

    pub(crate) fn check(&self, context: &Context) -> Result<(), FillError> {
        self.fill_arguments(context)?;
        self.env.iter().try_for_each(|(_, value)| match value {
            Text::Template(template) => Self::fill(template, context).map(drop),
            Text::Secret(_) => Ok(()),
        })
    }
}
