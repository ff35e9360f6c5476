//! The log: which components, how severe, and in what form.

use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const COMPONENTS: [&str; 7] = ["node", "store", "event", "run", "pool", "source", "http"];

#[derive(clap::Args)]
pub(super) struct Logging {
    /// What to log: a level (off, error, warn, info, debug or trace), and COMPONENT=LEVEL for node,
    /// store, event, run, pool, source or http, as in warn,pool=debug
    #[arg(long, env = "TIDEGATE_LOG", default_value = "info", value_name = "LEVELS", value_parser = read_levels)]
    log: Targets,
    /// The form of the log's lines
    #[arg(
        long,
        env = "TIDEGATE_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORM"
    )]
    log_format: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Text,
    Json,
}

impl Logging {
    pub(super) fn begin(&self) {
        let logger = tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE).log_internal_errors(false);
        let (logger, levels) = (logger.with_writer(std::io::stderr), self.log.clone());
        match self.log_format {
            Form::Text => logger.with_ansi(std::io::stderr().is_terminal()).finish().with(levels).init(),
            Form::Json => logger.json().flatten_event(true).finish().with(levels).init(),
        }
    }
}

/// Other crates are never logged, since a client may quote a password.
fn read_levels(text: &str) -> Result<Targets, String> {
    let mut levels = Targets::new().with_target("tidegate::", LevelFilter::INFO);
    for part in text.to_lowercase().split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (component, level) =
            part.split_once('=').map_or(("", part), |(component, level)| (component.trim(), level.trim()));
        if !component.is_empty() && !COMPONENTS.contains(&component) {
            return Err(format!("there is no component {component:?}; they are {}", COMPONENTS.join(", ")));
        }
        let level = Some(level.replace("warning", "warn"))
            .filter(|level| !level.is_empty())
            .and_then(|level| level.parse::<LevelFilter>().ok());
        let level = level
            .ok_or_else(|| format!("{part:?} gives no level; use off, error, warn, info, debug or trace"))?;
        levels = levels.with_target(format!("tidegate::{component}"), level);
    }
    Ok(levels)
}
