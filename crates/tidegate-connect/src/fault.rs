//! What went wrong, by what it means for the work and for the connection.

use std::error::Error;
use std::io;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The connection was dead before any of the work went out.
    #[error("{0}")]
    Unsent(String),
    /// The connection was lost, and the work may or may not have been done.
    #[error("{0}")]
    Broken(String),
    /// The server said no, and may say yes later.
    #[error("{0}")]
    Refused(String),
    /// The server said no, and would again.
    #[error("{0}")]
    Invalid(String),
}

impl Fault {
    pub fn broken(error: impl Error + 'static) -> Self {
        Self::Broken(with_causes(&error))
    }

    /// For a step that comes before the work.
    pub fn before_sending(self) -> Self {
        if let Self::Broken(cause) = self { Self::Unsent(cause) } else { self }
    }

    pub fn ends_the_connection(&self) -> bool {
        matches!(self, Self::Unsent(_) | Self::Broken(_))
    }

    /// Says what was being done.
    pub fn during(mut self, what: impl std::fmt::Display) -> Self {
        let (Self::Unsent(text) | Self::Broken(text) | Self::Refused(text) | Self::Invalid(text)) = &mut self;
        *text = format!("{what}: {text}");
        self
    }

    /// Bad data, a broken constraint and a mistake in the statement don't pass with time.
    pub(crate) fn of_sql(state: &str, message: String) -> Self {
        let lasts = ["0A", "21", "22", "23", "42"].iter().any(|class| state.starts_with(class));
        (if lasts { Self::Invalid } else { Self::Refused })(format!("{message} (SQLSTATE {state})"))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::broken(error)
    }
}

/// Leaves out a cause that its error has quoted already.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |error| (*error).source()).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") },
    )
}
