//! Policies, limits, stopping and events.

use serde::{Deserialize, Serialize};

use super::Span;

/// Gate keys with their values, as in the definitions.
pub type Keys = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PolicyView {
    pub name: String,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub keys: Keys,
    /// Like `gate/erp`.
    pub attached: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Policies {
    pub policies: Vec<PolicyView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Attach {
    pub policy: String,
}

/// A limit that only tightens, and ends by itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewLimit {
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub keys: Keys,
    /// An hour by default.
    #[serde(rename = "for")]
    pub duration: Option<Span>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// Ends attempts and requests at once, instead of asking.
    #[serde(default)]
    pub force: bool,
    /// How long to wait for them: 30 seconds by default, and five minutes at most.
    #[cfg_attr(feature = "openapi", param(value_type = Option<String>))]
    pub wait: Option<Span>,
}

/// What is still in flight after a stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Stopped {
    pub attempts: u32,
    pub requests: u32,
    /// Calls that have ended here, and may still be running at the other end.
    pub lingering: u32,
}

/// Which events to read, and from where.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams), into_params(parameter_in = Query))]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// Begin after this id. The header `Last-Event-ID` overrides it.
    pub after: Option<u64>,
    /// Without `after`, how many earlier events to begin with: 100 by default, and 10,000 at most.
    pub last: Option<usize>,
    /// Like `run.failed,gate.*`.
    #[serde(rename = "type")]
    pub types: Option<String>,
    /// Like `gate/erp,job/sync-*`.
    #[serde(rename = "subject")]
    pub subjects: Option<String>,
    /// With false, it ends at the latest event.
    pub follow: Option<bool>,
}
