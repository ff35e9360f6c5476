//! Connection URLs, as libpq reads them.

use std::collections::HashMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Check};
use crate::StoreError;
use crate::sql::Result;

/// The driver doesn't read these, or not all of their values.
const OURS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "pgbouncer"];

pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Address {
    /// Errors never quote the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| OURS.contains(name));
        let ours: HashMap<&str, String> = ours
            .into_iter()
            .map(|(name, value)| (name, percent_decode_str(value).decode_utf8_lossy().into()))
            .collect();
        let setting = |name: &str| {
            ours.get(name).cloned().or_else(|| std::env::var(format!("PG{}", name.to_uppercase())).ok())
        };
        let theirs: Vec<String> = theirs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut config: Config = format!("{base}?{}", theirs.join("&")).parse().map_err(StoreError::from)?;

        let roots = setting("sslrootcert");
        let usual = if roots.as_deref() == Some("system") { "verify-full" } else { "prefer" };
        let (mode, check) = match setting("sslmode").as_deref().unwrap_or(usual) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" => (SslMode::Require, if roots.is_some() { Check::Issuer } else { Check::Nothing }),
            "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            other => {
                return Err(StoreError::Setup(format!(
                    "sslmode can't be {other:?}; use disable, prefer, require, verify-ca or verify-full"
                )));
            }
        };
        let tls = tls::connector(
            check,
            roots.filter(|roots| roots != "system"),
            setting("sslcert").zip(setting("sslkey")),
        )?;
        if let Some(password) = setting("password").filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        if config.get_hosts().is_empty() {
            config.host(setting("host").as_deref().unwrap_or("/var/run/postgresql"));
        }
        if config.get_application_name().is_none() {
            config.application_name("tidegate");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        // An old primary can come back as a replica, and a dead one can leave its socket open.
        config
            .ssl_mode(mode)
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .keepalives_idle(Duration::from_secs(10));
        Ok(Self { config, tls })
    }
}
