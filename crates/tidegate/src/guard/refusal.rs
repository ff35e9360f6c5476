//! A refusal as an HTTP response.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use tidegate_core::{ReasonCode, Refused};

use super::Guard;

/// An RFC 9457 problem that Tidegate made itself. `Tidegate-Reason` tells it from an upstream's.
pub fn problem(status: StatusCode, code: &str, subject: &str, detail: &str) -> Response<Bytes> {
    let body = serde_json::json!({
        "type": "about:blank",
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": detail,
        "code": code,
        "subject": subject,
    });
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/problem+json")
        .header(CACHE_CONTROL, "no-store")
        .header("tidegate-reason", code)
        .header("tidegate-subject", subject);
    response.body(body.to_string().into()).expect("codes and names are plain text")
}

impl Guard {
    /// 503, or 429 for a rate, with `Retry-After` and the route's `fallback`.
    pub fn respond_to(&self, Refused { code, subject, message, retry_after }: &Refused) -> Response<Bytes> {
        let status = if *code == ReasonCode::Rate {
            StatusCode::TOO_MANY_REQUESTS
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        let mut response = problem(status, &code.to_string(), subject, message);
        let seconds = retry_after.map_or(0, |wait| wait.as_secs_f64().ceil() as u64);
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(seconds.max(1)));
        let route =
            self.0.desk.with(|inner| inner.definitions.definitions.routes.get(&self.0.route).cloned());
        if let Some(fallback) = route.as_ref().and_then(|route| route.fallback.as_ref()) {
            response.headers_mut().insert(CONTENT_TYPE, fallback.content_type.clone());
            *response.body_mut() = fallback.body.clone().into();
        }
        response
    }
}
