//! Folders, here or on a server, and copying between two.

use std::time::Duration;

use async_trait::async_trait;
use tidegate_defs::Time;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Fault, Result};

const PIECE_BYTES: usize = 256 << 10;
/// A transfer has no timeout by default, and a server that has gone may say nothing.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// A regular file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    pub modified: Time,
}

/// Nothing else may be asked of its connection until it is finished.
#[async_trait]
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// Ends once the other side has said that all of it passed, and is on disk if it can say that.
    async fn finish(self: Box<Self>, was_written: bool) -> Result<()>;
}

#[async_trait]
pub trait Files: Send {
    /// Those of a folder's files whose names are `wanted`.
    async fn list(
        &mut self,
        folder: &str,
        wanted: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<Vec<Entry>>;

    /// `None` if there is no such file.
    async fn look(&mut self, path: &str) -> Result<Option<Entry>>;

    async fn open(&mut self, path: &str) -> Result<Box<dyn Stream>>;

    async fn create(&mut self, path: &str) -> Result<Box<dyn Stream>>;

    /// Replaces what is there.
    async fn rename(&mut self, from: &str, to: &str) -> Result<()>;

    async fn remove(&mut self, path: &str) -> Result<()>;

    async fn make_folder(&mut self, path: &str) -> Result<()>;

    /// All of a file that should have `size` bytes. If it has grown, a byte more than that.
    async fn read(&mut self, path: &str, size: u64) -> Result<Vec<u8>> {
        read_whole(self.open(path).await?, size).await
    }

    /// Puts a rename on disk, where that can be asked for.
    async fn sync_folder(&mut self, _folder: &str) -> Result<()> {
        Ok(())
    }

    /// Those of a folder's files that a program has open for writing, where that can be known.
    async fn being_written(&mut self, _folder: &str) -> Vec<String> {
        Vec::new()
    }
}

impl dyn Files + '_ {
    /// Some will be there already, so only what is then put in it can fail.
    pub async fn make_folders(&mut self, path: &str) -> Result<()> {
        for end in path.match_indices('/').map(|(at, _)| at).chain([path.len()]).filter(|end| *end > 0) {
            self.make_folder(&path[..end])
                .await
                .or_else(|fault| if fault.ends_the_connection() { Err(fault) } else { Ok(()) })?;
        }
        Ok(())
    }
}

pub(crate) async fn read_whole(mut stream: Box<dyn Stream>, size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    patiently((&mut stream).take(size + 1).read_to_end(&mut bytes)).await??;
    // The server would only complain of a transfer that is cut short.
    patiently(tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    stream.finish(false).await.map(|()| bytes)
}

pub(crate) async fn patiently<T>(work: impl Future<Output = T>) -> Result<T> {
    let answer = tokio::time::timeout(LONGEST_SILENCE, work).await;
    answer.map_err(|_| Fault::Broken("the server was silent for a minute".into()))
}

pub(crate) fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().into()
}

/// `None` too from a server that lets a file be read, but not be looked at.
async fn standing(files: &mut dyn Files, path: &str) -> Result<Option<Entry>> {
    files.look(path).await.or_else(|fault| if fault.ends_the_connection() { Err(fault) } else { Ok(None) })
}

/// Writes under the name `temporary`, in the same folder, until the file is whole. Gives its size.
pub async fn copy(
    origin: &mut dyn Files,
    from: &str,
    target: &mut dyn Files,
    to: &str,
    temporary: &str,
) -> Result<u64> {
    let folder = to.rfind('/').map_or("", |slash| &to[..=slash]);
    let temporary = format!("{folder}{temporary}");
    let (reading, writing) = (
        |fault: Fault| fault.during(format!("can't read {from}")),
        |fault: Fault| fault.during(format!("can't write {to}")),
    );
    let before = standing(origin, from).await.map_err(reading).map_err(Fault::before_sending)?;
    let mut reader = origin.open(from).await.map_err(reading).map_err(Fault::before_sending)?;
    let mut writer = match target.create(&temporary).await {
        Err(Fault::Refused(_)) => {
            async {
                target.make_folders(folder.trim_end_matches('/')).await?;
                target.create(&temporary).await
            }
            .await
        }
        created => created.map_err(Fault::before_sending),
    }
    .map_err(writing)?;
    let copied = async {
        let (mut piece, mut size) = (vec![0; PIECE_BYTES], 0);
        while let length @ 1.. =
            patiently(reader.read(&mut piece)).await.and_then(|read| Ok(read?)).map_err(reading)?
        {
            patiently(writer.write_all(&piece[..length]))
                .await
                .and_then(|written| Ok(written?))
                .map_err(writing)?;
            size += length as u64;
        }
        reader.finish(false).await.map_err(reading)?;
        writer.finish(true).await.map_err(writing)?;
        if standing(origin, from).await.map_err(reading)? != before {
            return Err(Fault::Refused(format!("{from} changed while it was being copied")));
        }
        target.rename(&temporary, to).await.map_err(writing)?;
        target.sync_folder(folder).await.map_err(writing).map(|()| size)
    };
    let copied = copied.await;
    if copied.is_err() {
        let _ = tokio::time::timeout(Duration::from_secs(2), target.remove(&temporary)).await;
    }
    copied
}
