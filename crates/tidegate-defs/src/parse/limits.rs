//! The gate keys, on a job or a shared gate.

use super::field::{Field, Fields};
use crate::{Limits, Rate};

pub(super) fn read(fields: &mut Fields) -> Limits {
    let limits = Limits {
        concurrency: fields.read("concurrency", count),
        key_concurrency: fields.read("key_concurrency", count),
        rate: fields.read("rate", rate),
        key_rate: fields.read("key_rate", rate),
        cost_rate: fields.read("cost_rate", rate),
        ordered: fields.read("ordered", Field::boolean).unwrap_or(false),
        max_waiting: fields.read("max_waiting", count),
        key_max_waiting: fields.read("key_max_waiting", count),
        ..Limits::default()
    };
    let burst = fields.read("burst", |field| field.number(1..=u32::MAX));
    let on_failure = fields.read("on_failure", |field| {
        if !limits.ordered {
            field.warn("`on_failure` does nothing without `ordered`", "add ordered = true, or remove it");
        }
        field.choice()
    });
    Limits { burst, on_failure: on_failure.unwrap_or_default(), ..limits }
}

pub(super) fn count(field: Field) -> Option<u32> {
    if field.is_word("unlimited") { None } else { field.number(0..=u32::MAX) }
}

fn rate(field: Field) -> Option<Rate> {
    match field.scalar()? {
        _ if field.is_word("unlimited") => None,
        "0" => Some(Rate::CLOSED),
        text => field.accept(text.parse()),
    }
}
