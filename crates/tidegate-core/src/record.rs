//! Small stored things, each with a kind and a name. A new kind needs no SQL.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Definitions, Key, Name, NamedSchedule, Policy, Steps, Target, Time};

use crate::{Bucket, Graph, NodeId, RunId, Share, Steady, Token, Trip, Verdict};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Definitions(Arc<Versioned>),
    Pause(Target, Pause),
    Meter(MeterId, Bucket),
    /// A gate, or one key of it, that a deferral has closed until a time.
    Closure(Target, Option<Key>, Steady),
    Linger(Token, Linger),
    /// By job and schedule.
    Cursor(Name, Name, Cursor),
    Credential(Arc<Credential>),
    /// After a failover: the nodes that have not declared their attempts yet.
    Recovery(Vec<NodeId>),
    /// The store is a backup that nothing has served yet.
    Backup,
    Trip(Target, Option<Key>, Trip),
    /// Arrivals are above the gate's `notify_rate`.
    Above(Target),
    Share(Target, NodeId, Share),
    Policy(Name, Policy),
    /// With the policy's name.
    Attachment(Target, Name),
    /// By gate and key.
    Limit(Target, Name, TemporaryLimit),
    LastEvent(u64),
    /// The last event that a source has taken or passed over.
    Feed(Name, u64),
    /// By job.
    Schedule(Name, NamedSchedule),
    /// A calendar that has been reported to have run out.
    RunOut(Name),
    /// By job, and by key for an exclusion that has `by_key`.
    Served(Name, Option<Key>, Served),
    Graph(RunId, Arc<Graph>),
    /// The steps that a job had, for its runs up to this one.
    Plan(Name, RunId, Steps),
    /// The key that callback tokens are derived with.
    Seal([u64; 2]),
    Answer(RunId, Answer),
    /// By source.
    Reader(Name, Reader),
    /// A file or row that a source has taken, and that is still where it was.
    Seen(Name, Name),
}

#[derive(
    Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum RecordId {
    Definitions,
    Pause(Target),
    Meter(MeterId),
    Closure(Target, Option<Key>),
    Linger(Token),
    Cursor(Name, Name),
    Credential(Name),
    Recovery,
    Backup,
    Trip(Target, Option<Key>),
    Above(Target),
    Share(Target, NodeId),
    Policy(Name),
    Attachment(Target),
    Limit(Target, Name),
    LastEvent,
    Feed(Name),
    Schedule(Name, Name),
    RunOut(Name),
    Served(Name, Option<Key>),
    Graph(RunId),
    Plan(Name, RunId),
    Seal,
    Answer(RunId),
    Reader(Name),
    Seen(Name, Name),
}

impl Record {
    pub fn id(&self) -> RecordId {
        match self {
            Self::Definitions(_) => RecordId::Definitions,
            Self::Pause(target, _) => RecordId::Pause(target.clone()),
            Self::Meter(meter, _) => RecordId::Meter(meter.clone()),
            Self::Closure(target, key, _) => RecordId::Closure(target.clone(), key.clone()),
            Self::Linger(token, _) => RecordId::Linger(*token),
            Self::Cursor(job, schedule, _) => RecordId::Cursor(job.clone(), schedule.clone()),
            Self::Credential(credential) => RecordId::Credential(credential.id.clone()),
            Self::Recovery(_) => RecordId::Recovery,
            Self::Backup => RecordId::Backup,
            Self::Trip(target, key, _) => RecordId::Trip(target.clone(), key.clone()),
            Self::Above(target) => RecordId::Above(target.clone()),
            Self::Share(target, node, _) => RecordId::Share(target.clone(), *node),
            Self::Policy(name, _) => RecordId::Policy(name.clone()),
            Self::Attachment(target, _) => RecordId::Attachment(target.clone()),
            Self::Limit(target, key, _) => RecordId::Limit(target.clone(), key.clone()),
            Self::LastEvent(_) => RecordId::LastEvent,
            Self::Feed(source, _) => RecordId::Feed(source.clone()),
            Self::Schedule(job, named) => RecordId::Schedule(job.clone(), named.schedule.id.clone()),
            Self::RunOut(calendar) => RecordId::RunOut(calendar.clone()),
            Self::Served(job, key, _) => RecordId::Served(job.clone(), key.clone()),
            Self::Graph(run, _) => RecordId::Graph(*run),
            Self::Plan(job, last, _) => RecordId::Plan(job.clone(), *last),
            Self::Seal(_) => RecordId::Seal,
            Self::Reader(source, _) => RecordId::Reader(source.clone()),
            Self::Seen(source, identity) => RecordId::Seen(source.clone(), identity.clone()),
            Self::Answer(run, _) => RecordId::Answer(*run),
        }
    }
}

impl RecordId {
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// Unique within the kind, since names have no spaces.
    pub fn name(&self) -> String {
        match self {
            Self::Definitions | Self::Recovery | Self::Backup | Self::LastEvent | Self::Seal => String::new(),
            Self::Pause(target)
            | Self::Above(target)
            | Self::Attachment(target)
            | Self::Closure(target, None)
            | Self::Trip(target, None) => target.to_string(),
            Self::Closure(target, Some(key)) | Self::Trip(target, Some(key)) | Self::Limit(target, key) => {
                format!("{target} {key}")
            }
            Self::Share(target, node) => format!("{target} {}", node.0),
            Self::Meter(MeterId { target, measure: Measure::Starts }) => format!("{target} starts"),
            Self::Meter(MeterId { target, measure: Measure::Cost }) => format!("{target} cost"),
            Self::Meter(MeterId { target, measure: Measure::KeyStarts(key) }) => {
                format!("{target} key {key}")
            }
            Self::Linger(token) => format!("{} {}", token.run, token.attempt),
            Self::Cursor(job, name)
            | Self::Seen(job, name)
            | Self::Schedule(job, name)
            | Self::Served(job, Some(name)) => {
                format!("{job} {name}")
            }
            Self::Graph(run) | Self::Answer(run) => run.to_string(),
            Self::Plan(job, last) => format!("{job} {last}"),
            Self::RunOut(name) | Self::Served(name, None) => name.to_string(),
            Self::Credential(name) | Self::Policy(name) | Self::Feed(name) | Self::Reader(name) => {
                name.to_string()
            }
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Versioned {
    pub version: u64,
    pub definitions: Definitions,
    /// The fingerprints of the latest versions before this one.
    pub earlier: Vec<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Pause {
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub by: Name,
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MeterId {
    pub target: Target,
    pub measure: Measure,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Starts,
    Cost,
    KeyStarts(Key),
}

/// One key that an on-call has tightened for a while.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TemporaryLimit {
    pub keys: Policy,
    pub by: Name,
    pub until: Steady,
}

/// The gates of an attempt that has ended here but may still be running elsewhere.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Linger {
    pub job: Name,
    pub key: Key,
    pub gates: Vec<Name>,
    pub until: Steady,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Every tick up to here has been submitted or skipped.
    pub through: Time,
    pub skipped: u64,
    /// For a `deadline`: every tick up to here is `open`, has been made good, or has been reported.
    pub judged: Time,
    /// Ticks whose runs have not succeeded, and are not late yet.
    pub open: Vec<(Time, RunId)>,
}

impl Cursor {
    /// A new schedule has missed nothing.
    pub(crate) fn starting(now: Time) -> Self {
        Self { through: now, skipped: 0, judged: now, open: Vec::new() }
    }
}

/// The one node that reads a source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    pub node: NodeId,
    pub since: Steady,
}

/// When a job last had an exclusion that another was waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    pub turn: u64,
    pub until: Steady,
}

/// A callback that came before its attempt had finished handing over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub verdict: Verdict,
    pub output: Option<String>,
    pub message: Option<String>,
}

/// An API token. Only its hash is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub id: Name,
    pub hash: [u8; 32],
    pub user: Name,
    pub role: Role,
    /// The jobs that a submitter or worker is limited to. Empty is all of them.
    pub jobs: Vec<Name>,
    pub created_at: Time,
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
    strum::VariantNames,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Role {
    Viewer,
    Submitter,
    Worker,
    Operator,
    Admin,
}
