//! A guarded path to an HTTP upstream.

use std::time::Duration;

use http::HeaderValue;
use url::Url;

use crate::{Layer, Name};

#[derive(Debug, Clone)]
pub struct Route {
    pub name: Name,
    /// Absent for a route that only a tower layer guards.
    pub proxy: Option<Proxy>,
    /// The shared gates.
    pub gates: Vec<Name>,
    /// The route's own gate.
    pub layer: Layer,
    pub fallback: Option<Fallback>,
    pub(crate) table: toml::Table,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proxy {
    /// Whole segments, with no slash at the end. Empty matches every path.
    pub path: String,
    /// In lower case. One that starts with a dot matches the hosts below it.
    pub host: Option<String>,
    pub upstream: Url,
    pub connect_timeout: Duration,
    pub header_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// How long a body of unknown length is read after its client has left.
    pub linger: Duration,
    /// The upstream speaks HTTP/2 without being asked.
    pub http2: bool,
    pub preserve_host: bool,
    pub trust_forwarded: bool,
}

impl Proxy {
    /// What follows the route's own part of `path`, if the route matches. `host` has no port.
    pub fn rest_of<'a>(&self, host: &str, path: &'a str) -> Option<&'a str> {
        let is_for_host = self.host.as_ref().is_none_or(|own| match own.starts_with('.') {
            true => host
                .get(host.len().saturating_sub(own.len())..)
                .is_some_and(|end| end.eq_ignore_ascii_case(own)),
            false => host.eq_ignore_ascii_case(own),
        });
        // Comparing with an empty string's dangling pointer is slow on some processors.
        let rest = if self.path.is_empty() { Some(path) } else { path.strip_prefix(&self.path) };
        rest.filter(|rest| is_for_host && (rest.is_empty() || rest.starts_with('/')))
    }

    /// Of the routes that match, the greatest wins: the most exact host, then the longest path.
    pub fn precedence(&self) -> impl Ord + use<> {
        (self.host.as_ref().map(|host| (!host.starts_with('.'), host.len())), self.path.len())
    }
}

/// The body of a refusal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fallback {
    pub body: String,
    pub content_type: HeaderValue,
}
