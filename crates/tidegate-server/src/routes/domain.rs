//! Calls about jobs and gates.

use axum::Json;
use serde::{Deserialize, Serialize};
use tidegate::api::{GateView, JobView, NodeView, Status};
use tidegate::{Error, Handle, Target};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::access::{Caller, Operate, View, ViewRuns};
use crate::extract::Path;
use crate::problem::Answer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(status))
        .routes(routes!(list_jobs))
        .routes(routes!(show_job))
        .routes(routes!(switch_job))
        .routes(routes!(list_gates))
        .routes(routes!(show_gate))
        .routes(routes!(switch_gate))
        .routes(routes!(switch_node))
}

#[derive(Serialize, ToSchema)]
struct Jobs {
    jobs: Vec<JobView>,
}

#[derive(Serialize, ToSchema)]
struct Gates {
    gates: Vec<GateView>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Switch {
    Pause,
    Resume,
}

impl Switch {
    async fn turn(self, handle: &Handle, target: Target) -> Result<(), Error> {
        match self {
            Self::Pause => handle.pause(target).await,
            Self::Resume => handle.resume(target).await,
        }
    }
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

/// Pause or resume a job
#[utoipa::path(post, path = "/v1/jobs/{name}/{switch}", tag = "domain",
    params(("name" = String, Path), ("switch" = inline(Switch), Path)), responses((status = OK, body = JobView)))]
async fn switch_job(
    caller: Caller<Operate>,
    Path((name, switch)): Path<(String, Switch)>,
) -> Answer<JobView> {
    switch.turn(&caller, Target::job(&name)).await?;
    Ok(Json(caller.job(&name).await?))
}

/// Pause or resume the nodes with a name
#[utoipa::path(post, path = "/v1/nodes/{name}/{switch}", tag = "domain",
    params(("name" = String, Path), ("switch" = inline(Switch), Path)), responses((status = OK, body = NodeView)))]
async fn switch_node(
    caller: Caller<Operate>,
    Path((name, switch)): Path<(String, Switch)>,
) -> Answer<NodeView> {
    caller.node(&name).await?;
    switch.turn(&caller, Target::node(&name)).await?;
    Ok(Json(caller.node(&name).await?))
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

/// Pause or resume a shared gate
#[utoipa::path(post, path = "/v1/gates/{name}/{switch}", tag = "domain",
    params(("name" = String, Path), ("switch" = inline(Switch), Path)), responses((status = OK, body = GateView)))]
async fn switch_gate(
    caller: Caller<Operate>,
    Path((name, switch)): Path<(String, Switch)>,
) -> Answer<GateView> {
    switch.turn(&caller, Target::gate(&name)).await?;
    Ok(Json(caller.gate(Target::gate(name)).await?))
}
