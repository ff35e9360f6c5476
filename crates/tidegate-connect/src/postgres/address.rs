//! Connection URLs, as libpq reads them.

use std::collections::HashMap;
use std::time::Duration;

use tidegate_defs::Tls;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::endpoint::{is_this_machine, unescape};
use crate::tls::{self, Check};
use crate::{Fault, Result, with_causes};

/// The driver doesn't read these, or not all of their values.
const OURS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "pgbouncer"];

pub struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// `otherwise` gives what the URL leaves out, by libpq's name for it. If neither gives
    /// `sslmode`, a server on another machine must have a certificate for its name. Errors never
    /// quote the URL, which may hold a password.
    pub fn parse(url: &str, otherwise: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let base = format!("postgres://{}", base.split_once("://").map_or(base, |(_, rest)| rest));
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| OURS.contains(name));
        let ours: HashMap<&str, String> =
            ours.into_iter().map(|(name, value)| (name, unescape(value))).collect();
        let setting = |name: &str| ours.get(name).cloned().or_else(|| otherwise(name));
        let theirs: Vec<String> = theirs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let config = format!("{base}?{}", theirs.join("&")).parse();
        let mut config: Config = config.map_err(|error| match with_causes(&error) {
            // What seems to be its name may be the rest of a password.
            cause if cause.contains("unknown option") && query.contains("password=") => {
                Fault::Refused("the URL has an unknown option; in a password, write & as %26".into())
            }
            cause => Fault::Refused(cause),
        })?;
        if config.get_hosts().is_empty() {
            config.host(setting("host").as_deref().unwrap_or("/var/run/postgresql"));
        }

        let roots = setting("sslrootcert");
        let is_near = |host: &Host| !matches!(host, Host::Tcp(name) if !is_this_machine(name));
        let is_local = config.get_hosts().iter().all(is_near)
            && config.get_hostaddrs().iter().all(|each| each.is_loopback());
        let usual = if is_local && roots.is_none() { "prefer" } else { "verify-full" };
        let (mode, check) = match setting("sslmode").as_deref().unwrap_or(usual) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" => (SslMode::Require, if roots.is_some() { Check::Issuer } else { Check::Nothing }),
            "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            other => {
                return Err(Fault::Refused(format!(
                    "sslmode can't be {other:?}; use disable, prefer, require, verify-ca or verify-full"
                )));
            }
        };
        let files = Tls {
            ca: roots.filter(|roots| roots != "system").map(Into::into),
            identity: setting("sslcert").map(Into::into).zip(setting("sslkey").map(Into::into)),
            ..Tls::default()
        };
        let tls = MakeRustlsConnect::new(tls::config(check, &files)?);
        if let Some(password) = setting("password").filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("tidegate");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        // A dead server can leave its socket open.
        config.ssl_mode(mode).keepalives_idle(Duration::from_secs(10));
        config.keepalives_interval(Duration::from_secs(5)).tcp_user_timeout(Duration::from_secs(60));
        Ok(Self { config, tls })
    }
}

/// The driver's own text is only "db error". The server's detail is left out, since it quotes rows.
pub fn cause(error: &tokio_postgres::Error) -> String {
    let text = error.as_db_error().map_or_else(|| with_causes(error), |said| said.message().into());
    if text.contains("does not support TLS") {
        format!("{text}; on a network that you trust, add ?sslmode=disable")
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls() {
        let mode = |url| Address::parse(url, |_| None).unwrap().config.get_ssl_mode();
        for near in
            ["postgres://localhost/a", "POSTGRES://127.0.0.2/a", "postgres://[::1]/a", "postgres:///a"]
        {
            assert_eq!(mode(near), SslMode::Prefer, "{near}");
        }
        for far in
            ["postgres://db/a", "postgres://localhost,db/a", "postgres://localhost/a?hostaddr=192.0.2.1"]
        {
            assert_eq!(mode(far), SslMode::Require, "{far}");
        }
        assert_eq!(mode("postgres://db/a?sslmode=disable"), SslMode::Disable);
    }
}
