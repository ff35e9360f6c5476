//! The top-level keys.

use std::time::Duration;

use super::field::{Field, Fields};
use super::{Seen, limits};
use crate::{Definitions, Retention, zone};

pub(super) fn read(top: &mut Fields, definitions: &mut Definitions, seen: &mut Seen) {
    let Definitions { settings, table, .. } = definitions;
    let mut take = |key: &'static str| {
        let field = top.get(key)?;
        seen.once(format!("`{key}`"), field);
        table.insert(key.into(), field.to_toml()?);
        Some(field)
    };
    if let Some(found) = take("zone").and_then(|field| field.accept(zone(field.string()?))) {
        settings.zone = found;
    }
    if let Some(field) = take("max_waiting") {
        settings.max_waiting = limits::count(field).flatten();
    }
    if let Some(field) = take("starvation_after") {
        settings.starvation_after = super::placement::starvation_after(field).flatten();
    }
    if let Some(found) = take("pool").and_then(super::connection::defaults) {
        settings.pools = found;
    }
    if let Some(found) = take("retention").and_then(retention) {
        settings.retention = found;
    }
}

fn retention(field: Field) -> Option<Retention> {
    let period = |field: Field| {
        if field.is_word("forever") {
            Some(None)
        } else if field.is_word("never") {
            field.fail("\"never\" could mean never kept or never deleted", "write \"0s\" or \"forever\"")
        } else {
            field.duration().map(Some)
        }
    };
    if !field.is_table() {
        return period(field).map(Retention::all);
    }
    let (mut fields, usual) = (field.table()?, Retention::default());
    let mut read = |state, usual: Option<Duration>| fields.read(state, period).unwrap_or(usual);
    let retention = Retention {
        succeeded: read("succeeded", usual.succeeded),
        failed: read("failed", usual.failed),
        cancelled: read("cancelled", usual.cancelled),
        expired: read("expired", usual.expired),
        events: read("events", usual.events),
    };
    fields.finish();
    Some(retention)
}
