//! `cancel`, `hold`, `release`, `retry`, `replay` and `discard`.

use anyhow::{Result, ensure};
use clap::Args;
use tidegate::api::{Changed, JobView, Selection};
use tidegate::{Action, MAX_BATCH, RunId, RunState};

use super::{Options, word};
use crate::client::Client;
use crate::output::{count, note, progress, say};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["runs", "job"]))]
pub struct Runs {
    /// The runs' ids
    #[arg(value_name = "RUN", conflicts_with_all = ["key", "state", "limit"])]
    runs: Vec<RunId>,
    /// All of this job's runs that it applies to
    #[arg(long)]
    job: Option<String>,
    /// Only those with this key
    #[arg(long)]
    key: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = word::<RunState>)]
    state: Option<RunState>,
    /// Only the oldest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Runs {
    pub async fn act(self, action: Action, options: &Options) -> Result<()> {
        let client = options.client()?;
        let all = if self.job.is_some() {
            self.by_job(action, &client).await
        } else {
            self.by_id(action, &client).await
        }?;
        options.report(&all, |all| {
            all.skipped.iter().for_each(|skipped| note(&skipped.reason));
            let done = match action {
                Action::Cancel => "Cancelled",
                Action::Hold => "Held",
                Action::Release => "Released",
                Action::Retry => "Retried",
                Action::Replay => "Replayed",
                Action::Discard => "Discarded",
            };
            say(format_args!("{done} {}.", count(all.changed, "run")))
        })?;
        ensure!(all.skipped.is_empty(), "could not {action} {}", count(all.skipped.len(), "run"));
        Ok(())
    }

    async fn by_id(&self, action: Action, client: &Client) -> Result<Changed> {
        let mut all = Changed::default();
        for ids in self.runs.chunks(MAX_BATCH) {
            let selection = Selection { ids: ids.into(), ..Selection::default() };
            let page: Changed = client.post(&["actions", action.into()], &selection).await?;
            all.changed += page.changed;
            all.skipped.extend(page.skipped);
        }
        Ok(all)
    }

    async fn by_job(&self, action: Action, client: &Client) -> Result<Changed> {
        let bar = progress(action.into(), self.expected(action, client).await);
        let mut selection = Selection {
            job: self.job.clone(),
            key: self.key.clone(),
            state: self.state,
            ..Selection::default()
        };
        let (mut changed, mut skipped) = (0, Vec::new());
        loop {
            selection.limit = self.limit.map(|limit| MAX_BATCH.min(limit - changed));
            let page: Changed = client.post(&["actions", action.into()], &selection).await?;
            changed += page.changed as usize;
            skipped.extend(page.skipped);
            bar.inc(page.changed);
            selection.cursor = page.next;
            if page.next.is_none() || self.limit == Some(changed) {
                return Ok(Changed { changed: changed as u64, skipped, next: None });
            }
        }
    }

    /// For the progress bar. Counts are not kept by key.
    async fn expected(&self, action: Action, client: &Client) -> Option<u64> {
        let job = self.job.as_ref().filter(|_| self.key.is_none())?;
        let JobView { mut counts, steps, .. } = client.get(&["jobs", job]).await.ok()?;
        let states = self.state.as_ref().map_or(action.usual_states(!steps.is_empty()), std::slice::from_ref);
        let matching: u64 = states.iter().map(|state| *counts.of(*state)).sum();
        Some(self.limit.map_or(matching, |limit| matching.min(limit as u64)))
    }
}
