//! A private PostgreSQL, its standby, and PgBouncer before it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::daemon::{Daemon, folder, give_away, program, run};

/// For an ordinary role that owns its database.
pub fn url(port: u16) -> String {
    format!("postgres://app@127.0.0.1:{port}/app")
}

fn create_empty(data: &Path) {
    let options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale"];
    run(program("initdb").args(options).arg(data)).expect("initdb works");
}

/// `initdb` takes longer than most tests, so the first to need one leaves its result in `scratch`.
fn copy_of_empty(scratch: &Path, data: &Path) {
    let (lock, empty) =
        (fs::File::create(scratch.join("lock")).expect("the folder is ours"), scratch.join("empty"));
    lock.lock().expect("it can be locked");
    if !empty.exists() {
        give_away(scratch);
        create_empty(&empty);
    }
    drop(lock);
    run(program("cp").arg("-a").args([&empty, data])).expect("there is room for a copy");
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
        match std::env::var_os("TIDEGATE_TEST_SCRATCH") {
            Some(scratch) => copy_of_empty(Path::new(&scratch), &server.data()),
            None => create_empty(&server.data()),
        }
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
        Self { port, _daemon: daemon.ended_by_force(), _folder: folder }
    }
}
