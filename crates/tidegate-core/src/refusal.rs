//! Why a request changed nothing.

use tidegate_defs::{Definitions, FillError, Key, Name, Target};

use crate::{Action, RunId, RunState};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("no attempt of an `async` job has this token")]
    NoSuchCallback,
    #[error("job {job} has no schedule {name:?} that was made through the API")]
    NoSuchSchedule { job: Name, name: Name },
    #[error("there is no {}{}", target.in_words(), suggestion(nearest.as_ref()))]
    Undefined { target: Target, nearest: Option<Name> },
    #[error("there is no run {0}")]
    NoSuchRun(RunId),
    #[error("there is no token {0}")]
    NoSuchToken(Name),
    #[error("there is no policy {name}{}", suggestion(nearest.as_ref()))]
    NoSuchPolicy { name: Name, nearest: Option<Name> },
    #[error("policy {policy} is attached to {}; detach it first", target.in_words())]
    PolicyInUse { policy: Name, target: Target },
    #[error("{0}")]
    Invalid(String),
    #[error("the run does not fit job {job}: {error}")]
    Unfit { job: Name, error: FillError },
    #[error("idempotency key {key:?} belongs to run {run}, which has another input")]
    KeyReused { key: Name, run: RunId },
    #[error("{subject} holds {waiting} waiting runs{}, and its limit is {limit}", with_key(key.as_ref()))]
    Backlog { subject: String, key: Option<Key>, waiting: u64, limit: u32 },
    #[error("can't {action} run {run}: its state is {state}{}", action.hint(*state))]
    WrongState { run: RunId, action: Action, state: RunState },
    /// Counted from 0.
    #[error("runs[{0}]: {1}")]
    InBatch(usize, Box<Refusal>),
}

impl Refusal {
    pub fn undefined(target: Target, definitions: &Definitions) -> Self {
        Self::Undefined { nearest: definitions.nearest(&target).map(Into::into), target }
    }

    pub fn at(self, index: usize) -> Self {
        Self::InBatch(index, Box::new(self))
    }

    /// Without its place in a batch.
    pub fn cause(&self) -> &Self {
        if let Self::InBatch(_, cause) = self { cause } else { self }
    }
}

fn suggestion(nearest: Option<&Name>) -> String {
    nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

fn with_key(key: Option<&Key>) -> String {
    key.map(|key| format!(" with key {key:?}")).unwrap_or_default()
}
