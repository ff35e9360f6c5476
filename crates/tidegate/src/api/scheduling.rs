//! Schedules, calendars, exclusions, assignments and callbacks.

use serde::{Deserialize, Serialize};
use tidegate_defs::{Json, Period, Time};

/// The keys of a `schedule` in the definitions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// One of this and the next three is needed.
    pub cron: Option<String>,
    pub rrule: Option<String>,
    pub every: Option<String>,
    pub at: Option<OneOrMore>,
    pub dialect: Option<String>,
    pub zone: Option<String>,
    pub start: Option<String>,
    pub end: Option<String>,
    pub except: Option<OneOrMore>,
    pub roll: Option<String>,
    pub missed: Option<String>,
    pub overlap: Option<String>,
    pub deadline: Option<String>,
    #[serde(default)]
    pub input: Json,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(untagged, expecting = "expected text, or a list of texts")]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct TickQuery {
    /// By default, now.
    pub after: Option<String>,
    /// At most 1,000; 5 by default.
    pub count: Option<usize>,
    /// The zone to show them in. By default, each schedule's.
    pub zone: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Ticks {
    /// In RFC 3339, with their zone's offset.
    pub ticks: Vec<String>,
}

/// A time with no offset is in the calendar's zone. A day as `to` is part of the span.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct PeriodQuery {
    /// By default, now.
    pub from: Option<String>,
    /// By default, a year after `from`.
    pub to: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Periods {
    pub zone: String,
    /// Cut to the span. Those that touch are joined.
    pub periods: Vec<Period>,
    /// It has no period after these.
    pub has_run_out: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CalendarView {
    pub name: String,
    pub is_on: bool,
    /// The present one, or else the next. Absent once the calendar has run out.
    pub period: Option<Period>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ExclusionView {
    pub name: String,
    pub jobs: Vec<String>,
    pub by_key: bool,
    /// By job, the attempts that hold it.
    pub held_by: std::collections::BTreeMap<String, u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AssignmentView {
    pub name: String,
    /// False while none of its shifts is on.
    pub is_open: bool,
    /// The calendar of the shift that is on.
    pub shift: Option<String>,
    pub next_shift_at: Option<Time>,
    pub awaiting: u32,
    pub awaiting_limit: Option<u32>,
    /// Those that are up, and that it is bound to.
    pub nodes: Vec<BoundNode>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BoundNode {
    pub name: String,
    pub slots: u32,
    pub slots_in_use: u32,
}

/// How a remote system's work has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Callback {
    pub state: CallbackState,
    #[serde(default)]
    pub output: Json,
    /// Beside `succeeded`, this is a warning.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum CallbackState {
    Succeeded,
    /// Hand it over again, if attempts are left.
    Retry,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CalledBack {
    pub run: tidegate_core::RunId,
    /// False for a repeat, or once the run has ended some other way.
    pub accepted: bool,
}
