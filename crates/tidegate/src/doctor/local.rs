//! What only a node can see of its own machine.

use std::collections::BTreeSet;
use std::path::Path;

use nix::sys::statfs::{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, TMPFS_MAGIC, statfs};
use tidegate_core::Capacity;
use tidegate_defs::{Command, Definitions, Name, SecretPlace, Target, Work};

use crate::api::Finding;
use crate::api::Severity::{Error, Warning};

/// They go into each heartbeat.
const MOST_FAULTS: usize = 50;
const LITTLE_ROOM: u64 = 1 << 30;

/// `jobs` are those that the node may run.
pub(crate) fn local_faults(definitions: &Definitions, jobs: &[Name], node: &Capacity) -> Vec<Finding> {
    let jobs = jobs.iter().filter_map(|job| definitions.jobs.get(job));
    let connections =
        definitions.connections.values().filter(|_| node.runs_connections || node.reads_sources);
    let of_jobs = jobs
        .clone()
        .flat_map(|job| job.secrets().into_iter().map(|secret| (Target::job(job.name.clone()), secret)));
    let secrets = of_jobs.chain(
        connections
            .flat_map(|each| each.secrets().map(|secret| (Target::connection(each.name.clone()), secret))),
    );
    let missing = secrets.filter(|(_, secret)| match &secret.place {
        SecretPlace::Env(name) => std::env::var(name).is_err(),
        SecretPlace::ByKey(folder) => !folder.is_dir(),
        SecretPlace::File(path) => !path.is_file() || std::fs::File::open(path).is_err(),
    });
    let missing = missing.map(|(subject, secret)| {
        Error.of(subject, format!("a secret can't be read from {}", secret.place), "")
    });
    let mut looked_at = BTreeSet::new();
    let absent = jobs.filter_map(|job| match &job.work {
        Work::Command(command) if looked_at.insert((command.program(), &command.dir)) => {
            Some(Error.of(Target::job(job.name.clone()), absence(command)?, ""))
        }
        _ => None,
    });
    missing.chain(absent).take(MOST_FAULTS).collect()
}

fn absence(command: &Command) -> Option<String> {
    let (program, has_own_path) = (command.program(), command.env.iter().any(|(name, _)| name == "PATH"));
    let is_there = match program.contains('/') {
        true => command.dir.join(program).is_file(),
        false => {
            has_own_path
                || std::env::split_paths(&std::env::var_os("PATH")?)
                    .any(|folder| folder.join(program).is_file())
        }
    };
    if !command.dir.is_dir() {
        return Some(format!("there is no folder {}", command.dir.display()));
    }
    (!is_there).then(|| format!("there is no program {program}"))
}

pub(super) fn disk(path: &Path) -> Vec<Finding> {
    let Ok(found) = statfs(path) else {
        return vec![Error.of(
            "store",
            format!("{} has gone", path.display()),
            "back up now, with `tidegate backup`",
        )];
    };
    let (kind, free) =
        (found.filesystem_type(), found.blocks_available() * found.block_size().unsigned_abs());
    let findings = [
        [NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, FUSE_SUPER_MAGIC].contains(&kind).then(|| {
            Warning.of(
                "store",
                "it is on a network or FUSE mount, where SQLite's locks may not work",
                "move it to a local disk, or use PostgreSQL",
            )
        }),
        (kind == TMPFS_MAGIC).then(|| {
            Warning.of(
                "store",
                "it is on a file system in memory, and goes at the next boot",
                "choose another folder with --data",
            )
        }),
        (free < LITTLE_ROOM).then(|| {
            Warning.of(
                "store",
                format!("its disk has {} MB free", free >> 20),
                "make room, or shorten `retention`",
            )
        }),
    ];
    findings.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_store_in_memory_is_noticed() {
        assert!(super::disk("/dev/shm".as_ref())[0].message.contains("in memory"));
    }
}
