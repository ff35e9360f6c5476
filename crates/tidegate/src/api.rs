//! Requests and views. Their JSON form is the HTTP API's.

mod admin;
mod bounded;
mod connections;
mod insight;
mod operating;
mod problem;
mod runs;
mod scheduling;
mod status;
mod work;

pub use admin::{Applied, Apply, Created, NewToken, StoredDefinitions, TokenInfo, Tokens};
pub use connections::{ConnectionView, PoolView, SourceHealth, SourceState, SourceView};
pub use insight::{
    Backlog, Backlogs, Band, By, ConsoleLink, Diagnosis, EventPage, EventPageQuery, Finding, Report,
    ReportQuery, ReportRow, Severity, StepView, Timeline, TimelineRow, Usage, UsageReading, WorkerView,
    Workers,
};
pub use operating::{Attach, EventQuery, Keys, NewLimit, Policies, PolicyView, Stop, Stopped};
pub use problem::Problem;
pub use runs::{
    AttemptView, Batch, Changed, Ids, Run, RunPage, RunQuery, RunSummary, Selection, Skipped, Why,
};
pub use scheduling::{
    AssignmentView, BoundNode, CalendarView, Callback, CallbackState, CalledBack, ExclusionView, NewSchedule,
    OneOrMore, PeriodQuery, Periods, TickQuery, Ticks,
};
pub use status::{DomainView, Domains, GateView, JobView, Limit, NodeView, RouteView, ScheduleView, Status};
pub use work::{Assignment, Span, WorkReply, WorkRequest, WorkResult, WorkState};
