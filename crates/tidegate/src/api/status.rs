//! Jobs, gates, routes, sources and nodes.

use serde::{Deserialize, Serialize};
use tidegate_core::{Blocked, Counts, Pause};
use tidegate_defs::{Kind, Time};

/// All that is defined in the domain, and how it stands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Status {
    pub version: String,
    pub definitions_version: u64,
    pub nodes: Vec<NodeView>,
    pub jobs: Vec<JobView>,
    pub gates: Vec<GateView>,
    pub routes: Vec<RouteView>,
    pub sources: Vec<super::SourceView>,
    pub connections: Vec<super::ConnectionView>,
    pub calendars: Vec<super::CalendarView>,
    pub exclusions: Vec<super::ExclusionView>,
    pub assignments: Vec<super::AssignmentView>,
}

impl Status {
    /// Those of jobs and routes too, each with its kind.
    pub fn all_gates(&self) -> impl Iterator<Item = (&'static str, &GateView)> {
        (self.jobs.iter().map(|job| ("job", &job.gate)))
            .chain(self.gates.iter().map(|gate| ("gate", gate)))
            .chain(self.routes.iter().map(|route| ("route", &route.gate)))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct NodeView {
    pub name: String,
    pub started_at: Time,
    pub slots: u32,
    pub slots_in_use: u32,
    pub draining: bool,
    pub labels: Vec<String>,
    pub paused: Option<Pause>,
    /// Since its last heartbeat, if that is overdue.
    pub silent_ms: Option<u64>,
    pub warning: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Domains {
    pub domains: Vec<DomainView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DomainView {
    pub name: String,
    /// Those that are up.
    pub nodes: u64,
    pub unfinished: u64,
    pub succeeded: u64,
    pub failed: u64,
}

/// A job, with its counts of runs and its own gate.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct JobView {
    pub name: String,
    /// Absent for a job that has runs but is no longer defined.
    pub kind: Option<Kind>,
    pub counts: Counts,
    /// The job's own gate.
    pub gate: GateView,
    /// The shared gates that it passes.
    pub gates: Vec<String>,
    pub tags: Vec<String>,
    pub schedules: Vec<ScheduleView>,
    pub connection: Option<String>,
    /// Each comes after those that it waits for.
    pub steps: Vec<super::StepView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ScheduleView {
    /// For one that was made through the API.
    pub name: Option<String>,
    /// The expression and its zone.
    pub schedule: String,
    /// In the past while a tick waits for a pause, a blackout or an earlier run to end.
    pub next: Option<Time>,
    /// Ticks that made no run.
    pub skipped: u64,
}

/// A gate's use, and the limits in force. Each job and route has one too.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GateView {
    pub name: String,
    pub enabled: bool,
    /// False while it is paused.
    pub enabled_by_operator: bool,
    /// False while it is `blocked`, or a deferral keeps it closed.
    pub enabled_by_guard: bool,
    pub paused: Option<Pause>,
    /// Present during a blackout.
    pub blackout_until: Option<Time>,
    pub closed_until: Option<Time>,
    pub blocked: Option<Blocked>,
    /// How many of its keys have an open breaker.
    pub blocked_keys: u32,
    /// All that counts against its limits: attempts, those that linger, and requests.
    pub in_flight: u32,
    pub lingering: u32,
    pub requests: u32,
    /// Runs that count against `max_waiting`: scheduled, waiting and held.
    pub waiting: u32,
    /// Requests that are waiting.
    pub queued: u32,
    /// Of its latest attempts and requests. Zero with none.
    pub average_ms: f64,
    pub policy: Option<String>,
    /// Those in force.
    pub limits: Vec<Limit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RouteView {
    /// The route's own gate.
    #[serde(flatten)]
    pub gate: GateView,
    /// These three are absent for a route that only a layer guards.
    pub path: Option<String>,
    pub host: Option<String>,
    pub upstream: Option<String>,
    /// The shared gates that it passes.
    pub gates: Vec<String>,
}

/// One key in force, with where its value was set.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Limit {
    pub key: String,
    pub value: String,
    /// Where the value was set: `definitions`, `shift`, `shift/CALENDAR`, `policy/NAME` or `limit`.
    pub origin: String,
    /// Who set a `limit`, and when it ends.
    pub by: Option<String>,
    pub until: Option<Time>,
}

impl GateView {
    /// The one in force.
    pub fn concurrency(&self) -> Option<u32> {
        self.limits.iter().find(|limit| limit.key == "concurrency")?.value.parse().ok()
    }
}
