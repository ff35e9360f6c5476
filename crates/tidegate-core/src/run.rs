//! A run, as far as decisions need it.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Key, Name, Time};

use crate::Steady;

/// Counts up from 1 in each domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RunId(pub u64);

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl FromStr for RunId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum RunState {
    /// Not due yet, or waiting out a backoff.
    Scheduled,
    Waiting,
    Held,
    Running,
    /// Handed to a remote system, which has yet to call back.
    Awaiting,
    Succeeded,
    Failed,
    #[strum(to_string = "cancelled", serialize = "canceled")]
    Cancelled,
    Expired,
}

impl RunState {
    pub const FINAL: [Self; 4] = [Self::Succeeded, Self::Failed, Self::Cancelled, Self::Expired];

    pub fn is_final(self) -> bool {
        Self::FINAL.contains(&self)
    }
}

/// What memory keeps of an unfinished run: no input and no output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub job: Name,
    pub key: Key,
    /// Who submitted it.
    pub user: Name,
    pub priority: u8,
    pub cost: u32,
    /// Of its input, in whole units of 8 KiB.
    pub size: u8,
    /// When it became due. With the id, this is its place in every line.
    pub order: Steady,
    pub expires_at: Time,
    pub progress: Progress,
}

impl Ticket {
    /// The expiry of a run that is recorded only to be failed. A replay checks such a run first.
    pub const UNCHECKED: Time = Time::ZERO;

    pub fn size_of(input_bytes: usize) -> u8 {
        (input_bytes >> 13).try_into().unwrap_or(u8::MAX)
    }
}

/// The part of a ticket that changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    pub not_before: Time,
    /// Attempts that have ended.
    pub attempts: u32,
    /// Those of them that count against the job's `attempts`.
    pub used: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Open,
    Held,
    /// Cancelled while running. It ends when its attempt does.
    Cancelling,
    /// Failed, and kept at the head of its ordered lines.
    Blocking,
    /// Put off at the backend's request, which a resume overrides.
    Deferred,
    /// Running past its timeout, which has been published.
    Overdue,
    /// Running, and asked to stop by an operator. The run goes on afterwards.
    Stopping,
    /// Its attempt has been handed over.
    Awaiting,
    /// Both `Awaiting` and `Overdue`.
    AwaitingLate,
}
