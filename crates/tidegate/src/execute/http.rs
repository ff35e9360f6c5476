//! `http` jobs.

mod clients;
mod sign;

use std::time::{Duration, SystemTime};

pub(crate) use clients::Clients;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use secrecy::ExposeSecret;
use serde::Serialize;
use tidegate_core::{Report, Verdict};
use tidegate_defs::{Address, FillError, Json, Kind, MAX_JSON_BYTES, Reach, Request, Text};

use url::Position;

use super::output::Tail;
use super::pooled::{Condition, Ended, Interruption};
use super::{Task, Tools};
use crate::secret::Secrets;
use tidegate_connect::{Fault, Link, with_causes};

/// Leaves room for the status beside the body.
const MAX_BODY_BYTES: usize = MAX_JSON_BYTES - 64;
/// An `async` job's timeout is for the work, and far too long for the call that starts it.
const LONGEST_HAND_OVER: Duration = Duration::from_secs(60);
const QUOTED_CHARS: usize = 300;

#[derive(Serialize)]
struct Output {
    status: u16,
    body: Option<Json>,
}

pub(super) async fn interruption(task: &Task, tools: &Tools) -> Report {
    tokio::select! {
        report = task.interruption(tools) => report,
        () = tokio::time::sleep(LONGEST_HAND_OVER), if task.job.terms.is_async && task.job.kind == Kind::Http => {
            task.report(Verdict::Retry).saying("the hand-over had no answer within a minute")
        }
    }
}

pub(super) async fn run(task: &Task, request: &Request, tools: &Tools) -> Report {
    let ended = call(task, request, None, tools, std::pin::pin!(interruption(task, tools))).await;
    ended.expect("only a pooled connection can be dead").0
}

pub(super) async fn call(
    task: &Task,
    request: &Request,
    link: Option<&mut dyn Link>,
    tools: &Tools,
    mut interruption: Interruption<'_, '_>,
) -> Ended {
    let mut secrets = task.secrets();
    if let Some(Ok(pool)) =
        task.job.terms.connection.as_ref().map(|name| tools.published.connections.get(name))
    {
        secrets.add(&pool.secrets.lock());
    }
    let call = tokio::select! {
        built = build(task, request, tools, &mut secrets) => built,
        report = &mut interruption => Err(report),
    };
    let call = match call {
        Ok(call) => call,
        Err(report) => return Ok((report, Condition::Clean)),
    };
    let send = async {
        let Some(link) = link else {
            return call.send().await.map_err(|error| Ok(unanswered(task, request, error)));
        };
        let sent = async {
            link.web()?
                .send(call.build().map_err(|error| Fault::Invalid(error.without_url().to_string()))?)
                .await
        };
        sent.await.map_err(|fault| match fault {
            Fault::Broken(cause) => Ok(Report {
                may_be_running: true,
                ..network_error(task, request).saying(format!("no answer: {cause}"))
            }),
            other => task.faulted(other).map(|(report, _)| report),
        })
    };
    let mut response = tokio::select! {
        biased;
        // Hanging up does not stop the other side.
        report = &mut interruption => return Ok((Report { may_be_running: true, ..report }, Condition::Spoilt)),
        sent = send => match sent {
            Ok(response) => response,
            Err(report) => return Ok((report?, Condition::Spoilt)),
        },
    };
    // The status decides, even if the body then breaks off or never ends.
    let mut body = Tail::new(MAX_BODY_BYTES);
    let may_be_running = tokio::select! {
        ended = read(&mut response, &mut body, &mut secrets) => ended.is_err(),
        _ = interruption => true,
    };
    let (body, is_cut) = body.into_json(may_be_running);
    let report = answered(task, request, &response, body);
    let warning = (is_cut || may_be_running)
        .then(|| "the answer's body broke off, or was too large to keep whole".into());
    let condition = if may_be_running { Condition::Spoilt } else { Condition::Clean };
    Ok((Report { may_be_running, message: report.message.clone().or(warning), ..report }, condition))
}

async fn build(
    task: &Task,
    request: &Request,
    tools: &Tools,
    secrets: &mut Secrets,
) -> Result<reqwest::RequestBuilder, Report> {
    let context = task.context();
    let unfit = |error: FillError| task.report(Verdict::Failed).saying(super::unfit(error).to_string());
    // Someone can put a secret right before the next attempt.
    let unready = |message: String| task.report(Verdict::Retry).saying(message);
    let (url, reach) = match &request.address {
        Address::Template(template) => template.fill(&context).map_err(unfit)?,
        Address::Secret(secret) => {
            let url = Address::parse_url(secrets.read(secret).await.map_err(unready)?.expose_secret());

            (
                url.map_err(|problem| unready(format!("the URL in {} {problem}", secret.place)))?,
                Reach::Anywhere,
            )
        }
    };
    let body = request.fill_body(&context).map_err(unfit)?;
    let id = task.stable_id(tools);
    let mut headers = HeaderMap::new();
    headers.insert("idempotency-key", id.parse().expect("an id is plain text"));
    if let Some(trace) = task.traceparent() {
        headers.insert("traceparent", trace.parse().expect("it is plain text"));
    }
    if let Some(url) = &task.callback_url {
        let url = url.parse().map_err(|_| unready("the node's public URL has a control character".into()))?;
        headers.insert("tidegate-callback-url", url);
    }
    headers.extend(body.as_ref().map(|_| (CONTENT_TYPE, request.content_type.clone())));
    for (name, value) in &request.headers {
        let mut value = match value {
            Text::Template(template) => {
                HeaderValue::try_from(Request::fill_header(template, &context).map_err(unfit)?)
            }
            Text::Secret(secret) => secrets.read(secret).await.map_err(unready)?.expose_secret().try_into(),
        }
        .map_err(|_| {
            unready(format!("the value of the {name} header has a line break or a control character"))
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    if let Some(key) = &request.sign {
        let signed = sign::headers(
            &secrets.read(key).await.map_err(unready)?,
            &id,
            body.as_deref().unwrap_or_default(),
        );
        headers.extend(
            signed.ok_or_else(|| unready(format!("the signing key in {} is not base64", key.place)))?,
        );
    }
    let call = tools.clients.get(reach).request(request.method.clone(), url).headers(headers);
    Ok(match body {
        Some(body) => call.body(body),
        None => call,
    })
}

async fn read(response: &mut Response, body: &mut Tail, secrets: &mut Secrets) -> reqwest::Result<()> {
    while let Some(chunk) = response.chunk().await? {
        body.push(&secrets.mask(&chunk));
    }
    body.push(&secrets.mask(&[]));
    Ok(())
}

fn network_error(task: &Task, request: &Request) -> Report {
    task.report(if request.retry_network_errors { Verdict::Retry } else { Verdict::Failed })
}

fn unanswered(task: &Task, request: &Request, error: reqwest::Error) -> Report {
    if let Some(refusal) = clients::refusal(&error) {
        return task.report(Verdict::Failed).saying(refusal.to_string());
    }

    let may_be_running = !error.is_connect();
    // The rest of the URL may be a secret.
    let host =
        error.url().map_or("the server", |url| &url[Position::BeforeHost..Position::AfterPort]).to_owned();
    let cause = error.without_url();
    let cause = std::error::Error::source(&cause).map_or_else(|| cause.to_string(), with_causes);
    let cause =
        cause.trim_start_matches("client error (Connect): ").trim_start_matches("tcp connect error: ");
    Report {
        may_be_running,
        ..network_error(task, request).saying(format!("no answer from {host}: {cause}"))
    }
}

fn answered(task: &Task, request: &Request, response: &Response, body: Option<Json>) -> Report {
    let (status, pause) = (response.status(), retry_after(response.headers()));
    let verdict = match status {
        _ if status.is_success() => Verdict::Succeeded,
        StatusCode::TOO_MANY_REQUESTS => Verdict::Deferred(pause),
        StatusCode::SERVICE_UNAVAILABLE if pause.is_some() => Verdict::Deferred(pause),
        _ if request.retries_status(status.as_u16()) => Verdict::Retry,
        _ => Verdict::Failed,
    };
    let message = (verdict != Verdict::Succeeded).then(|| match &body {
        _ if status.is_redirection() => {
            format!("HTTP {status}; redirects are not followed")
        }
        Some(body) => {
            format!("HTTP {status}: {:.QUOTED_CHARS$}", body.to_value().unwrap_or_else(|_| body.to_string()))
        }
        None => format!("HTTP {status}"),
    });
    let output = |body| Json::from_value(&Output { status: status.as_u16(), body }).ok();
    Report { output: output(body).or_else(|| output(None)), message, ..task.report(verdict) }
}

/// RFC 9110 allows seconds or a date. Some servers send a fraction.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(u32::MAX.into())).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}
