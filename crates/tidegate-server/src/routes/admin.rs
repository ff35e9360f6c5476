//! Calls about definitions and tokens.

use axum::Json;
use axum::http::StatusCode;
use tidegate::api::{Applied, Apply, Created, NewToken, StoredDefinitions, Tokens};
use utoipa_axum::routes;

use super::Routes;
use crate::access::{Administer, Caller};
use crate::extract::{Body, Path};
use crate::problem::{Answer, Refused};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_definitions, apply))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
}

/// Show the definitions in force
#[utoipa::path(get, path = "/v1/definitions", tag = "admin", responses((status = OK, body = StoredDefinitions)))]
async fn show_definitions(caller: Caller<Administer>) -> Json<StoredDefinitions> {
    Json(caller.definitions())
}

/// Add, change or remove definitions
#[utoipa::path(post, path = "/v1/definitions", tag = "admin", request_body = Apply, responses((status = OK, body = Applied)))]
async fn apply(caller: Caller<Administer>, Body(apply): Body<Apply>) -> Answer<Applied> {
    Ok(Json(caller.apply(apply).await?))
}

/// List the tokens
#[utoipa::path(get, path = "/v1/tokens", tag = "admin", responses((status = OK, body = Tokens)))]
async fn list_tokens(caller: Caller<Administer>) -> Answer<Tokens> {
    Ok(Json(Tokens { tokens: caller.tokens().await? }))
}

/// Make a token
#[utoipa::path(post, path = "/v1/tokens", tag = "admin", request_body = NewToken, responses((status = CREATED, body = Created)))]
async fn create_token(
    caller: Caller<Administer>,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<Created>), Refused> {
    Ok((StatusCode::CREATED, Json(caller.create_token(new).await?)))
}

/// Revoke a token
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "admin", params(("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn revoke_token(caller: Caller<Administer>, Path(id): Path<String>) -> Result<StatusCode, Refused> {
    caller.revoke_token(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
