//! Turns other systems' settings into definitions, and says what became of each setting. It does no I/O.
//!
//! | Module | Job |
//! |---|---|
//! | `crontab` | Cron's lines, as scheduled jobs |
//! | `portlet` | WebSphere Portal's load monitoring, as routes |
//! | `flow` | Integration Bus and App Connect flows and policies, as jobs |
//! | `event_manager` | The Event Manager's queues, as gates and jobs |
//! | `dtx` | Transformation Extender's Connection Manager, as pool defaults |
//! | `text` | A file's bytes, as text |
//! | `old`, `xml` | A setting as it was found |
//! | `output` | The definitions and remarks so far |

mod crontab;
mod dtx;
mod event_manager;
mod flow;
mod old;
mod output;
mod portlet;
mod text;
mod xml;

use output::Output;

/// A file to import. Its format is told from what it holds.
#[derive(Debug, Clone)]
pub struct Input {
    /// Shown in remarks. A crontab's jobs, and a policy with no name of its own, are named after it.
    pub name: String,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Crontabs have a user column.
    pub system: bool,
    /// The zone of a crontab without `CRON_TZ`.
    pub zone: Option<String>,
    /// How many servers the old limits applied on, each for itself.
    pub nodes: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Verdict {
    #[strum(to_string = "mapped")]
    Mapped,
    #[strum(to_string = "not needed")]
    NotNeeded,
    #[strum(to_string = "needs a person")]
    NeedsPerson,
}

/// What became of one setting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remark {
    pub file: String,
    pub setting: String,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Debug, Clone)]
pub struct Imported {
    /// TOML that passes `tidegate check`.
    pub definitions: String,
    /// In the order of their files.
    pub remarks: Vec<Remark>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum ImportError {
    #[error("can't import {file}: {cause}")]
    File { file: String, cause: String },
    #[error("{option}: {cause}")]
    Option { option: &'static str, cause: String },
}

impl ImportError {
    fn file(file: &str, cause: impl Into<String>) -> Self {
        Self::File { file: file.into(), cause: cause.into() }
    }

    fn unknown_format(file: &str) -> Self {
        Self::file(
            file,
            "it is not a crontab, portlet.xml, broker.xml, workload policy, Event Manager file or dtx.ini",
        )
    }
}

/// Files are read together, since a flow's policy and the Event Manager's overrides are in files of their own.
pub fn import(inputs: &[Input], options: &Options) -> Result<Imported, ImportError> {
    if let Some(Err(mistake)) = options.zone.as_deref().map(tidegate_defs::zone) {
        return Err(ImportError::Option { option: "--zone", cause: mistake.to_string() });
    }
    if options.nodes == Some(0) {
        return Err(ImportError::Option { option: "--nodes", cause: "it must be at least 1".into() });
    }
    let mut output = Output::new(options.nodes);
    let mut flows = flow::Flows::default();
    let mut scheduler = event_manager::Scheduler::default();
    let mut pools = dtx::Pools::default();
    for input in inputs {
        let (file, text) = (input.name.as_str(), text::decode(input)?);
        if text.trim_start().starts_with('<') {
            let document = xml::parse(file, &text)?;
            let root = document.root_element();
            let is_known = portlet::read(file, root, &mut output)
                || flows.read(file, root, &mut output)
                || scheduler.read(file, root, &mut output);
            if !is_known {
                return Err(ImportError::unknown_format(file));
            }
        } else if text.lines().any(|line| line.trim_start().starts_with('[')) {
            pools.read(file, &text, &mut output)?;
        } else {
            crontab::read(file, &text, options, &mut output)?;
        }
    }
    flows.write(&mut output);
    scheduler.write(&mut output);
    pools.write(&mut output);
    output.finish(inputs)
}

fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn stem(path: &str) -> &str {
    let name = base_name(path);
    name.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name)
}
