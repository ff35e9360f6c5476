//! The addresses that a node listens on, and their TLS.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use tidegate_server::{Listener, Tls};
use tokio::net::TcpListener;

#[derive(Args)]
pub(super) struct TlsFiles {
    /// A PEM certificate chain, which puts both listeners on TLS; it is read again when it changes
    #[arg(long, env = "TIDEGATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "TIDEGATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsFiles {
    pub(super) fn read(&self) -> Result<Option<Tls>> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        Ok(files.map(|(certificate, key)| Tls::from_files(certificate, key)).transpose()?)
    }
}

pub(super) struct Port {
    pub(super) listener: Listener,
    pub(super) url: String,
    /// For other machines, if it listens for them.
    pub(super) public_url: String,
    pub(super) is_local: bool,
}

impl Port {
    /// `purpose` ends the sentence of an error.
    pub(super) async fn bind(address: &str, tls: Option<Tls>, purpose: &str) -> Result<Self> {
        let tcp = TcpListener::bind(address)
            .await
            .with_context(|| format!("can't listen on {address}{purpose}"))?;
        let mut address = tcp.local_addr()?;
        let is_local = address.ip().is_loopback();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let mut public_url = format!("{scheme}://{address}");
        if address.ip().is_unspecified() {
            public_url = format!("{scheme}://{}:{}", nix::unistd::gethostname()?.display(), address.port());
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let url = format!("{scheme}://{address}");
        Ok(Self { listener: Listener::from(tcp).with_tls(tls), url, public_url, is_local })
    }
}
