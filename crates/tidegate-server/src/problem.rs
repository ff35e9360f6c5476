//! Turning errors into statuses and RFC 9457 bodies.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use tidegate::api::Problem;
use tidegate::{Error, Refusal};

pub(crate) type Answer<T> = Result<Json<T>, Refused>;

pub(crate) struct Refused(pub(crate) Box<Problem>);

impl Refused {
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self(Box::new(Problem {
            kind: "about:blank".into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            detail: detail.into(),
            index: None,
            diagnostics: Vec::new(),
        }))
    }
}

fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::Undefined { .. }
        | Refusal::NoSuchRun(_)
        | Refusal::NoSuchToken(_)
        | Refusal::NoSuchCallback
        | Refusal::NoSuchSchedule { .. }
        | Refusal::NoSuchPolicy { .. } => StatusCode::NOT_FOUND,
        Refusal::Invalid(_) | Refusal::Unfit { .. } => StatusCode::UNPROCESSABLE_ENTITY,
        Refusal::KeyReused { .. } | Refusal::WrongState { .. } | Refusal::PolicyInUse { .. } => {
            StatusCode::CONFLICT
        }
        Refusal::Backlog { .. } => StatusCode::TOO_MANY_REQUESTS,
        Refusal::InBatch(_, cause) => status_of(cause),
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => {
                let mut refused = Self::new(status_of(&refusal), refusal.to_string());
                refused.0.index = if let Refusal::InBatch(index, _) = refusal { Some(index) } else { None };
                refused
            }
            Error::Definitions(found) => {
                let mut refused = Self::new(StatusCode::UNPROCESSABLE_ENTITY, found.to_string());
                refused.0.diagnostics = found.0;
                refused
            }
            other => Self::new(StatusCode::SERVICE_UNAVAILABLE, other.to_string()),
        }
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(CONTENT_TYPE, "application/problem+json")], Json(self.0)).into_response();
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
