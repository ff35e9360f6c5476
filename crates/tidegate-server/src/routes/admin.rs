//! Calls that only an admin may make.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use tidegate::api::{Applied, Apply, Created, Domains, NewToken, StoredDefinitions, Tokens};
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
        .routes(routes!(list_domains))
        .routes(routes!(backup))
}

/// List the domains that share this node's database
#[utoipa::path(get, path = "/v1/domains", tag = "admin", responses((status = OK, body = Domains)))]
async fn list_domains(caller: Caller<Administer>) -> Answer<Domains> {
    Ok(Json(Domains { domains: caller.domains().await? }))
}

/// Download the domain as a SQLite store
#[utoipa::path(get, path = "/v1/backup", tag = "admin", responses((status = OK, content_type = "application/vnd.sqlite3")))]
async fn backup(caller: Caller<Administer>) -> Result<impl IntoResponse, Refused> {
    let failed =
        |error| Refused::new(StatusCode::SERVICE_UNAVAILABLE, format!("can't write the backup: {error}"));
    let folder =
        tempfile::Builder::new().prefix("backup").tempdir_in(caller.data_folder()).map_err(failed)?;
    caller.back_up(folder.path().join("db")).await?;
    // The open file outlives its folder.
    let file = tokio::fs::File::open(folder.path().join("db")).await.map_err(failed)?;
    let headers = [
        (CONTENT_TYPE, "application/vnd.sqlite3".into()),
        (CONTENT_LENGTH, file.metadata().await.map_err(failed)?.len().to_string()),
    ];
    Ok((headers, axum::body::Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 1 << 20))))
}

/// Show the definitions in force
#[utoipa::path(get, path = "/v1/definitions", tag = "admin", responses((status = OK, body = StoredDefinitions)))]
async fn show_definitions(caller: Caller<Administer>) -> Json<StoredDefinitions> {
    Json(caller.definitions().await)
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
