//! Which hosts a URL taken from the input may name.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

use crate::Mistake;

/// Which addresses a call may connect to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The definitions name the host, so whatever it resolves to is meant.
    Anywhere,
    /// The submitter chose the host.
    PublicOnly,
}

/// One entry of `allow_hosts`.
#[derive(Debug, Clone)]
pub(crate) enum HostPattern {
    AnyPublic,
    /// `*.example.com`, kept as `.example.com`.
    Below(String),
    Exactly(Host, Option<u16>),
}

impl HostPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, Mistake> {
        let read = || match text.strip_prefix("*.") {
            _ if text == "*" => Some(Self::AnyPublic),
            Some(domain) if !domain.contains('*') => {
                Some(Self::Below(format!(".{}", Host::parse(domain).ok()?)))
            }
            _ if text.contains('*') => None,
            _ => match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => Some(Self::Exactly(Host::parse(host).ok()?, Some(port.parse().ok()?))),
                None => Some(Self::Exactly(Host::parse(text).ok()?, None)),
            },
        };
        read().ok_or_else(|| {
            Mistake::new(
                format!("{text:?} is not a host"),
                "write \"api.example.com\", \"api.example.com:8443\", \"*.example.com\", or \"*\" for any public address",
            )
        })
    }

    fn names(&self, url: &Url) -> bool {
        match self {
            Self::AnyPublic => false,
            Self::Below(suffix) => url.domain().is_some_and(|domain| domain.ends_with(suffix)),
            Self::Exactly(host, port) => {
                url.host().is_some_and(|found| found == *host)
                    && port.is_none_or(|port| url.port_or_known_default() == Some(port))
            }
        }
    }
}

/// `None` if the patterns don't admit the URL.
pub(crate) fn reach(patterns: &[HostPattern], url: &Url) -> Option<Reach> {
    if patterns.iter().any(|pattern| pattern.names(url)) {
        return Some(Reach::Anywhere);
    }
    // A literal address never meets the resolver, so it is judged here.
    let may_be_public = match url.host()? {
        Host::Domain(_) => true,
        Host::Ipv4(address) => is_public(address.into()),
        Host::Ipv6(address) => is_public(address.into()),
    };
    let any_public = patterns.iter().any(|pattern| matches!(pattern, HostPattern::AnyPublic));
    (any_public && may_be_public).then_some(Reach::PublicOnly)
}

/// Whether an address is on the public internet, by IANA's special-purpose registries.
pub fn is_public(address: IpAddr) -> bool {
    static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
            192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
            ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
        ranges.split(' ').map(|range| range.parse().expect("a valid range")).collect()
    });
    let address = match address.to_canonical() {
        // NAT64 reaches the IPv4 address in its last four bytes.
        IpAddr::V6(six) if six.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            IpAddr::V4((six.to_bits() as u32).into())
        }
        other => other,
    };
    !SPECIAL.iter().any(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach_of(patterns: &[&str], url: &str) -> Option<Reach> {
        let patterns: Vec<_> = patterns.iter().map(|text| HostPattern::parse(text).unwrap()).collect();
        reach(&patterns, &url.parse().unwrap())
    }

    #[test]
    fn special_addresses_are_not_public() {
        let special = "127.0.0.1 10.1.2.3 169.254.0.9 100.64.0.1 0.0.0.0 255.255.255.255 ::1 :: fe80::1 fd00::1 \
            ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:7f00:1::";
        for address in special.split(' ') {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_star_refuses_private_literals_in_any_spelling() {
        for url in ["http://127.0.0.1/", "http://2130706433/", "http://0x7f.1/", "http://[::ffff:7f00:1]/"] {
            assert_eq!(reach_of(&["*"], url), None, "{url}");
        }
        assert_eq!(reach_of(&["*"], "https://example.com/"), Some(Reach::PublicOnly));
    }

    #[test]
    fn names_match_whole_labels_and_ports() {
        let patterns = ["*.Example.com", "api.test:8443"];
        for url in ["https://a.example.com/", "https://API.test:8443/"] {
            assert_eq!(reach_of(&patterns, url), Some(Reach::Anywhere), "{url}");
        }
        for url in ["https://badexample.com/", "https://a.example.com@evil.test/", "https://api.test/"] {
            assert_eq!(reach_of(&patterns, url), None, "{url}");
        }
    }
}
