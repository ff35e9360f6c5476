//! Backlogs, use over time, workers and counters.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_core::{Refusal, State};
use tidegate_defs::{Name, Target, Time};

use super::Handle;
use crate::api::{Backlog, Usage, UsageReading, WorkerView};
use crate::{Counters, Error};

/// Reasons are worked out for this many jobs.
const BACKLOGS_EXPLAINED: usize = 25;
const WORKERS_REMEMBERED: usize = 1000;
const WORKER_GONE_AFTER: Duration = Duration::from_secs(300);

fn backlog(state: &State, job: &Name) -> Option<Backlog> {
    let longest_wait_ms = state.longest_wait(job).map(|wait| wait.as_millis() as u64);
    Some(Backlog { job: job.to_string(), counts: state.counts(job)?, longest_wait_ms, reasons: Vec::new() })
}

impl Handle {
    /// Of the jobs that have runs waiting. Only the first 25 have their reasons.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>, Error> {
        self.read(|state, now| {
            let state = state.at(now);
            let waiting = state.jobs().filter(|(_, counts)| counts.waiting > 0);
            let mut all: Vec<Backlog> = waiting.filter_map(|(job, _)| backlog(state, job)).collect();
            all.sort_by_key(|each| std::cmp::Reverse(each.longest_wait_ms));
            all.iter_mut()
                .take(BACKLOGS_EXPLAINED)
                .for_each(|each| each.reasons = state.backlog_reasons(&each.job));
            all
        })
        .await
    }

    pub async fn backlog(&self, job: &str) -> Result<Backlog, Error> {
        let job = Name::from(job);
        let found = self.read(move |state, now| {
            let found = backlog(state.at(now), &job)
                .map(|found| Backlog { reasons: state.backlog_reasons(&job), ..found });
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
        self.read(move |state, _| {
            for (name, attempts) in state.held_by_workers() {
                latest.get_mut(name.as_str()).into_iter().for_each(|worker| worker.attempts = attempts);
            }
            latest
                .into_values()
                .filter(|worker| {
                    worker.attempts > 0 || Time::now().since(worker.last_call_at) < WORKER_GONE_AFTER
                })
                .collect()
        })
        .await
    }

    pub(super) fn note_worker(&self, name: &Name, jobs: &[Name]) {
        let (now, mut workers) = (Time::now(), self.shared.published.workers.lock());
        if !workers.contains_key(name) {
            workers.retain(|_, worker| now.since(worker.last_call_at) < WORKER_GONE_AFTER);
        }
        if workers.len() < WORKERS_REMEMBERED || workers.contains_key(name) {
            let jobs = jobs.iter().take(10).map(ToString::to_string).collect();
            workers.insert(
                name.clone(),
                WorkerView { name: name.to_string(), jobs, last_call_at: now, attempts: 0 },
            );
        }
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.shared.published.counters.lock().clone();
        counters.refused = self.shared.published.desk.refusals();
        counters
    }
}
