//! References to secrets. Only the node that needs a secret reads it.

use std::fmt;
use std::path::PathBuf;

use crate::Template;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Secret {
    pub place: SecretPlace,
    /// Goes before the value, as "Bearer " does.
    pub prefix: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretPlace {
    Env(String),
    File(PathBuf),
    /// A folder, with a file named for each of its runs' keys.
    ByKey(PathBuf),
}

impl fmt::Display for SecretPlace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(out, "the environment variable {name}"),
            Self::File(path) => write!(out, "the file {}", path.display()),
            Self::ByKey(folder) => write!(out, "the file for a run's key in {}", folder.display()),
        }
    }
}

/// The value of a header or an environment variable.
#[derive(Debug, Clone)]
pub enum Text {
    Template(Template),
    Secret(Secret),
}
