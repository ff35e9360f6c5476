//! Reading a request's parts, with errors that name the field.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use hyper::body::{Body as _, Bytes};
use serde::de::DeserializeOwned;

use crate::problem::Refused;

const MAX_BODY_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// A JSON body, whatever the request's content type says.
pub(crate) struct Body<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refused> {
        let bytes = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        let text = str::from_utf8(&bytes).map_err(|error| {
            Refused::new(StatusCode::BAD_REQUEST, format!("the body is not UTF-8: {error}"))
        })?;
        let text = text.trim_start_matches('\u{feff}');
        serde_json::from_str(text).map(Self).map_err(|error| unreadable::<T>(text, &error))
    }
}

pub(crate) async fn read_body(body: axum::body::Body, most: usize) -> Result<Bytes, Refused> {
    let too_large = || Refused::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {most} bytes"));
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most)).await;
    let read =
        read.map_err(|_| Refused::new(StatusCode::REQUEST_TIMEOUT, "the body took over a minute to arrive"))?;
    read.map_err(|error| match error.into_inner().is::<axum::Error>() {
        true => Refused::new(StatusCode::BAD_REQUEST, "the body broke off"),
        false => too_large(),
    })
}

/// Tracking the path is slow, so it is done only once a body has failed.
fn unreadable<T: DeserializeOwned>(text: &str, error: &serde_json::Error) -> Refused {
    if !error.is_data() {
        return Refused::new(StatusCode::BAD_REQUEST, format!("the body is not valid JSON: {error}"));
    }
    let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
    let detail = tracked.err().map_or_else(|| error.to_string(), |tracked| tracked.to_string());
    Refused::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{detail:.1000}"))
}

pub(crate) struct Query<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| Refused::new(StatusCode::BAD_REQUEST, rejection.body_text()))
    }
}

pub(crate) struct Path<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refused> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| Refused::new(StatusCode::NOT_FOUND, rejection.body_text()))
    }
}
