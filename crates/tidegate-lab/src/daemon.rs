//! Starting and ending a server's process.

use std::collections::HashSet;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use tempfile::TempDir;

/// Most servers refuse to run as root, and OpenSSH lets `nobody` sign in nowhere.
pub(crate) fn account() -> Option<User> {
    geteuid().is_root().then(|| User::from_name("daemon").ok().flatten().expect("there is a user daemon"))
}

/// Debian keeps the servers' programs off the `PATH`.
pub(crate) fn program(name: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin"));
    let found = versions
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name))
        .filter(|path| path.exists())
        .max();
    let mut command = Command::new(found.unwrap_or_else(|| name.into()));
    if let Some(user) = account() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir("/").env("HOME", "/").stdin(Stdio::null());
    command
}

pub(crate) fn run(command: &mut Command) -> Result<String, String> {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Not in `/tmp`, which may be in memory, where fsync is free.
pub(crate) fn folder() -> TempDir {
    let folder =
        tempfile::Builder::new().prefix("tidegate-lab").tempdir_in("/var/tmp").expect("/var/tmp is writable");
    give_away(folder.path());
    folder
}

pub(crate) fn give_away(path: &Path) {
    std::os::unix::fs::chown(path, account().map(|user| user.uid.as_raw()), None).expect("root may");
}

pub(crate) struct Daemon(Child, Signal);

impl Daemon {
    /// `None` if it ended before writing `ready`, as when its port was taken meanwhile.
    pub(crate) fn start(mut command: Command, log: &Path, ready: &str) -> Option<Self> {
        let file = File::create(log).expect("the folder is ours");
        let spawned = command.stdout(file.try_clone().expect("it is open")).stderr(file).spawn();
        let mut daemon = Self(
            spawned.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it")),
            Signal::SIGQUIT,
        );
        let deadline = Instant::now() + Duration::from_secs(120);
        while !fs::read_to_string(log).unwrap_or_default().contains(ready) {
            assert!(Instant::now() < deadline, "{command:?} never got ready");
            if daemon.0.try_wait().expect("it is our child").is_some() {
                return None;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Some(daemon)
    }

    pub(crate) fn on_a_free_port(log: &Path, ready: &str, command: impl Fn(u16) -> Command) -> (Self, u16) {
        let free = || {
            TcpListener::bind("127.0.0.1:0")
                .and_then(|listener| listener.local_addr())
                .expect("a port is free")
                .port()
        };
        let started =
            (0..10).map(|_| free()).find_map(|port| Some((Self::start(command(port), log, ready)?, port)));
        started.unwrap_or_else(|| panic!("{}", fs::read_to_string(log).unwrap_or_default()))
    }
}

impl Daemon {
    /// For a server that comes back where it was. It is ended as if it had crashed.
    pub(crate) fn at(port: u16, command: Command, log: &Path, ready: &str) -> Self {
        let failed = || panic!("{}", fs::read_to_string(log).unwrap_or_default());
        let mut daemon = Self::start(command, log, ready).unwrap_or_else(failed).ended_by_force();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            daemon.0.try_wait().expect("it is our child").inspect(|_| drop(failed()));
            std::thread::sleep(Duration::from_millis(5));
        }
        daemon
    }

    /// For a server with no handler for SIGQUIT, which a shell's background jobs inherit as ignored.
    pub(crate) fn ended_by_force(mut self) -> Self {
        self.1 = Signal::SIGKILL;
        self
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    /// Lets it save what it has.
    pub(crate) fn stop(mut self) {
        self.1 = Signal::SIGTERM;
    }
}

/// Below the ports that the system hands out, so that it stays free while its server is down.
pub fn lasting_port() -> u16 {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    let ports = std::iter::repeat_with(|| {
        12_000 + ((std::process::id() * 200 + GIVEN.fetch_add(1, Relaxed)) % 20_000) as u16
    });
    ports.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a port is free")
}

/// How many connections a server has, as the kernel counts them.
pub fn connections_to(port: u16) -> usize {
    let (table, local) =
        (fs::read_to_string("/proc/net/tcp").expect("this is Linux"), format!("0100007F:{port:04X}"));
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    // The table isn't read in one piece, so a row can come twice.
    rows.filter(|row| row[1] == local && row[3] == "01")
        .map(|row| row[2].to_owned())
        .collect::<HashSet<_>>()
        .len()
}

impl Drop for Daemon {
    /// To PostgreSQL this is a crash: it writes no checkpoint, and recovers at its next start.
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|ended| ended.is_none()) {
            let _ = kill(self.pid(), self.1);
            let _ = self.0.wait();
        }
    }
}
