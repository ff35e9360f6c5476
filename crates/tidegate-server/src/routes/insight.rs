//! Calls that sum up and explain: reports, backlogs, metrics and the doctor's findings.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use tidegate::api::{
    Backlog, Backlogs, ConsoleLink, Diagnosis, EventPage, EventPageQuery, Report, ReportQuery, Span,
    Timeline, Usage, Workers,
};
use tidegate::{Error, Refusal, Target};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::access::{Caller, View};
use crate::extract::{Path, Query};
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(report))
        .routes(routes!(backlogs))
        .routes(routes!(backlog))
        .routes(routes!(usage))
        .routes(routes!(timeline))
        .routes(routes!(workers))
        .routes(routes!(event_page))
        .routes(routes!(doctor))
        .routes(routes!(metrics))
        .routes(routes!(console_link))
}

/// Sum up the runs that finished in a period
#[utoipa::path(get, path = "/v1/report", tag = "reports", params(ReportQuery), responses((status = OK, body = Report)))]
async fn report(caller: Caller<View>, Query(query): Query<ReportQuery>) -> Answer<Report> {
    if query.all_domains {
        caller.check_admin("report on all domains")?;
    }
    Ok(Json(caller.report(query).await?))
}

/// List the jobs whose runs are waiting, and what for
#[utoipa::path(get, path = "/v1/backlogs", tag = "reports", responses((status = OK, body = Backlogs)))]
async fn backlogs(caller: Caller<View>) -> Answer<Backlogs> {
    Ok(Json(Backlogs { backlogs: caller.backlogs().await? }))
}

/// Say what a job's runs are waiting for
#[utoipa::path(get, path = "/v1/jobs/{name}/why", tag = "reports", params(("name" = String, Path)), responses((status = OK, body = Backlog)))]
async fn backlog(caller: Caller<View>, Path(name): Path<String>) -> Answer<Backlog> {
    Ok(Json(caller.backlog(&name).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct UsageQuery {
    /// Like `gate/erp`. By default, the domain.
    of: Option<String>,
}

/// Read the last hour's use of a job, gate or route
#[utoipa::path(get, path = "/v1/usage", tag = "reports", params(UsageQuery), responses((status = OK, body = Usage)))]
async fn usage(caller: Caller<View>, Query(query): Query<UsageQuery>) -> Answer<Usage> {
    let target = query.of.map(|of| of.parse::<Target>()).transpose();
    let target = target.map_err(|mistake| Error::from(Refusal::Invalid(mistake.to_string())))?;
    Ok(Json(caller.usage(target).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct TimelineQuery {
    /// From a minute to 62 days. By default, a day.
    #[param(value_type = Option<String>)]
    span: Option<Span>,
    /// A part of the names to show.
    name: Option<String>,
}

/// List coming ticks, blackouts and shifts
#[utoipa::path(get, path = "/v1/timeline", tag = "reports", params(TimelineQuery), responses((status = OK, body = Timeline)))]
async fn timeline(caller: Caller<View>, Query(query): Query<TimelineQuery>) -> Answer<Timeline> {
    let span = query.span.map_or(Duration::from_secs(86_400), |span| span.0);
    Ok(Json(caller.timeline(span, query.name.as_deref().unwrap_or_default()).await?))
}

/// List the remote workers that have called lately
#[utoipa::path(get, path = "/v1/workers", tag = "reports", responses((status = OK, body = Workers)))]
async fn workers(caller: Caller<View>) -> Answer<Workers> {
    Ok(Json(Workers { workers: caller.workers().await? }))
}

/// List past events, newest first
#[utoipa::path(get, path = "/v1/event-history", tag = "events", params(EventPageQuery), responses((status = OK, body = EventPage)))]
async fn event_page(caller: Caller<View>, Query(query): Query<EventPageQuery>) -> Answer<EventPage> {
    Ok(Json(caller.event_page(query).await?))
}

/// Look for faults in the store, the nodes and the definitions
#[utoipa::path(get, path = "/v1/doctor", tag = "reports", responses((status = OK, body = Diagnosis)))]
async fn doctor(caller: Caller<View>) -> Answer<Diagnosis> {
    Ok(Json(caller.doctor().await?))
}

/// Make a link that signs in to this node's console once, as the caller
#[utoipa::path(post, path = "/v1/console-links", tag = "node", responses((status = OK, body = ConsoleLink)))]
async fn console_link(caller: Caller<View>, State(app): State<Arc<App>>) -> Json<ConsoleLink> {
    Json(ConsoleLink { path: app.sessions.new_link(caller.credential().hash) })
}

/// Metrics, in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "node", responses((status = OK, content_type = "text/plain", body = String)))]
async fn metrics(caller: Caller<View>) -> impl IntoResponse {
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], crate::metrics::scrape(&caller).await)
}
