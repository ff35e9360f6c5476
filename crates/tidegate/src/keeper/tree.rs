//! The keeper's descendants: finding, signalling and reaping them.

use std::collections::HashMap;
use std::{fs, io};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid};
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use super::Exit;

pub(super) enum Change {
    LeaderEnded(Exit),
    /// The command has exited, and left something running.
    Leftovers,
    Empty,
}

/// Makes orphans the keeper's children, so that having no children means having no descendants.
pub(super) fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_name(c"keeper")?;
        nix::sys::prctl::set_child_subreaper(true)?;
    }
    Ok(())
}

/// The only place that waits, so no exit code is taken by anyone else.
pub(super) fn reap(leader: Pid, tell: impl Fn(Change)) {
    let mut options = WaitOptions::empty();
    loop {
        // Not with nix, which reaps a process killed by a real-time signal and then gives an error.
        let status = match wait(options) {
            Ok(Some((pid, status))) if pid.as_raw_pid() == leader.as_raw() => status,
            Ok(None) => {
                tell(Change::Leftovers);
                options = WaitOptions::empty();
                continue;
            }
            Err(Errno::CHILD) => break,
            Ok(_) | Err(_) => continue,
        };
        let name = |number| {
            Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |known| known.to_string())
        };
        let killed = status.terminating_signal().map(|number| Exit::Signal(name(number)));
        tell(Change::LeaderEnded(killed.unwrap_or(Exit::Code(status.exit_status().unwrap_or(-1)))));
        options = WaitOptions::NOHANG;
    }
    if cfg!(not(target_os = "linux")) {
        signal(leader, Signal::SIGKILL);
    }
    tell(Change::Empty);
}

/// Signals the command's group, and each descendant that has left it.
pub(super) fn signal(group: Pid, signal: Signal) {
    // Listed first: once a parent dies, its children move.
    let strays = strays(group);
    // A stopped process acts on no signal but SIGKILL until it is continued.
    for signal in [signal, Signal::SIGCONT] {
        let _ = killpg(group, signal);
        for stray in &strays {
            let _ = kill(*stray, signal);
        }
    }
}

fn strays(group: Pid) -> Vec<Pid> {
    let mut children = HashMap::<i32, Vec<(i32, i32)>>::new();
    for (pid, parent, its_group) in
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| stat(&entry))
    {
        children.entry(parent).or_default().push((pid, its_group));
    }
    let (mut strays, mut parents) = (Vec::new(), vec![getpid().as_raw()]);
    while let Some(parent) = parents.pop() {
        for (pid, its_group) in children.remove(&parent).unwrap_or_default() {
            parents.push(pid);
            strays.extend((its_group != group.as_raw()).then_some(Pid::from_raw(pid)));
        }
    }
    strays
}

/// A process's id, parent and group. Its name, in parentheses before them, can hold any byte.
fn stat(entry: &fs::DirEntry) -> Option<(i32, i32, i32)> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    let bytes = fs::read(entry.path().join("stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let mut fields = text.rsplit_once(')')?.1.split_whitespace().skip(1).map(str::parse);
    Some((pid, fields.next()?.ok()?, fields.next()?.ok()?))
}
