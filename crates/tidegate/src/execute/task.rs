//! One attempt, from its start to its one report.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tidegate_connect::Fault;
use tidegate_core::{Report, Token, Urgency, Verdict};
use tidegate_defs::{Context, FillError, Job, Key, OnTimeout, Work, show_duration};
use tidegate_store::Material;

use super::signal::Signal;
use super::{Tools, command, handler, http, pooled};
use crate::cluster::{ASKED_TO_STOP, monotonic};
use crate::inbox::Write;
use crate::secret::Secrets;

/// The domain's clock can be this far ahead of a node's own.
const CLOCKS_APART: Duration = Duration::from_millis(5);

/// One attempt to run.
pub(crate) struct Task {
    pub(super) token: Token,
    pub(super) job: Arc<Job>,
    pub(super) key: Key,
    pub(super) material: Material,
    pub(super) span: Option<Box<crate::traces::Open>>,
    pub(super) callback_url: Option<String>,
    pub(super) stop: Signal,
    pub(super) since: Duration,
}

impl Task {
    pub(super) fn context(&self) -> Context<'_> {
        Context {
            input: &self.material.input,
            id: self.token.run.0,
            job: &self.job.name,
            key: &self.key,
            attempt: self.token.attempt,
            scheduled_at: self.material.scheduled_at,
            callback_url: self.callback_url.as_deref().unwrap_or_default(),
            steps: "{}",
        }
    }

    pub(super) fn traceparent(&self) -> Option<String> {
        self.span.as_ref().map(|span| span.trace.to_string())
    }

    /// The same for each attempt of the run, and for no other run anywhere.
    pub(super) fn stable_id(&self, tools: &Tools) -> String {
        format!("{}-{}", tools.published.identity, self.token.run)
    }

    /// Whoever can read a run's output must not be able to end it.
    pub(super) fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.key = self.key.clone();
        if self.callback_url.is_some() {
            secrets.note(&self.token.to_string());
        }
        secrets
    }

    pub(super) fn report(&self, verdict: Verdict) -> Report {
        Report::new(self.token, verdict)
    }

    /// When `percent` of the attempt's lease will have passed with no heartbeat heard.
    pub(super) fn lease_deadline(&self, tools: &Tools, percent: u32) -> Option<Duration> {
        tools.published.contact.deadline(self.job.terms.lost_after?, percent, self.since)
    }

    /// How long until the attempt must be asked to stop, if no heartbeat is heard.
    fn time_in_hand(&self, tools: &Tools) -> Option<Duration> {
        self.lease_deadline(tools, ASKED_TO_STOP).map(|deadline| deadline.saturating_sub(monotonic()))
    }

    pub(super) fn cut_off(&self) -> Report {
        self.report(Verdict::Stopped).saying("stopped because its node lost contact with the store")
    }

    /// Waits until `percent` of the lease has passed in silence.
    pub(super) async fn silence(&self, tools: &Tools, percent: u32) {
        loop {
            match self.lease_deadline(tools, percent).map(|deadline| deadline.checked_sub(monotonic())) {
                Some(Some(left)) => tokio::time::sleep(left).await,
                Some(None) => return,
                None => pending().await,
            }
        }
    }

    /// Waits until the attempt is asked to stop, and gives the report to make once it has.
    pub(super) async fn interruption(&self, tools: &Tools) -> Report {
        let limit = self.job.terms.timeout.filter(|_| self.job.terms.on_timeout != OnTimeout::Notify);
        let timed_out = |limit| {
            self.report(Verdict::TimedOut).saying(format!("timed out after {}", show_duration(limit)))
        };
        let timeout = async {
            let Some(limit) = limit else { return pending().await };
            tokio::time::sleep(limit).await;
            limit
        };
        let report = tokio::select! {
            // The engine keeps the time too, since a handler that blocks its thread blocks this.
            () = self.stop.reaches(Urgency::Ask) => match limit.filter(|limit| self.since + *limit <= monotonic() + CLOCKS_APART) {
                Some(limit) => timed_out(limit),
                None => return self.report(Verdict::Stopped).saying("stopped by an operator or a shutdown"),
            },
            () = self.silence(tools, ASKED_TO_STOP) => self.cut_off(),
            limit = timeout => timed_out(limit),
        };
        self.stop.raise(Urgency::Insist);
        report
    }
}

pub(super) fn unfit(error: FillError) -> Fault {
    Fault::Invalid(format!("the run no longer fits its job: {error}"))
}

/// Every way out of an attempt makes one report, even being dropped with its runtime.
pub(super) struct Reporter {
    task: Task,
    tools: Arc<Tools>,
    sent: bool,
}

impl Reporter {
    /// Outside the future, so that one that is never polled reports too.
    pub(super) fn new(task: Task, tools: Arc<Tools>) -> Self {
        Self { task, tools, sent: false }
    }

    fn send(&mut self, report: Report) {
        self.sent = true;
        self.tools.inbox.write(Write::Report(report));
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if !self.sent {
            let lost = self.task.report(Verdict::Lost).saying("the program ended during the attempt");
            self.send(Report { may_be_running: true, ..lost });
        }
    }
}

pub(super) async fn run(reporter: &mut Reporter) {
    let Reporter { task, tools, .. } = &mut *reporter;
    task.span = tools.published.tracer.begin(&task.job.name, task.token, &task.material);
    let (task, tools) = (&*task, &**tools);
    let work = async move {
        match &task.job.work {
            // The node was frozen or cut off after its commit, and the run may be another's by now.
            _ if task.time_in_hand(tools) == Some(Duration::ZERO) => task.report(Verdict::Undelivered),
            Work::Steps(_) => unreachable!("the core takes a run through its steps"),
            Work::Worker => handler::run(task, tools).await,
            // Boxed, so that a handler's task is not as large as theirs.
            _ if let Some(connection) = &task.job.terms.connection => {
                Box::pin(pooled::run(task, connection, tools)).await
            }
            Work::Sql(_) | Work::Publish(_) | Work::Transfer(_) => unreachable!("these have a connection"),
            Work::Http(request) => Box::pin(http::run(task, request, tools)).await,
            Work::Command(command) => Box::pin(command::run(task, command, tools)).await,
        }
    };
    let report = std::panic::AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        task.report(Verdict::Retry).saying(format!("panicked: {}", message.unwrap_or("no message")))
    });
    let (Token { run, attempt, .. }, job) = (task.token, task.job.name.as_str());
    tracing::debug!(target: "tidegate::run", job, run = run.0, attempt, verdict = ?report.verdict, "an attempt ended");
    if let Some(span) = &task.span {
        // The message may quote the input, which a collector has no need of.
        let error = (report.verdict != Verdict::Succeeded).then(|| format!("{:?}", report.verdict));
        tools.published.tracer.end(span, "run", job, task.token, error.as_deref());
    }
    let is_handed_over = report.verdict == Verdict::Succeeded && task.job.terms.is_async;
    let report = if is_handed_over { task.report(Verdict::Awaiting) } else { report };
    reporter.send(report);
}
