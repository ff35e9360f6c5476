//! A private MariaDB, with TLS on offer.

use std::path::Path;

use tempfile::TempDir;

use crate::daemon::{Daemon, folder, lasting_port, program, run};
use crate::make_certificates;

pub struct Mariadb {
    pub port: u16,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl Mariadb {
    /// The user `app`, with the password `s3cret/word`, owns the database `app`.
    pub fn start() -> Self {
        let mut server = Self { port: lasting_port(), daemon: None, folder: folder() };
        make_certificates(server.folder());
        let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        run(program("mariadb-install-db").args(server.options()).args(options)).expect("it installs");
        server.up();
        server.sql("CREATE DATABASE app CHARACTER SET utf8mb4; GRANT ALL ON app.* TO app@localhost IDENTIFIED BY 's3cret/word'");
        server
    }

    fn options(&self) -> [String; 4] {
        let folder = self.folder().display();
        [
            "--no-defaults".into(),
            format!("--datadir={folder}/data"),
            format!("--tmpdir={folder}"),
            "--innodb-log-file-size=16M".into(),
        ]
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn up(&mut self) {
        let (mut command, folder) = (program("mariadbd"), self.folder().display());
        command
            .args(self.options())
            .args(["--bind-address=127.0.0.1", "--default-time-zone=+05:00"])
            .arg(format!("--port={}", self.port));
        command.args([
            format!("--socket={folder}/socket"),
            format!("--ssl-cert={folder}/server.crt"),
            format!("--ssl-key={folder}/server.key"),
        ]);
        self.daemon =
            Some(Daemon::at(self.port, command, &self.folder().join("log"), "ready for connections"));
    }

    pub fn crash(&mut self) {
        self.daemon = None;
    }

    /// As the superuser.
    pub fn sql(&self, sql: &str) -> String {
        let socket = format!("--socket={}/socket", self.folder().display());
        let arguments =
            ["--no-defaults", "--default-character-set=utf8mb4", &socket, "-uroot", "-BN", "-e", sql];
        run(program("mariadb").args(arguments)).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }
}
