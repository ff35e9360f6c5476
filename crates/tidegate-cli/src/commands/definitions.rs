//! `init`, `check` and `apply`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use tidegate::Sources;
use tidegate::api::{self, Applied};
use tidegate::defs::{ChangeKind, Definitions, Diagnostic};

use super::Options;
use crate::client::Refused;
use crate::output::{self, count, note, say};

#[derive(Args)]
pub struct Init {
    /// The file to write
    #[arg(default_value = "tidegate.toml")]
    file: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let path = if self.file.is_dir() { self.file.join("tidegate.toml") } else { self.file };
        let shown = path.display();
        match File::create_new(&path).and_then(|mut file| file.write_all(include_bytes!("starter.toml"))) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{shown} exists, and was left as it is")
            }
            written => written.with_context(|| format!("can't write {shown}"))?,
        }
        let text = shown.to_string();
        say(format_args!("Wrote {shown}. Start it with: tidegate serve {}", shlex::try_quote(&text)?))
    }
}

#[derive(Args)]
pub struct Check {
    /// A TOML file, or a folder of them
    #[arg(default_value = "tidegate.toml")]
    file: PathBuf,
}

impl Check {
    pub fn run(self, options: &Options) -> Result<()> {
        let checked = Definitions::parse(&Sources::read(&self.file)?);
        if options.json {
            let diagnostics = checked.as_ref().map_or_else(|found| &found.0, |checked| &checked.warnings);
            output::json(&serde_json::json!({ "ok": checked.is_ok(), "diagnostics": diagnostics }))?;
            return checked.map(drop).map_err(|_| anyhow::anyhow!("{} has mistakes", self.file.display()));
        }
        let checked = checked?;
        warn(&checked.warnings);
        let Definitions { jobs, gates, routes, sources, .. } = &checked.definitions;
        let others =
            [(routes.len(), "route"), (sources.len(), "source")].into_iter().filter(|(some, _)| *some > 0);
        let all = [(jobs.len(), "job"), (gates.len(), "gate")].into_iter().chain(others);
        let counts: Vec<String> = all.map(|(some, noun)| count(some, noun)).collect();
        say(format_args!("{} is valid: {}", self.file.display(), counts.join(", ")))
    }
}

#[derive(Args)]
pub struct Apply {
    /// A TOML file, or a folder of them
    #[arg(default_value = "tidegate.toml")]
    file: PathBuf,
    /// Remove all that it doesn't define
    #[arg(long)]
    prune: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
}

impl Apply {
    pub async fn run(self, options: &Options) -> Result<()> {
        let request =
            api::Apply { prune: self.prune, dry_run: self.dry_run, ..Sources::read(&self.file)?.into() };
        let answer: Result<Applied> = options.client()?.post(&["definitions"], &request).await;
        if let Some(Refused(problem)) =
            answer.as_ref().err().and_then(|error| error.downcast_ref()).filter(|_| options.json)
        {
            output::json(problem)?;
        }
        options.report(&answer?, |applied| self.show(applied))
    }

    fn show(&self, Applied { version, changes, kept, warnings }: &Applied) -> Result<()> {
        warn(warnings);
        for change in changes {
            let sign = match change.kind {
                ChangeKind::Added => '+',
                ChangeKind::Changed => '~',
                ChangeKind::Removed => '-',
            };
            say(format_args!("{sign} {}", change.subject))?;
            change
                .details
                .iter()
                .try_for_each(|detail| say(format_args!("    {}", output::harmless(detail))))?;
        }
        if !kept.is_empty() {
            let more = if kept.len() > 5 { format!(" and {} more", kept.len() - 5) } else { String::new() };
            let names = kept[..kept.len().min(5)].join(", ");
            say(format_args!(
                "Kept, though not in {}: {names}{more}. --prune removes them.",
                self.file.display()
            ))?;
        }
        match (changes.len(), self.dry_run) {
            (0, _) => say(format_args!("Nothing to change. The definitions are version {version}.")),
            (changes, true) => {
                say(format_args!("{} to make. Nothing was applied.", count(changes, "change")))
            }
            (changes, false) => {
                say(format_args!("Applied {}, as version {version}.", count(changes, "change")))
            }
        }
    }
}

fn warn(warnings: &[Diagnostic]) {
    warnings.iter().for_each(|warning| note(format_args!("{}\n", warning.rendered)));
}
