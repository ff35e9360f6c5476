//! A killed node can't stop its children, so each command runs under a keeper: this same program,
//! started again. The keeper adopts every descendant, even one that leaves the process group, and
//! ends them all when the command exits, when the node says so, or when the node's socket closes.

mod launch;
mod tree;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};
use serde::{Deserialize, Serialize};
use tree::Change;

use crate::cluster::monotonic;

const ARGUMENT: &str = "--keep-one-command";
/// Orders: SIGTERM alone, SIGKILL after the grace, and SIGKILL now.
pub(crate) const ASK: &str = "ask";
pub(crate) const STOP: &str = "stop";
pub(crate) const KILL: &str = "kill";

/// With the node gone its slot counts as free, so there is time for little more than to disconnect.
const GRACE_WITHOUT_NODE: Duration = Duration::from_millis(300);
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(20);

static ENTERED: AtomicBool = AtomicBool::new(false);

/// Sent on the socket, so that secrets appear in no process's arguments.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) arguments: Vec<String>,
    pub(crate) dir: PathBuf,
    pub(crate) user: Option<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) input: String,
    pub(crate) grace: Duration,
    pub(crate) node: u32,
    pub(crate) lock: PathBuf,
    /// On the monotonic clock: when to kill everything, unless the node sends a later time. A frozen
    /// node's socket stays open while others count it as lost.
    pub(crate) lease: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// With the id of the command's process group.
    Started(i32),
    /// No process is left.
    Ended(Exit),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(i32),
    Signal(String),
    /// It was told to stop before it ended. Even an exit with 0 then doesn't mean that it is done.
    Stopped,
    NotStarted(String),
}

enum Happening {
    Tree(Change),
    /// With how long the processes have.
    StopAsked(Option<Duration>),
    Renewed(Duration),
    NodeGone,
}

/// Call this first in `main` of a program that runs `command` or `shell` jobs. It returns at once,
/// unless the process was started as a keeper.
///
/// ```no_run
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     tidegate::keeper::enter();
///     tokio::runtime::Runtime::new()?.block_on(async {
///         let node = tidegate::Node::builder("data").run_commands(4).start().await?;
///         tokio::signal::ctrl_c().await?;
///         node.shutdown().await;
///         Ok(())
///     })
/// }
/// ```
pub fn enter() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT) {
        std::process::exit(keep().map_or(1, |()| 0));
    }
    ENTERED.store(true, Ordering::Relaxed);
}

pub(crate) fn was_entered() -> bool {
    ENTERED.load(Ordering::Relaxed)
}

pub(crate) fn command() -> io::Result<tokio::process::Command> {
    // On Linux this is the running program even after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(program);
    // Its own name and group keep it out of reach of `pkill tidegate` and of Ctrl-C.
    command.arg0("keeper").arg(ARGUMENT).process_group(0).env_clear();
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    Ok(command)
}

fn keep() -> io::Result<()> {
    // A service manager signals every process of a unit. Unlike ignoring, a handler is not inherited.
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        signal_hook::flag::register(signal as i32, Arc::default())?;
    }
    tree::adopt_orphans()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut lines = BufReader::new(socket.try_clone()?).lines();
    let orders: Orders = serde_json::from_str(&lines.next().ok_or(io::ErrorKind::UnexpectedEof)??)?;
    // A restarted node waits for this lock. If ours has died already, that wait may be over.
    let lock = File::options().append(true).create(true).open(&orders.lock);
    let _lock = lock.inspect(|lock| drop(lock.lock_shared()));
    if u32::try_from(getppid().as_raw()) != Ok(orders.node) {
        return Ok(());
    }
    let (grace, lease, its_socket) = (orders.grace, orders.lease, socket.try_clone()?);
    // The command's own process says so, or a keeper that is killed at once would leave it unknown.
    let announce = move || notify(&its_socket, Notice::Started(std::process::id().cast_signed()));
    let leader = match launch::launch(orders, announce) {
        Ok(leader) => leader,
        Err(cause) => return notify(&socket, Notice::Ended(Exit::NotStarted(cause))),
    };
    let (tell, happenings) = mpsc::channel();
    let tell_of_tree = tell.clone();
    let reaper = thread::Builder::new()
        .spawn(move || tree::reap(leader, |change| drop(tell_of_tree.send(Happening::Tree(change)))));
    let listener = thread::Builder::new().spawn(move || {
        let read = |line: String| match (&*line, line.parse()) {
            (_, Ok(until)) => Happening::Renewed(Duration::from_micros(until)),
            (ASK, _) => Happening::StopAsked(None),
            (KILL, _) => Happening::StopAsked(Some(Duration::ZERO)),
            _ => Happening::StopAsked(Some(grace)),
        };
        lines.map_while(Result::ok).for_each(|line| drop(tell.send(read(line))));
        drop(tell.send(Happening::NodeGone));
    });
    if let Err(error) = reaper.and(listener) {
        tree::signal(leader, Signal::SIGKILL);
        return Err(error);
    }
    notify(&socket, Notice::Ended(watch(leader, grace, lease, &happenings)))
}

fn notify(mut socket: &UnixStream, notice: Notice) -> io::Result<()> {
    socket.write_all(format!("{}\n", serde_json::to_string(&notice)?).as_bytes())
}

fn watch(
    leader: Pid,
    grace: Duration,
    mut lease: Option<Duration>,
    happenings: &mpsc::Receiver<Happening>,
) -> Exit {
    let mut exit = Exit::Stopped;
    let (mut is_asked, mut kill_at) = (false, None::<Duration>);
    loop {
        let patience =
            kill_at.into_iter().chain(lease).min().map_or(Duration::MAX, |at| at.saturating_sub(monotonic()));
        let allowed = match happenings.recv_timeout(patience) {
            Ok(Happening::Tree(Change::LeaderEnded(ended))) => {
                exit = if !is_asked && kill_at.is_none() { ended } else { Exit::Stopped };
                continue;
            }
            Ok(Happening::Renewed(until)) => {
                lease = Some(until);
                continue;
            }
            Ok(Happening::Tree(Change::Empty)) | Err(mpsc::RecvTimeoutError::Disconnected) => return exit,
            Ok(Happening::StopAsked(allowed)) => allowed,
            Ok(Happening::Tree(Change::Leftovers)) => Some(grace),
            Ok(Happening::NodeGone) => Some(grace.min(GRACE_WITHOUT_NODE)),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // Again and again, since a process may fork between being listed and being killed.
                tree::signal(leader, Signal::SIGKILL);
                (kill_at, lease) = (Some(monotonic() + KILL_AGAIN_AFTER), None);
                continue;
            }
        };
        if !std::mem::replace(&mut is_asked, true) {
            tree::signal(leader, Signal::SIGTERM);
        }
        kill_at = kill_at.into_iter().chain(allowed.map(|allowed| monotonic() + allowed)).min();
    }
}
