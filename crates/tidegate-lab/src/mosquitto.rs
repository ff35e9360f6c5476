//! A private Mosquitto, with and without TLS.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::daemon::{Daemon, folder, lasting_port, program};
use crate::make_certificates;

pub struct Mosquitto {
    pub port: u16,
    pub tls_port: u16,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl Mosquitto {
    pub fn start() -> Self {
        let mut server =
            Self { port: lasting_port(), tls_port: lasting_port(), daemon: None, folder: folder() };
        make_certificates(server.folder());
        let (Self { port, tls_port, .. }, folder) = (&server, server.folder().display());
        let settings = format!(
            "allow_anonymous true\npersistence true\npersistence_location {folder}/\nmax_queued_messages 0\nset_tcp_nodelay true\n\
            listener {port} 127.0.0.1\nlistener {tls_port} 127.0.0.1\ncertfile {folder}/server.crt\nkeyfile {folder}/server.key\n"
        );
        std::fs::write(server.folder().join("settings"), settings).expect("the folder is ours");
        server.up();
        server
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn up(&mut self) {
        let mut command = program("mosquitto");
        command.arg("-c").arg(self.folder().join("settings"));
        self.daemon = Some(Daemon::at(self.port, command, &self.folder().join("log"), "running"));
    }

    /// It only saves its sessions when it is stopped in good order.
    pub fn stop(&mut self) {
        self.daemon.take().into_iter().for_each(Daemon::stop);
    }

    /// `mosquitto_pub` or `mosquitto_sub`, at QoS 1.
    pub fn client(&self, name: &str) -> Command {
        let mut command = program(name);
        command.args(["-h", "127.0.0.1", "-q", "1", "-p", &self.port.to_string()]);
        command
    }

    /// Each line is a message.
    pub fn publish(&self, topic: &str, lines: &str) {
        let mut client = self
            .client("mosquitto_pub")
            .args(["-l", "-t", topic])
            .stdin(Stdio::piped())
            .spawn()
            .expect("it is installed");
        client.stdin.take().expect("it is piped").write_all(lines.as_bytes()).expect("it reads them");
        assert!(client.wait().expect("it is our child").success());
    }
}
