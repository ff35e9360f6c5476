//! `import`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use tidegate_import::{Imported, Input, Remark, Verdict};

use super::Options;
use crate::output::{self, note, say};

#[derive(Args)]
pub struct Import {
    /// Crontabs, portlet.xml, workload policies, broker.xml, Event Manager XML or dtx.ini
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The crontabs have a user column, as in /etc/crontab and /etc/cron.d
    #[arg(long)]
    system: bool,
    /// The zone of a crontab without CRON_TZ [default: UTC]
    #[arg(long)]
    zone: Option<String>,
    /// How many servers the old limits applied on [default: 1]
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
}

impl Import {
    pub fn run(self, options: &Options) -> Result<()> {
        let Self { files, system, zone, nodes } = self;
        let read = |path: &PathBuf| {
            let bytes = std::fs::read(path).with_context(|| format!("can't read {}", path.display()))?;
            Ok(Input { name: path.display().to_string(), bytes })
        };
        let inputs = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        let Imported { definitions, remarks } =
            tidegate_import::import(&inputs, &tidegate_import::Options { system, zone, nodes })?;
        if options.json {
            let each = |Remark { file, setting, verdict, detail }: &Remark| json!({"file": file, "setting": setting, "verdict": verdict.to_string(), "detail": detail});
            return output::json(
                &json!({"definitions": definitions, "remarks": remarks.iter().map(each).collect::<Vec<_>>()}),
            );
        }
        say(definitions.trim_end())?;
        // What needs a person comes last, where it stays on the screen.
        for wanted in [Verdict::Mapped, Verdict::NotNeeded, Verdict::NeedsPerson] {
            for Remark { file, setting, verdict, detail } in
                remarks.iter().filter(|each| each.verdict == wanted)
            {
                note(format_args!("{verdict}: {file}: {setting}: {detail}"));
            }
        }
        Ok(())
    }
}
