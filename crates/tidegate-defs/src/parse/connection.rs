//! `[connection.NAME]` and `[pool]` tables.

use std::time::Duration;

use strum::VariantArray;

use super::field::{Field, Fields};
use super::secret::secret;
use super::{Scope, job, pin};
use crate::{Connection, Locator, Mistake, Name, PoolDefaults, PoolKeys, Protocol, Target, Tls};

const MILLISECOND: Duration = Duration::from_millis(1);

pub(super) fn read<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Connection> {
    let adapter = fields.read("adapter", job::name);
    let url = fields.require("url", "\"postgres://app@db.example.com/orders\"");
    let url = url.and_then(|field| locator(field, adapter.is_some(), scope));
    let scheme = match &url {
        Some(Locator::Plain(url)) if adapter.is_none() => Protocol::of_url(url),
        _ => None,
    };
    let mut for_sftp = |key| {
        let field = fields.get(key)?;
        match scheme {
            Some((Protocol::Sftp, _)) | None => Some(field),
            _ => field.fail(format!("`{key}` is for SFTP"), "remove it, or start the URL with sftp://"),
        }
    };
    let [private_key, host_keys, known_hosts] = ["private_key", "host_key", "known_hosts"].map(&mut for_sftp);
    let mut connection = Connection {
        name: owner.key.into(),
        url: url.clone().unwrap_or(Locator::Plain(String::new())),
        adapter,
        password: fields.read("password", |field| secret(field, scope)),
        tls: fields.read("tls", |field| tls(field, scheme, scope)).unwrap_or_default(),
        private_key: private_key.and_then(|field| secret(field, scope)),
        host_keys: host_keys.map(Field::items).into_iter().flatten().filter_map(host_key).collect(),
        known_hosts: known_hosts.and_then(Field::filled).map(|path| scope.sources.folder.join(path)),
        pool: pool_keys(&mut fields),
        table: owner.to_table(),
    };
    if owner.has("user") {
        fields.read("user", |field| {
            field.fail::<()>("the user goes in the URL", "write it like \"sftp://USER@HOST\"")
        });
    }
    fields.finish();
    pin::pin_connection(&mut connection.table, &scope.sources.folder);
    url.map(|_| connection)
}

fn locator(field: Field, has_adapter: bool, scope: &Scope) -> Option<Locator> {
    if field.is_table() {
        return secret(field, scope).map(Locator::Secret);
    }
    let url = field.filled()?.trim();
    let protocol = Protocol::of_url(url).map(|(protocol, _)| protocol);
    let parsed = url::Url::parse(url);
    match (protocol, &parsed) {
        _ if has_adapter => {}
        (None, _) => {
            return field.fail(
                "the URL's scheme is unknown",
                format!("start it with {}, and ://", Protocol::SCHEMES),
            );
        }
        // libpq's URLs may have several hosts, or none.
        (Some(Protocol::Postgres), _) => {}
        (_, Ok(url)) if url.has_host() => {}
        (_, Ok(_)) => {
            return field.fail("the URL has no host", "write it like \"amqp://app@mq.example.com/\"");
        }
        (_, Err(error)) => {
            return field.fail(format!("the URL is not valid: {error}"), "give a password as `password`");
        }
    }
    // By hand, since libpq takes passwords that no URL may have.
    let user = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    if user.is_some_and(|(user, _)| user.contains(':')) || url.contains("password=") {
        field.warn(
            "a password in the URL is stored with the definitions",
            "give it as password = { env = \"NAME\" }",
        );
    }
    Some(Locator::Plain(url.into()))
}

fn tls(field: Field, scheme: Option<(Protocol, bool)>, scope: &Scope) -> Option<Tls> {
    let is_on = field.is_table() || field.boolean()?;
    match scheme {
        Some((Protocol::Postgres | Protocol::Mysql, _)) | None => {}
        Some((Protocol::Sftp, _)) => {
            return field.fail("SFTP has no TLS", "give the server's `host_key`, or use ftps://");
        }
        Some((protocol, asked)) if asked != is_on => {
            return field.fail(
                "`tls` and the URL's scheme disagree",
                format!("{protocol}s:// has TLS, and {protocol}:// has none"),
            );
        }
        _ => {}
    }
    let mut tls = Tls { is_on: Some(is_on), ..Tls::default() };
    if field.is_table() {
        let mut fields = field.table()?;
        let [ca, cert, key] = ["ca", "cert", "key"]
            .map(|key| fields.read(key, Field::filled).map(|path| scope.sources.folder.join(path)));
        fields.finish();
        if cert.is_some() != key.is_some() {
            return field.fail("`cert` and `key` go together", "give the paths of both");
        }
        (tls.ca, tls.identity) = (ca, cert.zip(key));
    }
    Some(tls)
}

/// Takes the key out of a line of `ssh-keyscan`, of a `.pub` file or of `ssh-keygen -l`.
fn host_key(field: Field) -> Option<String> {
    let key = field
        .string()?
        .split_whitespace()
        .find(|word| word.starts_with("AAAA") || word.starts_with("SHA256:"));
    key.map(Into::into).or_else(|| {
        field.fail("this is not a host key", "write it like \"ssh-ed25519 AAAA..\" or \"SHA256:..\"")
    })
}

fn pool_keys(fields: &mut Fields) -> PoolKeys {
    let mut count = |key| fields.read(key, |field| Some(super::limits::count(field)?.unwrap_or(u32::MAX)));
    let [max, soft_max, min] = ["max", "soft_max", "min"].map(&mut count);
    if let Some(field) = fields.get("min").filter(|_| max.is_some() && min > max) {
        field.fail::<()>("`min` is above `max`", "lower it");
    }
    let mut time = |key, least| fields.read(key, |field| field.duration_or_never(least));
    PoolKeys {
        max,
        soft_max,
        min,
        idle_timeout: time("idle_timeout", MILLISECOND),
        max_age: time("max_age", MILLISECOND),
        check_after: time("check_after", Duration::ZERO),
        wait_timeout: time("wait_timeout", MILLISECOND),
    }
}

pub(super) fn defaults(field: Field) -> Option<PoolDefaults> {
    let mut fields = field.table()?;
    let all = pool_keys(&mut fields);
    let of_adapter = |protocol: &Protocol| {
        let mut own = fields.get(protocol.into())?.table()?;
        let keys = pool_keys(&mut own);
        own.finish();
        Some((protocol.into(), keys))
    };
    let by_adapter = Protocol::VARIANTS.iter().filter_map(of_adapter).collect();
    fields.finish();
    Some(PoolDefaults { all, by_adapter })
}

/// The connection that `field` names, which `what` needs to speak one of `protocols`.
pub(super) fn named(field: Field, what: &str, protocols: &[Protocol], scope: &Scope) -> Option<Name> {
    let name = scope.defined(field, Target::connection)?;
    let connection = scope.definitions.connections.get(&name);
    let spoken = connection.and_then(|each| match &each.adapter {
        Some(adapter) => Some(adapter.as_str()),
        None => each.protocol().filter(|protocol| !protocols.contains(protocol)).map(Into::into),
    });
    // What is stored fails on the node instead, where a later `apply` has changed the connection.
    match spoken.filter(|_| scope.now.is_some()) {
        Some(spoken) => {
            let needed: Vec<&str> = protocols.iter().map(Into::into).collect();
            field.fail(
                format!("connection {name} is {spoken}"),
                format!("`{what}` needs {}", needed.join(" or ")),
            )
        }
        None => Some(name),
    }
}

/// Subscribers keep their connections, and could leave none for anything else.
pub(super) fn check_room(owner: Field, scope: &Scope) {
    let definitions = scope.definitions;
    let Some(connection) = definitions.connections.get(owner.key) else { return };
    let max =
        definitions.settings.pools.keys_of(connection, connection.protocol()).max.unwrap_or(10) as usize;
    let is_its = |name: &Option<Name>| name.as_ref() == Some(&connection.name);
    let kept =
        definitions.sources.values().filter(|each| each.is_subscriber() && is_its(&each.connection)).count();
    let has_jobs = || definitions.jobs.values().any(|job| is_its(&job.terms.connection));
    if max > 0 && (kept > max || kept == max && has_jobs()) {
        let cause =
            format!("its sources keep {kept} of its {max} connections, so something would never have one");
        owner
            .report_key(Mistake::new(cause, format!("set max = {} or more", kept + usize::from(has_jobs()))));
    }
}
