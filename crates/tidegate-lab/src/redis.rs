//! A private Redis that syncs each write before it answers.

use tempfile::TempDir;

use crate::daemon::{Daemon, folder, lasting_port, program};

pub struct Redis {
    pub port: u16,
    _daemon: Daemon,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let (port, folder) = (lasting_port(), folder());
        let mut command = program("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--dir"]).arg(folder.path());
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        // Snapshots and rewrites fork a process, which would take a core and could outlive the server.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
        let daemon = Daemon::at(port, command, &folder.path().join("log"), "Ready to accept connections");
        Self { port, _daemon: daemon, _folder: folder }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}
