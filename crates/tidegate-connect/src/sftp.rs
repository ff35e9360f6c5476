//! SFTP. No host is trusted on first use.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use russh::client::{self, Handle};
use russh::keys::known_hosts::known_host_keys_path;
use russh::keys::{
    HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate, decode_secret_key,
    parse_public_key_base64,
};
use russh_sftp::client::error::Error;
use russh_sftp::client::fs::{File, Metadata};
use russh_sftp::client::{Config, SftpSession};
use russh_sftp::protocol::StatusCode;
use secrecy::ExposeSecret;
use tidegate_defs::Time;
use tokio::io::AsyncWriteExt;

use crate::endpoint::{Place, unescape};
use crate::files::{LONGEST_SILENCE, Stream, name_of, read_whole};
use crate::{Endpoint, Entry, Fault, Files, Link, Result, blocking};

pub(crate) struct Sftp {
    ssh: Handle<Trust>,
    session: SftpSession,
    /// What relative paths start from, with its `/`.
    home: String,
}

impl From<russh::Error> for Fault {
    fn from(error: russh::Error) -> Self {
        Self::broken(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if let Error::Status(said) = error { Self::Refused(said.error_message) } else { Self::broken(error) }
    }
}

struct Trust {
    keys: Vec<PublicKey>,
    fingerprints: Vec<String>,
}

impl Trust {
    fn read(endpoint: &Endpoint, host: &str, port: u16) -> Result<Self> {
        let unreadable = |error| Fault::Refused(format!("a host key can't be read: {error}"));
        let (fingerprints, keys): (Vec<_>, Vec<_>) =
            endpoint.host_keys.iter().cloned().partition(|key| key.starts_with("SHA256:"));
        let mut keys: Vec<_> = keys
            .iter()
            .map(|key| parse_public_key_base64(key))
            .collect::<Result<_, _>>()
            .map_err(unreadable)?;
        let usual = std::env::home_dir()
            .filter(|_| endpoint.host_keys.is_empty())
            .map(|home| home.join(".ssh/known_hosts"));
        if let Some(file) = endpoint.known_hosts.clone().or(usual) {
            keys.extend(
                known_host_keys_path(host, port, file).map_err(unreadable)?.into_iter().map(|(_, key)| key),
            );
        }
        Ok(Self { keys, fingerprints })
    }

    /// A server has several keys, and shows the kind that is asked for first.
    fn config(&self) -> client::Config {
        let mut config = client::Config::default();
        (config.nodelay, config.keepalive_interval) = (true, Some(Duration::from_secs(15)));
        let is_known = |kind: &russh::keys::Algorithm| {
            self.keys
                .iter()
                .any(|key| key.algorithm() == *kind || key.algorithm().is_rsa() && kind.clone().is_rsa())
        };
        config.preferred.key.to_mut().sort_by_key(|kind| !is_known(kind));
        config
    }
}

impl client::Handler for Trust {
    type Error = Fault;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool> {
        let key = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data(),
            PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key(),
        };
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        if self.fingerprints.contains(&fingerprint) || self.keys.iter().any(|known| known.key_data() == key) {
            return Ok(true);
        }
        let state = if self.keys.is_empty() && self.fingerprints.is_empty() {
            "is not known"
        } else {
            "is not the one expected"
        };
        Err(Fault::Refused(format!(
            "the server's host key {state}; if its owner confirms it, set host_key = \"{fingerprint}\""
        )))
    }
}

async fn sign_in(ssh: &mut Handle<Trust>, endpoint: Endpoint, place: &Place) -> Result<()> {
    let user = place.user.as_deref().ok_or_else(|| Fault::Refused("the URL has no user".into()))?;
    let mut is_in = false;
    if let Some(text) = endpoint.private_key {
        let passphrase = place.password.clone();
        let key = blocking(move || {
            let text = text.expose_secret().replace("\r\n", "\n");
            let key =
                decode_secret_key(&text, None).or_else(|_| decode_secret_key(&text, passphrase.as_deref()));
            key.map_err(|error| Fault::Refused(format!("the private key can't be read: {error}")))
        });
        let key = Arc::new(key.await?);
        let hash =
            if key.algorithm().is_rsa() { ssh.best_supported_rsa_hash().await?.flatten() } else { None };
        is_in = ssh.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key, hash)).await?.success();
    } else if let Some(password) = &place.password {
        is_in = ssh.authenticate_password(user, password).await?.success();
    }
    is_in.then_some(()).ok_or_else(|| {
        Fault::Refused(format!("the server did not let {user} in; check `private_key` or `password`"))
    })
}

impl Sftp {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let place = endpoint.place([22; 2])?;
        let (known, host, port) = (endpoint.clone(), place.host.clone(), place.port);
        let trust = blocking(move || Trust::read(&known, &host, port)).await?;
        let mut ssh = client::connect_stream(Arc::new(trust.config()), place.dial().await?, trust).await?;
        sign_in(&mut ssh, endpoint, &place).await?;
        let channel = ssh.channel_open_session().await?;
        channel.request_subsystem(true, "sftp").await?;
        let config = Config {
            request_timeout_secs: LONGEST_SILENCE.as_secs(),
            max_concurrent_writes: 64,
            ..Config::default()
        };
        let session = SftpSession::new_with_config(channel.into_stream(), config).await?;
        // As with curl, the URL's path is absolute unless it starts with `/~/`.
        let path = unescape(place.url.path());
        let folder = path.strip_prefix("/~/").unwrap_or(if path == "/~" { "" } else { &path });
        let home =
            if folder.is_empty() { String::new() } else { format!("{}/", folder.trim_end_matches('/')) };
        Ok(Self { ssh, session, home })
    }

    fn whole(&self, path: &str) -> String {
        if path.starts_with('/') { path.into() } else { format!("{}{path}", self.home) }
    }
}

fn entry(name: String, found: &Metadata) -> Option<Entry> {
    let modified = Time(i64::from(found.mtime.unwrap_or(0)) * 1_000_000);
    found.file_type().is_file().then(|| Entry { name, size: found.len(), modified })
}

#[async_trait]
impl Link for Sftp {
    async fn check(&mut self) -> Result<()> {
        Ok(self.session.canonicalize(".").await.map(drop)?)
    }

    async fn close(self: Box<Self>) {
        drop(self.session);
        if self.ssh.disconnect(russh::Disconnect::ByApplication, "", "").await.is_ok() {
            let _ = self.ssh.await;
        }
    }

    fn files(&mut self) -> Result<&mut dyn Files> {
        Ok(self)
    }
}

#[async_trait]
impl Stream for File {
    async fn finish(mut self: Box<Self>, was_written: bool) -> Result<()> {
        if was_written {
            // It also syncs, on a server that can.
            self.flush().await?;
        }
        Ok(self.close().await?)
    }
}

#[async_trait]
impl Files for Sftp {
    async fn list(
        &mut self,
        folder: &str,
        wanted: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<Vec<Entry>> {
        let all = self
            .session
            .read_dir(self.whole(folder))
            .await?
            .filter_map(|each| entry(each.file_name(), &each.metadata()));
        // A server's word for a name must not lead anywhere else.
        Ok(all.filter(|each| wanted(&each.name) && !each.name.contains('/')).collect())
    }

    async fn look(&mut self, path: &str) -> Result<Option<Entry>> {
        match self.session.metadata(self.whole(path)).await {
            Err(Error::Status(said)) if said.status_code == StatusCode::NoSuchFile => Ok(None),
            found => Ok(entry(name_of(path), &found?)),
        }
    }

    async fn open(&mut self, path: &str) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.session.open(self.whole(path)).await?))
    }

    async fn read(&mut self, path: &str, size: u64) -> Result<Vec<u8>> {
        match read_whole(self.open(path).await?, size).await {
            // The client gives the server's refusal as it does a lost connection.
            Err(Fault::Broken(cause)) if self.look(path).await.is_ok() => Err(Fault::Refused(cause)),
            read => read,
        }
    }

    async fn create(&mut self, path: &str) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.session.create(self.whole(path)).await?))
    }

    /// Version 3 of the protocol refuses to replace a file.
    async fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        match self.session.rename(self.whole(from), self.whole(to)).await {
            Err(Error::Status(said))
                if said.status_code == StatusCode::Failure && self.look(to).await?.is_some() =>
            {
                self.remove(to).await?;
                Ok(self.session.rename(self.whole(from), self.whole(to)).await?)
            }
            renamed => Ok(renamed?),
        }
    }

    async fn remove(&mut self, path: &str) -> Result<()> {
        Ok(self.session.remove_file(self.whole(path)).await?)
    }

    async fn make_folder(&mut self, path: &str) -> Result<()> {
        Ok(self.session.create_dir(self.whole(path)).await?)
    }
}
