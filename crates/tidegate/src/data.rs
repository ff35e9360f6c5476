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
    /// Earlier processes of this folder, each with whether it ran since this machine booted.
    earlier: Vec<(NodeId, bool)>,
    pub(crate) keepers_lock: PathBuf,
}

impl DataFolder {
    /// The earlier processes that have ended. Holding the lock proves that for those of this boot.
    /// One from another boot that `is_up` is the machine that this disk was cloned from.
    pub(crate) fn predecessors(&self, is_up: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        self.earlier
            .iter()
            .filter(|(node, this_boot)| *this_boot || !is_up(*node))
            .map(|(node, _)| *node)
            .collect()
    }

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
        let earlier = succeed(&mut lock, node).map_err(unusable)?;
        // The commands of a killed node are being ended by their keepers, and must not overlap a retry.
        let keepers = open("keepers").map_err(unusable)?;
        if keepers.try_lock().is_err() {
            tracing::info!(target: "tidegate::node", "waiting for the commands of the node's last start to end");
            keepers.lock().map_err(unusable)?;
        }
        Ok(Self {
            _lock: lock,
            earlier,
            keepers_lock: path.join("keepers").canonicalize().map_err(unusable)?,
        })
    }
}

/// Each line has the file's own inode too: in a copy of the folder, the nodes listed may be alive.
fn succeed(file: &mut File, node: NodeId) -> io::Result<Vec<(NodeId, bool)>> {
    let (mut text, prefix) = (String::new(), format!("{} ", file.metadata()?.ino()));
    file.read_to_string(&mut text)?;
    let boot =
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned();
    let kept: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix(&prefix)).take(REMEMBERED).collect();
    let read = |line: &&str| {
        line.split_once(' ').and_then(|(id, booted)| Some((NodeId(id.parse().ok()?), booted == boot)))
    };
    let (earlier, own) = (kept.iter().filter_map(read).collect(), format!("{} {boot}", node.0));
    let lines: String = std::iter::once(&*own).chain(kept).map(|line| format!("{prefix}{line}\n")).collect();
    file.rewind()?;
    file.write_all(lines.as_bytes())?;
    file.set_len(lines.len() as u64)?;
    file.sync_all().map(|()| earlier)
}
