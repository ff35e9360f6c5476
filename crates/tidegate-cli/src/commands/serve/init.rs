//! Process 1, as in a container, inherits every orphan and must reap it. Doing that within the node
//! would take exit codes that its attempts wait for, so it starts the node as its child.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use super::Signals;

/// Gives the node's exit code.
pub(super) async fn supervise(mut signals: Signals) -> Result<i32> {
    let mut children = signal(SignalKind::child())?;
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, or it would get a terminal's Ctrl-C twice.
    let child =
        command.args(std::env::args_os().skip(1)).process_group(0).spawn().context("can't start the node")?;
    let node = Pid::from_raw(child.id().cast_signed());
    loop {
        tokio::select! {
            () = signals.next() => kill(node, Signal::SIGTERM)?,
            _ = children.recv() => loop {
                match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                    Ok(WaitStatus::Exited(pid, code)) if pid == node => return Ok(code),
                    Ok(WaitStatus::Signaled(pid, signal, _)) if pid == node => return Ok(128 + signal as i32),
                    Ok(WaitStatus::StillAlive) => break,
                    Err(nix::Error::ECHILD) => return Ok(1),
                    _ => {}
                }
            },
        }
    }
}
