//! A request for a run, and checking it against its job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::{
    Json, JsonError, Key, MAX_KEY_BYTES, MAX_PRIORITY, Name, Placed, Target, Time, USUAL_PRIORITY,
};

use crate::{Refusal, Ticket, Trace, Versioned};

/// A request for one run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Submission {
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub job: Name,
    /// Any JSON value, carried byte for byte.
    #[serde(default)]
    pub input: Json,
    /// Only for a job that has no `key` template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub key: Option<Key>,
    /// From 0 to 9, with 9 first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(maximum = 9))]
    pub priority: Option<u8>,
    /// When the run becomes due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
    /// A repeat with this key gives the first run instead of a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub idempotency_key: Option<Name>,
    /// The trace that the work is part of. By default, the request's header of this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub traceparent: Option<Box<Trace>>,
}

impl Submission {
    pub fn new(job: impl Into<Name>, input: &(impl Serialize + ?Sized)) -> Result<Self, JsonError> {
        Ok(Self { job: job.into(), input: Json::from_value(input)?, ..Self::default() })
    }

    pub fn job(&self) -> &Name {
        &self.job
    }

    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    pub fn at(self, at: Time) -> Self {
        Self { at: Some(at), ..self }
    }

    pub fn idempotency_key(self, key: impl Into<Name>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    pub fn traceparent(self, trace: Option<Trace>) -> Self {
        Self { traceparent: trace.map(Box::new), ..self }
    }

    /// Checks the submission against its job. Callers do this before the turn, to keep turns short.
    pub fn prepare(self, current: &Versioned) -> Result<Prepared, Refusal> {
        let definitions = &current.definitions;
        let job = definitions.jobs.get(&self.job);
        let job = job.ok_or_else(|| Refusal::undefined(Target::job(self.job.clone()), definitions))?;
        let priority = self.priority.unwrap_or(job.priority);
        if priority > MAX_PRIORITY {
            return Err(Refusal::Invalid(format!(
                "priority must be from 0 to {MAX_PRIORITY}, not {priority}"
            )));
        }
        if self.idempotency_key.as_ref().is_some_and(|key| !is_identity(key)) {
            return Err(Refusal::Invalid(format!(
                "idempotency_key must be 1 to {MAX_KEY_BYTES} bytes, with no NUL"
            )));
        }
        let placed = job.place(&self.input, self.key.as_deref());
        let placed = placed.map_err(|error| Refusal::Unfit { job: self.job.clone(), error })?;
        // A step that takes its parent's input would be refused only once others had run.
        let steps = job.steps().into_iter().flat_map(|steps| steps.list.iter());
        for step in steps.filter(|step| step.has_parents_input()) {
            let placed = definitions.jobs.get(&step.job).map(|job| job.place(&self.input, None));
            placed.transpose().map_err(|error| Refusal::Unfit { job: step.job.clone(), error })?;
        }
        Ok(Prepared { submission: self, placed, priority, expires: job.expires, version: current.version })
    }
}

fn is_identity(key: &str) -> bool {
    (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.contains('\0')
}

/// A submission that fits one version of the definitions.
#[derive(Debug, Clone)]
pub struct Prepared {
    pub submission: Submission,
    pub placed: Placed,
    pub priority: u8,
    expires: Option<Duration>,
    pub(crate) version: u64,
}

impl Prepared {
    /// For a run that is recorded only to be failed. It keeps what can be stored, for a replay.
    pub(crate) fn unchecked(mut submission: Submission) -> Self {
        submission.idempotency_key.take_if(|key| !is_identity(key) || crate::parent_of(key).is_some());
        let key = submission.key.clone().filter(|key| key.len() <= MAX_KEY_BYTES).unwrap_or_default();
        let priority =
            submission.priority.filter(|priority| *priority <= MAX_PRIORITY).unwrap_or(USUAL_PRIORITY);
        Self { submission, placed: Placed { key, cost: 1 }, priority, expires: None, version: 0 }
    }

    pub(crate) fn expires_at(&self, due: Time) -> Time {
        match self.expires {
            _ if self.version == 0 => Ticket::UNCHECKED,
            Some(expires) => due + expires,
            None => Time::NEVER,
        }
    }

    /// The job and idempotency key to look up before the turn.
    pub fn identity(&self) -> Option<(Name, Name)> {
        self.submission.idempotency_key.clone().map(|key| (self.submission.job.clone(), key))
    }
}
