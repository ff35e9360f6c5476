//! The commands, and the options that they share.

mod actions;
mod backup;
mod definitions;
mod doctor;
mod events;
mod import;
mod next;
mod policy;
mod report;
mod runs;
mod schedule;
mod serve;
mod status;
mod submit;
mod switches;
mod token;
mod why;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use serde::Serialize;
use tidegate::Action;
use tidegate::api::ConsoleLink;

use crate::client::Client;
use crate::data::DataFolder;
use crate::output;

/// Runs jobs against systems that can be overloaded, inside exact limits.
#[derive(Parser)]
#[command(name = "tidegate", version, max_term_width = 110)]
#[command(after_help = "Example:\n  tidegate init && tidegate serve tidegate.toml")]
pub struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
struct Options {
    /// The node's data folder, where its address and admin token are found
    #[arg(long, global = true, env = "TIDEGATE_DATA", default_value = ".tidegate", value_name = "DIR")]
    data: PathBuf,
    /// A server elsewhere; its token is read from TIDEGATE_TOKEN
    #[arg(long, global = true, env = "TIDEGATE_URL", hide_env_values = true)]
    url: Option<String>,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    fn client(&self) -> Result<Client> {
        Client::new(self.url.as_deref(), &DataFolder(self.data.clone()))
    }

    /// Prints `value` as JSON if that was asked for, and with `as_text` otherwise.
    fn report<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if self.json { output::json(value) } else { as_text(value) }
    }
}

#[derive(Subcommand)]
enum Command {
    /// Write a first definitions file
    #[command(after_help = "Example:\n  tidegate init")]
    Init(definitions::Init),
    /// Find the mistakes in definitions, without a server
    #[command(after_help = "Example:\n  tidegate check tidegate.toml")]
    Check(definitions::Check),
    /// Run a node
    #[command(after_help = "Example:\n  tidegate serve tidegate.toml --slots 64")]
    Serve(serve::Serve),
    /// Change a running server's definitions
    #[command(after_help = "Example:\n  tidegate apply jobs/ --prune --dry-run")]
    Apply(definitions::Apply),
    /// Submit a run, or one for each line of a file
    #[command(
        after_help = "Examples:\n  tidegate submit sync '{\"id\": 7}' --wait\n  tidegate submit sync --file orders.jsonl"
    )]
    Submit(submit::Submit),
    /// Show the nodes, jobs, gates and routes
    #[command(after_help = "Example:\n  tidegate status")]
    Status(status::Show),
    /// Write a running server's domain to a SQLite file
    #[command(after_help = "Example:\n  tidegate backup tonight.db")]
    Backup(backup::Backup),
    /// Copy a backup or a SQLite store into PostgreSQL
    #[command(
        after_help = "Example:\n  tidegate restore .tidegate/tidegate.db --store postgres://tidegate@db/jobs"
    )]
    Restore(backup::Restore),
    /// List runs, newest first
    #[command(after_help = "Example:\n  tidegate runs --job sync --state failed")]
    Runs(runs::List),
    /// Show a run and its attempts
    #[command(after_help = "Example:\n  tidegate show 7")]
    Show(runs::One),
    /// Print what a run's command wrote
    #[command(after_help = "Example:\n  tidegate logs 7 --follow")]
    Logs(runs::Logs),
    /// Say why a run, or a job's backlog, is not running
    #[command(after_help = "Examples:\n  tidegate why 7\n  tidegate why --job sync")]
    Why(why::Subject),
    /// End unfinished runs, stopping any that are running
    #[command(after_help = "Examples:\n  tidegate cancel 7 8\n  tidegate cancel --job sync --state waiting")]
    Cancel(actions::Runs),
    /// Keep runs from starting
    #[command(after_help = "Example:\n  tidegate hold --job sync --key acme")]
    Hold(actions::Runs),
    /// Let held runs start
    #[command(after_help = "Example:\n  tidegate release --job sync --limit 100")]
    Release(actions::Runs),
    /// Try runs that are pausing between attempts again now
    #[command(after_help = "Example:\n  tidegate retry --job webhook --key acme")]
    Retry(actions::Runs),
    /// Queue failed, cancelled or expired runs again, with fresh attempts
    #[command(after_help = "Example:\n  tidegate replay --job sync")]
    Replay(actions::Runs),
    /// Give up failed runs, which frees their keys
    #[command(after_help = "Example:\n  tidegate discard 7")]
    Discard(actions::Runs),
    /// Start nothing more through a job, gate, route or source, or on a node
    #[command(after_help = "Example:\n  tidegate pause gate/erp")]
    Pause(switches::Switch),
    /// Undo a pause or a stop, and close a breaker
    #[command(after_help = "Example:\n  tidegate resume gate/erp")]
    Resume(switches::Switch),
    /// Pause, ask running work to stop, and wait for it
    #[command(after_help = "Examples:\n  tidegate stop job/sync --wait 2m\n  tidegate stop gate/erp --force")]
    Stop(switches::Stop),
    /// Tighten a limit for a while, or show the limits in force
    #[command(
        after_help = "Examples:\n  tidegate limit gate/erp rate=5/s --for 2h\n  tidegate limit gate/erp"
    )]
    Limit(policy::Limit),
    /// Keep named sets of limits in the store, and attach them live
    #[command(subcommand, after_help = "Example:\n  tidegate policy set gentle concurrency=2")]
    Policy(policy::Policy),
    /// Print what has happened: failures, breakers, operators' actions
    #[command(after_help = "Example:\n  tidegate events --follow --type 'gate.*'")]
    Events(events::Events),
    /// Make, list and revoke API tokens
    #[command(subcommand, after_help = "Example:\n  tidegate token create shop --role submitter --job sync")]
    Token(token::Token),
    /// Print when a job, a cron expression or a recurrence rule fires
    #[command(
        after_help = "Examples:\n  tidegate next report\n  tidegate next --cron '30 2 * * 1-5' --zone Europe/Berlin"
    )]
    Next(next::Next),
    /// Print a calendar's periods
    #[command(
        after_help = "Example:\n  tidegate calendar holidays.ics --zone Europe/London --from 2030-01-01 --to 2030-12-31"
    )]
    Calendar(next::Calendar),
    /// Make, list and delete schedules on a running server
    #[command(subcommand, after_help = "Example:\n  tidegate schedule set report hourly every=1h")]
    Schedule(schedule::Schedule),
    /// Sum up the runs that finished in a period
    #[command(after_help = "Examples:\n  tidegate report\n  tidegate report --by user --from 30d --csv")]
    Report(report::Report),
    /// Look for faults in the store, the nodes and the definitions
    #[command(after_help = "Example:\n  tidegate doctor")]
    Doctor,
    /// Print definitions made from a crontab, or another product's settings
    #[command(after_help = "Example:\n  tidegate import --zone Europe/Berlin mine.crontab > tidegate.toml")]
    Import(import::Import),
    /// Print a link that signs in to the web console once
    #[command(after_help = "Example:\n  tidegate console")]
    Console,
    /// Print a JSON Schema of the definitions, for editors
    #[command(after_help = "Example:\n  tidegate schema > tidegate.schema.json")]
    Schema,
    /// Print a script that completes commands in a shell
    #[command(
        after_help = "Example:\n  tidegate completions fish > ~/.config/fish/completions/tidegate.fish"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let Self { options, command } = self;
        let mut runtime = match command {
            Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
            _ => tokio::runtime::Builder::new_current_thread(),
        };
        runtime.enable_all().build()?.block_on(command.run(&options))
    }
}

impl Command {
    async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Init(init) => init.run(),
            Self::Check(check) => check.run(options),
            Self::Serve(serve) => serve.run(options).await,
            Self::Apply(apply) => apply.run(options).await,
            Self::Submit(submit) => submit.run(options).await,
            Self::Status(show) => show.run(options).await,
            Self::Backup(backup) => backup.run(options).await,
            Self::Restore(restore) => restore.run().await,
            Self::Runs(list) => list.run(options).await,
            Self::Show(one) => one.show(options).await,
            Self::Logs(logs) => logs.run(options).await,
            Self::Why(subject) => subject.run(options).await,
            Self::Cancel(runs) => runs.act(Action::Cancel, options).await,
            Self::Hold(runs) => runs.act(Action::Hold, options).await,
            Self::Release(runs) => runs.act(Action::Release, options).await,
            Self::Retry(runs) => runs.act(Action::Retry, options).await,
            Self::Replay(runs) => runs.act(Action::Replay, options).await,
            Self::Discard(runs) => runs.act(Action::Discard, options).await,
            Self::Pause(switch) => switch.turn("pause", options).await,
            Self::Resume(switch) => switch.turn("resume", options).await,
            Self::Stop(stop) => stop.run(options).await,
            Self::Limit(limit) => limit.run(options).await,
            Self::Policy(policy) => policy.run(options).await,
            Self::Events(events) => events.run(options).await,
            Self::Token(token) => token.run(options).await,
            Self::Next(next) => next.run(options).await,
            Self::Calendar(calendar) => calendar.run(options).await,
            Self::Schedule(schedule) => schedule.run(options).await,
            Self::Report(report) => report.run(options).await,
            Self::Console => {
                let client = options.client()?;
                let link: ConsoleLink = client.post(&["console-links"], &()).await?;
                options.report(&link, |link| output::say(client.address_of(&link.path)?))
            }
            Self::Import(import) => import.run(options),
            Self::Schema => output::say(tidegate::defs::SCHEMA.trim_end()),
            Self::Doctor => doctor::run(options).await,
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tidegate", &mut script);
                output::say(String::from_utf8(script)?.trim_end())
            }
        }
    }
}

/// Reads one of an enum's words, and lists them all if it can't.
fn word<T>(text: &str) -> Result<T, String>
where
    T: std::str::FromStr + tidegate::defs::VariantNames,
{
    text.parse().map_err(|_| format!("use one of {}", T::VARIANTS.join(", ")))
}
