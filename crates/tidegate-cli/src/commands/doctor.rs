//! `doctor`.

use anyhow::{Result, ensure};
use tidegate::api::{Diagnosis, Finding, Severity};

use super::Options;
use crate::output::{count, harmless, say};

pub(super) async fn run(options: &Options) -> Result<()> {
    let diagnosis: Diagnosis = options.client()?.get(&["doctor"]).await?;
    options.report(&diagnosis, |diagnosis| diagnosis.findings.iter().try_for_each(show))?;
    let errors = diagnosis.findings.iter().filter(|each| each.severity == Severity::Error).count();
    ensure!(errors == 0, "found {}", count(errors, "error"));
    Ok(())
}

fn show(Finding { severity, subject, message, advice }: &Finding) -> Result<()> {
    say(harmless(&format!("{severity:<8} {subject}: {message}")))?;
    advice.iter().try_for_each(|advice| say(harmless(&format!("{:<8} {advice}", ""))))
}
