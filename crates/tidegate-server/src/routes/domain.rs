//! Calls that show jobs, gates, routes and sources.

use axum::Json;
use serde::Serialize;
use tidegate::Target;
use tidegate::api::{ConnectionView, GateView, JobView, RouteView, SourceView, Status};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::access::{Caller, View, ViewRuns};
use crate::extract::Path;
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(status))
        .routes(routes!(list_jobs))
        .routes(routes!(show_job))
        .routes(routes!(list_gates))
        .routes(routes!(show_gate))
        .routes(routes!(list_routes))
        .routes(routes!(show_route))
        .routes(routes!(list_sources))
        .routes(routes!(show_source))
        .routes(routes!(list_connections))
        .routes(routes!(show_connection))
}

#[derive(Serialize, ToSchema)]
struct Jobs {
    jobs: Vec<JobView>,
}

#[derive(Serialize, ToSchema)]
struct Gates {
    gates: Vec<GateView>,
}

#[derive(Serialize, ToSchema)]
struct RouteList {
    routes: Vec<RouteView>,
}

#[derive(Serialize, ToSchema)]
struct SourceList {
    sources: Vec<SourceView>,
}

#[derive(Serialize, ToSchema)]
struct ConnectionList {
    connections: Vec<ConnectionView>,
}

/// Show the nodes, jobs and gates
#[utoipa::path(get, path = "/v1/status", tag = "domain", responses((status = OK, body = Status)))]
async fn status(caller: Caller<View>) -> Answer<Status> {
    Ok(Json(caller.status().await?))
}

/// List the jobs
#[utoipa::path(get, path = "/v1/jobs", tag = "domain", responses((status = OK, body = Jobs)))]
async fn list_jobs(caller: Caller<View>) -> Answer<Jobs> {
    Ok(Json(Jobs { jobs: caller.jobs().await? }))
}

/// Show a job, with its runs counted by state
#[utoipa::path(get, path = "/v1/jobs/{name}", tag = "domain", params(("name" = String, Path)), responses((status = OK, body = JobView)))]
async fn show_job(caller: Caller<ViewRuns>, Path(name): Path<String>) -> Answer<JobView> {
    caller.check_job(Some(&name))?;
    Ok(Json(caller.job(&name).await?))
}

/// List the shared gates
#[utoipa::path(get, path = "/v1/gates", tag = "domain", responses((status = OK, body = Gates)))]
async fn list_gates(caller: Caller<View>) -> Answer<Gates> {
    Ok(Json(Gates { gates: caller.gates().await? }))
}

/// Show a shared gate
#[utoipa::path(get, path = "/v1/gates/{name}", tag = "domain", params(("name" = String, Path)), responses((status = OK, body = GateView)))]
async fn show_gate(caller: Caller<View>, Path(name): Path<String>) -> Answer<GateView> {
    Ok(Json(caller.gate(Target::gate(name)).await?))
}

/// List the routes
#[utoipa::path(get, path = "/v1/routes", tag = "domain", responses((status = OK, body = RouteList)))]
async fn list_routes(caller: Caller<View>) -> Answer<RouteList> {
    Ok(Json(RouteList { routes: caller.routes().await? }))
}

/// Show a route
#[utoipa::path(get, path = "/v1/routes/{name}", tag = "domain", params(("name" = String, Path)), responses((status = OK, body = RouteView)))]
async fn show_route(caller: Caller<View>, Path(name): Path<String>) -> Answer<RouteView> {
    Ok(Json(caller.route(&name).await?))
}

/// List the connections, with each node's pool
#[utoipa::path(get, path = "/v1/connections", tag = "domain", responses((status = OK, body = ConnectionList)))]
async fn list_connections(caller: Caller<View>) -> Answer<ConnectionList> {
    Ok(Json(ConnectionList { connections: caller.connections().await? }))
}

/// Show a connection
#[utoipa::path(get, path = "/v1/connections/{name}", tag = "domain", params(("name" = String, Path)), responses((status = OK, body = ConnectionView)))]
async fn show_connection(caller: Caller<View>, Path(name): Path<String>) -> Answer<ConnectionView> {
    Ok(Json(caller.connection(&name).await?))
}

/// List the sources
#[utoipa::path(get, path = "/v1/sources", tag = "domain", responses((status = OK, body = SourceList)))]
async fn list_sources(caller: Caller<View>) -> Answer<SourceList> {
    Ok(Json(SourceList { sources: caller.sources().await? }))
}

/// Show a source
#[utoipa::path(get, path = "/v1/sources/{name}", tag = "domain", params(("name" = String, Path)), responses((status = OK, body = SourceView)))]
async fn show_source(caller: Caller<View>, Path(name): Path<String>) -> Answer<SourceView> {
    Ok(Json(caller.source(&name).await?))
}
