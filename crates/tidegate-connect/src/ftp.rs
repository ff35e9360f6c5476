//! FTP, and FTPS by `AUTH TLS`. Always passive and binary.

use std::net::SocketAddr;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use suppaftp::tokio::{AsyncRustlsConnector, AsyncRustlsFtpStream, AsyncRustlsStream, TransferStream};
use suppaftp::types::FileType;
use suppaftp::{FtpError, FtpResult, Mode, Status};
use tidegate_defs::Time;
use tokio::net::TcpStream;

use crate::endpoint::unescape;
use crate::files::{Stream, name_of, patiently};
use crate::{Endpoint, Entry, Fault, Files, Link, Result};

pub(crate) struct Ftp {
    control: AsyncRustlsFtpStream,
    /// What relative paths start from.
    home: String,
}

impl From<FtpError> for Fault {
    fn from(error: FtpError) -> Self {
        match error {
            FtpError::UnexpectedResponse(said) => {
                let text = String::from_utf8_lossy(&said.body).trim().into();
                if said.status == Status::NotAvailable { Self::Broken(text) } else { Self::Refused(text) }
            }
            FtpError::BadResponse => Self::Broken("the server does not speak FTP; SFTP has sftp://".into()),
            other => Self::broken(other),
        }
    }
}

async fn ask<T>(command: impl Future<Output = FtpResult<T>>) -> Result<T> {
    Ok(patiently(command).await??)
}

impl Ftp {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let place = endpoint.place([21; 2])?;
        let stream = place.dial().await?;
        let server = stream.peer_addr()?.ip();
        // The address in a reply is wrong behind NAT, and could point anywhere.
        let mut control =
            AsyncRustlsFtpStream::connect_with_stream(stream).await?.passive_stream_builder(move |told| {
                Box::pin(async move {
                    let data = TcpStream::connect(SocketAddr::new(server, told.port())).await;
                    data.and_then(|data| data.set_nodelay(true).map(|()| data))
                        .map_err(FtpError::ConnectionError)
                })
            });
        if place.is_secure {
            // Servers want data connections to resume this one's session, so its cache is its own.
            let tls = tokio_rustls::TlsConnector::from(endpoint.tls_config().await?);
            control = control.into_secure(AsyncRustlsConnector::from(tls), &place.host).await?;
        }
        if server.is_ipv6() {
            control.set_mode(Mode::ExtendedPassive);
        }
        control
            .login(
                place.user.as_deref().unwrap_or("anonymous"),
                place.password.as_deref().unwrap_or("tidegate@"),
            )
            .await?;
        control.transfer_type(FileType::Binary).await?;
        // As RFC 1738 has it, the URL's path starts from where the user logs in.
        if let Some(folder) = place.url.path().strip_prefix('/').filter(|folder| !folder.is_empty()) {
            control.cwd(unescape(folder)).await?;
        }
        Ok(Self { home: control.pwd().await?, control })
    }
}

#[async_trait]
impl Link for Ftp {
    async fn check(&mut self) -> Result<()> {
        ask(self.control.noop()).await
    }

    async fn close(mut self: Box<Self>) {
        let _ = self.control.quit().await;
    }

    fn files(&mut self) -> Result<&mut dyn Files> {
        Ok(self)
    }
}

#[async_trait]
impl Stream for TransferStream<AsyncRustlsStream> {
    async fn finish(self: Box<Self>, _: bool) -> Result<()> {
        ask(TransferStream::finish(*self)).await
    }
}

#[async_trait]
impl Files for Ftp {
    /// LIST has no one format and only minutes, and MLSD is missing from vsftpd.
    async fn list(
        &mut self,
        folder: &str,
        wanted: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<Vec<Entry>> {
        ask(self.control.cwd(folder)).await?;
        let names = patiently(self.control.nlst(None)).await?;
        ask(self.control.cwd(&self.home)).await.map_err(Fault::broken)?;
        let names = match names {
            // How some servers say that it is empty.
            Err(FtpError::UnexpectedResponse(said)) if [450, 550].contains(&said.status.code()) => Vec::new(),
            names => names?,
        };
        let mut entries = Vec::new();
        for name in names
            .iter()
            .map(|name| name_of(name))
            .filter(|name| wanted(name) && !name.contains(char::is_control))
            .collect::<Vec<_>>()
        {
            // A name that isn't UTF-8 can't be asked for, but must not go unseen.
            let spoilt = || Entry { name: name.clone(), size: 0, modified: Time::ZERO };
            let found = self.look(&format!("{folder}/{name}")).await?;
            entries.extend(found.or_else(|| name.contains(char::REPLACEMENT_CHARACTER).then(spoilt)));
        }
        Ok(entries)
    }

    async fn look(&mut self, path: &str) -> Result<Option<Entry>> {
        let both = async { Ok((self.control.size(path).await?, self.control.mdtm(path).await?)) };
        match patiently(both).await? {
            Err(FtpError::UnexpectedResponse(said)) if said.status == Status::FileUnavailable => Ok(None),
            both => {
                let (size, modified) = both?;
                let modified = TimeZone::UTC.to_timestamp(modified).map_err(Fault::broken)?.into();
                Ok(Some(Entry { name: name_of(path), size: size as u64, modified }))
            }
        }
    }

    async fn open(&mut self, path: &str) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ask(self.control.retr_as_stream(path)).await?))
    }

    async fn create(&mut self, path: &str) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ask(self.control.put_with_stream(path)).await?))
    }

    async fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        ask(self.control.rename(from, to)).await
    }

    async fn remove(&mut self, path: &str) -> Result<()> {
        ask(self.control.rm(path)).await
    }

    async fn make_folder(&mut self, path: &str) -> Result<()> {
        ask(self.control.mkdir(path)).await
    }
}
