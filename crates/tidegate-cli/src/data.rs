//! The files in the data folder through which the CLI finds a server on the same machine.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tidegate::Handle;

pub struct DataFolder(pub PathBuf);

impl DataFolder {
    pub fn token_path(&self) -> PathBuf {
        self.0.join("admin.token")
    }

    pub fn token(&self) -> Result<Option<String>> {
        read(&self.token_path())
    }

    pub fn token_or_new(&self) -> Result<String> {
        if let Some(token) = self.token()? {
            return Ok(token);
        }
        let token = Handle::new_secret();
        write(&self.token_path(), &token)?;
        Ok(token)
    }

    /// Where the folder's server last listened.
    pub fn url(&self) -> Result<Option<String>> {
        read(&self.0.join("url"))
    }

    pub fn set_routes_url(&self, url: &str) -> Result<()> {
        write(&self.0.join("routes.url"), url)
    }

    pub fn set_url(&self, url: &str) -> Result<()> {
        write(&self.0.join("url"), url)
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("can't read {}", path.display())),
    }
}

/// Private from the start, and never seen half written.
fn write(path: &Path, line: &str) -> Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{line}")?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("can't write {}", path.display()))
}
