//! `submit`.

mod bulk;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use reqwest::Method;
use tidegate::api::Run;
use tidegate::defs::parse_duration;
use tidegate::{Json, Name, RunId, RunState, Submission, Time};

use super::Options;
use crate::client::Client;
use crate::output::{harmless, moment, note, predicate, say};

#[derive(Args)]
pub struct Submit {
    job: Name,
    /// The run's input [default: {}]
    #[arg(value_name = "JSON", conflicts_with = "file", allow_negative_numbers = true)]
    input: Option<String>,
    /// Submit a run for each line of JSON in this file; - is stdin
    #[arg(long, value_name = "JSONL")]
    file: Option<PathBuf>,
    /// The key, for a job that has no template for it
    #[arg(long)]
    key: Option<Name>,
    /// When it is due: a delay like 10m, or a time like "2030-01-31 09:00", here unless it has an offset
    #[arg(long, value_parser = read_time, value_name = "TIME")]
    at: Option<Time>,
    /// From 0 to 9, with 9 first
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
    /// A repeat with this key gives the first run; with --file, each line adds its number to it
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<Name>,
    /// Wait for the end and print the output; fail unless it succeeds
    #[arg(long)]
    wait: bool,
}

impl Submit {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { job, input, file, key, at, priority, idempotency_key, wait } = self;
        let input = input.map(|text| Json::parse(&text)).transpose();
        let input = input.context("the input must be JSON, like '{\"id\": 7}'")?.unwrap_or_default();
        let submission = Submission {
            traceparent: crate::client::variable("TRACEPARENT")
                .and_then(|text| text.parse().ok())
                .map(Box::new),
            job,
            input,
            key,
            priority,
            at,
            idempotency_key,
        };
        if let Some(file) = file {
            return bulk::submit(&file, &submission, wait, options).await;
        }
        let client = options.client()?;
        let run: Run = client.post(&["runs"], &submission).await?;
        if !wait {
            return options.report(&run, |run| {
                run.next_attempt_at
                    .inspect(|at| note(format_args!("Run {} is due at {}.", run.id, moment(*at))));
                say(run.id)
            });
        }
        let run = finished(&client, run.id).await?;
        options.report(&run, |run| run.output.iter().try_for_each(|output| say(plain(output))))?;
        run.warning.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        match (run.state, run.error) {
            (RunState::Succeeded, _) => Ok(()),
            (state, error) => bail!(
                "run {} {}{}",
                run.id,
                predicate(state),
                error.map(|error| format!(": {error}")).unwrap_or_default()
            ),
        }
    }
}

async fn finished(client: &Client, id: RunId) -> Result<Run> {
    loop {
        let request = client.request(Method::GET, &["runs", &id.to_string()]).query(&[("wait", "30s")]);
        let run: Run = client
            .call(request)
            .await
            .with_context(|| format!("run {id} was submitted, but waiting for it failed"))?;
        if run.state.is_final() {
            return Ok(run);
        }
    }
}

/// A string without its quotes; anything else as JSON.
pub(super) fn plain(json: &Json) -> String {
    harmless(&json.to_value().unwrap_or_else(|_| json.to_string()))
}

pub(super) fn read_time(text: &str) -> Result<Time, String> {
    let text = text.trim();
    let local = |civil: jiff::civil::DateTime| {
        let exact = jiff::tz::TimeZone::system().to_ambiguous_timestamp(civil).unambiguous();
        exact
            .map(Time::from)
            .map_err(|_| "the clocks change at that time; add an offset, like +01:00".to_owned())
    };
    // jiff would read "10:00:00" as ten hours.
    let delay = Some(text.trim_start_matches("in "))
        .filter(|text| !text.contains(':'))
        .and_then(|text| parse_duration(text).ok());
    match (text.parse::<Time>(), delay, text.parse()) {
        (Ok(time), ..) => Ok(time),
        (_, Some(delay), _) => Ok(Time::now() + delay),
        (.., Ok(civil)) if !text.contains('[') => local(civil),
        _ => Err(
            "write a delay like 10m, or year, month and day like 2030-01-31 09:00 or 2030-01-31T08:00:00Z"
                .into(),
        ),
    }
}
