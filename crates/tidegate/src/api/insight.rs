//! Reports, charts, the timeline and the doctor's findings.

use serde::{Deserialize, Serialize};
use tidegate_core::{Counts, Event, Reason};
use tidegate_defs::{Period, Time};

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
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
pub enum By {
    #[default]
    Job,
    User,
    Assignment,
    State,
    Minute,
    Hour,
    Day,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    #[serde(default)]
    #[cfg_attr(feature = "openapi", param(inline))]
    pub by: By,
    /// A time, a day in UTC, or how long ago, like `7d`. By default, `24h`.
    pub from: Option<String>,
    /// The same. A day is part of the period. By default, now.
    pub to: Option<String>,
    /// Only this job's runs.
    pub job: Option<String>,
    /// Every domain in the database. Only for an admin.
    #[serde(default)]
    pub all_domains: bool,
}

/// Of the runs that finished in a period.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Report {
    pub by: By,
    /// The period that was asked for, widened to the spans that are kept.
    pub from: Time,
    pub to: Time,
    pub rows: Vec<ReportRow>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ReportRow {
    /// With `all_domains`.
    pub domain: Option<String>,
    /// Empty for the runs of no assignment. For a span, its start.
    pub name: String,
    /// By state, this also has rows for the runs that are unfinished now.
    pub runs: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub expired: u64,
    /// Of those that succeeded or failed.
    pub success_rate: Option<f64>,
    /// From when a run was due to the start of its last attempt.
    pub average_wait_ms: Option<f64>,
    pub longest_wait_ms: Option<f64>,
    /// Of its last attempt.
    pub average_run_ms: Option<f64>,
    pub longest_run_ms: Option<f64>,
    pub total_run_ms: f64,
    pub last_finished_at: Option<Time>,
}

impl ReportRow {
    /// Like `99.9%`. It rounds down, so that a failure always shows.
    pub fn success_percentage(&self) -> Option<String> {
        let tenths = (self.succeeded * 1000).checked_div(self.succeeded + self.failed)?;
        Some(format!("{}.{}%", tenths / 10, tenths % 10))
    }

    /// `total_run_ms`, unless none of the runs had an attempt.
    pub fn total_if_tried(&self) -> Option<f64> {
        self.average_run_ms.map(|_| self.total_run_ms)
    }
}

/// What a job's waiting runs are waiting for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Backlog {
    pub job: String,
    pub counts: Counts,
    /// Of the first in line.
    pub longest_wait_ms: Option<u64>,
    /// Of the runs at the front, the commonest first.
    pub reasons: Vec<Reason>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Backlogs {
    /// The longest wait first.
    pub backlogs: Vec<Backlog>,
}

/// The last hour, as this node has seen it. Each reading holds until the next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Usage {
    pub readings: Vec<UsageReading>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct UsageReading {
    pub at: Time,
    pub in_use: u32,
    pub waiting: u32,
    /// Its `concurrency`.
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Timeline {
    pub from: Time,
    pub to: Time,
    /// Jobs with schedules, the next to fire first; then the gates and assignments that follow calendars.
    pub rows: Vec<TimelineRow>,
    /// How many more there are.
    pub left_out: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TimelineRow {
    /// Like `job/report`.
    pub subject: String,
    pub schedules: Vec<String>,
    pub next: Option<Time>,
    /// Of those that are very close together, only the first.
    pub ticks: Vec<Time>,
    pub blackouts: Vec<Band>,
    pub shifts: Vec<Band>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Band {
    pub calendar: String,
    #[serde(flatten)]
    pub period: Period,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EventPage {
    /// Newest first. A page may be short, or empty, and still have a `next`.
    pub events: Vec<Event>,
    pub next: Option<u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct EventPageQuery {
    /// Like `run.failed,gate.*`.
    #[serde(rename = "type")]
    pub types: Option<String>,
    /// Like `gate/erp,job/sync-*`.
    #[serde(rename = "subject")]
    pub subjects: Option<String>,
    /// At most 1,000; 50 by default.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ConsoleLink {
    /// On the node that made it. It works once, within ten minutes.
    pub path: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Workers {
    pub workers: Vec<WorkerView>,
}

/// One that has called in the last five minutes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct WorkerView {
    pub name: String,
    /// The first ten that it last asked for.
    pub jobs: Vec<String>,
    pub last_call_at: Time,
    pub attempts: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StepView {
    pub name: String,
    pub job: String,
    pub after: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Diagnosis {
    /// The worst first.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Finding {
    pub severity: Severity,
    /// Like `store` or `job/sync`.
    pub subject: String,
    pub message: String,
    pub advice: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Ok,
}

impl Severity {
    pub(crate) fn of(self, subject: impl ToString, message: impl Into<String>, advice: &str) -> Finding {
        let advice = Some(advice.to_owned()).filter(|advice| !advice.is_empty());
        Finding { severity: self, subject: subject.to_string(), message: message.into(), advice }
    }
}
