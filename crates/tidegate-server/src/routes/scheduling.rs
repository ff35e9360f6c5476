//! Calls about schedules, calendars and callbacks.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use tidegate::api::{
    Callback, CalledBack, NewSchedule, PeriodQuery, Periods, ScheduleView, TickQuery, Ticks,
};
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::access::{Caller, Operate, View};
use crate::extract::{Body, Path, Query};
use crate::problem::{Answer, Refused};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(set_schedule, delete_schedule))
        .routes(routes!(list_ticks))
        .routes(routes!(list_periods))
        .routes(routes!(call_back))
}

/// Make or replace a schedule of a job
#[utoipa::path(put, path = "/v1/jobs/{name}/schedules/{schedule}", tag = "schedules",
    params(("name" = String, Path), ("schedule" = String, Path)), request_body = NewSchedule,
    responses((status = OK, body = ScheduleView)))]
async fn set_schedule(
    caller: Caller<Operate>,
    Path((job, name)): Path<(String, String)>,
    Body(schedule): Body<NewSchedule>,
) -> Answer<ScheduleView> {
    caller.set_schedule(&job, &name, schedule).await?;
    Ok(Json(caller.schedule(&job, &name).await?))
}

/// Delete a schedule that was made through the API
#[utoipa::path(delete, path = "/v1/jobs/{name}/schedules/{schedule}", tag = "schedules",
    params(("name" = String, Path), ("schedule" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_schedule(
    caller: Caller<Operate>,
    Path((job, name)): Path<(String, String)>,
) -> Result<StatusCode, Refused> {
    caller.delete_schedule(&job, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a job's coming ticks
#[utoipa::path(get, path = "/v1/jobs/{name}/ticks", tag = "schedules", params(("name" = String, Path), TickQuery),
    responses((status = OK, body = Ticks)))]
async fn list_ticks(
    caller: Caller<View>,
    Path(job): Path<String>,
    Query(query): Query<TickQuery>,
) -> Answer<Ticks> {
    Ok(Json(caller.ticks(&job, query).await?))
}

/// List a calendar's periods
#[utoipa::path(get, path = "/v1/calendars/{name}", tag = "schedules", params(("name" = String, Path), PeriodQuery),
    responses((status = OK, body = Periods)))]
async fn list_periods(
    caller: Caller<View>,
    Path(name): Path<String>,
    Query(query): Query<PeriodQuery>,
) -> Answer<Periods> {
    Ok(Json(caller.periods(&name, query).await?))
}

/// End an `async` job's attempt; the token in the path is all that it needs
#[utoipa::path(post, path = "/v1/callbacks/{token}", tag = "work", security(()), params(("token" = String, Path)),
    request_body = Callback, responses((status = OK, body = CalledBack)))]
async fn call_back(
    State(app): State<Arc<App>>,
    Path(token): Path<String>,
    request: Request,
) -> Answer<CalledBack> {
    // As with every other call, nothing is read from someone who has no right to make it.
    app.handle.check_callback(&token).await?;
    let Body(callback) = Body::<Callback>::from_request(request, &app).await?;
    Ok(Json(app.handle.call_back(&token, callback).await?))
}
