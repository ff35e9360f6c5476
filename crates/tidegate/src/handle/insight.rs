//! Backlogs, use over time, workers and counters.

use std::collections::BTreeMap;

use tidegate_core::{Front, Refusal, State};
use tidegate_defs::{Name, Target, Time};

use super::Handle;
use crate::api::{Backlog, Usage, UsageReading, WorkerView};
use crate::{Counters, Error};

/// Reasons are worked out for this many jobs.
const BACKLOGS_EXPLAINED: usize = 25;
const WORKERS_REMEMBERED: usize = 1000;
fn backlogs<'a>(state: &State, jobs: impl Iterator<Item = &'a Name>) -> Vec<Backlog> {
    let mut fronts = state.fronts(jobs);
    fronts.sort_by_key(|front| std::cmp::Reverse(front.longest_wait));
    let backlog = |(place, front): (usize, &Front)| {
        Some(Backlog {
            job: front.job.to_string(),
            counts: state.counts(&front.job)?,
            longest_wait_ms: front.longest_wait.map(|wait| wait.as_millis() as u64),
            reasons: if place < BACKLOGS_EXPLAINED { state.backlog_reasons(front) } else { Vec::new() },
        })
    };
    fronts.iter().enumerate().filter_map(backlog).collect()
}

impl Handle {
    /// Of the jobs that have runs waiting. Only the first 25 have their reasons.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>, Error> {
        self.read(|state, now| {
            let state = state.at(now);
            backlogs(state, state.jobs().filter(|(_, counts)| counts.waiting > 0).map(|(job, _)| job))
        })
        .await
    }

    /// What the runs at the front of a job's line wait for.
    pub async fn backlog(&self, job: &str) -> Result<Backlog, Error> {
        let job = Name::from(job);
        let found = self.read(move |state, now| {
            let found = backlogs(state.at(now), [&job].into_iter()).pop();
            found.ok_or_else(|| Refusal::undefined(Target::job(job), &state.definitions().definitions))
        });
        Ok(found.await??)
    }

    /// Of a job, gate or route, or else of the domain.
    pub async fn usage(&self, target: Option<Target>) -> Result<Usage, Error> {
        if let Some(target) = &target {
            self.gate(target.clone()).await?;
        }
        let readings = self.shared.published.readings.lock();
        let readings = readings.of(&target).map(|(at, each)| UsageReading {
            at,
            in_use: each.in_use,
            waiting: each.waiting,
            limit: each.limit,
        });
        Ok(Usage { readings: readings.collect() })
    }

    /// Remote ones, by name.
    pub async fn workers(&self) -> Result<Vec<WorkerView>, Error> {
        let mut all: Vec<WorkerView> = self.presences().into_iter().flat_map(|node| node.workers).collect();
        all.sort_by_key(|worker| worker.last_call_at);
        let mut latest: BTreeMap<String, WorkerView> =
            all.into_iter().map(|worker| (worker.name.clone(), worker)).collect();
        if latest.is_empty() {
            return Ok(Vec::new());
        }
        self.read(move |state, _| {
            for (name, attempts) in state.held_by_workers() {
                latest.get_mut(name.as_str()).into_iter().for_each(|worker| worker.attempts = attempts);
            }
            latest.into_values().collect()
        })
        .await
    }

    pub(super) fn note_worker(&self, name: &Name, jobs: &[Name]) {
        let (now, mut workers) = (Time::now(), self.shared.published.workers.lock());
        let current = self.shared.published.definitions();
        if workers.len() < WORKERS_REMEMBERED || workers.contains_key(name) {
            // Any other name could be of any length.
            let defined = jobs.iter().filter(|job| current.definitions.jobs.contains_key(*job));
            let jobs = defined.take(10).map(ToString::to_string).collect();
            workers.insert(
                name.clone(),
                WorkerView { name: name.to_string(), jobs, last_call_at: now, attempts: 0 },
            );
        }
    }

    /// Since this node started.
    pub fn counters(&self) -> Counters {
        let mut counters = self.shared.published.counters.lock().clone();
        counters.refused = self.shared.published.desk.refusals();
        counters
    }
}
