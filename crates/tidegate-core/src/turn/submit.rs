//! Taking new runs.

use std::collections::HashMap;
use std::time::Duration;

use tidegate_defs::{Json, Key, Name, Placed, Time};

use super::Turn;
use crate::ids::{GateId, JobId};
use crate::{Fact, Payload, Prepared, Progress, Refusal, RunId, State, Submission, Ticket};

/// How long an idempotency key outlasts its run.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);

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

impl State {
    /// Why the job has no room for a run, whatever its key.
    pub fn backlog_of(&self, job: &Name) -> Option<Refusal> {
        self.check_backlog(self.catalog.find_job(job)?, None, &mut Admitted::default()).err()
    }

    fn check_backlog(&self, job: JobId, key: Option<&Key>, admitted: &mut Admitted) -> Result<(), Refusal> {
        if let Some(limit) = self.definitions.definitions.settings.max_waiting
            && self.waiting + admitted.count >= u64::from(limit)
        {
            return Err(Refusal::Backlog {
                subject: "the domain".into(),
                key: None,
                waiting: self.waiting,
                limit,
            });
        }
        for &id in &self.catalog[job].gates {
            let gate = &self.catalog[id];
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
            if let Some((limit, key)) = gate.limits.key_max_waiting.zip(key) {
                let used = self.keys.find(key).and_then(|key| self.key_use.get(&(id, key)));
                count(Some(key.clone()), used.map_or(0, |used| used.waiting), limit)?;
            }
        }
        Ok(())
    }
}

impl Turn<'_> {
    /// Takes all of the runs or none. A refusal gives the place of the run that caused it.
    pub fn submit(
        &mut self,
        runs: Vec<Prepared>,
        user: &Name,
        known: &mut Idempotency,
    ) -> Result<Vec<Accepted>, Refusal> {
        let watched = runs.iter().take_while(|_| !self.state.catalog.watched.is_empty());
        let jobs: Vec<JobId> =
            watched.filter_map(|run| self.state.catalog.find_job(&run.submission.job)).collect();
        let taken = self.take(runs, user, known, true);
        // A flood that has filled the backlog is a flood still.
        if taken.as_ref().is_err_and(|refusal| matches!(refusal.cause(), Refusal::Backlog { .. })) {
            jobs.into_iter().for_each(|job| self.state.note_arrival(job));
        }
        taken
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
            if crate::parent_of(&identity.1).is_some() {
                return Err(Refusal::Invalid(
                    "an idempotency key like step/RUN/ATTEMPT/NAME is kept for steps".into(),
                ));
            }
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
            self.state.check_backlog(job, Some(&prepared.placed.key), admitted)?;
        }
        admitted.count += 1;
        Ok(Accepted { run, repeated: false })
    }

    pub(super) fn add(&mut self, run: RunId, prepared: Prepared, user: &Name) {
        let now = self.now();
        let scheduled_at = prepared.submission.at.unwrap_or(now.wall);
        let expires_at = prepared.expires_at(scheduled_at);
        let Prepared { submission, placed: Placed { key, cost }, priority, .. } = prepared;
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
            expires_at,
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
