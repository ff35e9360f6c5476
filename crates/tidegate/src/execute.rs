//! Running the attempts that this node has started.

mod command;
mod handler;
mod http;
mod output;
mod pooled;
mod signal;
mod sql;
mod task;
mod transfer;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use handler::{Attempt, Failure};
pub(crate) use handler::{Handler, erase};
use hashbrown::HashMap;
pub(crate) use http::Clients;
use signal::Signal;
use task::{Reporter, Task, run, unfit};
use tidegate_core::{Report, Start, Token, Urgency, Verdict};
use tidegate_defs::{Job, Name};
use tidegate_store::Material;
use tokio::sync::mpsc;

use crate::cluster::monotonic;
use crate::engine::Published;
use crate::inbox::{Inbox, Write};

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
                    let mut reporter = Reporter::new(task, tools.clone());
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
