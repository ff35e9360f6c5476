//! `schedule`.

use anyhow::{Context, Result};
use clap::Subcommand;
use reqwest::Method;
use tidegate::Json;
use tidegate::api::{JobView, NewSchedule, ScheduleView};
use tidegate_server::pairs::{nested, read_pair};

use super::Options;
use crate::output::{local, or_blank, say, table};

#[derive(Subcommand)]
pub enum Schedule {
    /// Make or replace a schedule, beside those in the definitions
    #[command(
        after_help = "Example:\n  tidegate schedule set report acme cron='0 6 * * 1' zone=Europe/Berlin --input '{\"id\": 7}'"
    )]
    Set {
        job: String,
        name: String,
        /// The keys of a `schedule` in the definitions
        #[arg(value_name = "KEY=VALUE", value_parser = read_pair, required = true)]
        keys: Vec<(String, serde_json::Value)>,
        /// The input of its runs
        #[arg(long, value_name = "JSON")]
        input: Option<String>,
    },
    /// List a job's schedules
    #[command(after_help = "Example:\n  tidegate schedule list report")]
    List { job: String },
    /// Delete a schedule that `set` made
    #[command(after_help = "Example:\n  tidegate schedule delete report acme")]
    Delete { job: String, name: String },
}

impl Schedule {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        match self {
            Self::Set { job, name, keys, input } => {
                let mut schedule: NewSchedule = serde_json::from_str(&serde_json::to_string(&nested(keys))?)?;
                if let Some(input) = input {
                    schedule.input = Json::parse(&input).context("--input")?;
                }
                let request =
                    client.request(Method::PUT, &["jobs", &job, "schedules", &name]).json(&schedule);
                options.report(&client.call(request).await?, |view| show(std::slice::from_ref(view)))
            }
            Self::List { job } => {
                let JobView { schedules, .. } = client.get(&["jobs", &job]).await?;
                options
                    .report(&schedules, |all| if all.is_empty() { say("No schedules.") } else { show(all) })
            }
            Self::Delete { job, name } => {
                client.send(client.request(Method::DELETE, &["jobs", &job, "schedules", &name])).await?;
                options.report(&serde_json::json!({ "deleted": name }), |_| {
                    say(format_args!("Deleted schedule {name}."))
                })
            }
        }
    }
}

fn show(schedules: &[ScheduleView]) -> Result<()> {
    let rows = schedules.iter().map(|ScheduleView { name, schedule, next, skipped }| {
        [
            name.as_deref().unwrap_or("(definitions)").into(),
            schedule.clone(),
            or_blank(next.map(local)),
            skipped.to_string(),
        ]
    });
    table(["NAME", "WHEN", "NEXT", "SKIPPED"], rows)
}
