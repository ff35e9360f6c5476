//! Spans for runs that were submitted inside a trace, sent as OTLP over HTTP.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tidegate_core::{Token, Trace};
use tidegate_defs::Time;
use tidegate_store::Material;
use tokio::sync::{mpsc, oneshot};

use crate::random_bytes;

/// Past this, spans are dropped, since a slow collector must not hold up work.
const QUEUED: usize = 8192;
const GATHER_FOR: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(10);
const INTERNAL: u8 = 1;
const CONSUMER: u8 = 5;

/// Where spans go.
#[derive(Debug, Clone)]
pub struct Collector {
    /// Usually ends with `/v1/traces`.
    pub url: String,
    pub headers: HeaderMap,
    pub service: String,
}

enum Item {
    Span(Value),
    Flush(oneshot::Sender<()>),
}

/// With no collector, work is given its submitter's `traceparent` as it is.
#[derive(Clone, Default)]
pub(crate) struct Tracer(Option<mpsc::Sender<Item>>);

/// An attempt's span, which has begun.
pub(crate) struct Open {
    pub(crate) trace: Trace,
    parent: u64,
    began: Time,
}

impl Tracer {
    pub(crate) fn new(collector: Collector, node: String) -> Self {
        let (sender, items) = mpsc::channel(QUEUED);
        tokio::spawn(export(collector, node, items));
        Self(Some(sender))
    }

    /// Records how long the run waited for its first attempt.
    pub(crate) fn begin(&self, job: &str, token: Token, material: &Material) -> Option<Box<Open>> {
        let (given, now) = (**material.trace.as_ref()?, Time::now());
        let is_recorded = self.0.is_some() && given.is_sampled();
        let child = |began| {
            let span = if is_recorded { u64::from_le_bytes(random_bytes()).max(1) } else { given.span };
            Open { trace: Trace { span, ..given }, parent: given.span, began }
        };
        if token.attempt == 1 {
            self.record(&child(material.scheduled_at.min(now)), "wait", INTERNAL, job, token, None);
        }
        Some(Box::new(child(now)))
    }

    /// `verb` is `run`, or `deliver` for an attempt whose end another node may hear of.
    pub(crate) fn end(&self, open: &Open, verb: &str, job: &str, token: Token, error: Option<&str>) {
        self.record(open, verb, CONSUMER, job, token, error);
    }

    fn record(&self, open: &Open, verb: &str, kind: u8, job: &str, token: Token, error: Option<&str>) {
        let Some(sender) = self.0.as_ref().filter(|_| open.trace.is_sampled()) else { return };
        let nanos = |time: Time| (i128::from(time.0) * 1000).to_string();
        let number =
            |key: &str, value: u64| json!({ "key": key, "value": { "intValue": value.to_string() } });
        let span = json!({
            "traceId": format!("{:032x}", open.trace.id),
            "spanId": format!("{:016x}", open.trace.span),
            "parentSpanId": format!("{:016x}", open.parent),
            "name": format!("{verb} {job}"),
            "kind": kind,
            "startTimeUnixNano": nanos(open.began),
            "endTimeUnixNano": nanos(Time::now()),
            "attributes": [text("tidegate.job", job), number("tidegate.run", token.run.0), number("tidegate.attempt", token.attempt.into())],
            "status": error.map_or(json!({}), |message| json!({ "code": 2, "message": message })),
        });
        let _ = sender.try_send(Item::Span(span));
    }

    pub(crate) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if let Some(sender) = &self.0
            && sender.send(Item::Flush(done)).await.is_ok()
        {
            let _ = flushed.await;
        }
    }
}

fn text(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

async fn export(collector: Collector, node: String, mut queue: mpsc::Receiver<Item>) {
    let client = crate::blocking(|| crate::execute::Clients::new(false).for_anywhere()).await;
    let resource = json!({ "attributes": [text("service.name", &collector.service), text("service.instance.id", &node)] });
    let (mut items, mut was_failing) = (Vec::new(), false);
    while queue.recv_many(&mut items, QUEUED).await > 0 {
        let (mut spans, mut flushes) = (Vec::new(), Vec::new());
        items.drain(..).for_each(|item| match item {
            Item::Span(span) => spans.push(span),
            Item::Flush(done) => flushes.push(done),
        });
        if !spans.is_empty() {
            let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "scope": { "name": "tidegate" }, "spans": spans }] }] });
            let request =
                client.post(&collector.url).headers(collector.headers.clone()).timeout(PATIENCE).json(&body);
            let failure = request.send().await.and_then(reqwest::Response::error_for_status).err();
            if let (false, Some(error)) = (std::mem::replace(&mut was_failing, failure.is_some()), failure) {
                tracing::warn!(target: "tidegate::node", "spans are being dropped: {}", tidegate_connect::with_causes(&error.without_url()));
            }
        }
        drop(flushes);
        tokio::time::sleep(GATHER_FOR).await;
    }
}
