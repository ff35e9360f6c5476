//! A node's data folder, which outlives its process.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use tidegate_core::NodeId;

use crate::Error;

/// A node that keeps failing to start must not forget the last one that ran.
const REMEMBERED: usize = 1000;

pub(crate) struct DataFolder {
    /// Held for as long as the node lives.
    _lock: File,
    /// Earlier processes of this folder, which have all ended.
    pub(crate) predecessors: Vec<NodeId>,
    pub(crate) keepers_lock: PathBuf,
}

impl DataFolder {
    pub(crate) fn open(path: &Path, node: NodeId) -> Result<Self, Error> {
        let unusable = |error| Error::Folder { path: path.into(), error };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let open =
            |name| File::options().read(true).write(true).create(true).truncate(false).open(path.join(name));
        let mut lock = open("node").map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Setup(format!(
                "{} is in use by another Tidegate process; each node needs its own data folder",
                path.display()
            )),
            TryLockError::Error(error) => unusable(error),
        })?;
        let predecessors = succeed(&mut lock, node).map_err(unusable)?;
        // The commands of a killed node are being ended by their keepers, and must not overlap a retry.
        let keepers = open("keepers").map_err(unusable)?;
        if keepers.try_lock().is_err() {
            tracing::info!("waiting for the commands of the node's last start to end");
            keepers.lock().map_err(unusable)?;
        }
        Ok(Self {
            _lock: lock,
            predecessors,
            keepers_lock: path.join("keepers").canonicalize().map_err(unusable)?,
        })
    }
}

/// Each line has the file's own inode too: in a copy of the folder, the nodes listed may be alive.
fn succeed(file: &mut File, node: NodeId) -> io::Result<Vec<NodeId>> {
    let (mut text, prefix) = (String::new(), format!("{} ", file.metadata()?.ino()));
    file.read_to_string(&mut text)?;
    let ids = text.lines().filter_map(|line| line.strip_prefix(&prefix)?.parse().ok());
    let earlier: Vec<NodeId> = ids.map(NodeId).take(REMEMBERED).collect();
    let lines: String =
        std::iter::once(&node).chain(&earlier).map(|node| format!("{prefix}{:020}\n", node.0)).collect();
    file.rewind()?;
    file.write_all(lines.as_bytes())?;
    file.set_len(lines.len() as u64)?;
    file.sync_all().map(|()| earlier)
}
