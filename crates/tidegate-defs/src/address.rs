//! The URL of an `http` job.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::hosts::{HostPattern, reach};
use crate::{Context, FillError, Mistake, Reach, Secret, Template};

/// Everything but RFC 3986's unreserved characters.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Debug, Clone)]
pub enum Address {
    Template(UrlTemplate),
    /// For a URL that is itself a credential.
    Secret(Secret),
}

#[derive(Debug, Clone)]
pub struct UrlTemplate {
    template: Template,
    /// Empty when the definitions fix the host.
    allowed: Vec<HostPattern>,
}

#[derive(PartialEq)]
enum Place {
    Start,
    Host,
    Path,
    Query,
}

/// Where in a URL the text that follows `so_far` lands.
fn place_after(so_far: &str) -> Place {
    match so_far.split_once("://") {
        _ if so_far.is_empty() => Place::Start,
        Some((_, rest)) if rest.contains(['?', '#']) => Place::Query,
        Some((_, rest)) if rest.trim_start_matches('/').contains('/') => Place::Path,
        _ => Place::Host,
    }
}

impl Address {
    pub fn parse_url(text: &str) -> Result<Url, String> {
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            Ok(_) => Err("does not start with http:// or https://".into()),
            Err(error) => Err(format!("is not valid: {error}")),
        }
    }
}

impl UrlTemplate {
    pub(crate) fn new(template: Template, allowed: Vec<HostPattern>) -> Result<Self, Mistake> {
        let place = place_after(template.prefix());
        let mut fixed = None;
        if place != Place::Start || !template.has_holes() {
            // A hole may stand for a label or a port, and no one stand-in suits both.
            let sketch = Address::parse_url(&template.sketch("a"))
                .or_else(|_| Address::parse_url(&template.sketch("1")));
            fixed = Some(sketch.map_err(|problem| {
                Mistake::new(
                    format!("the URL {problem}"),
                    "write it like \"https://example.com/orders/{{ input.id }}\"",
                )
            })?);
        }
        if template.has_holes() && matches!(place, Place::Start | Place::Host) {
            if allowed.is_empty() {
                return Err(Mistake::new(
                    "the URL's host comes from the input",
                    "list the hosts it may name in `allow_hosts`; [\"*\"] admits any public address",
                ));
            }
        } else if !allowed.is_empty() && fixed.is_some_and(|url| reach(&allowed, &url).is_none()) {
            return Err(Mistake::new(
                "`allow_hosts` does not admit this URL's host",
                "add the host, or remove `allow_hosts`",
            ));
        }
        Ok(Self { template, allowed })
    }

    pub fn fill(&self, context: &Context) -> Result<(Url, Reach), FillError> {
        let mut in_path = Vec::new();
        let text = self.template.fill_with(context, |out, source, value| {
            let (text, place) = (value.text(), place_after(out));
            match place {
                Place::Start => out.push_str(&text),
                Place::Host if text.chars().all(|each| each.is_alphanumeric() || "-_.:[]".contains(each)) => {
                    out.push_str(&text);
                }
                Place::Host => return Err(FillError::unfit(source, "is not part of a host name")),
                Place::Path | Place::Query => {
                    if place == Place::Path {
                        in_path.push((out.len(), source.to_owned()));
                    }
                    out.extend(utf8_percent_encode(&text, RESERVED));
                }
            }
            Ok(())
        })?;
        // No escape keeps `..` from climbing: parsers read `%2E%2E` the same way.
        if let Some((_, source)) = in_path.iter().find(|(at, _)| matches!(segment_at(&text, *at), "." | ".."))
        {
            return Err(FillError::unfit(source, "would change the URL's path with `.` or `..`"));
        }
        let url = Address::parse_url(&text).map_err(|problem| FillError::unfit("the URL", problem))?;
        let found = if self.allowed.is_empty() { Some(Reach::Anywhere) } else { reach(&self.allowed, &url) };
        let host = || format!("the host {}", url.host_str().unwrap_or_default());
        let found = found.ok_or_else(|| {
            FillError::unfit(
                host(),
                "is not admitted by the job's `allow_hosts`, in which `*` stands only for public addresses",
            )
        })?;
        Ok((url, found))
    }
}

fn segment_at(url: &str, at: usize) -> &str {
    let start = url[..at].rfind('/').map_or(0, |slash| slash + 1);
    url[start..].split(['/', '?', '#']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::tests::with_input;

    fn fill(template: &str, hosts: &[&str], input: &str) -> Result<String, String> {
        let hosts = hosts.iter().map(|host| HostPattern::parse(host).unwrap()).collect();
        let url =
            UrlTemplate::new(Template::parse(template).unwrap(), hosts).map_err(|error| error.to_string())?;
        with_input(input, |context| url.fill(context))
            .map(|(url, _)| url.into())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn values_stay_in_their_part() {
        assert_eq!(
            fill("https://a.test/o/{{ input.x }}?q={{ input.x }}", &[], r#"{"x": "../b?c=d&e#f é"}"#)
                .unwrap(),
            "https://a.test/o/..%2Fb%3Fc%3Dd%26e%23f%20%C3%A9?q=..%2Fb%3Fc%3Dd%26e%23f%20%C3%A9"
        );
        let climbing = fill("https://a.test/o/{{ input.x }}/b", &[], r#"{"x": ".."}"#);
        assert!(climbing.unwrap_err().starts_with("input.x would change"));
    }

    #[test]
    fn a_host_from_the_input_needs_a_list() {
        for template in [
            "{{ input.x }}",
            "https://{{ input.x }}/",
            "https://a.test{{ input.x }}",
            "https:///{{ input.x }}",
        ] {
            assert!(fill(template, &[], "{}").unwrap_err().contains("allow_hosts"), "{template}");
        }
        let tenant = |input| fill("https://{{ input.x }}.a.test/", &["*.a.test"], input);
        assert_eq!(tenant(r#"{"x": "acme"}"#).unwrap(), "https://acme.a.test/");
        assert!(tenant(r#"{"x": "evil.test/"}"#).is_err());
        assert!(fill("{{ input.x }}", &["*"], r#"{"x": "file:///etc/passwd"}"#).is_err());
    }
}
