//! The `http` table.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method};
use toml::de::DeValue;

use super::Scope;
use super::field::{Field, Fields};
use super::secret::{secret, text};
use crate::address::UrlTemplate;
use crate::body::{Body, Format, escape_json};
use crate::hosts::HostPattern;
use crate::{Address, Kind, Mistake, Name, Protocol, Request, Template, Text};

const CALL_KEYS: [&str; 3] = ["allow_hosts", "sign", "retry_on"];

/// Keys that may stand in the `http` table or beside it.
pub(super) struct Call<'a>([Option<Field<'a>>; 3]);

impl<'a> Call<'a> {
    pub(super) fn take(fields: &mut Fields<'a>, kind: Option<Kind>) -> Self {
        let found = CALL_KEYS.map(|key| fields.get(key));
        for field in found.into_iter().flatten().filter(|_| kind.is_some_and(|kind| kind != Kind::Http)) {
            field.report_key(Mistake::new(format!("`{}` is for `http` jobs", field.key), "remove it"));
        }
        Self(found)
    }
}

/// With its connection, if it has one.
pub(super) fn read<'a>(owner: Field<'a>, beside: Call<'a>, scope: &Scope) -> Option<(Request, Option<Name>)> {
    if !owner.is_table() {
        return owner.fail("`http` must be a table", "write http = { url = \"https://example.com/hook\" }");
    }
    let mut fields = owner.table()?;
    let [allow_hosts, sign, retry_on] = std::array::from_fn(|index| {
        let inside = fields.get(CALL_KEYS[index]);
        if let Some(twice) = inside.and(beside.0[index]) {
            twice.report_key(Mistake::new(format!("`{}` is given twice", twice.key), "keep one of the two"));
        }
        inside.or(beside.0[index])
    });
    let headers = fields.get("headers").map(Field::entries).unwrap_or_default();
    let (typed, headers): (Vec<_>, Vec<_>) =
        headers.into_iter().partition(|field| field.key.eq_ignore_ascii_case(CONTENT_TYPE.as_str()));
    let content_type = fields.get("content_type").or(typed.first().copied()).and_then(content_type);
    let content_type = content_type.unwrap_or(HeaderValue::from_static("application/json"));
    let format = Format::of(content_type.to_str().unwrap_or_default());
    let (retry_statuses, retry_network_errors) =
        retry_on.map_or((vec![(408, 408), (500, 599)], true), retries);
    let method = fields.read("method", method).unwrap_or(Method::POST);
    let body = fields.read("body", |field| body(field, format));
    let headers = headers.into_iter().filter_map(|field| header(field, scope)).collect();
    let sign = sign.and_then(|field| secret(field, scope));
    let named = fields.get("connection");
    let url = if named.is_some() {
        fields.get("url")
    } else {
        fields.require("url", "\"https://example.com/hook\"")
    };
    fields.finish();
    let (address, connection) = match named {
        Some(named) => {
            (path(url, owner)?, Some(super::connection::named(named, "http", &[Protocol::Http], scope)?))
        }
        None => (address(url?, allow_hosts, scope)?, None),
    };
    Some((
        Request { address, method, headers, content_type, body, sign, retry_statuses, retry_network_errors },
        connection,
    ))
}

/// The connection puts its own URL in place of this host.
fn path(url: Option<Field>, owner: Field) -> Option<Address> {
    let text = url.map_or(Some(""), Field::string)?.trim();
    let field = url.unwrap_or(owner);
    if text.split(['?', '{']).next().is_some_and(|start| start.contains("://")) {
        return field
            .fail("the connection gives the host", "write only the path, like \"orders/{{ input.id }}\"");
    }
    let template = Template::parse(&format!("http://connection.invalid/{}", text.trim_start_matches('/')));
    let template = field.without_steps(field.accept(template)?)?;
    field.accept(UrlTemplate::new(template, Vec::new())).map(Address::Template)
}

fn address(url: Field, allow_hosts: Option<Field>, scope: &Scope) -> Option<Address> {
    if url.is_table() {
        return secret(url, scope).map(Address::Secret);
    }
    let hosts = allow_hosts.map(Field::items).unwrap_or_default();
    let hosts: Vec<_> =
        hosts.into_iter().map(|host| host.accept(HostPattern::parse(host.string()?.trim()))).collect();
    let template = url.without_steps(url.accept(Template::parse(url.string()?.trim()))?)?;
    if url::Url::parse(&template.sketch("0"))
        .is_ok_and(|url| url.password().is_some_and(|given| given != "0"))
    {
        url.warn(
            "a password in the URL is stored with the definitions",
            "give the URL as a secret: { env = \"NAME\" }",
        );
    }
    url.accept(UrlTemplate::new(template, hosts.into_iter().collect::<Option<_>>()?)).map(Address::Template)
}

fn method(field: Field) -> Option<Method> {
    let text = field.string()?;
    let method = text.trim().to_uppercase().parse().ok();
    method.or_else(|| {
        field.fail(format!("{text:?} is not an HTTP method"), "use GET, POST, PUT, PATCH or DELETE")
    })
}

pub(super) fn content_type(field: Field) -> Option<HeaderValue> {
    let text = field.string()?;
    let value = text.parse().ok().filter(|_| text.contains('/') && text.is_ascii());
    value.or_else(|| {
        field.fail(format!("{text:?} is not a content type"), "write it like \"application/xml\"")
    })
}

fn header(field: Field, scope: &Scope) -> Option<(HeaderName, Text)> {
    let Ok(name) = field.key.parse::<HeaderName>() else {
        field.report_key(Mistake::new(
            format!("{:?} can't name a header", field.key),
            "use letters, digits and `-`",
        ));
        return None;
    };
    if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
        return field.fail(format!("`{name}` follows from the body"), "remove it");
    }
    match text(field, scope)? {
        Text::Template(template) if HeaderValue::from_str(&template.sketch("")).is_err() => {
            field.fail("a header can't hold line breaks or control characters", "remove them")
        }
        value => Some((name, value)),
    }
}

fn retries(field: Field) -> (Vec<(u16, u16)>, bool) {
    let (network, statuses): (Vec<_>, Vec<_>) =
        field.items().into_iter().partition(|item| item.is_word("network"));
    let range = |item: Field| {
        let text = item.scalar()?.to_lowercase();
        let bound =
            |digits| text.replace("xx", digits).parse().ok().filter(|status| (300..600).contains(status));
        bound("00").zip(bound("99")).or_else(|| {
            item.fail(
                format!("can't retry on {text:?}"),
                "list statuses like 409, classes like \"5xx\", or \"network\"",
            )
        })
    };
    (statuses.into_iter().filter_map(range).collect(), !network.is_empty())
}

pub(super) fn body(field: Field, format: Format) -> Option<Body> {
    let template = match (field.value(), format) {
        (DeValue::String(_), _) => field.template()?,
        (_, Format::Json) => {
            let mut template = Template::empty();
            push_json(field, &mut template, Field::template)?;
            template
        }
        _ => return field.fail("only a JSON body can be written as a table", "write the body as text"),
    };
    field.accept(Body::new(template, format))
}

/// Writes a TOML value as a JSON template. A string that is one hole keeps its value's type.
pub(super) fn push_json<'a>(
    field: Field<'a>,
    out: &mut Template,
    read: fn(Field<'a>) -> Option<Template>,
) -> Option<()> {
    match field.value() {
        DeValue::Table(_) | DeValue::Array(_) => {
            let (members, brackets) =
                if field.is_table() { (field.entries(), "{}") } else { (field.items(), "[]") };
            out.push_literal(&brackets[..1]);
            for (index, member) in members.into_iter().enumerate() {
                out.push_literal(if index == 0 { "" } else { "," });
                if field.is_table() {
                    out.push_literal(&format!("\"{}\":", escape_json(member.key)));
                }
                push_json(member, out, read)?;
            }
            out.push_literal(&brackets[1..]);
        }
        DeValue::String(_) => {
            let template = read(field)?;
            let quote = if template.is_one_hole() { "" } else { "\"" };
            out.push_literal(quote);
            out.append(template, escape_json);
            out.push_literal(quote);
        }
        _ => out.push_literal(&super::to_json(field.to_toml()?).to_string()),
    }
    Some(())
}
