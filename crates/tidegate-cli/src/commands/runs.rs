//! `runs`, `show` and `logs`.

use std::io::Write;

use anyhow::{Context, Result};
use clap::Args;
use reqwest::Method;
use tidegate::api::{AttemptView, Run, RunPage, RunQuery};
use tidegate::defs::show_duration;
use tidegate::{RunId, RunState, Time};

use super::submit::plain;
use super::{Options, word};
use crate::output::{self, harmless, moment, note, or_blank, relative, say, table};

const LARGEST_PAGE: usize = 1000;

#[derive(Args)]
pub struct List {
    /// Only this job's runs
    #[arg(long)]
    job: Option<String>,
    /// Only runs with this key
    #[arg(long)]
    key: Option<String>,
    /// Only runs in this state
    #[arg(long, value_parser = word::<RunState>)]
    state: Option<RunState>,
    /// How many to list
    #[arg(long, short = 'n', default_value_t = 50, value_name = "N")]
    limit: usize,
    /// Only runs older than this one
    #[arg(long, value_name = "RUN")]
    before: Option<RunId>,
}

impl List {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (client, Self { job, key, state, limit, before }) = (options.client()?, self);
        let mut all = RunPage { runs: Vec::new(), next: before };
        let mut query = RunQuery { job, key, state, limit: None, cursor: None };
        loop {
            (query.limit, query.cursor) = (Some(LARGEST_PAGE.min(limit - all.runs.len())), all.next);
            let page: RunPage = client.call(client.request(Method::GET, &["runs"]).query(&query)).await?;
            all.runs.extend(page.runs);
            all.next = page.next;
            if all.next.is_none() || all.runs.len() >= limit {
                return options.report(&all, list);
            }
        }
    }
}

fn list(page: &RunPage) -> Result<()> {
    if page.runs.is_empty() {
        return say("No runs.");
    }
    let rows = page.runs.iter().map(|run| {
        let (id, state, attempts) =
            (run.id.to_string(), run.state.to_string(), run.attempt_count.to_string());
        let message = or_blank(run.error.as_ref().or(run.warning.as_ref()));
        [
            id,
            run.job.clone(),
            state,
            or_blank(run.key.as_ref()),
            attempts,
            relative(run.submitted_at),
            message,
        ]
    });
    table(["RUN", "JOB", "STATE", "KEY", "ATTEMPTS", "SUBMITTED", "MESSAGE"], rows)?;
    page.next.inspect(|next| note(format_args!("For older runs, add --before {next}")));
    Ok(())
}

#[derive(Args)]
pub struct One {
    run: RunId,
}

impl One {
    pub async fn show(self, options: &Options) -> Result<()> {
        options.report(&options.client()?.get(&["runs", &self.run.to_string()]).await?, show)
    }
}

/// One step in the output of a run that has steps.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    state: String,
    #[serde(deserialize_with = "Option::deserialize")]
    run: Option<RunId>,
    #[serde(deserialize_with = "Option::deserialize")]
    error: Option<String>,
    #[serde(default)]
    output: tidegate::Json,
}

/// In the order that they were submitted.
fn step_rows(run: &Run) -> Vec<[String; 4]> {
    let steps: Option<std::collections::BTreeMap<String, Step>> =
        run.output.as_ref().and_then(|output| output.to_value().ok());
    let mut steps: Vec<_> = steps.into_iter().flatten().collect();
    steps.sort_by_key(|(_, step)| (step.run.is_none(), step.run));
    let row = |(name, Step { state, run, error, output }): (String, Step)| {
        let has_output = state == "succeeded" && !output.is_null();
        [
            name,
            or_blank(run),
            state,
            or_blank(error.or(has_output.then(|| format!("{:.80}", plain(&output))))),
        ]
    };
    steps.into_iter().map(row).collect()
}

fn show(run: &Run) -> Result<()> {
    let steps = step_rows(run);
    let fields = [
        ("run", Some(run.id.to_string())),
        ("job", Some(run.job.clone())),
        ("state", Some(run.state.to_string())),
        ("step of", run.parent.map(|parent| format!("run {parent}"))),
        ("key", run.key.clone()),
        ("priority", Some(run.priority.to_string())),
        ("cost", (run.cost != 1).then(|| run.cost.to_string())),
        ("submitted", Some(format!("{} by {}", moment(run.submitted_at), run.user))),
        ("due", (run.scheduled_at != run.submitted_at).then(|| moment(run.scheduled_at))),
        ("next try", run.next_attempt_at.filter(|at| *at != run.scheduled_at).map(moment)),
        ("expires", run.expires_at.map(moment)),
        ("finished", run.finished_at.map(moment)),
        ("input", Some(run.input.to_string())),
        ("output", run.output.as_ref().filter(|_| steps.is_empty()).map(plain)),
        ("warning", run.warning.clone()),
        ("error", run.error.clone()),
    ];
    for (name, value) in fields.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        say(format_args!("{name:<11}{}", harmless(&value).replace('\n', "\n           ")))?;
    }
    if !steps.is_empty() {
        say("")?;
        table(["STEP", "RUN", "STATE", "RESULT"], steps)?;
    }
    if run.attempts.is_empty() {
        return Ok(());
    }
    say("")?;
    table(["ATTEMPT", "STARTED", "TOOK", "ON", "OUTCOME", "ERROR"], run.attempts.iter().map(attempt_row))
}

fn attempt_row(attempt: &AttemptView) -> [String; 6] {
    [
        attempt.number.to_string(),
        relative(attempt.started_at),
        show_duration(attempt.finished_at.unwrap_or_else(Time::now).since(attempt.started_at)),
        attempt.worker.as_ref().unwrap_or(&attempt.node).clone(),
        attempt.outcome.map_or_else(|| "in flight".into(), |outcome| outcome.to_string()),
        or_blank(attempt.error.as_ref()),
    ]
}

#[derive(Args)]
pub struct Logs {
    run: RunId,
    /// Go on printing until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Which attempt [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

impl Logs {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (client, id) = (options.client()?, self.run.to_string());
        let request = client.request(Method::GET, &["runs", &id, "logs"]).query(&[("follow", self.follow)]);
        let mut response = client.send(request.query(&[("attempt", self.attempt)])).await?;
        let (mut whole, mut is_empty) = (Vec::new(), true);
        while let Some(piece) = response.chunk().await.context("the log broke off")? {
            is_empty = false;
            if options.json {
                whole.extend(piece);
            } else {
                std::io::stdout().write_all(&piece).and_then(|()| std::io::stdout().flush())?;
            }
        }
        if options.json {
            return output::json(
                &serde_json::json!({ "run": self.run, "log": String::from_utf8_lossy(&whole) }),
            );
        } else if is_empty {
            note(format_args!(
                "Run {id} has no log. `tidegate show {id}` gives its state, output and errors."
            ));
        }
        Ok(())
    }
}
