//! The gate keys, wherever they stand.

use std::time::Duration;

use super::Scope;
use super::field::{Field, Fields};
use crate::{Breaker, Layer, Rate, ReopenAt, Setting, Shift, Target};

const MILLISECOND: Duration = Duration::from_millis(1);
const MOST_SAMPLES: u32 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Job,
    Route,
    Gate,
    Policy,
    Shift,
}

type Reader = fn(Field) -> Option<Setting>;

const KEYS: [(&str, Reader); 17] = [
    ("concurrency", |field| count(field).map(Setting::Concurrency)),
    ("key_concurrency", |field| count(field).map(Setting::KeyConcurrency)),
    ("rate", |field| rate(field).map(Setting::Rate)),
    ("key_rate", |field| rate(field).map(Setting::KeyRate)),
    ("cost_rate", |field| rate(field).map(Setting::CostRate)),
    ("burst", |field| field.number(1..=u32::MAX).map(Setting::Burst)),
    ("ordered", |field| field.boolean().map(Setting::Ordered)),
    ("on_failure", |field| field.choice().map(Setting::OnFailure)),
    ("max_waiting", |field| count(field).map(Setting::MaxWaiting)),
    ("key_max_waiting", |field| count(field).map(Setting::KeyMaxWaiting)),
    ("breaker", |field| unless_off(field, breaker).map(Setting::Breaker)),
    ("key_breaker", |field| unless_off(field, breaker).map(Setting::KeyBreaker)),
    ("reopen_at", |field| unless_off(field, reopen_at).map(Setting::ReopenAt)),
    ("reserve", |field| field.number(0..=u32::MAX).map(Setting::Reserve)),
    ("max_wait", |field| field.duration().map(Setting::MaxWait)),
    ("notify_rate", |field| rate(field).map(Setting::NotifyRate)),
    ("notify_window", |field| field.duration_from(100 * MILLISECOND).map(Setting::NotifyWindow)),
];

pub(super) fn read(fields: &mut Fields, place: Place, scope: &Scope) -> Layer {
    let mut keys = KEYS.to_vec();
    if !matches!(place, Place::Gate | Place::Shift) {
        keys.push(("timeout", |field| field.duration_or_never(MILLISECOND).map(Setting::Timeout)));
    }
    if matches!(place, Place::Job | Place::Policy) {
        keys.push(("on_timeout", |field| field.choice().map(Setting::OnTimeout)));
    }
    let read = |(key, read): (_, Reader)| fields.get(key).and_then(|field| Some((field, read(field)?)));
    let (given, settings): (Vec<Field>, _) = keys.into_iter().filter_map(read).unzip();
    let mut layer = Layer(settings);
    given.into_iter().for_each(|field| check(field, &layer, place));
    let calendar = |field| scope.defined(field, Target::calendar);
    if fields.get("blackout").is_some() {
        layer.0.push(Setting::Blackout(fields.list("blackout", calendar)));
    }
    if place != Place::Shift && fields.get("shift").is_some() {
        check_shifts(fields.get("shift"));
        layer.0.push(Setting::Shift(fields.list("shift", |field| {
            let mut fields = field.table()?;
            let (during, layer) =
                (fields.read("during", calendar), self::read(&mut fields, Place::Shift, scope));
            fields.finish();
            Some(Shift { during, layer })
        })));
    }
    layer
}

pub(super) fn check_shifts(list: Option<Field>) {
    let shifts = list.map(Field::items).unwrap_or_default();
    if let Some(hidden) = shifts.into_iter().skip_while(|shift| shift.has("during")).nth(1) {
        hidden.warn(
            "this shift is never used: the one before it is always on",
            "put the one with no `during` last",
        );
    }
}

/// The keys of a policy or a shift may go with those of the layer below, so little can be said of them alone.
fn check(field: Field, layer: &Layer, place: Place) {
    let (limits, key) = (layer.limits(), field.key);
    let needs = |other: &str| {
        if !matches!(place, Place::Policy | Place::Shift) {
            field.warn(
                format!("`{key}` does nothing without `{other}`"),
                format!("add `{other}`, or remove it"),
            );
        }
    };
    let below = |count: u32| {
        if let Some(limit) = limits.concurrency.filter(|limit| count >= *limit && *limit > 0) {
            field.fail::<()>(format!("`{key}` must be below the `concurrency` of {limit}"), "lower it");
        }
    };
    match (key, place, limits.reopen_at) {
        ("reopen_at" | "reserve" | "max_wait", Place::Job, _) => field
            .warn(format!("`{key}` is about requests, and none passes a job"), "set it on a route or a gate"),
        (_, Place::Route, _) if key.starts_with("key_") || matches!(key, "ordered" | "cost_rate") => {
            field.warn(format!("`{key}` is about runs, and none passes a route"), "set it on a job or a gate")
        }
        ("on_failure", ..) if !limits.ordered => needs("ordered"),
        ("notify_rate", ..)
            if limits
                .notification()
                .is_some_and(|(rate, window)| !rate.is_closed() && rate.count_in(window) == 0) =>
        {
            field
                .warn("one arrival in the `notify_window` is above this rate", "set a longer `notify_window`")
        }
        ("notify_window", ..) if limits.notify_rate.is_none() => needs("notify_rate"),
        ("reopen_at", _, Some(_)) if limits.concurrency.is_none() => needs("concurrency"),
        ("reopen_at", _, Some(ReopenAt::InFlight(count))) => below(count),
        ("reserve", Place::Gate | Place::Policy, _) => below(limits.reserve.unwrap_or_default()),
        _ => {}
    }
}

pub(super) fn count(field: Field) -> Option<Option<u32>> {
    if field.is_word("unlimited") { Some(None) } else { field.number(0..=u32::MAX).map(Some) }
}

fn rate(field: Field) -> Option<Option<Rate>> {
    match field.scalar()? {
        _ if field.is_word("unlimited") => Some(None),
        "0" => Some(Some(Rate::CLOSED)),
        text => field.accept(text.parse()).map(Some),
    }
}

/// So that a policy can turn off what the definitions have.
fn unless_off<T>(field: Field, read: fn(Field) -> Option<T>) -> Option<Option<T>> {
    if field.is_word("off") || field.value().as_bool() == Some(false) {
        Some(None)
    } else {
        read(field).map(Some)
    }
}

fn reopen_at(field: Field) -> Option<ReopenAt> {
    match field.value().as_str() {
        _ if field.is_word("manual") => Some(ReopenAt::Manual),
        Some(text) => field
            .fail(format!("`reopen_at` can't be {text:?}"), "write a number without quotes, or \"manual\""),
        None => field.number(0..=u32::MAX).map(ReopenAt::InFlight),
    }
}

fn breaker(owner: Field) -> Option<Breaker> {
    let example = format!("write {} = {{ average_time = \"3s\", failure_rate = 0.5 }}", owner.key);
    if !owner.is_table() {
        return owner.fail(format!("`{}` must be a table", owner.key), example);
    }
    let mut fields = owner.table()?;
    let (time, rate) = (fields.get("average_time"), fields.get("failure_rate"));
    let least = fields.get("min_samples");
    let given_least = least.and_then(|field| field.number(1..=MOST_SAMPLES));
    let samples = fields.read("samples", |field| field.number(1..=MOST_SAMPLES));
    let samples = samples.unwrap_or(Breaker::USUAL_SAMPLES.max(given_least.unwrap_or(0)));
    let reopen_after = fields.read("reopen_after", |field| match field.is_word("manual") {
        true => Some(None),
        false => field.duration_from(MILLISECOND).map(Some),
    });
    if time.or(rate).is_none() && !fields.has_one_like(&["average_time", "failure_rate"]) {
        owner.fail::<()>("a breaker needs `average_time` or `failure_rate`", example);
    }
    fields.finish();
    if given_least.is_some_and(|least| least > samples) {
        return least?
            .fail(format!("`min_samples` is over the {samples} `samples` that are kept"), "lower it");
    }
    Some(Breaker {
        average_time: time.and_then(|field| field.duration_from(MILLISECOND)),
        failure_rate: rate.and_then(fraction),
        samples,
        min_samples: given_least.unwrap_or(samples.min(10)),
        reopen_after: reopen_after.unwrap_or(Some(Duration::from_secs(30))),
    })
}

fn fraction(field: Field) -> Option<f64> {
    let text = field.scalar()?.trim();
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent.trim(), 100.0));
    let fraction = number.parse::<f64>().ok().map(|number| number / whole);
    fraction.filter(|fraction| *fraction > 0.0 && *fraction <= 1.0).or_else(|| {
        field.fail(format!("`{}` must be above 0 and at most 1", field.key), "for half, write 0.5 or \"50%\"")
    })
}
