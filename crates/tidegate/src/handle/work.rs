//! Serving remote workers.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tidegate_core::{PollId, Refusal, Report, Token, Verdict};
use tidegate_defs::{Definitions, Json, Kind, Name, Target};

use super::{Handle, MAX_BATCH, check_count, check_label};
use crate::Error;
use crate::api::{WorkReply, WorkRequest, WorkResult, WorkState};
use crate::inbox::{Inbox, Input, WorkCall, Write};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Handle {
    /// One call of a remote worker: it reports, renews, and takes more.
    pub async fn work(&self, request: WorkRequest) -> Result<WorkReply, Error> {
        let WorkRequest { worker, jobs, max, wait, holding, results } = request;
        check_count("the number of results", results.len(), MAX_BATCH)?;
        // So that its next call can name all that it holds.
        let most = MAX_BATCH - check_count("the number of tokens held", holding.len(), MAX_BATCH)?;
        check_count("the number of jobs", jobs.len(), MAX_BATCH)?;
        // A worker that outlives its job's definition must still be able to report.
        if holding.is_empty() && results.is_empty() {
            check_jobs(&jobs, &self.definitions_with(jobs.iter()).await.definitions)?;
        }
        let mut answer = WorkReply::default();
        let mut read = |text: String| text.parse::<Token>().map_err(|()| answer.refused.push(text)).ok();
        let holding = holding.into_iter().filter_map(&mut read).collect();
        let report = |WorkResult { token, state, output, error, retry_after }| {
            let verdict = match state {
                WorkState::Succeeded => Verdict::Succeeded,
                WorkState::Awaiting => Verdict::Awaiting,
                WorkState::Retry => Verdict::Retry,
                WorkState::Failed => Verdict::Failed,
                WorkState::Deferred => Verdict::Deferred(retry_after.map(|span: crate::api::Span| span.0)),
            };
            // One unusable output must not cost the call its other results and its renewals.
            Some(match output.map(|raw| Json::parse(raw.get())).transpose() {
                Ok(output) => Report { output, message: error, ..Report::new(read(token)?, verdict) },
                Err(error) => Report::new(read(token)?, Verdict::Failed)
                    .saying(format!("the worker's output is unusable: {error}")),
            })
        };
        let results = results.into_iter().filter_map(report).collect();
        let worker = check_label("worker", &worker)?;
        self.note_worker(&worker, &jobs);
        let (room, wait) = (max.unwrap_or(1).min(most as u32), wait.unwrap_or_default().0.min(LONGEST_WAIT));
        let id = PollId(self.shared.polls_made.fetch_add(1, Ordering::Relaxed));

        let mut withdrawal = Withdrawal(&self.shared.inbox, Some(id));
        let call =
            |reply| Box::new(WorkCall { id, worker, jobs, room, wait, holding, results, answer, reply });
        let answered = self.ask(|reply| Input::Write(Write::Work(call(reply)))).await;
        withdrawal.1 = None;
        answered
    }
}

/// One job that it can take is enough, since a new worker may be deployed before its new job.
fn check_jobs(jobs: &[Name], definitions: &Definitions) -> Result<(), Error> {
    let kind = |name: &Name| definitions.jobs.get(name).map(|job| job.kind);
    match jobs.first() {
        _ if jobs.iter().any(|name| kind(name) == Some(Kind::Worker)) => Ok(()),
        Some(name) => Err(match kind(name) {
            Some(kind) => Error::invalid(format!("job {name} is a `{kind}` job, which workers don't take")),
            None => Refusal::undefined(Target::job(name.clone()), definitions).into(),
        }),
        None => Err(Error::invalid("`jobs` is empty, and there is nothing to report or renew")),
    }
}

/// Takes back the worker's offer if its call is dropped.
struct Withdrawal<'a>(&'a Inbox, Option<PollId>);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.1.inspect(|poll| self.0.send(Input::Withdraw(*poll)));
    }
}
