//! The one call that remote workers make.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidegate_core::RunId;
use tidegate_defs::{Json, Name, parse_duration};

/// Reports results, renews leases and takes more work.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct WorkRequest {
    /// A name for the history and for `why`.
    pub worker: String,
    #[serde(default, deserialize_with = "super::bounded::list")]
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<String>))]
    pub jobs: Vec<Name>,
    /// How many attempts it has room for. One by default, and at most 10,000.
    pub max: Option<u32>,
    /// How long to wait for an attempt, or for news of one that it holds.
    pub wait: Option<Span>,
    /// The tokens of all the attempts that it is still working on. Only these are renewed.
    #[serde(default, deserialize_with = "super::bounded::list")]
    pub holding: Vec<String>,
    #[serde(default, deserialize_with = "super::bounded::list")]
    pub results: Vec<WorkResult>,
}

/// How an attempt that a worker held has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct WorkResult {
    pub token: String,
    pub state: WorkState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Json, required = false))]
    pub output: Option<Box<serde_json::value::RawValue>>,
    /// Beside `succeeded`, this is a warning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How long a `deferred` run is put off. By default, the job's backoff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Span>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum WorkState {
    Succeeded,
    Retry,
    Failed,
    Deferred,
    /// For an `async` job: handed over, to be ended by its callback.
    Awaiting,
}

/// What a worker is to begin, and what it is to stop.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct WorkReply {
    pub attempts: Vec<Assignment>,
    /// Held attempts that are cancelled or out of time. Stop them, and report them.
    pub stop: Vec<String>,
    /// Tokens that are no longer the worker's. Drop their work.
    pub refused: Vec<String>,
    /// An attempt that is not renewed within this time is lost.
    pub lease_ms: u64,
}

/// An attempt that is given to a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Assignment {
    pub token: String,
    pub run: RunId,
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub job: Name,
    /// Counted from 1.
    pub attempt: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub key: Option<Name>,
    /// For an `async` job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback_url: Option<String>,
    /// For a run that was submitted inside a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    pub input: Json,
}

/// A duration like "30s". A bare number is seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, example = "30s"))]
pub struct Span(pub Duration);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}ms", self.0.as_millis()))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SpanVisitor)
    }
}

struct SpanVisitor;

impl Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a duration like \"30s\"")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Span, E> {
        text.parse().map_or_else(
            |_| parse_duration(text).map(Span).map_err(E::custom),
            |seconds| self.visit_f64(seconds),
        )
    }

    fn visit_u64<E: Error>(self, seconds: u64) -> Result<Span, E> {
        Ok(Span(Duration::from_secs(seconds)))
    }

    fn visit_f64<E: Error>(self, seconds: f64) -> Result<Span, E> {
        Duration::try_from_secs_f64(seconds).map(Span).map_err(E::custom)
    }
}
