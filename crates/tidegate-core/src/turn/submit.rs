//! Taking new runs.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Json, JsonError, Key, MAX_KEY_BYTES, MAX_PRIORITY, Name, Placed, Target, Time};

use super::Turn;
use crate::ids::{GateId, JobId};
use crate::{Fact, Payload, Progress, Refusal, RunId, Ticket, Trace, Versioned};

/// How long an idempotency key outlasts its run.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);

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
        if self
            .idempotency_key
            .as_ref()
            .is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len()) || key.contains('\0'))
        {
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

/// A submission that fits one version of the definitions.
#[derive(Debug, Clone)]
pub struct Prepared {
    pub submission: Submission,
    pub placed: Placed,
    pub priority: u8,
    expires: Option<Duration>,
    version: u64,
}

impl Prepared {
    /// For a run that is recorded only to be failed.
    pub(super) fn unchecked(job: Name, input: Json) -> Self {
        let (submission, placed) =
            (Submission { job, input, ..Submission::default() }, Placed { key: Key::default(), cost: 1 });
        Self { submission, placed, priority: 4, expires: None, version: 0 }
    }

    /// The job and idempotency key to look up before the turn.
    pub fn identity(&self) -> Option<(Name, Name)> {
        self.submission.idempotency_key.clone().map(|key| (self.submission.job.clone(), key))
    }
}

/// The run that an idempotency key was last given to.
#[derive(Debug, Clone)]
pub struct Earlier {
    pub run: RunId,
    pub input: Json,
    pub ended_at: Option<Time>,
}

impl Earlier {
    pub(super) fn lasts(&self, now: Time) -> bool {
        self.ended_at.is_none_or(|at| now < at + IDEMPOTENCY_WINDOW)
    }
}

/// By job and idempotency key: what the store had, and what this turn has added.
pub type Idempotency = HashMap<(Name, Name), Earlier>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Accepted {
    pub run: RunId,
    /// The run is an earlier one with the same idempotency key.
    pub repeated: bool,
}

/// Runs of a batch that have passed `max_waiting` but are not in the state yet.
#[derive(Default)]
struct Admitted {
    /// Whether `max_waiting` applies.
    bounded: bool,
    count: u64,
    by_gate: hashbrown::HashMap<(GateId, Option<Key>), u64>,
    keys: Idempotency,
}

impl Turn<'_> {
    /// Takes all of the runs or none. A refusal gives the place of the run that caused it.
    pub fn submit(
        &mut self,
        runs: Vec<Prepared>,
        user: &Name,
        known: &mut Idempotency,
    ) -> Result<Vec<Accepted>, Refusal> {
        self.take(runs, user, known, true)
    }

    pub(super) fn take(
        &mut self,
        mut runs: Vec<Prepared>,
        user: &Name,
        known: &mut Idempotency,
        bounded: bool,
    ) -> Result<Vec<Accepted>, Refusal> {
        let mut admitted = Admitted { bounded, ..Admitted::default() };
        let mut accepted = Vec::with_capacity(runs.len());
        for (index, prepared) in runs.iter_mut().enumerate() {
            accepted.push(self.accept(prepared, known, &mut admitted).map_err(|refusal| refusal.at(index))?);
        }
        known.extend(admitted.keys);
        self.facts.reserve(runs.len());
        for (prepared, accepted) in runs.into_iter().zip(&accepted).filter(|(_, accepted)| !accepted.repeated)
        {
            self.add(accepted.run, prepared, user);
        }
        Ok(accepted)
    }

    /// As `submit`, for one run. It is used up only if it is accepted.
    pub(super) fn submit_one(
        &mut self,
        run: &mut Option<Prepared>,
        user: &Name,
        known: &mut Idempotency,
    ) -> Result<Accepted, Refusal> {
        let mut admitted = Admitted { bounded: true, ..Admitted::default() };
        let accepted =
            self.accept(run.as_mut().expect("it is there until it is accepted"), known, &mut admitted)?;
        known.extend(admitted.keys);
        if let Some(prepared) = run.take().filter(|_| !accepted.repeated) {
            self.add(accepted.run, prepared, user);
        }
        Ok(accepted)
    }

    fn accept(
        &self,
        prepared: &mut Prepared,
        known: &Idempotency,
        admitted: &mut Admitted,
    ) -> Result<Accepted, Refusal> {
        if prepared.version != self.state.definitions.version {
            *prepared = prepared.submission.clone().prepare(&self.state.definitions)?;
        }
        let run = RunId(self.state.head.last_run + admitted.count + 1);
        if let Some(identity) = prepared.identity() {
            let input = &prepared.submission.input;
            match admitted
                .keys
                .get(&identity)
                .or(known.get(&identity))
                .filter(|earlier| earlier.lasts(self.now().wall))
            {
                Some(earlier) if earlier.input.means_the_same(input) => {
                    return Ok(Accepted { run: earlier.run, repeated: true });
                }
                Some(earlier) => return Err(Refusal::KeyReused { key: identity.1, run: earlier.run }),
                None => admitted.keys.insert(identity, Earlier { run, input: input.clone(), ended_at: None }),
            };
        }
        let job =
            self.state.catalog.find_job(&prepared.submission.job).expect("a defined job is in the catalog");
        if admitted.bounded {
            self.check_backlog(job, &prepared.placed.key, admitted)?;
        }
        admitted.count += 1;
        Ok(Accepted { run, repeated: false })
    }

    fn check_backlog(&self, job: JobId, key: &Key, admitted: &mut Admitted) -> Result<(), Refusal> {
        let state = &*self.state;
        if let Some(limit) = state.definitions.definitions.settings.max_waiting
            && state.waiting + admitted.count >= u64::from(limit)
        {
            return Err(Refusal::Backlog {
                subject: "the domain".into(),
                key: None,
                waiting: state.waiting,
                limit,
            });
        }
        for &id in &state.catalog[job].gates {
            let gate = &state.catalog[id];
            let mut count = |key: Option<Key>, waiting: u32, limit: u32| {
                let earlier = admitted.by_gate.entry((id, key.clone())).or_default();
                *earlier += 1;
                if u64::from(waiting) + *earlier <= u64::from(limit) {
                    return Ok(());
                }
                Err(Refusal::Backlog { subject: gate.target.in_words(), key, waiting: waiting.into(), limit })
            };
            if let Some(limit) = gate.limits.max_waiting {
                count(None, gate.waiting, limit)?;
            }
            if let Some(limit) = gate.limits.key_max_waiting {
                let used = state.keys.find(key).and_then(|key| state.key_use.get(&(id, key)));
                count(Some(key.clone()), used.map_or(0, |used| used.waiting), limit)?;
            }
        }
        Ok(())
    }

    pub(super) fn add(&mut self, run: RunId, prepared: Prepared, user: &Name) {
        let Prepared { submission, placed: Placed { key, cost }, priority, expires, .. } = prepared;
        let now = self.now();
        let scheduled_at = submission.at.unwrap_or(now.wall);
        let not_before = if scheduled_at > now.wall { scheduled_at } else { Time::ZERO };
        let ticket = Ticket {
            size: Ticket::size_of(submission.input.as_str().len()),
            job: submission.job,
            key,
            user: user.clone(),
            priority,
            cost,
            // A time in the past counts as now, or it would jump the head of an ordered line.
            order: now.steady + scheduled_at.since(now.wall),
            expires_at: expires.map_or(Time::NEVER, |expires| scheduled_at + expires),
            progress: Progress { not_before, ..Progress::default() },
        };
        let Submission { input, idempotency_key, traceparent, .. } = submission;
        self.state.head.last_run = run.0;
        if !self.state.catalog.watched.is_empty() {
            let job = self.state.catalog.intern_job(&ticket.job);
            self.state.note_arrival(job);
        }
        let payload = Payload { input, scheduled_at, idempotency_key, trace: traceparent };
        self.decide(Fact::Submitted { run, ticket, payload });
    }
}
