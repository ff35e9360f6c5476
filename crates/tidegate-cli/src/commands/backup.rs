//! `backup` and `restore`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::Options;
use crate::output::{progress, say};

#[derive(Args)]
pub struct Backup {
    /// The SQLite file to write
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (client, shown) = (options.client()?, self.file.display());
        ensure!(!self.file.exists(), "{shown} exists, and was left as it is");
        let mut response = client.send(client.request(reqwest::Method::GET, &["backup"])).await?;
        // Under another name until it is whole.
        let draft = self.file.with_added_extension("partial");
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        let mut file = file.with_context(|| format!("can't write {}", draft.display()))?;
        let (bar, mut bytes) = (progress("copying", response.content_length()), 0);
        while let Some(piece) = response.chunk().await.context("the backup broke off")? {
            file.write_all(&piece)?;
            bytes += piece.len() as u64;
            bar.set_position(bytes);
        }
        drop(bar);
        file.sync_all().and_then(|()| fs::rename(&draft, &self.file))?;
        options.report(&serde_json::json!({ "file": self.file, "bytes": bytes }), |_| {
            say(format_args!("Wrote {shown}, of {bytes} bytes."))
        })
    }
}

#[derive(Args)]
pub struct Restore {
    /// A backup, or the SQLite store of a stopped node
    file: PathBuf,
    /// The database, as postgres://USER@HOST/DATABASE
    #[arg(long, env = "TIDEGATE_STORE", hide_env_values = true, value_name = "URL")]
    store: String,
    /// The domain to fill, which must be unused
    #[arg(long, env = "TIDEGATE_DOMAIN", default_value = "default", value_name = "NAME")]
    domain: String,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        ensure!(
            super::serve::is_postgres(&self.store),
            "--store must be postgres://...; to use a backup on SQLite, serve it with --store"
        );
        tidegate::restore(&self.file, &self.store, &self.domain).await?;
        say(format_args!("Restored {} into the domain {}.", self.file.display(), self.domain))
    }
}
