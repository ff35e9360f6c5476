//! `why`.

use anyhow::Result;
use clap::Args;
use tidegate::api::{Backlog, Why};
use tidegate::{Reason, RunId};

use super::Options;
use crate::output::{count, harmless, predicate, say};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Subject {
    /// The run's id
    run: Option<RunId>,
    /// The runs at the front of this job's backlog
    #[arg(long)]
    job: Option<String>,
}

impl Subject {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        let Some(run) = self.run else {
            let backlog: Backlog = client.get(&["jobs", &self.job.unwrap_or_default(), "why"]).await?;
            return options.report(&backlog, |Backlog { job, counts, reasons, .. }| {
                let waiting = count(counts.waiting, "run");
                explain(
                    &format!("Job {job} has {waiting} waiting, and {} scheduled", counts.scheduled),
                    reasons,
                )
            });
        };
        let why: Why = client.get(&["runs", &run.to_string(), "why"]).await?;
        options.report(&why, |Why { state, reasons }| {
            explain(&format!("Run {run} {}", predicate(*state)), reasons)
        })
    }
}

fn explain(heading: &str, reasons: &[Reason]) -> Result<()> {
    say(format_args!("{heading}{}", if reasons.is_empty() { '.' } else { ':' }))?;
    reasons.iter().try_for_each(|reason| say(format_args!("  {}", harmless(&reason.message))))
}
