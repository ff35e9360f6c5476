//! How far a run with steps has come.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidegate_defs::{Json, MAX_JSON_BYTES, Name, Step, Time, When};

use crate::{Finished, RunId, RunState};

/// All the outputs together become the parent's, with room to spare for the rest.
const ROOM_FOR_OUTPUTS: usize = MAX_JSON_BYTES - (256 << 10);
/// An output that no later step reads is kept only if it is this small. Its own run still has it.
const SMALL_OUTPUT: usize = 1024;
const ERROR_CHARS: usize = 150;

/// Begins a string in an output, if it has only a part of what was written.
pub const CUT_MARK: &str = "[only a part is kept] ";

/// JSON is held as text, since the journal's format can't hold it raw.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Graph {
    pub(crate) input: String,
    pub(crate) scheduled_at: Time,
    pub(crate) trace: Option<crate::Trace>,
    /// When it was last released from a hold. Its timeout counts from there.
    pub(crate) released: Option<crate::Steady>,
    /// In the order of the job's steps.
    pub(crate) steps: Vec<Standing>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) name: Name,
    pub(crate) state: StepState,
    pub(crate) run: Option<RunId>,
    pub(crate) output: Option<String>,
    pub(crate) error: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum StepState {
    #[default]
    Pending,
    Submitted,
    Succeeded,
    Failed,
    Cancelled,
    Expired,
    Skipped,
}

impl StepState {
    pub(crate) fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled | Self::Expired)
    }

    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Submitted)
    }
}

/// One step in its parent's output, which is also what templates see as `steps.NAME`.
#[derive(Serialize, Deserialize)]
struct Shown {
    state: StepState,
    run: Option<RunId>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    output: Option<Box<RawValue>>,
    error: Option<String>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

/// What the store has of a run with steps that has just started.
#[derive(Debug, Clone, Default)]
pub struct Opening {
    /// How many the run had had when this was asked for.
    pub attempts: u32,
    pub input: Json,
    pub scheduled_at: Time,
    pub trace: Option<crate::Trace>,
    /// The output of its last attempt that had one, and whether that attempt was only interrupted.
    pub earlier: Option<(Json, bool)>,
    /// Those of `earlier_runs` that have finished, with their outputs.
    pub finished: HashMap<RunId, (Finished, Option<Json>)>,
}

impl Opening {
    /// The steps' runs that the earlier attempt did not see succeed.
    pub fn earlier_runs(&self) -> Vec<RunId> {
        let steps = self.earlier_steps().into_values();
        steps.filter(|step| step.state != StepState::Succeeded).filter_map(|step| step.run).collect()
    }

    pub(crate) fn earlier_steps(&self) -> BTreeMap<Name, Standing> {
        let shown: Option<BTreeMap<Name, Shown>> =
            self.earlier.as_ref().and_then(|(output, _)| output.to_value().ok());
        let standing = |(name, Shown { state, run, output, error }): (Name, Shown)| {
            (name.clone(), Standing { name, state, run, output: output.map(|raw| raw.get().into()), error })
        };
        shown.into_iter().flatten().map(standing).collect()
    }
}

impl Graph {
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = RunId> {
        self.steps.iter().filter(|step| step.state == StepState::Submitted).filter_map(|step| step.run)
    }

    /// Whether a step is to run. `None` until those before it have ended.
    pub(crate) fn is_wanted(&self, step: &Step) -> Option<bool> {
        let mut before = step.after.iter().map(|at| self.steps[*at].state);
        before.clone().all(StepState::has_ended).then(|| match step.when {
            When::Succeeded => before.all(|state| state == StepState::Succeeded),
            When::Failed => before.any(StepState::has_failed),
            When::Always => true,
        })
    }

    pub(crate) fn end_step(
        &mut self,
        at: usize,
        step: &Step,
        state: RunState,
        output: Option<&Json>,
        error: Option<&str>,
    ) {
        let used: usize = self.steps.iter().filter_map(|each| each.output.as_ref()).map(String::len).sum();
        let room =
            ROOM_FOR_OUTPUTS.saturating_sub(used).min(if step.is_read { usize::MAX } else { SMALL_OUTPUT });
        let output = output.map_or("null", Json::as_str);
        let standing = &mut self.steps[at];
        // The end of what a failed step said is of use, but a part of a result is a wrong result.
        let is_cut = state == RunState::Succeeded && output.contains(CUT_MARK);
        standing.output = (output.len() <= room && !is_cut).then(|| output.into());
        standing.error =
            error.filter(|_| state != RunState::Succeeded).map(|error| format!("{error:.ERROR_CHARS$}"));
        standing.state = match state {
            RunState::Succeeded => StepState::Succeeded,
            RunState::Cancelled => StepState::Cancelled,
            RunState::Expired => StepState::Expired,
            _ => StepState::Failed,
        };
    }

    /// An object with each step under its name, in order.
    pub(crate) fn shown(&self) -> Json {
        let entries = self.steps.iter().map(|Standing { name, state, run, output, error }| {
            // Only one that was too large is left out, so that a template can read any step.
            let output = output
                .clone()
                .or(run.is_none().then(|| "null".into()))
                .and_then(|text| RawValue::from_string(text).ok());
            (name, Shown { state: *state, run: *run, output, error: error.clone() })
        });
        let mut text = Vec::new();
        serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut text), entries)
            .expect("plain data");
        Json::from_stored(&String::from_utf8_lossy(&text))
    }
}

/// The idempotency key of a step's run, which is also how its parent is found.
pub(crate) fn step_key(parent: RunId, attempt: u32, step: &str) -> Name {
    format!("step/{parent}/{attempt}/{step}").into()
}

/// The run that a run with this idempotency key is a step of.
pub fn parent_of(idempotency_key: &str) -> Option<RunId> {
    let [mark, parent, attempt, _] = idempotency_key.split('/').collect::<Vec<_>>()[..] else { return None };
    parent.parse().ok().filter(|_| mark == "step" && attempt.parse::<u32>().is_ok())
}
