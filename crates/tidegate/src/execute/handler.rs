//! Rust functions as jobs.

use std::error::Error;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate_connect::with_causes;
use tidegate_core::{Report, RunId, Urgency, Verdict};
use tidegate_defs::{Json, Key, Time};
use tidegate_pool::Adapter;

use super::{Signal, Task, Tools};
use crate::cluster::ENDED;
use crate::connections::{Lease, Pooled};

/// An attempt's connection, until its handler takes it. One that is never taken goes back.
struct Lent(Mutex<Option<Lease>>);

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.get_mut().take().into_iter().for_each(Lease::release);
    }
}

impl std::fmt::Debug for Lent {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Lent")
    }
}

/// What a handler knows of the attempt that it is running.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Attempt {
    pub run: RunId,
    /// Counted from 1.
    pub number: u32,
    /// Empty if the run has none.
    pub key: Key,
    pub scheduled_at: Time,
    /// For an `async` job, where the remote system is to send its result. Its last part is the
    /// token for [`Handle::call_back`](crate::Handle::call_back). `Ok` then means handed over.
    pub callback_url: Option<String>,
    /// For a run that was submitted inside a trace.
    pub traceparent: Option<String>,
    stop: Signal,
    lent: Option<Arc<Lent>>,
}

impl Attempt {
    /// Takes the connection of a job that has `connection`. `A` is the adapter that it names.
    pub fn connection<A: Adapter>(&self) -> Result<Pooled<A>, Failure> {
        let lease = self.lent.as_ref().and_then(|lent| lent.0.lock().take());
        let missing =
            || Failure::Fatal("the job has no `connection` of that adapter, or it was taken already".into());
        lease.and_then(Pooled::new).ok_or_else(missing)
    }

    /// Whether a cancel, a timeout, a stop or a shutdown has asked it to stop. The handler should
    /// then return an error: `Ok` always means that the work is done. After the job's `stop_grace`,
    /// its future is dropped, unless an operator has only asked.
    pub fn is_stopping(&self) -> bool {
        self.stop.has_reached(Urgency::Ask)
    }

    /// Waits until `is_stopping`.
    ///
    /// ```
    /// # use tidegate::{Attempt, Failure};
    /// async fn nap(attempt: Attempt, seconds: u64) -> Result<(), Failure> {
    ///     tokio::select! {
    ///         () = tokio::time::sleep(std::time::Duration::from_secs(seconds)) => Ok(()),
    ///         () = attempt.stopping() => Err(Failure::Retry("woken early".into())),
    ///     }
    /// }
    /// ```
    pub async fn stopping(&self) {
        self.stop.reaches(Urgency::Ask).await;
    }
}

/// Why a handler did not succeed. `?` turns any error into a `Retry`.
#[derive(Debug)]
pub enum Failure {
    /// Try again after the backoff, if attempts are left.
    Retry(String),
    /// No attempt would do better.
    Fatal(String),
    /// Put the run off and close its key for this long, without using an attempt.
    Defer(Duration),
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Retry(with_causes(&*error.into()))
    }
}

pub(crate) type Handler =
    Box<dyn Fn(Attempt, &Json) -> BoxFuture<'static, Result<Json, Failure>> + Send + Sync>;

pub(crate) fn erase<Input, Output, Work>(
    handler: impl Fn(Attempt, Input) -> Work + Send + Sync + 'static,
) -> Handler
where
    Input: DeserializeOwned,
    Output: Serialize,
    Work: Future<Output = Result<Output, Failure>> + Send + 'static,
{
    Box::new(move |attempt, input| {
        let work = input.to_value().map(|input| handler(attempt, input));
        Box::pin(async move {
            let work =
                work.map_err(|error| Failure::Fatal(format!("the input does not fit the handler: {error}")))?;
            let output = Json::from_value(&work.await?);
            output.map_err(|error| {
                Failure::Fatal(format!("the handler finished, but its output is unusable: {error}"))
            })
        })
    })
}

/// Gives the report to make if the handler is stopped and doesn't succeed in its grace.
async fn watch(
    mut work: BoxFuture<'static, Result<Json, Failure>>,
    task: &Task,
    tools: &Tools,
) -> Result<Result<Json, Failure>, Report> {
    let interrupted = tokio::select! {
        biased;
        result = &mut work => return Ok(result),
        interrupted = task.interruption(tools) => interrupted,
    };
    let grace = async {
        task.stop.reaches(Urgency::Insist).await;
        tokio::time::sleep(task.job.terms.stop_grace).await;
    };
    let last_words = tokio::select! {
        biased;
        ended = work => ended.ok(),
        () = grace => None,
        () = task.stop.reaches(Urgency::Force) => None,
        () = task.silence(tools, ENDED) => None,
    };
    last_words.map(Ok).ok_or(interrupted)
}

pub(super) async fn run(task: &Task, tools: &Tools) -> Report {
    let lent = match &task.job.terms.connection {
        Some(connection) => match Box::pin(task.lease_from(connection, tools)).await {
            Ok(lease) => Some(Arc::new(Lent(Mutex::new(Some(lease))))),
            Err(report) => return report,
        },
        None => None,
    };
    let attempt = Attempt {
        lent,
        traceparent: task.traceparent(),
        run: task.token.run,
        number: task.token.attempt,
        key: task.key.clone(),
        scheduled_at: task.material.scheduled_at,
        callback_url: task.callback_url.clone(),
        stop: task.stop.clone(),
    };
    let mut work = tools.handlers[&task.job.name](attempt, &task.material.input);
    // The timers that watch it take far more room than a handler that is done at once.
    let ended = match poll_fn(|context| Poll::Ready(work.poll_unpin(context))).await {
        Poll::Ready(result) => Ok(result),
        Poll::Pending => Box::pin(watch(work, task, tools)).await,
    };
    let result = match ended {
        Ok(result) => result,
        Err(interrupted) => return interrupted,
    };
    if result.is_err() && task.stop.has_reached(Urgency::Ask) {
        // The handler saw the signal before this function did.
        return Box::pin(task.interruption(tools)).await;
    }
    match result {
        Ok(output) => Report {
            output: Some(output).filter(|output| !output.is_null()),
            ..task.report(Verdict::Succeeded)
        },

        Err(Failure::Retry(message)) => task.report(Verdict::Retry).saying(message),
        Err(Failure::Fatal(message)) => task.report(Verdict::Failed).saying(message),
        Err(Failure::Defer(pause)) => task.report(Verdict::Deferred(Some(pause))),
    }
}
