//! Things that an operator may want to hear of.

use serde::{Deserialize, Serialize};
use tidegate_defs::{EventKind, Key, Name, Time};

use crate::{Cause, RunId};

const MAX_MESSAGE_BYTES: usize = 4096;

/// Every field is always there, so that a template can name any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Event {
    /// Counts up in each domain.
    pub id: u64,
    pub at: Time,
    #[serde(rename = "type")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub kind: Name,
    /// Like `job/sync`.
    pub subject: String,
    pub run: Option<RunId>,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub key: Option<Key>,
    /// The operator who did it.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub user: Option<Name>,
    /// The node that recorded it.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub node: Name,
    /// What blocked a gate or a key.
    pub cause: Option<Cause>,
    pub message: String,
    /// The end of a failed run's output.
    pub output: Option<String>,
}

impl Event {
    /// Its turn gives it an id, a time and a node.
    pub(crate) fn new(kind: EventKind, subject: impl ToString, message: String) -> Self {
        Self {
            id: 0,
            at: Time::ZERO,
            kind: Name::const_new(kind.into()),
            subject: storable(subject.to_string()),
            run: None,
            key: None,
            user: None,
            node: Name::default(),
            cause: None,
            message: storable(message),
            output: None,
        }
    }
}

/// Bounded, and free of the NUL that PostgreSQL's text can't hold.
pub(crate) fn storable(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message.replace('\0', "\u{fffd}")
}
