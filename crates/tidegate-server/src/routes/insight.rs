//! Calls that sum up and explain: reports, backlogs, metrics and the doctor's findings.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tidegate::api::{Backlog, Backlogs, ConsoleLink, Diagnosis, Report, ReportQuery};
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
