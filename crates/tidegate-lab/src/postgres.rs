//! A private PostgreSQL, its standby, and PgBouncer before it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use tempfile::TempDir;

/// For an ordinary role that owns its database.
pub fn url(port: u16) -> String {
    format!("postgres://app@127.0.0.1:{port}/app")
}

/// PostgreSQL refuses to run as root.
fn account() -> Option<User> {
    geteuid().is_root().then(|| User::from_name("nobody").ok().flatten().expect("there is a user nobody"))
}

/// Debian keeps the servers' programs off the `PATH`.
fn program(name: &str) -> Command {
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

fn run(command: &mut Command) -> Result<String, String> {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Not in `/tmp`, which may be in memory, where fsync is free.
fn folder() -> TempDir {
    let folder =
        tempfile::Builder::new().prefix("tidegate-lab").tempdir_in("/var/tmp").expect("/var/tmp is writable");
    give_away(folder.path());
    folder
}

fn give_away(path: &Path) {
    std::os::unix::fs::chown(path, account().map(|user| user.uid.as_raw()), None).expect("root may");
}

struct Daemon(Child);

impl Daemon {
    /// `None` if it ended before writing `ready`, as when its port was taken meanwhile.
    fn start(mut command: Command, log: &Path, ready: &str) -> Option<Self> {
        let spawned = command.stderr(File::create(log).expect("the folder is ours")).spawn();
        let mut daemon =
            Self(spawned.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it")));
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

    fn on_a_free_port(log: &Path, ready: &str, command: impl Fn(u16) -> Command) -> (Self, u16) {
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

impl Drop for Daemon {
    /// To PostgreSQL this is a crash: it writes no checkpoint, and recovers at its next start.
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|ended| ended.is_none()) {
            let _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGQUIT);
            let _ = self.0.wait();
        }
    }
}

pub struct Postgres {
    /// It changes at each start.
    pub port: u16,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let mut server = Self { port: 0, daemon: None, folder: folder() };
        let options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale"];
        run(program("initdb").args(options).arg(server.data())).expect("initdb works");
        server.up();
        server.administer("CREATE ROLE app LOGIN");
        server.administer("CREATE DATABASE app OWNER app");
        server
    }

    /// A copy that follows the primary behind `port`.
    pub fn standby_of(port: u16) -> Self {
        let mut server = Self { port: 0, daemon: None, folder: folder() };
        let options = [
            "--no-sync",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--host=127.0.0.1",
            "--username=postgres",
        ];
        run(program("pg_basebackup")
            .args(options)
            .arg(format!("--port={port}"))
            .arg("-D")
            .arg(server.data()))
        .expect("a copy");
        server.up();
        server
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn up(&mut self) {
        let (daemon, port) =
            Daemon::on_a_free_port(&self.folder.path().join("log"), "is ready to accept", |port| {
                let mut command = program("postgres");
                command.arg("-D").arg(self.data()).args([
                    "-h",
                    "127.0.0.1",
                    "-k",
                    "",
                    "-p",
                    &port.to_string(),
                ]);
                command
            });
        (self.daemon, self.port) = (Some(daemon), port);
    }

    pub fn crash(&mut self) {
        self.daemon = None;
    }

    /// Copies a file into the data folder, private to the server.
    pub fn install(&self, file: &Path, name: &str) {
        let copy = self.data().join(name);
        fs::copy(file, &copy).expect("the file exists");
        fs::set_permissions(&copy, std::os::unix::fs::PermissionsExt::from_mode(0o600)).expect("it is ours");
        give_away(&copy);
    }

    /// `psql`, for the ordinary role.
    pub fn console(&self) -> Command {
        let mut command = program("psql");
        command.args(["-XAtq", "--set=ON_ERROR_STOP=1", &url(self.port)]);
        command
    }

    pub fn sql(&self, sql: &str) -> Result<String, String> {
        run(self.console().args(["-c", sql]))
    }

    /// Runs `sql` as the superuser.
    pub fn administer(&self, sql: &str) -> String {
        let url = format!("postgres://postgres@127.0.0.1:{}/postgres", self.port);
        run(program("psql").args(["-XAtq", &url, "-c", sql])).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}

/// PgBouncer in transaction mode.
pub struct Bouncer {
    pub port: u16,
    _daemon: Daemon,
    _folder: TempDir,
}

impl Bouncer {
    pub fn start(server: &Postgres) -> Self {
        let folder = folder();
        let (daemon, port) = Daemon::on_a_free_port(&folder.path().join("log"), "process up", |port| {
            let settings = format!(
                "[databases]\napp = host=127.0.0.1 port={} user=app\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
                unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 5\nserver_round_robin = 1\n",
                server.port
            );
            fs::write(folder.path().join("settings.ini"), settings).expect("the folder is ours");
            let mut command = program("pgbouncer");
            command.arg(folder.path().join("settings.ini"));
            command
        });
        Self { port, _daemon: daemon, _folder: folder }
    }
}
