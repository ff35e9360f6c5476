//! Running the attempts that this node has started.

mod command;
mod handler;
mod http;
mod output;
mod pooled;
mod signal;
mod sql;
mod transfer;

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
pub use handler::{Attempt, Failure};
pub(crate) use handler::{Handler, erase};
use hashbrown::HashMap;
pub(crate) use http::Clients;
use signal::Signal;
use tidegate_connect::Fault;
use tidegate_core::{Report, Start, Token, Urgency, Verdict};
use tidegate_defs::{Context, FillError, Job, Key, Name, OnTimeout, Work, show_duration};
use tidegate_store::Material;
use tokio::sync::mpsc;

use crate::cluster::{ASKED_TO_STOP, monotonic};
use crate::engine::Published;
use crate::inbox::{Inbox, Write};
use crate::secret::Secrets;

/// The domain's clock can be this far ahead of a node's own.
const CLOCKS_APART: Duration = Duration::from_millis(5);

/// What callback URLs begin with.
#[derive(Clone, Default)]
pub(crate) struct Callbacks(String);

impl Callbacks {
    pub(crate) fn under(url: &str) -> Self {
        Self(url.trim_end_matches('/').into())
    }

    pub(crate) fn url(&self, job: &Job, token: Token) -> Option<String> {
        job.terms.is_async.then(|| format!("{}/v1/callbacks/{token}", self.0))
    }
}

/// What attempts need from the node.
pub(crate) struct Tools {
    pub(crate) callbacks: Callbacks,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) handlers: HashMap<Name, Handler>,
    pub(crate) clients: Clients,
    /// Keepers hold this file's lock while they have processes.
    pub(crate) keepers_lock: PathBuf,

    pub(crate) published: Arc<Published>,
}

/// The engine's side: it knows which attempts are running, and can tell them to stop.
pub(crate) struct Executor {
    /// Until their results are committed, each with whether it has reported.
    running: HashMap<Token, (Start, Signal, bool)>,
    unreported: usize,
    /// On the monotonic clock. The leases of the turn's starts run from here.
    turn_began: Duration,
    launch: mpsc::UnboundedSender<Vec<Task>>,
    inbox: Arc<Inbox>,
    pub(crate) callbacks: Callbacks,
}

impl Executor {
    /// Attempts run on the Tokio runtime that this is called in.
    pub(crate) fn new(tools: Tools) -> Self {
        let (launch, mut launched) = mpsc::unbounded_channel::<Vec<Task>>();
        let (inbox, callbacks, tools) = (tools.inbox.clone(), tools.callbacks.clone(), Arc::new(tools));
        // Spawning from inside the runtime spares a wake-up across threads for each attempt.
        tokio::spawn(async move {
            while let Some(tasks) = launched.recv().await {
                for task in tasks {
                    let mut reporter = Reporter { task, tools: tools.clone(), sent: false };
                    tokio::spawn(async move { run(&mut reporter).await });
                }
            }
        });
        Self { running: HashMap::new(), unreported: 0, turn_began: Duration::ZERO, launch, inbox, callbacks }
    }

    pub(crate) fn note_turn(&mut self) {
        self.turn_began = monotonic();
    }

    /// There are at most `most` starts.
    pub(crate) fn start(&mut self, starts: impl Iterator<Item = (Start, Material)>, most: usize) {
        let mut tasks = Vec::with_capacity(most);
        for ((start, material), stop) in starts.zip(Signal::many(most)) {
            let Start { token, job, key, .. } = start.clone();
            self.running.insert(token, (start, stop.clone(), false));
            let callback_url = self.callbacks.url(&job, token);
            tasks.push(Task {
                token,
                callback_url,
                job,
                key,
                material,
                span: None,
                stop,
                since: self.turn_began,
            });
        }
        self.unreported += tasks.len();
        if let Some(Err(refused)) = (!tasks.is_empty()).then(|| self.launch.send(tasks)) {
            // The runtime has gone, so the node can run nothing more.
            self.inbox.send(crate::inbox::Input::Shutdown(crate::inbox::Shutdown::Drain));
            refused.0.iter().for_each(|task| {
                self.inbox.write(Write::Report(Report::new(task.token, Verdict::Undelivered)))
            });
        }
    }

    pub(crate) fn stop(&self, stops: &[(Token, Urgency)]) {
        for (token, urgency) in stops {
            self.running.get(token).inspect(|(_, stop, _)| stop.raise(*urgency));
        }
    }

    pub(crate) fn stop_all(&self) {
        self.running.values().for_each(|(_, stop, _)| stop.raise(Urgency::Insist));
    }

    /// The attempts that nothing has yet insisted on stopping, and the longest of their graces.
    pub(crate) fn unhurried(&self) -> (Vec<Token>, Duration) {
        let unhurried =
            self.running.values().filter(|(_, stop, is_over)| *is_over || !stop.has_reached(Urgency::Insist));
        let starts = unhurried.map(|(start, ..)| start);
        let grace = starts.clone().map(|start| start.job.terms.stop_grace).max().unwrap_or_default();
        (starts.map(|start| start.token).collect(), grace)
    }

    /// Whether the attempt's result has yet to be committed.
    pub(crate) fn has(&self, token: &Token) -> bool {
        self.running.contains_key(token)
    }

    pub(crate) fn note_report(&mut self, token: Token) {
        let is_news = |(.., is_over): &mut (_, _, bool)| !std::mem::replace(is_over, true);
        self.unreported -= usize::from(self.running.get_mut(&token).is_some_and(is_news));
    }

    /// The attempt's result is committed.
    pub(crate) fn forget(&mut self, token: Token) {
        self.running.remove(&token);
    }

    pub(crate) fn running(&self) -> Vec<&Start> {
        self.running.values().map(|(start, ..)| start).collect()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.unreported == 0 || self.launch.is_closed()
    }
}

/// One attempt to run.
pub(crate) struct Task {
    token: Token,
    job: Arc<Job>,
    key: Key,
    material: Material,
    span: Option<Box<crate::traces::Open>>,
    callback_url: Option<String>,
    stop: Signal,
    since: Duration,
}

impl Task {
    fn context(&self) -> Context<'_> {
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

    fn traceparent(&self) -> Option<String> {
        self.span.as_ref().map(|span| span.trace.to_string())
    }

    /// The same for each attempt of the run, and for no other run anywhere.
    fn stable_id(&self, tools: &Tools) -> String {
        format!("{}-{}", tools.published.identity, self.token.run)
    }

    /// Whoever can read a run's output must not be able to end it.
    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.key = self.key.clone();
        if self.callback_url.is_some() {
            secrets.note(&self.token.to_string());
        }
        secrets
    }

    fn report(&self, verdict: Verdict) -> Report {
        Report::new(self.token, verdict)
    }

    /// When `percent` of the attempt's lease will have passed with no heartbeat heard.
    fn lease_deadline(&self, tools: &Tools, percent: u32) -> Option<Duration> {
        tools.published.contact.deadline(self.job.terms.lost_after?, percent, self.since)
    }

    /// How long until the attempt must be asked to stop, if no heartbeat is heard.
    fn time_in_hand(&self, tools: &Tools) -> Option<Duration> {
        self.lease_deadline(tools, ASKED_TO_STOP).map(|deadline| deadline.saturating_sub(monotonic()))
    }

    fn cut_off(&self) -> Report {
        self.report(Verdict::Stopped).saying("stopped because its node lost contact with the store")
    }

    /// Waits until `percent` of the lease has passed in silence.
    async fn silence(&self, tools: &Tools, percent: u32) {
        loop {
            match self.lease_deadline(tools, percent).map(|deadline| deadline.checked_sub(monotonic())) {
                Some(Some(left)) => tokio::time::sleep(left).await,
                Some(None) => return,
                None => pending().await,
            }
        }
    }

    /// Waits until the attempt is asked to stop, and gives the report to make once it has.
    async fn interruption(&self, tools: &Tools) -> Report {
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

fn unfit(error: FillError) -> Fault {
    Fault::Invalid(format!("the run no longer fits its job: {error}"))
}

/// Every way out of an attempt makes one report, even being dropped with its runtime.
struct Reporter {
    task: Task,
    tools: Arc<Tools>,
    sent: bool,
}

impl Reporter {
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

async fn run(reporter: &mut Reporter) {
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
