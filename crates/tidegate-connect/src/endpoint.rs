//! Where to connect, with its secrets read.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tidegate_defs::{Protocol, Tls};
use tokio::net::TcpStream;
use url::Url;

use crate::{Fault, Result, blocking, tls};

/// A connection's keys, with its secrets as they are now.
#[derive(Debug, Clone, Default)]
pub struct Endpoint {
    pub url: SecretString,
    /// Wins over one in the URL.
    pub password: Option<SecretString>,
    pub tls: Tls,
    pub private_key: Option<SecretString>,
    pub host_keys: Vec<String>,
    pub known_hosts: Option<PathBuf>,
}

/// A URL's parts, unescaped.
pub(crate) struct Place {
    pub(crate) url: Url,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) is_secure: bool,
}

pub(crate) fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Nobody can listen in on the way there.
pub(crate) fn is_this_machine(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Endpoint {
    pub fn protocol(&self) -> Result<(Protocol, bool)> {
        Protocol::of_url(self.url.expose_secret())
            .ok_or_else(|| Fault::Refused("the URL's scheme is unknown".into()))
    }

    /// `ports` are the usual ones, without TLS and with. Errors never quote the URL.
    pub(crate) fn place(&self, ports: [u16; 2]) -> Result<Place> {
        let invalid =
            |problem: &dyn std::fmt::Display| Fault::Refused(format!("the URL is not valid: {problem}"));
        let url = Url::parse(self.url.expose_secret().trim()).map_err(|error| invalid(&error))?;
        let (protocol, is_secure) = self.protocol()?;
        if protocol != Protocol::Mysql && self.tls.is_on.is_some_and(|is_on| is_on != is_secure) {
            return Err(Fault::Refused("`tls` and the URL's scheme disagree".into()));
        }
        let given = self.password.as_ref().map(|password| password.expose_secret().to_owned());
        Ok(Place {
            host: url.host_str().ok_or_else(|| invalid(&"it has no host"))?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(ports[usize::from(is_secure)]),
            user: Some(unescape(url.username())).filter(|user| !user.is_empty()),
            password: given.or(url.password().map(unescape)),
            is_secure,
            url,
        })
    }

    /// Checks the server's certificate and its name.
    pub(crate) async fn tls_config(&self) -> Result<Arc<rustls::ClientConfig>> {
        let settings = self.tls.clone();
        blocking(move || tls::config(tls::Check::IssuerAndName, &settings).map(Arc::new)).await
    }
}

impl Place {
    pub(crate) async fn dial(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}
