//! Connections and sources.

use serde::{Deserialize, Serialize};
use tidegate_core::Pause;
use tidegate_defs::{Name, Time};
use tidegate_pool::{Settings, Stats};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ConnectionView {
    pub name: String,
    /// Its URL, with no user, password or options.
    pub address: String,
    /// One for each node that is up.
    pub pools: Vec<PoolView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PoolView {
    pub node: String,
    pub max: u64,
    pub soft_max: u64,
    pub min: u64,
    /// All that count against `max`.
    pub open: u64,
    pub in_use: u64,
    pub idle: u64,
    /// These five count from the node's start.
    pub checkouts: u64,
    pub opened: u64,
    pub failed_connects: u64,
    pub failed_checks: u64,
    pub timeouts: u64,
    /// Why the last connect failed, until one succeeds.
    pub failure: Option<String>,
}

impl PoolView {
    pub(crate) fn new(node: &Name, settings: Settings, stats: Stats) -> Self {
        let [max, soft_max, min, open, in_use, idle] =
            [settings.max, settings.soft_max, settings.min, stats.total(), stats.in_use, stats.idle]
                .map(|count| count as u64);
        let Stats {
            checkouts, opened, failed_connects, failed_checks, timeouts, last_failure: failure, ..
        } = stats;
        Self {
            node: node.to_string(),
            max,
            soft_max,
            min,
            open,
            in_use,
            idle,
            checkouts,
            opened,
            failed_connects,
            failed_checks,
            timeouts,
            failure,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SourceView {
    pub name: String,
    pub job: String,
    /// `queue`, `topic`, `directory`, `query` or `events`.
    pub kind: String,
    /// That key's value.
    pub reads: String,
    pub connection: Option<String>,
    pub paused: Option<Pause>,
    /// How many events it has yet to look at.
    pub behind: u64,
    /// The one that reads it. Any node reads events.
    pub node: Option<String>,
    #[serde(flatten)]
    pub health: SourceHealth,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SourceHealth {
    pub state: SourceState,
    pub problem: Option<String>,
    /// These two count from when its node began to read it.
    pub taken: u64,
    /// Redeliveries, which made no run.
    pub repeats: u64,
    pub last_taken_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SourceState {
    /// No node that is up may read it, or none has begun to yet.
    #[default]
    Unread,
    Connecting,
    Reading,
    /// Its job is at `max_waiting`.
    Full,
    Failing,
    Paused,
}
