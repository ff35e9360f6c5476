//! `report`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use reqwest::Method;
use tidegate::api::{self, By, ReportQuery, ReportRow};
use tidegate::defs::show_duration;

use super::{Options, word};
use crate::output::{local, note, or_blank, relative, say, table};

#[derive(Args)]
pub struct Report {
    /// One row for each job, user, assignment, state, minute, hour or day
    #[arg(long, default_value = "job", value_parser = word::<By>, value_name = "WHAT")]
    by: By,
    /// A time, a day in UTC, or how long ago [default: 24h]
    #[arg(long, value_name = "WHEN")]
    from: Option<String>,
    /// The same; a day is part of the period [default: now]
    #[arg(long, value_name = "WHEN")]
    to: Option<String>,
    /// Only this job's runs
    #[arg(long)]
    job: Option<String>,
    /// Every domain in the database; needs an admin
    #[arg(long)]
    all_domains: bool,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
}

impl Report {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { by, from, to, job, all_domains, csv } = self;
        ensure!(!(csv && options.json), "give --csv or --json, not both");
        let (client, query) = (options.client()?, ReportQuery { by, from, to, job, all_domains });
        let report: api::Report = client.call(client.request(Method::GET, &["report"]).query(&query)).await?;
        if csv { print_csv(report.rows) } else { options.report(&report, print_table) }
    }
}

fn print_table(report: &api::Report) -> Result<()> {
    note(format_args!("From {} to {}", local(report.from), local(report.to)));
    if report.rows.is_empty() {
        note("No run finished in this period.");
        return Ok(());
    }
    let span = |ms: Option<f64>| or_blank(ms.map(|ms| show_duration(Duration::from_secs_f64(ms / 1e3))));
    let row = |row: &ReportRow| {
        let name = if row.name.is_empty() { "(none)" } else { &row.name };
        [
            row.domain.as_ref().map_or_else(|| name.into(), |domain| format!("{domain}: {name}")),
            row.runs.to_string(),
            row.succeeded.to_string(),
            row.failed.to_string(),
            row.cancelled.to_string(),
            row.expired.to_string(),
            or_blank(row.success_percentage()),
            span(row.average_wait_ms),
            span(row.average_run_ms),
            span(row.longest_run_ms),
            span(row.total_if_tried()),
            or_blank(row.last_finished_at.map(relative)),
        ]
    };
    let by = report.by.to_string().to_uppercase();
    let header = [
        &by,
        "RUNS",
        "SUCCEEDED",
        "FAILED",
        "CANCELLED",
        "EXPIRED",
        "SUCCESS",
        "AVG WAIT",
        "AVG RUN",
        "MAX RUN",
        "TOTAL RUN",
        "LAST",
    ];
    table(header, report.rows.iter().map(row))
}

fn print_csv(rows: Vec<ReportRow>) -> Result<()> {
    let (mut writer, is_empty) = (csv::Writer::from_writer(Vec::new()), rows.is_empty());
    for row in rows {
        writer.serialize(ReportRow {
            domain: row.domain.as_deref().map(inert),
            name: inert(&row.name),
            ..row
        })?;
    }
    // The writer takes the header from the first row.
    if is_empty {
        writer.serialize(ReportRow::default())?;
    }
    let text = String::from_utf8(writer.into_inner()?)?;
    say(if is_empty { text.lines().next().unwrap_or_default() } else { text.trim_end() })
}

/// A spreadsheet would run a name that starts like a formula.
fn inert(text: &str) -> String {
    let quote = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{quote}{text}")
}
