//! Reading and changing the definitions.

use tidegate_defs::{Checked, Definitions, Sources};

use super::Handle;
use crate::Error;
use crate::api::{Applied, Apply, StoredDefinitions};

impl Handle {
    /// Those in force, as TOML.
    pub async fn definitions(&self) -> StoredDefinitions {
        self.catch_up().await;
        let current = self.shared.published.definitions();
        StoredDefinitions { version: current.version, toml: current.definitions.to_toml() }
    }

    /// Takes effect at once. With any mistake in the files, nothing changes.
    pub async fn apply(&self, apply: impl Into<Apply>) -> Result<Applied, Error> {
        let Apply { files, attachments, folder, prune, dry_run } = apply.into();
        if files.is_empty() {
            return Err(Error::invalid("there are no files to apply"));
        }
        let folder =
            std::path::absolute(folder.filter(|folder| !folder.is_empty()).as_deref().unwrap_or("."));
        let sources = Sources {
            files,
            attachments,
            folder: folder.map_err(|error| Error::invalid(format!("folder: {error}")))?,
        };
        self.catch_up().await;
        loop {
            let current = self.shared.published.definitions();
            let (sources, version) = (sources.clone(), current.version);
            let planning = crate::try_blocking(move || plan(&current.definitions, &sources, prune, version));
            let (definitions, applied) = planning.await?;
            if dry_run || applied.changes.is_empty() {
                return Ok(applied);
            }
            // If someone else applied meanwhile, the files are merged into their version instead.
            let defined = self.change(move |turn, user| {
                let is_current = turn.state().definitions().version == version;
                Ok(is_current.then(|| turn.define(definitions, user)).is_some())
            });
            if defined.await? {
                return Ok(Applied { version: version + 1, ..applied });
            }
        }
    }
}

fn plan(
    current: &Definitions,
    sources: &Sources,
    prune: bool,
    version: u64,
) -> Result<(Definitions, Applied), Error> {
    let checked = if prune { Definitions::parse(sources) } else { current.extended(sources) };
    let Checked { definitions, warnings } = checked?;
    let changes = current.changes_to(&definitions);
    let kept = definitions.inherited_from(current).iter().map(ToString::to_string).collect();
    Ok((definitions, Applied { version, changes, kept, warnings }))
}
