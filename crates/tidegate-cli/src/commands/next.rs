//! `next` and `calendar`.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use reqwest::Method;
use tidegate::Time;
use tidegate::api::{PeriodQuery, Periods, TickQuery, Ticks};
use tidegate::defs::{Cron, Dialect, Moment, Recurrence, SourceFile, Times, show_in, zone};

use super::{Options, word};
use crate::output::{note, say};

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Next {
    /// A job of a running server
    #[arg(group = "what")]
    job: Option<String>,
    /// A cron expression
    #[arg(long, group = "what", value_name = "EXPR")]
    cron: Option<String>,
    /// unix or quartz
    #[arg(long, default_value = "unix", value_parser = word::<Dialect>, conflicts_with_all = ["job", "rrule"])]
    dialect: Dialect,
    /// An RFC 5545 recurrence rule
    #[arg(long, group = "what", value_name = "RULE")]
    rrule: Option<String>,
    /// The rule's first time, which gives all that it leaves out
    #[arg(long, conflicts_with_all = ["job", "cron"], value_name = "TIME")]
    start: Option<Moment>,
    /// The zone whose clock it follows, and that times are in [default: UTC, or the job's]
    #[arg(long)]
    zone: Option<String>,
    /// Start after this time [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// How many times to print
    #[arg(short = 'n', default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
}

impl Next {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { job, cron, dialect, rrule, start, zone: name, after, count } = self;
        let ticks = if let Some(job) = job {
            let (client, query) =
                (options.client()?, TickQuery { after, count: Some(count as usize), zone: name });
            client
                .call::<Ticks>(
                    client
                        .request(Method::GET, &["jobs", job.trim_start_matches("job/"), "ticks"])
                        .query(&query),
                )
                .await?
                .ticks
        } else {
            let zone = zone(name.as_deref().unwrap_or("UTC"))?;
            let times = match cron {
                Some(cron) => Times::Cron(Box::new(Cron::parse(&cron, dialect, zone.clone())?)),
                None => {
                    Times::Rule(Box::new(Recurrence::parse(&rrule.unwrap_or_default(), start, zone.clone())?))
                }
            };
            let after = after.map(|text| text.parse::<Moment>()).transpose()?;
            let first = times.after(after.map_or_else(Time::now, |after| after.start(&zone)));
            let ticks = std::iter::successors(first, |tick| times.after(*tick));
            ticks.take(count as usize).map(|tick| show_in(tick, &zone)).collect()
        };
        if ticks.is_empty() {
            note("There are no ticks after that time.");
        }
        options.report(&ticks, |ticks| ticks.iter().try_for_each(say))
    }
}

#[derive(Args)]
pub struct Calendar {
    /// A calendar of a running server, or an .ics file
    #[arg(value_name = "NAME|FILE.ics")]
    calendar: String,
    /// The zone to print in. For a file, also that of its whole days [default: UTC, or the calendar's]
    #[arg(long)]
    zone: Option<String>,
    /// [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// A day is part of the span [default: a year later]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

impl Calendar {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { calendar, zone: name, from, to } = self;
        let (is_a_year, query) = (to.is_none(), PeriodQuery { from, to });
        let found = if calendar.to_lowercase().ends_with(".ics") || calendar.contains('/') {
            ensure!(!calendar.contains("://"), "download the calendar, and give the file's path");
            let (file, zone) =
                (SourceFile::read_ics(Path::new(&calendar))?, zone(name.as_deref().unwrap_or("UTC"))?);
            Periods::of(&tidegate::defs::Calendar::from_ics(&file.text, zone)?, query)?
        } else {
            let client = options.client()?;
            client.call(client.request(Method::GET, &["calendars", &calendar]).query(&query)).await?
        };
        let zone = zone(name.as_deref().unwrap_or(&found.zone))?;
        options.report(&found, |Periods { periods, has_run_out, .. }| {
            for period in periods {
                say(format_args!("{} {}", show_in(period.start, &zone), show_in(period.end, &zone)))?;
            }
            if *has_run_out {
                note("The calendar has run out: it has no later periods.");
            } else if is_a_year {
                note("That is one year; --to shows more.");
            } else if periods.is_empty() {
                note("It has no periods in that span.");
            }
            Ok(())
        })
    }
}
