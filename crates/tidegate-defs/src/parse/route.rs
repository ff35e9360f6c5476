//! A `[route.NAME]` table.

use std::time::Duration;

use http::HeaderValue;
use http::uri::PathAndQuery;
use url::{Host, Url};

use super::field::{Field, Fields};
use super::limits::{self, Place};
use super::{Scope, job, request};
use crate::{Address, Fallback, Mistake, Proxy, Route};

const MILLISECOND: Duration = Duration::from_millis(1);

pub(super) fn read<'a>(owner: Field<'a>, mut fields: Fields<'a>, scope: &Scope) -> Option<Route> {
    let is_layer = fields.read("layer", Field::boolean).unwrap_or(false);
    let proxy = if is_layer { None } else { Some(proxy(&mut fields)) };
    let (gates, layer) = (job::gates(&mut fields, scope), limits::read(&mut fields, Place::Route, scope));
    let fallback = fields.read("fallback", fallback);
    fields.finish();
    let proxy = proxy.map_or(Some(None), |proxy| proxy.map(Some))?;
    Some(Route { name: owner.key.into(), proxy, gates, layer, fallback, table: owner.to_table() })
}

/// Two routes for the same requests would leave one unused, and its limits with it.
pub(super) fn check_distinct(owner: Field, scope: &Scope) {
    let place = |route: &Route| route.proxy.as_ref().map(|proxy| (proxy.host.clone(), proxy.path.clone()));
    let routes = &scope.definitions.routes;
    let Some(own) = routes.get(owner.key).and_then(|route| place(route)) else { return };
    let is_same = |proxy: &Proxy| proxy.path == own.1 && proxy.host == own.0;
    if let Some(other) =
        routes.values().find(|each| each.name != owner.key && each.proxy.as_ref().is_some_and(is_same))
    {
        let cause = format!("route {} has the same `path` and `host`", other.name);
        owner.report_key(Mistake::new(cause, "change one of them, or remove one of the routes"));
    }
}

fn proxy(fields: &mut Fields) -> Option<Proxy> {
    let host = fields.read("host", host);
    let path = if host.is_some() { fields.get("path") } else { fields.require("path", "\"/erp/\"") };
    let upstream = fields.require("upstream", "\"https://erp.example.com/\"").and_then(upstream);
    let mut timeout = |key, seconds| {
        fields
            .read(key, |field| field.duration_or_never(MILLISECOND))
            .unwrap_or(Some(Duration::from_secs(seconds)))
    };
    let (header_timeout, idle_timeout) = (timeout("header_timeout", 60), timeout("idle_timeout", 60));
    let connect_timeout = fields.read("connect_timeout", |field| field.duration_from(MILLISECOND));
    let linger = fields.read("linger", Field::duration).unwrap_or(Duration::from_secs(10));
    let [http2, preserve_host, trust_forwarded] = ["http2", "preserve_host", "trust_forwarded"]
        .map(|key| fields.read(key, Field::boolean).unwrap_or(false));
    Some(Proxy {
        path: path.map_or(Some(String::new()), self::path)?,
        host,
        upstream: upstream?,
        connect_timeout: connect_timeout.unwrap_or(Duration::from_secs(5)),
        header_timeout,
        idle_timeout,
        linger,
        http2,
        preserve_host,
        trust_forwarded,
    })
}

fn path(field: Field) -> Option<String> {
    let text = field.string()?.trim();
    let prefix = text.strip_suffix("/*").unwrap_or(text).trim_end_matches('/');
    let is_plain = prefix.split('/').skip(1).all(|segment| !matches!(segment, "" | "." | ".."))
        && !prefix.contains(['?', '#', '*', '{', '}'])
        && prefix.is_ascii();
    if text.starts_with('/') && is_plain && text.parse::<PathAndQuery>().is_ok() {
        return Some(prefix.into());
    }
    let fix = "write the start of a path, like \"/erp/\", with no query or pattern; percent-encode other characters";
    field.fail(format!("{text:?} is not a path to match"), fix)
}

fn host(field: Field) -> Option<String> {
    let text = field.string()?.trim();
    let (dot, name) = text.strip_prefix("*.").map_or(("", text), |name| (".", name));
    match Host::parse(name.trim_end_matches('.')) {
        Ok(host) if !name.contains('*') => Some(format!("{dot}{host}")),
        _ => field.fail(
            format!("{text:?} is not a host"),
            "write \"shop.example.com\" or \"*.example.com\", with no port",
        ),
    }
}

fn upstream(field: Field) -> Option<Url> {
    let fix = "write it like \"https://erp.example.com/api/\"";
    match Address::parse_url(field.string()?.trim()) {
        Err(problem) => field.fail(format!("the upstream {problem}"), fix),
        Ok(url) if !url.username().is_empty() || url.password().is_some() => field.fail(
            "the upstream has a user name or password",
            "remove it: clients' Authorization is passed on",
        ),
        Ok(url) if url.query().or(url.fragment()).is_some() || url.path().contains("%7B%7B") => {
            field.fail("the upstream can't have a query or a template", fix)
        }
        Ok(url) => Some(url),
    }
}

fn fallback(field: Field) -> Option<Fallback> {
    let mut given_type = None;
    let body = if field.is_table() {
        let mut fields = field.table()?;
        given_type = fields.read("content_type", request::content_type);
        let body = fields.require("body", "\"Try again soon.\"");
        fields.finish();
        body?.string()?
    } else {
        field.string()?
    };
    let usual = match body.trim_start().chars().next() {
        Some('<') => "text/html; charset=utf-8",
        Some('{' | '[') if crate::Json::parse(body).is_ok() => "application/json",
        _ => "text/plain; charset=utf-8",
    };
    Some(Fallback { body: body.into(), content_type: given_type.unwrap_or(HeaderValue::from_static(usual)) })
}
