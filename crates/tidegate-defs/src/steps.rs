//! Other jobs as a graph.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::body::Body;
use crate::{Context, FillError, Json, Mistake, Name, parse};

pub(crate) const MAX_STEPS: usize = 200;

/// Each step comes after those that it waits for. It is stored as the TOML that it was read from.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Steps {
    pub list: Arc<[Step]>,
    pub(crate) source: Arc<str>,
}

#[derive(Debug, Clone)]
pub struct Step {
    pub name: Name,
    pub job: Name,
    /// Places in the list.
    pub after: Vec<usize>,
    pub when: When,
    /// Without one, the step has its parent's input.
    pub(crate) input: Option<Body>,
    /// A later step's input may use its output.
    pub is_read: bool,
}

/// How the steps before one must have ended for it to run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum When {
    /// All of them.
    #[default]
    Succeeded,
    /// Any of them.
    Failed,
    Always,
}

impl Step {
    pub fn has_parents_input(&self) -> bool {
        self.input.is_none()
    }

    pub fn input(&self, context: &Context) -> Result<Json, FillError> {
        let Some(body) = &self.input else { return Ok(context.input.clone()) };
        Json::parse(&body.fill(context)?)
            .map_err(|error| FillError::unfit("the input", format!("is {error}")))
    }
}

impl Steps {
    /// Whether a run's input has all that the steps take from it.
    pub(crate) fn check(&self, context: &Context) -> Result<(), FillError> {
        let mut bodies = self.list.iter().filter_map(|step| step.input.as_ref());
        bodies.try_for_each(|body| body.template().check_before_steps(context))
    }
}

impl PartialEq for Steps {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl From<Steps> for String {
    fn from(steps: Steps) -> Self {
        steps.source.as_ref().into()
    }
}

impl TryFrom<String> for Steps {
    type Error = Mistake;

    fn try_from(source: String) -> Result<Self, Mistake> {
        parse::lone_steps(&source)
    }
}
