//! Runs: submitting, showing, listing and changing them.

use serde::{Deserialize, Serialize};
use tidegate_core::{Outcome, Reason, RunId, RunState, Submission};
use tidegate_defs::{Json, Time};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Batch {
    #[serde(deserialize_with = "super::bounded::list")]
    pub runs: Vec<Submission>,
    /// Only checks that each run fits its job, and gives no ids.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Ids {
    pub ids: Vec<RunId>,
}

/// One submission of a job, with its input, its output and its attempts.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Run {
    pub id: RunId,
    pub job: String,
    pub state: RunState,
    pub key: Option<String>,
    pub priority: u8,
    pub cost: u32,
    pub input: Json,
    /// Of the last attempt. For a run with steps, each step's state, run and output, by name.
    #[cfg_attr(feature = "openapi", schema(value_type = Json))]
    pub output: Option<Json>,
    /// Of the last attempt, if it did not succeed.
    pub error: Option<String>,
    pub warning: Option<String>,
    /// Who submitted it.
    pub user: String,
    pub idempotency_key: Option<String>,
    /// The run that it is a step of.
    pub parent: Option<RunId>,
    pub submitted_at: Time,
    /// When it was first due. For a tick, the tick's time.
    pub scheduled_at: Time,
    pub next_attempt_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// The latest 100, oldest first.
    pub attempts: Vec<AttemptView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AttemptView {
    pub number: u32,
    pub node: String,
    pub worker: Option<String>,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    /// Absent while it runs.
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
}

/// A run as a list shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RunSummary {
    pub id: RunId,
    pub job: String,
    pub state: RunState,
    pub key: Option<String>,
    pub priority: u8,
    pub attempt_count: u32,
    pub error: Option<String>,
    pub warning: Option<String>,
    pub submitted_at: Time,
    pub scheduled_at: Time,
    pub finished_at: Option<Time>,
}

/// Which runs to list. Every field that is given must match.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    pub job: Option<String>,
    pub key: Option<String>,
    pub state: Option<RunState>,
    /// At most 1,000; 50 by default.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<RunId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RunPage {
    /// Newest first.
    pub runs: Vec<RunSummary>,
    /// The cursor of the next page, if there may be one.
    pub next: Option<RunId>,
}

/// What keeps a run from running.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Why {
    pub state: RunState,
    /// Empty for a run that is finished, or is running and has no steps.
    pub reasons: Vec<Reason>,
}

/// The runs for an action: either `ids`, or those of a `job`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Selection {
    #[serde(default)]
    pub ids: Vec<RunId>,
    pub job: Option<String>,
    pub key: Option<String>,
    /// By default, every state that the action changes; for `replay`, `failed`.
    pub state: Option<RunState>,
    /// How many runs of the job this call takes: at most 10,000, which is the default.
    pub limit: Option<usize>,
    /// The `next` of the call before.
    pub cursor: Option<RunId>,
}

/// What an action on many runs did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Changed {
    pub changed: u64,
    /// Runs named in `ids` that the action does not apply to.
    pub skipped: Vec<Skipped>,
    /// The cursor for the next call, if more runs may match.
    pub next: Option<RunId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Skipped {
    pub id: RunId,
    pub reason: String,
}
