//! A private vsftpd or OpenSSH, serving one folder.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use tempfile::TempDir;

use crate::daemon::{Daemon, account, folder, give_away, lasting_port, program, run};
use crate::make_certificates;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileProtocol {
    Ftp,
    Ftps,
    Sftp,
}

pub struct FileServer {
    pub port: u16,
    protocol: FileProtocol,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl FileServer {
    pub fn start(protocol: FileProtocol) -> Self {
        let mut server = Self { port: lasting_port(), protocol, daemon: None, folder: folder() };
        server.make_folder("");
        let (port, path) = (server.port, server.folder().display());
        let settings = if protocol == FileProtocol::Sftp {
            for (name, kind) in [("host", "ed25519"), ("host-ecdsa", "ecdsa"), ("user", "ed25519")] {
                run(program("ssh-keygen")
                    .args(["-qN", "", "-t", kind, "-f"])
                    .arg(server.folder().join(name)))
                .expect("a key");
            }
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {path}/host\nHostKey {path}/host-ecdsa\nAuthorizedKeysFile {path}/user.pub\n\
                StrictModes no\nUsePAM no\nPidFile none\nMaxStartups 100\nSubsystem sftp internal-sftp\n"
            )
        } else {
            make_certificates(server.folder());
            let tls = if protocol == FileProtocol::Ftps { "YES" } else { "NO" };
            format!(
                "listen=YES\nlisten_address=127.0.0.1\nlisten_port={port}\nrun_as_launching_user=YES\nseccomp_sandbox=NO\n\
                anonymous_enable=YES\nanon_root={path}/files\nwrite_enable=YES\nanon_upload_enable=YES\nanon_umask=022\n\
                anon_mkdir_write_enable=YES\nanon_other_write_enable=YES\nssl_enable={tls}\nallow_anon_ssl=YES\n\
                force_anon_data_ssl={tls}\nforce_anon_logins_ssl={tls}\nrsa_cert_file={path}/server.crt\n\
                rsa_private_key_file={path}/server.key\n"
            )
        };
        fs::write(server.folder().join("settings"), settings).expect("the folder is ours");
        give_away(&server.folder().join("settings"));
        server.up();
        server
    }

    /// It has the keys and certificates.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Of something in the folder that is served.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join("files").join(name)
    }

    pub fn make_folder(&self, name: &str) {
        fs::create_dir(self.path(name)).expect("the folder is ours");
        give_away(&self.path(name));
    }

    pub fn user() -> String {
        account().or_else(|| User::from_uid(geteuid()).ok()?).expect("the user has a name").name
    }

    /// The keys of a connection to it.
    pub fn definition(&self) -> String {
        let (port, path) = (self.port, self.folder().display());
        match self.protocol {
            FileProtocol::Ftp => format!("url = 'ftp://localhost:{port}/'\n"),
            FileProtocol::Ftps => {
                format!("url = 'ftps://localhost:{port}/'\ntls = {{ ca = '{path}/ca.crt' }}\n")
            }
            FileProtocol::Sftp => format!(
                "url = 'sftp://{}@localhost:{port}{path}/files'\nprivate_key = {{ file = '{path}/user' }}\nhost_key = '{}'\n",
                Self::user(),
                fs::read_to_string(self.folder().join("host-ecdsa.pub")).expect("it was made").trim()
            ),
        }
    }

    pub fn up(&mut self) {
        let is_ssh = self.protocol == FileProtocol::Sftp;
        let mut command = program(if is_ssh { "sshd" } else { "vsftpd" });
        command.args(["-D", "-e", "-f"].into_iter().filter(|_| is_ssh)).arg(self.folder().join("settings"));
        self.daemon = Some(Daemon::at(self.port, command, &self.folder().join("log"), ""));
    }

    /// Ends its sessions too, which are processes of their own.
    pub fn crash(&mut self) {
        let mut family: Vec<Pid> = self.daemon.iter().map(Daemon::pid).collect();
        while let Some(parent) = family.pop() {
            let _ = kill(parent, Signal::SIGSTOP);
            let children =
                fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap_or_default();
            family.extend(
                children.split_whitespace().filter_map(|child| child.parse().ok()).map(Pid::from_raw),
            );
            let _ = kill(parent, Signal::SIGKILL);
        }
        self.daemon = None;
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        self.crash();
    }
}
