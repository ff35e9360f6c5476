//! One try of a run: its lease, and how it ended.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Json, Name, Terms};

use crate::{Now, RunId};

/// Random for each start of a process, since names and hosts are reused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// Proves that a result comes from the holder of an attempt that is still in flight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token {
    pub run: RunId,
    pub attempt: u32,
    pub secret: u64,
}

impl fmt::Display for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}-{:x}", self.run.0, self.attempt, self.secret)
    }
}

impl FromStr for Token {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let read = || {
            let mut parts = text.splitn(3, '-');
            let (run, attempt) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self { run, attempt, secret: u64::from_str_radix(parts.next()?, 16).ok()? })
        };
        read().ok_or(())
    }
}

/// What attempts on the same terms, given to one taker in one turn, have in common.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub turn: u64,
    pub node: NodeId,
    pub node_name: Name,
    /// The remote worker that took them. Without one they run in the node.
    pub worker: Option<Name>,
    pub is_process: bool,
    /// Of a job with steps, which runs in no node.
    pub is_graph: bool,
    /// Whose slots they have.
    pub assignment: Option<Name>,
    /// In the slot that is kept for starved runs.
    pub is_extra: bool,
    pub started: Now,
    pub terms: Arc<Terms>,
}

impl Grant {
    /// The gates that it keeps even if its job loses them. A run with steps does no work of its
    /// own, and a gate that has moved to one of its steps would deadlock it.
    pub(crate) fn own_gates(&self) -> &[Name] {
        if self.is_graph { &[] } else { &self.terms.gates }
    }
}

/// How an attempt is told to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It may take as long as it needs.
    Ask = 1,
    /// It is ended after `stop_grace`.
    Insist = 2,
    Force = 3,
}

/// What the holder of an attempt says of it.
#[derive(Debug, Clone)]
pub struct Report {
    pub token: Token,
    pub verdict: Verdict,
    pub output: Option<Json>,
    /// The error, or a warning beside a success.
    pub message: Option<String>,
    /// Nobody saw the work end, so it keeps its gates for `linger`.
    pub may_be_running: bool,
}

impl Report {
    pub fn new(token: Token, verdict: Verdict) -> Self {
        Self { token, verdict, output: None, message: None, may_be_running: false }
    }

    pub fn saying(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Succeeded,
    /// Handed to a remote system.
    Awaiting,
    /// Failed in a way that another attempt may not.
    Retry,
    /// Failed for good.
    Failed,
    /// The other side asked for a pause, perhaps saying how long.
    Deferred(Option<Duration>),
    TimedOut,
    /// Ended because it was told to stop.
    Stopped,
    Lost,
    /// Never reached whoever was to run it.
    Undelivered,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    Deferred,
    TimedOut,
    Cancelled,
    /// Stopped by a shutdown, or never delivered.
    Interrupted,
    Lost,
}

/// An attempt that has ended, for the run's history.
#[derive(Debug, Clone)]
pub struct Ending {
    pub grant: Arc<Grant>,
    pub outcome: Outcome,
    pub output: Option<Json>,
    pub message: Option<String>,
}
