//! Calls about runs.

use std::time::Duration;

use axum::Json;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Deserialize;
use tidegate::api::{Batch, Changed, Ids, Run, RunPage, RunQuery, Selection, Span, Why};
use tidegate::{Action, LogReader, RunId, Submission};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::access::{Caller, Operate, Submit, ViewRuns};
use crate::extract::{Body, Path, Query};
use crate::problem::{Answer, Refused};

const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(submit, list_runs))
        .routes(routes!(submit_batch))
        .routes(routes!(show_run))
        .routes(routes!(why))
        .routes(routes!(logs))
        .routes(routes!(act))
        .routes(routes!(act_on_many))
}

/// Submit a run
#[utoipa::path(post, path = "/v1/runs", tag = "runs", request_body = Submission, responses(
    (status = CREATED, body = Run, description = "The run is on disk"),
    (status = OK, body = Run, description = "The earlier run with this idempotency key"),
))]
async fn submit(
    caller: Caller<Submit>,
    headers: HeaderMap,
    Body(mut submission): Body<Submission>,
) -> Result<(StatusCode, Json<Run>), Refused> {
    join_trace(&headers, std::slice::from_mut(&mut submission));
    caller.check_job(Some(&submission.job))?;
    let (run, is_new) = caller.submit_and_show(submission).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(run)))
}

/// Submit up to 10,000 runs, all or none
#[utoipa::path(post, path = "/v1/runs/batch", tag = "runs", request_body = Batch, responses(
    (status = CREATED, body = Ids, description = "The runs are on disk"),
    (status = OK, body = Ids, description = "The dry run found no fault"),
))]
async fn submit_batch(
    caller: Caller<Submit>,
    headers: HeaderMap,
    Body(mut batch): Body<Batch>,
) -> Result<(StatusCode, Json<Ids>), Refused> {
    join_trace(&headers, &mut batch.runs);
    batch.runs.iter().try_for_each(|run| caller.check_job(Some(&run.job)))?;
    if batch.dry_run {
        caller.check_batch(batch.runs).await?;
        return Ok((StatusCode::OK, Json(Ids { ids: Vec::new() })));
    }
    Ok((StatusCode::CREATED, Json(Ids { ids: caller.submit_batch(batch.runs).await? })))
}

/// A malformed header is ignored, as W3C Trace Context requires.
fn join_trace(headers: &HeaderMap, runs: &mut [Submission]) {
    if let Some(trace) = headers.get("traceparent").and_then(|value| value.to_str().ok()?.parse().ok()) {
        for run in runs {
            run.traceparent.get_or_insert_with(|| Box::new(trace));
        }
    }
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", tag = "runs", params(RunQuery), responses((status = OK, body = RunPage)))]
async fn list_runs(caller: Caller<ViewRuns>, Query(query): Query<RunQuery>) -> Answer<RunPage> {
    caller.check_job(query.job.as_deref())?;
    Ok(Json(caller.runs(query).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Waiting {
    /// How long to wait for the run to finish, like `30s`. At most five minutes.
    #[param(value_type = Option<String>)]
    wait: Option<Span>,
}

/// Show a run
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "runs", params(("id" = u64, Path), Waiting), responses((status = OK, body = Run)))]
async fn show_run(
    caller: Caller<ViewRuns>,
    Path(id): Path<RunId>,
    Query(query): Query<Waiting>,
) -> Answer<Run> {
    caller.check_run(id).await?;
    Ok(Json(match query.wait {
        Some(Span(patience)) => caller.wait(id, patience.min(LONGEST_WAIT)).await?,
        None => caller.run(id).await?,
    }))
}

/// Say why a run is not running
#[utoipa::path(get, path = "/v1/runs/{id}/why", tag = "runs", params(("id" = u64, Path)), responses((status = OK, body = Why)))]
async fn why(caller: Caller<ViewRuns>, Path(id): Path<RunId>) -> Answer<Why> {
    caller.check_run(id).await?;
    Ok(Json(caller.why(id).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Following {
    /// By default, the latest.
    attempt: Option<u32>,
    /// Keeps the answer open until the run, or the attempt if one is named, has ended.
    follow: Option<bool>,
}

/// Read what a command wrote
#[utoipa::path(get, path = "/v1/runs/{id}/logs", tag = "runs", params(("id" = u64, Path), Following), responses((status = OK, body = String)))]
async fn logs(
    caller: Caller<ViewRuns>,
    Path(id): Path<RunId>,
    Query(query): Query<Following>,
) -> Result<impl IntoResponse, Refused> {
    caller.check_run(id).await?;
    let log = caller.log(id, query.attempt, query.follow.unwrap_or(false)).await?;
    let pieces = futures_util::stream::try_unfold(
        (log, caller),
        async |(mut log, caller): (LogReader, Caller<ViewRuns>)| {
            let piece = log.next().await?;
            let is_allowed = caller.is_still_allowed().await;
            Ok::<_, tidegate::Error>(piece.filter(|_| is_allowed).map(|piece| (piece, (log, caller))))
        },
    );
    let headers = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, axum::body::Body::from_stream(pieces)))
}

/// Cancel, hold, release, retry, replay or discard a run
#[utoipa::path(post, path = "/v1/runs/{id}/{action}", tag = "runs",
    params(("id" = u64, Path), ("action" = Action, Path)), responses((status = OK, body = Run)))]
async fn act(caller: Caller<Operate>, Path((id, action)): Path<(RunId, Action)>) -> Answer<Run> {
    Ok(Json(caller.act(action, id).await?))
}

/// Cancel, hold, release, retry, replay or discard up to 10,000 runs
#[utoipa::path(post, path = "/v1/actions/{action}", tag = "runs",
    params(("action" = Action, Path)), request_body = Selection, responses((status = OK, body = Changed)))]
async fn act_on_many(
    caller: Caller<Operate>,
    Path(action): Path<Action>,
    Body(selection): Body<Selection>,
) -> Answer<Changed> {
    Ok(Json(caller.act_on(action, selection).await?))
}
