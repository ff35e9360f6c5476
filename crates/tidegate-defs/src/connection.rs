//! A server that jobs and sources reach through a pool.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Name, Secret};

#[derive(Debug, Clone)]
pub struct Connection {
    pub name: Name,
    pub url: Locator,
    /// One that a program has registered. Without it, the URL's scheme decides.
    pub adapter: Option<Name>,
    pub password: Option<Secret>,
    pub tls: Tls,
    pub private_key: Option<Secret>,
    /// Public keys or their fingerprints. With none, `known_hosts` is read.
    pub host_keys: Vec<String>,
    pub known_hosts: Option<PathBuf>,
    pub pool: PoolKeys,
    pub(crate) table: toml::Table,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Locator {
    Plain(String),
    Secret(Secret),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// For databases, whose schemes don't say. By default it is on, except to this machine.
    pub is_on: Option<bool>,
    /// Trusted in place of the system's authorities.
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Postgres,
    Mysql,
    Http,
    Amqp,
    Mqtt,
    Ftp,
    Sftp,
}

impl Protocol {
    pub(crate) const SCHEMES: &str =
        "postgres, mysql, http, https, amqp, amqps, mqtt, mqtts, ftp, ftps or sftp";

    /// With whether the scheme asks for TLS.
    pub fn of_url(url: &str) -> Option<(Self, bool)> {
        let scheme = url.trim().split_once("://")?.0.to_ascii_lowercase();
        let protocol = match scheme.as_str() {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::Mysql,
            "http" | "https" => Self::Http,
            "amqp" | "amqps" => Self::Amqp,
            "mqtt" | "mqtts" => Self::Mqtt,
            "ftp" | "ftps" => Self::Ftp,
            "sftp" => Self::Sftp,
            _ => return None,
        };
        Some((protocol, protocol != Self::Postgres && scheme.ends_with('s')))
    }
}

impl Connection {
    /// Unknown for a URL that is a secret, until a node has read it.
    pub fn protocol(&self) -> Option<Protocol> {
        match &self.url {
            Locator::Plain(url) if self.adapter.is_none() => Some(Protocol::of_url(url)?.0),
            _ => None,
        }
    }

    /// The URL with no user, password or options.
    pub fn address(&self) -> String {
        let url = match &self.url {
            Locator::Plain(url) => url,
            Locator::Secret(secret) => return format!("in {}", secret.place),
        };
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (before, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        // An `@` after a `?` may be in either kind of password.
        let place = if before.contains('?') { "..." } else { place.split('?').next().unwrap_or_default() };
        format!("{scheme}://{place}")
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let url = if let Locator::Secret(secret) = &self.url { Some(secret) } else { None };
        url.into_iter().chain(&self.password).chain(&self.private_key)
    }

    /// Whether only their pool keys differ.
    pub fn reaches_the_same(&self, other: &Self) -> bool {
        let rest = |each: &Self| {
            let mut table = each.table.clone();
            table.retain(|key, _| !PoolKeys::NAMES.contains(&key));
            table
        };
        rest(self) == rest(other)
    }
}

/// What one table sets. An inner `None` is never.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PoolKeys {
    pub max: Option<u32>,
    pub soft_max: Option<u32>,
    pub min: Option<u32>,
    pub idle_timeout: Option<Option<Duration>>,
    pub max_age: Option<Option<Duration>>,
    pub check_after: Option<Option<Duration>>,
    pub wait_timeout: Option<Option<Duration>>,
}

impl PoolKeys {
    const NAMES: [&str; 7] =
        ["max", "soft_max", "min", "idle_timeout", "max_age", "check_after", "wait_timeout"];

    fn over(self, under: Self) -> Self {
        Self {
            max: self.max.or(under.max),
            soft_max: self.soft_max.or(under.soft_max),
            min: self.min.or(under.min),
            idle_timeout: self.idle_timeout.or(under.idle_timeout),
            max_age: self.max_age.or(under.max_age),
            check_after: self.check_after.or(under.check_after),
            wait_timeout: self.wait_timeout.or(under.wait_timeout),
        }
    }
}

/// `[pool]`, and the tables in it.
#[derive(Debug, Clone, Default)]
pub struct PoolDefaults {
    pub(crate) all: PoolKeys,
    pub(crate) by_adapter: BTreeMap<&'static str, PoolKeys>,
}

impl PoolDefaults {
    pub fn keys_of(&self, connection: &Connection, protocol: Option<Protocol>) -> PoolKeys {
        let adapter = protocol.and_then(|protocol| self.by_adapter.get(<&str>::from(protocol)));
        connection.pool.over(adapter.copied().unwrap_or_default()).over(self.all)
    }
}
