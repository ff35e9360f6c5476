//! What can go wrong for a caller.

use std::io;
use std::path::PathBuf;

use tidegate_core::Refusal;
use tidegate_defs::Diagnostics;
use tidegate_store::StoreError;

/// Why a call has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request was understood, and changed nothing.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Definitions(#[from] Diagnostics),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store is failing. The request may be tried again.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the node has stopped")]
    Stopped,
    #[error("can't use {}: {error}", path.display())]
    Folder { path: PathBuf, error: io::Error },
    #[error("{0}")]
    Setup(String),
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Refusal::Invalid(message.into()).into()
    }
}
