//! The `sql`, `publish` and `transfer` tables.

use super::field::{Field, Fields};
use super::request::{self, push_json};
use super::{Scope, connection};
use crate::body::{Body, Format};
use crate::sql::Reading;
use crate::{Destination, Kind, Mistake, Name, Protocol, Publish, Sql, Template, Transfer, Work};

/// With its connection.
pub(super) fn read(kind: Kind, owner: Field, scope: &Scope) -> Option<(Work, Name)> {
    if !owner.is_table() {
        let example = match kind {
            Kind::Sql => "statement = \"DELETE FROM carts WHERE id = $1\", params = [\"{{ input.id }}\"]",
            Kind::Publish => "queue = \"orders\"",
            _ => "upload = \"out/report.csv\", to = \"in/\"",
        };
        return owner.fail(
            format!("`{kind}` must be a table"),
            format!("write {kind} = {{ connection = \"main\", {example} }}"),
        );
    }
    let mut fields = owner.table()?;
    let named = fields.require("connection", "\"main\"");
    let (work, what, protocols): (_, _, &[Protocol]) = match kind {
        Kind::Sql => (sql(&mut fields), "sql", &[Protocol::Postgres, Protocol::Mysql]),
        Kind::Publish if owner.has("topic") => (publish(&mut fields), "topic", &[Protocol::Mqtt]),
        Kind::Publish => {
            (publish(&mut fields), if owner.has("queue") { "queue" } else { "exchange" }, &[Protocol::Amqp])
        }
        _ => (transfer(&mut fields, scope), "transfer", &[Protocol::Ftp, Protocol::Sftp]),
    };
    fields.finish();
    Some((work?, connection::named(named?, what, protocols, scope)?))
}

pub(super) fn statement(field: Field) -> Option<String> {
    let text = field.filled()?;
    if crate::Template::seems_meant(text) {
        let fix = "write $1 on PostgreSQL or ? on MySQL, and add params = [\"{{ input.id }}\"]";
        return field.fail("a statement is never a template", fix);
    }
    Some(text.into())
}

fn sql(fields: &mut Fields) -> Option<Work> {
    let text = fields.require("statement", "\"DELETE FROM carts WHERE id = $1\"").and_then(statement);
    let params = fields.list("params", param);
    let transaction = fields.read("transaction", Field::boolean).unwrap_or(true);
    Some(Work::Sql(Box::new(Sql { statement: text?, params, transaction })))
}

fn param(field: Field) -> Option<(Reading, Body)> {
    let entries = if field.is_table() { field.entries() } else { Vec::new() };
    let (reading, value) = match entries[..] {
        [only] if let Ok(reading) = only.key.parse() => (reading, only),
        _ => (Reading::Itself, field),
    };
    let mut template = Template::empty();
    push_json(value, &mut template, Field::template)?;
    Some((reading, field.accept(Body::new(template, Format::Json))?))
}

fn publish(fields: &mut Fields) -> Option<Work> {
    let fix = "add `queue` or `exchange` for AMQP, or `topic` for MQTT";
    let place = fields
        .one_of(&["queue", "exchange", "topic"], || Mistake::new("`publish` does not say where to", fix));
    let content_type =
        fields.read("content_type", |field| field.short_text().and(request::content_type(field)));
    let content_type =
        content_type.as_ref().and_then(|value| value.to_str().ok()).unwrap_or("application/json");
    let body = fields.read("body", |field| request::body(field, Format::of(content_type)));
    let Some(place) = place else {
        fields.get("routing_key");
        return None;
    };
    let mut headers = Vec::new();
    let to = if place.key == "topic" {
        let retain = fields.read("retain", Field::boolean).unwrap_or(false);
        let topic = place.filled().and(place.template())?;
        if topic.sketch("").contains(['+', '#']) {
            return place.fail("a message's topic can't have wildcards", "remove `+` and `#`");
        }
        Destination::Topic { topic, retain }
    } else {
        let header = |field: Field| match field.key.len() {
            1..=255 => Some((field.key.to_owned(), field.template()?)),
            _ => field.fail("a header's name must be 1 to 255 bytes", "rename it"),
        };
        headers.extend(fields.get("headers").map(Field::entries).into_iter().flatten().filter_map(header));
        let mandatory = fields.read("mandatory", Field::boolean).unwrap_or(true);
        let (exchange, routing_key) = if place.key == "queue" {
            ("", place.filled().and(place.template())?)
        } else {
            let routing_key = fields.read("routing_key", Field::template).unwrap_or_else(Template::empty);
            if place.template()?.has_holes() {
                return place.fail("the exchange must be named here", "use templates in `routing_key`");
            }
            (if place.is_word("") { "" } else { place.short_text()? }, routing_key)
        };
        Destination::Exchange { exchange: exchange.into(), routing_key, mandatory }
    };
    Some(Work::Publish(Box::new(Publish { to, body, content_type: content_type.into(), headers })))
}

fn transfer(fields: &mut Fields, scope: &Scope) -> Option<Work> {
    let fix = "add upload = \"LOCAL PATH\" or download = \"REMOTE PATH\"";
    let from =
        fields.one_of(&["upload", "download"], || Mistake::new("`transfer` does not say which file", fix));
    let to = fields.require("to", "\"in/\"");
    let dir = scope.sources.folder.join(fields.read("dir", Field::string).unwrap_or_default());
    let delete = fields.read("delete", Field::boolean).unwrap_or(false);
    let path = |field: Field| field.filled().and(field.template());
    let (from, to) = (from?, to.and_then(path));
    if from.filled()?.ends_with('/') {
        return from.fail(
            format!("`{}` must name one file", from.key),
            "for a folder, use a source with format = \"path\"",
        );
    }
    Some(Work::Transfer(Box::new(Transfer {
        is_upload: from.key == "upload",
        from: path(from)?,
        to: to?,
        dir,
        delete,
    })))
}
