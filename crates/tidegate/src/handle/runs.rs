//! Submitting runs, and looking at one.

use std::time::Duration;

use tidegate_core::{InFlight, Live, Outcome, Prepared, ReasonCode, Refusal, RunId, RunState, Submission};
use tidegate_defs::{Json, Time};
use tidegate_store::{AttemptRow, RunRow};
use tokio::sync::oneshot;

use super::{Handle, MAX_BATCH, check_count};
use crate::Error;
use crate::api::{AttemptView, Run, Why};
use crate::inbox::{Input, Submit, Submitted, Write};

const ATTEMPTS_SHOWN: u32 = 100;

impl Handle {
    /// Returns once the run is on disk.
    pub async fn submit(&self, submission: Submission) -> Result<RunId, Error> {
        let definitions = self.definitions_with([&submission.job].into_iter()).await;
        let prepared = submission.prepare(&definitions)?;
        Ok(self.send_one(prepared, false).await?.runs[0].run)
    }

    /// Takes all of the runs or none, and gives their ids in order.
    pub async fn submit_batch(&self, submissions: Vec<Submission>) -> Result<Vec<RunId>, Error> {
        let submitted = self.send(self.prepare(submissions).await?, false).await?;
        Ok(submitted.runs.iter().map(|accepted| accepted.run).collect())
    }

    /// Checks that each run fits its job, and submits none.
    pub async fn check_batch(&self, submissions: Vec<Submission>) -> Result<(), Error> {
        self.prepare(submissions).await.map(drop)
    }

    async fn prepare(&self, submissions: Vec<Submission>) -> Result<Vec<Prepared>, Error> {
        check_count("the number of runs", submissions.len(), MAX_BATCH)?;
        let definitions = self.definitions_with(submissions.iter().map(Submission::job)).await;
        let mut runs = Vec::with_capacity(submissions.len());
        for (index, submission) in submissions.into_iter().enumerate() {
            runs.push(submission.prepare(&definitions).map_err(|refusal| refusal.at(index))?);
        }
        Ok(runs)
    }

    /// As `submit`, but gives the run, and whether it is new rather than a repeat.
    pub async fn submit_and_show(&self, submission: Submission) -> Result<(Run, bool), Error> {
        let Submission { input, idempotency_key, at, .. } = submission.clone();
        let definitions = self.definitions_with([&submission.job].into_iter()).await;
        let submitted = self.send_one(submission.prepare(&definitions)?, true).await?;
        let accepted = submitted.runs[0];
        let Some(live) = submitted.shown.filter(|_| !accepted.repeated) else {
            return Ok((self.run(accepted.run).await?, !accepted.repeated));
        };
        let row = RunRow {
            id: accepted.run,
            job: live.ticket.job.clone(),
            key: live.ticket.key.clone(),
            priority: live.ticket.priority,
            cost: live.ticket.cost,
            user: self.user.clone(),
            idempotency_key,
            submitted_at: submitted.at,
            scheduled_at: at.unwrap_or(submitted.at),
            attempts: 0,
            message: None,
            ended: None,
        };
        Ok((view(row, input, Vec::new(), Some(*live)), true))
    }

    /// As it is now. [`wait`](Self::wait) gives it once it has finished.
    pub async fn run(&self, run: RunId) -> Result<Run, Error> {
        // Memory first: if the run moves on in between, the store's newer word wins.
        let live = self.read(move |state, _| state.live(run)).await?;
        let stored = self.query(move |reader| reader.run(run, ATTEMPTS_SHOWN)).await?;
        let (row, input, attempts) = stored.ok_or(Refusal::NoSuchRun(run))?;
        Ok(view(row, input, attempts, live))
    }

    /// Gives the run once it has finished, or as it stands after `patience`.
    pub async fn wait(&self, run: RunId, patience: Duration) -> Result<Run, Error> {
        let (watcher, finished) = oneshot::channel();
        self.shared.inbox.send(Input::Watch(run, watcher));
        let _ = tokio::time::timeout(patience, finished).await;
        self.run(run).await
    }

    /// Every reason that the run is not running.
    pub async fn why(&self, run: RunId) -> Result<Why, Error> {
        let live = self
            .read(move |state, now| Some(Why { state: state.state_of(run)?, reasons: state.why(run, now) }));
        match live.await? {
            Some(mut why) => {
                if let Some(reason) = why.reasons.iter_mut().find(|reason| reason.code == ReasonCode::Backoff)
                {
                    reason.message.extend(
                        self.summary(run).await?.error.map(|error| format!("; the last said: {error:.300}")),
                    );
                }
                Ok(why)
            }
            None => Ok(Why { state: self.summary(run).await?.state, reasons: Vec::new() }),
        }
    }

    async fn send_one(&self, prepared: Prepared, show: bool) -> Result<Submitted, Error> {
        self.send(vec![prepared], show).await.map_err(|error| match error {
            Error::Refused(refusal) => refusal.cause().clone().into(),
            other => other,
        })
    }

    async fn send(&self, runs: Vec<Prepared>, show: bool) -> Result<Submitted, Error> {
        self.ask(|reply| Input::Write(Write::Submit(Submit { runs, user: self.user.clone(), show, reply })))
            .await
    }
}

/// The state that a run's row and its ticket add up to, with the attempt in flight if there is one.
pub(super) fn standing<'a>(row: &RunRow, live: Option<&'a Live>) -> (RunState, Option<&'a InFlight>) {
    let current = live.filter(|live| live.ticket.progress.attempts == row.attempts && !live.state.is_final());
    match (row.ended, current) {
        (Some((state, _)), _) => (state, None),
        (None, Some(live)) => (live.state, live.attempt.as_ref()),
        (None, None) => (RunState::Waiting, None),
    }
}

/// A last message is a warning beside a success, and an error otherwise.
pub(super) fn error_and_warning(
    message: Option<String>,
    state: RunState,
) -> (Option<String>, Option<String>) {
    if state == RunState::Succeeded { (None, message) } else { (message, None) }
}

fn view(row: RunRow, input: Json, mut ended: Vec<AttemptRow>, live: Option<Live>) -> Run {
    let (state, in_flight) = standing(&row, live.as_ref());
    let steps = live.as_ref().and_then(|live| live.steps.clone()).filter(|_| in_flight.is_some());
    let output = steps.or(ended.last_mut().and_then(|last| last.output.take()));
    let (error, warning) = error_and_warning(row.message, state);
    let ended = ended.into_iter().map(|attempt| AttemptView {
        number: attempt.number,
        node: attempt.node.into(),
        worker: attempt.worker.map(Into::into),
        started_at: attempt.started_at,
        finished_at: Some(attempt.ended_at),
        outcome: Some(attempt.outcome),
        error: attempt.message.filter(|_| attempt.outcome != Outcome::Succeeded),
    });
    let running = in_flight.map(|InFlight { token, grant }| AttemptView {
        number: token.attempt,
        node: grant.node_name.to_string(),
        worker: grant.worker.as_ref().map(ToString::to_string),
        started_at: grant.started.wall,
        finished_at: None,
        outcome: None,
        error: None,
    });
    let ticket = live.as_ref().map(|live| &live.ticket).filter(|_| !state.is_final());
    Run {
        id: row.id,
        job: row.job.into(),
        state,
        key: Some(row.key).filter(|key| !key.is_empty()).map(Into::into),
        priority: row.priority,
        cost: row.cost,
        input,
        output,
        error,
        warning,
        user: row.user.into(),
        parent: row.idempotency_key.as_deref().and_then(tidegate_core::parent_of),
        idempotency_key: row.idempotency_key.map(Into::into),
        submitted_at: row.submitted_at,
        scheduled_at: row.scheduled_at,
        next_attempt_at: ticket
            .map(|ticket| ticket.progress.not_before)
            .filter(|_| state == RunState::Scheduled),
        expires_at: ticket.map(|ticket| ticket.expires_at).filter(|at| *at != Time::NEVER),
        finished_at: row.ended.map(|(_, at)| at),
        attempts: ended.chain(running).collect(),
    }
}
