//! This machine's files.

use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use async_trait::async_trait;
use nix::fcntl::OFlag;
use tidegate_defs::Time;
use tokio::fs::{self, File, OpenOptions};
use tokio::io::AsyncWriteExt;

use crate::files::{Stream, name_of};
use crate::{Entry, Fault, Files, Result, blocking};

pub struct Local {
    pub follows_links: bool,
}

fn refused(error: io::Error) -> Fault {
    Fault::Refused(error.to_string())
}

fn entry(name: String, found: &Metadata) -> Option<Entry> {
    let modified = Time(found.mtime().saturating_mul(1_000_000).saturating_add(found.mtime_nsec() / 1000));
    found.is_file().then_some(Entry { name, size: found.len(), modified })
}

fn open(path: &str, follows_links: bool) -> Result<std::fs::File> {
    // Opening a pipe would wait for its writer.
    let flags = if follows_links { OFlag::O_NONBLOCK } else { OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW };
    let file = match std::fs::File::options().read(true).custom_flags(flags.bits()).open(path) {
        Err(error) if error.raw_os_error() == Some(nix::libc::ELOOP) => {
            return Err(Fault::Invalid("it is a link".into()));
        }
        opened => opened.map_err(refused)?,
    };
    let is_file = file.metadata().map_err(refused)?.is_file();
    is_file.then_some(file).ok_or_else(|| Fault::Invalid("it is not a regular file".into()))
}

#[async_trait]
impl Stream for File {
    async fn finish(mut self: Box<Self>, was_written: bool) -> Result<()> {
        self.flush().await.map_err(refused)?;
        if was_written { self.sync_data().await.map_err(refused) } else { Ok(()) }
    }
}

#[async_trait]
impl Files for Local {
    async fn list(
        &mut self,
        folder: &str,
        wanted: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<Vec<Entry>> {
        let folder = folder.to_owned();
        let mut all = blocking(move || {
            let found = std::fs::read_dir(folder)
                .and_then(Iterator::collect::<io::Result<Vec<_>>>)
                .map_err(refused)?;
            // One that has gone meanwhile has no metadata.
            let read = |each: &std::fs::DirEntry| {
                entry(each.file_name().to_string_lossy().into(), &each.metadata().ok()?)
            };
            Ok(found.iter().filter_map(read).collect::<Vec<_>>())
        })
        .await?;
        all.retain(|each| wanted(&each.name));
        Ok(all)
    }

    async fn look(&mut self, path: &str) -> Result<Option<Entry>> {
        match if self.follows_links { fs::metadata(path).await } else { fs::symlink_metadata(path).await } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(entry(name_of(path), &found.map_err(refused)?)),
        }
    }

    async fn open(&mut self, path: &str) -> Result<Box<dyn Stream>> {
        let (path, follows_links) = (path.to_owned(), self.follows_links);
        Ok(Box::new(File::from_std(blocking(move || open(&path, follows_links)).await?)))
    }

    async fn read(&mut self, path: &str, size: u64) -> Result<Vec<u8>> {
        let (path, follows_links, mut bytes) = (path.to_owned(), self.follows_links, Vec::new());
        blocking(move || {
            open(&path, follows_links)?.take(size + 1).read_to_end(&mut bytes).map(|_| bytes).map_err(refused)
        })
        .await
    }

    async fn create(&mut self, path: &str) -> Result<Box<dyn Stream>> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).custom_flags(OFlag::O_NOFOLLOW.bits());
        Ok(Box::new(options.open(path).await.map_err(refused)?))
    }

    async fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        fs::rename(from, to).await.map_err(|error| match error.kind() {
            io::ErrorKind::IsADirectory => Fault::Invalid("it is a folder; end the path with `/`".into()),
            _ => refused(error),
        })
    }

    async fn sync_folder(&mut self, folder: &str) -> Result<()> {
        File::open(folder).await.map_err(refused)?.sync_all().await.map_err(refused)
    }

    async fn remove(&mut self, path: &str) -> Result<()> {
        fs::remove_file(path).await.map_err(refused)
    }

    async fn make_folder(&mut self, path: &str) -> Result<()> {
        fs::create_dir(path).await.map_err(refused)
    }

    /// Linux shows each open file as a link with its mode, to its own user and to root.
    async fn being_written(&mut self, folder: &str) -> Vec<String> {
        let folder = folder.to_owned();
        let found = blocking(move || {
            let folder = std::fs::canonicalize(folder)?;
            let processes = std::fs::read_dir("/proc")?.flatten();
            let links = processes
                .filter_map(|process| std::fs::read_dir(process.path().join("fd")).ok())
                .flatten()
                .flatten();
            let written = |link: std::fs::DirEntry| {
                let file =
                    std::fs::read_link(link.path()).ok().filter(|file| file.parent() == Some(&folder))?;
                (link.metadata().ok()?.mode() & 0o200 != 0).then(|| name_of(&file.to_string_lossy()))
            };
            Ok(links.filter_map(written).collect())
        });
        found.await.unwrap_or_default()
    }
}
