//! The calls. Each is routed and described from one declaration, so the two can't drift.

mod admin;
mod domain;
mod events;
mod gates;
mod insight;
mod runs;
mod scheduling;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::{Json, Router};
use tidegate::api::{Problem, WorkReply, WorkRequest};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::access::{Caller, Describe, Work};
use crate::extract::Body;
use crate::problem::{Answer, Refused};

type Routes = OpenApiRouter<Arc<App>>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Tidegate", description = "Runs jobs inside exact limits."),
    components(schemas(Problem, tidegate::Action, tidegate::api::NodeView))
)]
struct Description;

fn all() -> Routes {
    Routes::with_openapi(<Description as utoipa::OpenApi>::openapi())
        .merge(runs::routes())
        .merge(domain::routes())
        .merge(gates::routes())
        .merge(events::routes())
        .merge(scheduling::routes())
        .merge(insight::routes())
        .merge(admin::routes())
        .routes(routes!(work))
        .routes(routes!(describe))
        .routes(routes!(healthz))
        .routes(routes!(readyz))
}

pub(crate) fn router() -> Router<Arc<App>> {
    let missing =
        async |uri: Uri| Refused::new(StatusCode::NOT_FOUND, format!("there is no call at {}", uri.path()));
    let other_method = async |method: Method, uri: Uri| {
        Refused::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
    };
    Router::from(all()).fallback(missing).method_not_allowed_fallback(other_method)
}

/// The API's OpenAPI description.
pub fn openapi() -> OpenApi {
    let mut description = all().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    description.security = Some(vec![SecurityRequirement::new("token", Vec::<String>::new())]);
    let problem = ResponseBuilder::new()
        .description("The request was refused, and changed nothing")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in description.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    description
}

/// Report results, renew leases and take more work
#[utoipa::path(post, path = "/v1/work", tag = "work", request_body = WorkRequest, responses((status = OK, body = WorkReply)))]
async fn work(caller: Caller<Work>, Body(request): Body<WorkRequest>) -> Answer<WorkReply> {
    request.jobs.iter().try_for_each(|job| caller.check_job(Some(job)))?;
    Ok(Json(caller.work(request).await?))
}

/// This description
#[utoipa::path(get, path = "/openapi.json", tag = "node", responses((status = OK, body = Object)))]
async fn describe(_: Caller<Describe>) -> Json<OpenApi> {
    Json(openapi())
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "node", security(()), responses((status = OK, body = String)))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the node should get traffic
#[utoipa::path(get, path = "/readyz", tag = "node", security(()), responses((status = OK, body = String)))]
async fn readyz(State(app): State<Arc<App>>) -> Result<&'static str, Refused> {
    app.handle
        .unreadiness()
        .map_or(Ok("ok\n"), |cause| Err(Refused::new(StatusCode::SERVICE_UNAVAILABLE, cause)))
}
