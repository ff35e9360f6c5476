//! Calls that change how a job, gate, route, source or node admits work. Each is the same for all
//! of those, so `{kind}` stands for which.

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tidegate::api::{
    Attach, GateView, JobView, Keys, NewLimit, NodeView, Policies, PolicyView, RouteView, SourceView, Stop,
    Stopped,
};
use tidegate::defs::TargetKind;
use tidegate::{Error, Handle, Target};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::access::{Caller, Operate, View};
use crate::extract::{Body, Path, Query};
use crate::problem::{Answer, Refused};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(stop))
        .routes(routes!(limit, lift_limits))
        .routes(routes!(attach, detach))
        .routes(routes!(list_policies))
        .routes(routes!(show_policy, set_policy, update_policy, delete_policy))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Jobs,
    Gates,
    Routes,
    Sources,
    Nodes,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Which {
    #[param(inline)]
    kind: Kind,
    name: String,
}

impl Which {
    async fn target(self, handle: &Handle) -> Result<Target, Error> {
        let kind = match self.kind {
            Kind::Jobs => TargetKind::Job,
            Kind::Gates => TargetKind::Gate,
            Kind::Routes => TargetKind::Route,
            Kind::Sources => TargetKind::Source,
            // The core takes any node's name, since one can be paused before it is up.
            Kind::Nodes => handle.node(&self.name).await.map(|_| TargetKind::Node)?,
        };
        Ok(Target { kind, name: self.name.into() })
    }
}

/// What was changed, as it is now.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Changed {
    Job(Box<JobView>),
    Route(Box<RouteView>),
    Gate(Box<GateView>),
    Source(SourceView),
    Node(NodeView),
}

async fn show(handle: &Handle, target: Target) -> Answer<Changed> {
    Ok(Json(match target.kind {
        TargetKind::Job => Changed::Job(handle.job(&target.name).await?.into()),
        TargetKind::Route => Changed::Route(handle.route(&target.name).await?.into()),
        TargetKind::Source => Changed::Source(handle.source(&target.name).await?),
        TargetKind::Node => Changed::Node(handle.node(&target.name).await?),
        _ => Changed::Gate(handle.gate(target).await?.into()),
    }))
}

/// Start nothing more through it
#[utoipa::path(post, path = "/v1/{kind}/{name}/pause", tag = "gates", params(Which), responses((status = OK, body = inline(Changed))))]
async fn pause(caller: Caller<Operate>, Path(which): Path<Which>) -> Answer<Changed> {
    let target = which.target(&caller).await?;
    caller.pause(target.clone()).await?;
    show(&caller, target).await
}

/// Undo a pause, close its breakers and clear their samples
#[utoipa::path(post, path = "/v1/{kind}/{name}/resume", tag = "gates", params(Which), responses((status = OK, body = inline(Changed))))]
async fn resume(caller: Caller<Operate>, Path(which): Path<Which>) -> Answer<Changed> {
    let target = which.target(&caller).await?;
    caller.resume(target.clone()).await?;
    show(&caller, target).await
}

/// Pause it, tell what is in flight to stop, and wait
#[utoipa::path(post, path = "/v1/{kind}/{name}/stop", tag = "gates", params(Which, Stop), responses((status = OK, body = Stopped)))]
async fn stop(
    caller: Caller<Operate>,
    Path(which): Path<Which>,
    Query(stop): Query<Stop>,
) -> Answer<Stopped> {
    Ok(Json(caller.stop(which.target(&caller).await?, stop).await?))
}

/// Tighten some of its counts or rates for a while
#[utoipa::path(post, path = "/v1/{kind}/{name}/limit", tag = "gates", params(Which), request_body = NewLimit,
    responses((status = OK, body = inline(Changed))))]
async fn limit(
    caller: Caller<Operate>,
    Path(which): Path<Which>,
    Body(limit): Body<NewLimit>,
) -> Answer<Changed> {
    let target = which.target(&caller).await?;
    caller.limit(target.clone(), limit).await?;
    show(&caller, target).await
}

/// End those limits early
#[utoipa::path(delete, path = "/v1/{kind}/{name}/limit", tag = "gates", params(Which), responses((status = OK, body = inline(Changed))))]
async fn lift_limits(caller: Caller<Operate>, Path(which): Path<Which>) -> Answer<Changed> {
    let target = which.target(&caller).await?;
    caller.lift_limits(target.clone()).await?;
    show(&caller, target).await
}

/// Attach a policy, in place of any other
#[utoipa::path(put, path = "/v1/{kind}/{name}/policy", tag = "gates", params(Which), request_body = Attach,
    responses((status = OK, body = inline(Changed))))]
async fn attach(
    caller: Caller<Operate>,
    Path(which): Path<Which>,
    Body(attach): Body<Attach>,
) -> Answer<Changed> {
    let target = which.target(&caller).await?;
    caller.attach(&attach.policy, target.clone()).await?;
    show(&caller, target).await
}

/// Detach its policy
#[utoipa::path(delete, path = "/v1/{kind}/{name}/policy", tag = "gates", params(Which), responses((status = OK, body = inline(Changed))))]
async fn detach(caller: Caller<Operate>, Path(which): Path<Which>) -> Answer<Changed> {
    let target = which.target(&caller).await?;
    caller.detach(target.clone()).await?;
    show(&caller, target).await
}

/// List the policies
#[utoipa::path(get, path = "/v1/policies", tag = "policies", responses((status = OK, body = Policies)))]
async fn list_policies(caller: Caller<View>) -> Answer<Policies> {
    Ok(Json(Policies { policies: caller.policies().await? }))
}

/// Show a policy
#[utoipa::path(get, path = "/v1/policies/{name}", tag = "policies", params(("name" = String, Path)), responses((status = OK, body = PolicyView)))]
async fn show_policy(caller: Caller<View>, Path(name): Path<String>) -> Answer<PolicyView> {
    Ok(Json(caller.policy(&name).await?))
}

/// Make a policy, or give it just these keys
#[utoipa::path(put, path = "/v1/policies/{name}", tag = "policies", params(("name" = String, Path)), request_body = Object,
    responses((status = OK, body = PolicyView)))]
async fn set_policy(
    caller: Caller<Operate>,
    Path(name): Path<String>,
    Body(keys): Body<Keys>,
) -> Answer<PolicyView> {
    Ok(Json(caller.set_policy(&name, keys).await?))
}

/// Make a policy, or change some of its keys; a null takes one out
#[utoipa::path(patch, path = "/v1/policies/{name}", tag = "policies", params(("name" = String, Path)), request_body = Object,
    responses((status = OK, body = PolicyView)))]
async fn update_policy(
    caller: Caller<Operate>,
    Path(name): Path<String>,
    Body(keys): Body<Keys>,
) -> Answer<PolicyView> {
    Ok(Json(caller.update_policy(&name, keys).await?))
}

/// Delete a policy that is not attached
#[utoipa::path(delete, path = "/v1/policies/{name}", tag = "policies", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete_policy(caller: Caller<Operate>, Path(name): Path<String>) -> Result<StatusCode, Refused> {
    caller.delete_policy(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
