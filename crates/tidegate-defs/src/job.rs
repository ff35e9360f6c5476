//! A named piece of work, and whether an input fits it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Address, Command, Context, FillError, Json, Key, Layer, Name, Publish, Request, Schedule, Secret, Sql,
    Steps, Template, Text, Time, Transfer,
};

pub const USUAL_PRIORITY: u8 = 4;
pub const MAX_PRIORITY: u8 = 9;
pub const MAX_KEY_BYTES: usize = 512;

#[derive(Debug, Clone)]
pub struct Job {
    pub name: Name,
    pub kind: Kind,
    pub work: Work,
    pub terms: Arc<Terms>,
    /// The job's own gate.
    pub layer: Layer,
    pub priority: u8,
    pub(crate) key: Option<Template>,
    pub(crate) cost: Option<Template>,
    pub expires: Option<Duration>,
    pub tags: Vec<Name>,
    pub schedules: Vec<Arc<Schedule>>,
    /// The definition, with every path and zone spelled out.
    pub(crate) table: toml::Table,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Command,
    Shell,
    Http,
    Worker,
    Sql,
    Publish,
    Transfer,
    Steps,
}

#[derive(Debug, Clone)]
pub enum Work {
    Command(Command),
    Http(Box<Request>),
    Worker,
    Sql(Box<Sql>),
    Publish(Box<Publish>),
    Transfer(Box<Transfer>),
    Steps(Steps),
}

/// The rules for one attempt. It keeps those it started with, whatever becomes of its job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    /// The shared gates.
    pub gates: Vec<Name>,
    pub attempts: u32,
    pub backoff: Backoff,
    pub timeout: Option<Duration>,
    pub on_timeout: OnTimeout,
    pub stop_grace: Duration,
    pub linger: Duration,
    /// Work that was handed over may go on until its timeout, whatever an operator does.
    pub lingers_to_timeout: bool,
    pub lost_after: Option<Duration>,
    /// The shared gate that a deferral closes.
    pub defer: Option<Name>,
    /// The attempt only hands the work over, and a callback ends it.
    pub is_async: bool,
    /// The pool that it has a connection of.
    pub connection: Option<Name>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum OnTimeout {
    /// Ask, then force.
    #[default]
    Stop,
    /// Only publish events.
    Notify,
    /// As `Stop`, and restart the node if that doesn't end a handler.
    Restart,
}

/// What a job's templates fix at submission.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placed {
    pub key: Key,
    pub cost: u32,
}

impl Job {
    pub fn steps(&self) -> Option<&Steps> {
        if let Work::Steps(steps) = &self.work { Some(steps) } else { None }
    }

    pub fn secrets(&self) -> Vec<&Secret> {
        let (texts, others): (Vec<&Text>, _) = match &self.work {
            Work::Command(command) => (command.env.iter().map(|(_, text)| text).collect(), [None; 2]),
            Work::Http(request) => {
                let url = if let Address::Secret(secret) = &request.address { Some(secret) } else { None };
                (request.headers.iter().map(|(_, text)| text).collect(), [url, request.sign.as_ref()])
            }
            _ => return Vec::new(),
        };
        let secrets =
            texts.into_iter().map(|text| if let Text::Secret(secret) = text { Some(secret) } else { None });
        secrets.chain(others).flatten().collect()
    }

    pub fn has_key_template(&self) -> bool {
        self.key.is_some()
    }

    /// The job under a policy. A `linger` that the definition leaves out follows the timeout.
    pub fn with_timeout(&self, timeout: Option<Duration>, on_timeout: OnTimeout) -> Self {
        let follows = matches!(self.kind, Kind::Http | Kind::Sql)
            && !self.terms.is_async
            && !self.table.contains_key("linger");
        let linger = timeout.filter(|_| follows).unwrap_or(self.terms.linger);
        let terms = Terms { timeout, on_timeout, linger, ..Terms::clone(&self.terms) };
        Self { terms: Arc::new(terms), ..self.clone() }
    }

    /// Works out a run's key and cost, and checks that its input fills every other template.
    pub fn place(&self, input: &Json, given_key: Option<&str>) -> Result<Placed, FillError> {
        let context = Context {
            input,
            id: 1,
            job: &self.name,
            key: "",
            attempt: 1,
            scheduled_at: Time::ZERO,
            callback_url: "http://localhost/",
            steps: "{}",
        };
        let key: Key = match (&self.key, given_key) {
            (Some(_), Some(_)) => {
                return Err(FillError::unfit("key", "can't be given: the job takes it from the input"));
            }
            (Some(template), None) => template.fill_present(&context)?.into(),
            (None, given) => given.unwrap_or_default().into(),
        };
        if key.len() > MAX_KEY_BYTES || key.contains('\0') {
            return Err(FillError::unfit(
                "the key",
                format!("must be at most {MAX_KEY_BYTES} bytes, with no NUL"),
            ));
        }
        let cost = self.cost.as_ref().map_or(Ok(1), |template| read_cost(&template.fill(&context)?))?;
        let context = Context { key: &key, ..context };
        match &self.work {
            Work::Command(command) => command.check(&context)?,
            Work::Http(request) => request.check(&context)?,
            Work::Steps(steps) => steps.check(&context)?,
            Work::Sql(sql) => drop(sql.fill(&context)?),
            Work::Publish(publish) => drop(publish.fill(&context)?),
            Work::Transfer(transfer) => drop(transfer.fill(&context)?),
            Work::Worker => {}
        }
        Ok(Placed { key, cost })
    }
}

/// A fraction is rounded up, so that a quota is never passed.
pub(crate) fn read_cost(text: &str) -> Result<u32, FillError> {
    match text.trim().parse::<f64>().map(f64::ceil) {
        Ok(cost) if (0.0..=f64::from(u32::MAX)).contains(&cost) => Ok(cost as u32),
        _ => Err(FillError::unfit(
            "the cost",
            format!("must be a number from 0 to {}, not {text:.40}", u32::MAX),
        )),
    }
}
