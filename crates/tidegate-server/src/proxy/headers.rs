//! What changes in a message's head on its way through.

use std::net::IpAddr;

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, Entry as Slot, HOST, HeaderMap, HeaderName, HeaderValue, LOCATION,
    TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::uri::{Authority, PathAndQuery};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Uri, Version};
use percent_encoding::percent_decode_str;

use super::table::Entry;
use crate::listen::FORWARDED_PROTO;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// A client, as the upstream is told of it.
pub(super) struct Peer {
    address: HeaderValue,
    scheme: HeaderValue,
}

impl Peer {
    pub(super) fn new(address: IpAddr, scheme: HeaderValue) -> Self {
        Self {
            address: address.to_canonical().to_string().parse().expect("an address is plain text"),
            scheme,
        }
    }
}

/// Refuses what the upstream might read in another way than the routes do.
pub(super) fn check<B>(request: &Request<B>) -> Result<(), &'static str> {
    let (path, headers) = (request.uri().path(), request.headers());
    if request.method() == Method::CONNECT || !path.starts_with('/') {
        Err("the request's target must be a path")
    } else if climbs(path) {
        Err("the path has a `.` or `..` segment")
    } else if headers.get_all(HOST).iter().nth(1).is_some() {
        Err("there is more than one Host header")
    } else if headers
        .get_all(TRANSFER_ENCODING)
        .iter()
        .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        Err("the only transfer coding that is understood is `chunked`")
    } else {
        Ok(())
    }
}

/// The path as the most lenient upstream would read it, if that may differ.
pub(super) fn plainly(path: &str) -> Option<String> {
    (path.contains(['%', ';', '\\']) || path.contains("//")).then(|| {
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let segments = decoded.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
        segments.filter(|segment| !segment.is_empty()).flat_map(|segment| ["/", segment]).collect()
    })
}

/// In any spelling, since it would lead out of the upstream's path.
fn climbs(path: &str) -> bool {
    plainly(path).as_deref().unwrap_or(path).split('/').any(|segment| matches!(segment, "." | ".."))
}

/// Without its port, or the dot that may end a name.
pub(super) fn host_name<B>(request: &Request<B>) -> &str {
    let header = || request.headers().get(HOST)?.to_str().ok();
    let host = request.uri().host().or_else(header).unwrap_or_default();
    host.rsplit_once(':')
        .filter(|_| !host.ends_with(']'))
        .map_or(host, |(name, _)| name)
        .trim_end_matches('.')
}

/// Addresses the request to the upstream. Gives the client's side of a WebSocket, if it asks for
/// one, or `None` if the path has become too long.
pub(super) fn prepare_request<B>(
    request: &mut Request<B>,
    entry: &Entry,
    peer: &Peer,
) -> Option<Option<OnUpgrade>> {
    // A tunnel for any other protocol, such as HTTP/2, could carry requests past the gates.
    let is_websocket = request.version() == Version::HTTP_11
        && request
            .headers()
            .get(UPGRADE)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let upgrade = is_websocket.then(|| hyper::upgrade::on(&mut *request));
    if request.uri().path().starts_with(crate::console::ROOT) {
        crate::console::remove_cookies(request.headers_mut());
    }
    let authority = request.uri().authority().and_then(|authority| authority.as_str().parse().ok());
    *request.uri_mut() = target(request.uri(), entry)?.into();

    let (proxy, headers) = (&entry.proxy, request.headers_mut());
    let wants_trailers =
        headers.get(TE).is_some_and(|value| value.to_str().is_ok_and(|text| text.contains("trailers")));
    let host = authority.or_else(|| headers.get(HOST).cloned());
    let is_claim = |name: &str| {
        !proxy.trust_forwarded
            && (name.starts_with("x-forwarded-") || matches!(name, "forwarded" | "x-real-ip"))
    };
    remove_hop_by_hop(headers, |name| name == "expect" || is_claim(name));
    headers.reserve(5);
    headers.extend(wants_trailers.then(|| (TE, HeaderValue::from_static("trailers"))));
    if is_websocket {
        allow_websocket(headers);
    }
    headers.insert(
        HOST,
        host.clone().filter(|_| proxy.preserve_host).unwrap_or_else(|| entry.upstream.host.clone()),
    );
    match headers.entry(FORWARDED_FOR) {
        Slot::Occupied(mut earlier) => {
            _ = earlier.insert(joined(earlier.iter().chain([&peer.address]), b", "))
        }
        Slot::Vacant(none) => _ = none.insert(peer.address.clone()),
    }
    let others = [
        (FORWARDED_HOST, host),
        (FORWARDED_PROTO, Some(peer.scheme.clone())),
        (FORWARDED_PREFIX, entry.prefix.clone()),
    ];
    for (name, value) in others.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        headers.entry(name).or_insert(value);
    }
    Some(upgrade)
}

fn target(uri: &Uri, entry: &Entry) -> Option<PathAndQuery> {
    let (own, base) = (&entry.proxy.path, entry.proxy.upstream.path());
    if !entry.is_moved {
        return uri.path_and_query().filter(|target| target.as_str().starts_with('/')).cloned().or_else(
            || format!("/{}", uri.query().map(|query| format!("?{query}")).unwrap_or_default()).parse().ok(),
        );
    }
    let rest = &uri.path()[own.len()..];
    let base = if rest.is_empty() { base } else { base.trim_end_matches('/') };
    let (mark, query) = uri.query().map_or(("", ""), |query| ("?", query));
    [base, rest, mark, query].concat().try_into().ok()
}

/// HTTP/1.1 has one `Cookie` header, and must be told of a body whose length is unknown.
pub(super) fn spell_for_http1<B>(request: &mut Request<B>, is_chunked: bool) {
    if std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2
        && let Slot::Occupied(mut cookies) = request.headers_mut().entry(COOKIE)
    {
        cookies.insert(joined(cookies.iter(), b"; "));
    }
    if is_chunked && !request.headers().contains_key(CONTENT_LENGTH) {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

/// HTTP/2 has the host in the target.
pub(super) fn spell_for_http2<B>(request: &mut Request<B>, entry: &Entry) {
    let read = |host: &HeaderValue| Authority::try_from(host.as_bytes()).ok();
    let mut parts = std::mem::take(request.uri_mut()).into_parts();
    parts.authority =
        request.headers_mut().remove(HOST).as_ref().and_then(read).or_else(|| read(&entry.upstream.host));
    parts.scheme = entry.proxy.upstream.scheme().parse().ok();
    (*request.uri_mut(), *request.version_mut()) =
        (Uri::from_parts(parts).unwrap_or_default(), Version::HTTP_2);
}

pub(super) fn prepare_response(headers: &mut HeaderMap, entry: &Entry, is_websocket: bool) {
    remove_hop_by_hop(headers, |_| false);
    if is_websocket {
        allow_websocket(headers);
    }
    if let Some(location) = headers.get_mut(LOCATION)
        && let Some(moved) = location.to_str().ok().and_then(|url| relocated(url, entry)?.parse().ok())
    {
        *location = moved;
    }
}

/// A redirect to the upstream's own address would lead the client round the route.
fn relocated(url: &str, entry: &Entry) -> Option<String> {
    let (own, upstream) = (&entry.proxy.path, &entry.proxy.upstream);
    let rest = url.strip_prefix(upstream.as_str().trim_end_matches('/'))?;
    let moved = format!("{own}{rest}");
    (rest.is_empty() || rest.starts_with(['/', '?', '#']))
        .then(|| format!("/{}", moved.trim_start_matches(['/', '\\'])))
}

fn allow_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Those that are about one connection, by RFC 9110, and any that `also` picks.
fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let is_for_one_hop = |name: &str| {
        matches!(
            name,
            "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" | "http2-settings"
        ) || matches!(name, "proxy-connection" | "proxy-authorization" | "proxy-authenticate")
    };
    while let Some(name) =
        headers.keys().find(|name| is_for_one_hop(name.as_str()) || also(name.as_str())).cloned()
    {
        if name == CONNECTION {
            let listed = headers
                .get_all(CONNECTION)
                .iter()
                .filter_map(|value| value.to_str().ok())
                .flat_map(|list| list.split(','));
            let listed = listed.map(str::trim).filter(|each| !each.eq_ignore_ascii_case("keep-alive"));
            let listed: Vec<HeaderName> = listed.filter_map(|each| each.parse().ok()).collect();
            listed.iter().for_each(|name| _ = headers.remove(name));
        } else if name == TRANSFER_ENCODING {
            // The two disagree, and the body was read by its chunks.
            headers.remove(CONTENT_LENGTH);
        }
        headers.remove(name);
    }
}

fn joined<'a>(values: impl Iterator<Item = &'a HeaderValue>, separator: &[u8]) -> HeaderValue {
    let bytes = values.map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator);
    HeaderValue::from_bytes(&bytes).expect("its parts were valid")
}

#[cfg(test)]
mod tests {
    #[test]
    fn dot_segments_are_found_in_every_spelling() {
        for path in ["/a/../b", "/a/.", "/%2E%2e/b", "/a%2f..%2Fb", "/a/..;x/b", "/a\\..\\b", "/a/.%2e"] {
            assert!(super::climbs(path), "{path}");
        }
        for path in ["/a/b.txt", "/.well-known/x", "/a..b/...", "/a%20b"] {
            assert!(!super::climbs(path), "{path}");
        }
    }
}
