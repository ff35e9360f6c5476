//! One admitted request, as far as the head of its response.

use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use tidegate::guard::{Permit, is_failure, problem};
use tokio::time::{Instant, Sleep, sleep_until};

use super::body::{Progress, Relayed, Sending, Upload};
use super::table::Entry;
use super::upstream::Link;
use super::{headers, relay, tunnel};

/// Stands for a timeout of "never".
const AGES: Duration = Duration::from_secs(365 * 86_400);

/// All that a request holds. Dropping it frees its slots.
pub(super) struct Call {
    pub(super) entry: Arc<Entry>,
    pub(super) permit: Permit,
    pub(super) progress: Progress,
    /// Completes at a `stop --force`.
    pub(super) cut: Pin<Box<dyn Future<Output = ()> + Send>>,
    /// Of the route's `timeout`.
    pub(super) end: Instant,
}

/// When a timeout that starts `now` runs out, if that is before `end`.
pub(super) fn deadline(now: Instant, timeout: Option<Duration>, end: Instant) -> Instant {
    end.min(now + timeout.unwrap_or(AGES))
}

enum Fault {
    Unreachable(Box<dyn Error + Send + Sync>),
    Broken(hyper::Error),
    TimedOut(&'static str),
    Client(StatusCode, &'static str),
    Cut,
}

pub(super) async fn exchange(
    request: Request<Incoming>,
    upgrade: Option<OnUpgrade>,
    entry: Arc<Entry>,
    permit: Permit,
    cut: Pin<Box<dyn Future<Output = ()> + Send>>,
) -> Response<Relayed> {
    let ((head, body), now) = (request.into_parts(), Instant::now());
    let ((body, progress), end) = (Upload::new(body), now + permit.timeout().unwrap_or(AGES));
    let mut call = Call { entry, permit, progress, cut, end };
    step_back().await;
    let (link, mut response) =
        match send(Request::from_parts(head, body), upgrade.is_some(), &mut call, now).await {
            Ok(answered) => answered,
            Err(fault) => return fail(call, fault),
        };

    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    headers::prepare_response(response.headers_mut(), &call.entry, is_switching);
    *response.version_mut() = Version::HTTP_11;
    match (is_switching, upgrade) {
        (false, _) => {
            let has_failed = is_failure(response.status());
            response.map(|body| relay::relay(body, link, call, has_failed))
        }
        (true, Some(client)) => {
            call.permit.succeeded();
            let (upstream, tasks) = (hyper::upgrade::on(&mut response), call.entry.tasks.clone());
            tasks.spawn(tunnel::tunnel(client, upstream, link, call));
            response.map(|_| Relayed::Whole(None))
        }
        (true, None) => fail(call, Fault::Unreachable("it switched protocols unasked".into())),
    }
}

/// Goes behind the tasks that are ready. Requests then reach the upstream in bursts, and it is woken
/// once for many; a request that has queued would otherwise be sent the moment that another ends.
async fn step_back() {
    let mut has_waited = false;
    poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

async fn send(
    mut request: Request<Upload>,
    is_websocket: bool,
    call: &mut Call,
    mut now: Instant,
) -> Result<(Link, Response<Incoming>), Fault> {
    let mut open = if is_websocket { None } else { call.entry.upstream.reuse(now.into_std()) };
    loop {
        let is_reused = open.is_some();
        let mut link = match open.take() {
            Some(link) => link,
            None => Box::pin(connect(call, is_websocket)).await.inspect(|_| now = Instant::now())?,
        };
        let answered = match &mut link {
            Link::One(one) => {
                let is_chunked = request.body().size_hint().exact().is_none();
                headers::spell_for_http1(&mut request, is_chunked);
                let mut answer = pin!(one.sender.try_send_request(request));
                let mut alarm = one.alarm.take().unwrap_or_else(|| Box::pin(sleep_until(call.end)));
                // Only the connection can answer, so only it needs to wake this task.
                let answer = poll_fn(|context| {
                    link.drive(context);
                    answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
                });
                let answered = wait_for_head(answer, alarm.as_mut(), call, now).await?;
                if let Link::One(one) = &mut link {
                    one.alarm = Some(alarm);
                }
                answered
            }
            Link::Two(sender) => {
                headers::spell_for_http2(&mut request, &call.entry);
                let (answer, mut alarm) = (sender.send_request(request), Box::pin(sleep_until(call.end)));
                let response = Box::pin(wait_for_head(answer, alarm.as_mut(), call, now)).await?;
                return response.map(|response| (link, response)).map_err(Fault::Broken);
            }
        };
        // Only a request that was never written goes again, so the upstream sees each once at most.
        request =
            match answered.map_err(|mut error: TrySendError<_>| (error.take_message(), error.into_error())) {
                Ok(response) => return Ok((link, response)),
                Err((Some(unsent), _)) if is_reused => unsent,
                Err((_, error)) => return Err(Fault::Broken(error)),
            };
    }
}

async fn connect(call: &mut Call, is_websocket: bool) -> Result<Link, Fault> {
    let deadline = deadline(Instant::now(), Some(call.entry.proxy.connect_timeout), call.end);
    tokio::select! {
        link = call.entry.upstream.connect(is_websocket) => link.map_err(|error| Fault::Unreachable(error.into())),
        () = sleep_until(deadline) => Err(Fault::TimedOut("connect_timeout")),
        () = &mut call.cut => Err(Fault::Cut),
    }
}

/// `idle_timeout` applies while the request's body is being sent, and `header_timeout` from its end.
async fn wait_for_head<T>(
    answer: impl Future<Output = T>,
    mut alarm: Pin<&mut Sleep>,
    call: &mut Call,
    mut now: Instant,
) -> Result<T, Fault> {
    let (mut answer, proxy, mut waited) = (pin!(answer), &call.entry.proxy, Duration::ZERO);
    loop {
        let sending = call.progress.now();
        let timeout = match sending {
            Sending::Done => proxy.header_timeout,
            Sending::WaitsForClient => proxy.idle_timeout.map(|idle| call.progress.patience(idle, waited)),
            _ => proxy.idle_timeout,
        };
        alarm.as_mut().reset(deadline(now, timeout, call.end));
        tokio::select! {
            biased;
            answer = &mut answer => return Ok(answer),
            () = call.progress.changed() => {
                call.permit.set_waits_for_client(call.progress.now() == Sending::WaitsForClient);
                let since = std::mem::replace(&mut now, Instant::now());
                waited += if sending == Sending::WaitsForClient { now - since } else { Duration::ZERO };
            }
            () = &mut call.cut => return Err(Fault::Cut),
            () = alarm.as_mut() => return Err(match sending {
                Sending::WaitsForClient => Fault::Client(StatusCode::REQUEST_TIMEOUT, "the request's body did not come in time"),
                _ if Instant::now() >= call.end => Fault::TimedOut("timeout"),
                Sending::Done => Fault::TimedOut("header_timeout"),
                _ => Fault::TimedOut("idle_timeout"),
            }),
        }
    }
}

/// The client learns what kind of failure it was, and the log learns the rest.
fn fail(Call { entry, permit, progress, .. }: Call, fault: Fault) -> Response<Relayed> {
    let route = entry.guard.route();
    let fault = match progress.now() {
        Sending::BrokeOff => Fault::Client(StatusCode::BAD_REQUEST, "the request's body broke off"),
        _ => fault,
    };
    let (status, code, what, cause) = match fault {
        Fault::Unreachable(error) => (
            StatusCode::BAD_GATEWAY,
            "unreachable",
            "can't be reached".into(),
            tidegate::with_causes(&*error),
        ),
        Fault::Broken(error) => {
            (StatusCode::BAD_GATEWAY, "broken", "gave no valid answer".into(), tidegate::with_causes(&error))
        }
        Fault::TimedOut(key) => {
            entry.upstream.distrust();
            (
                StatusCode::GATEWAY_TIMEOUT,
                "timeout",
                format!("passed its {key}"),
                format!("no answer within the route's {key}"),
            )
        }
        Fault::Client(status, detail) => return own(status, "bad_request", route, detail),
        Fault::Cut => {
            return own(
                StatusCode::SERVICE_UNAVAILABLE,
                "stopped",
                route,
                "an operator has stopped the route",
            );
        }
    };
    permit.finish(true);
    entry.complain(&cause);
    own(status, code, route, &format!("the upstream of route {route} {what}"))
}

fn own(status: StatusCode, code: &str, route: &str, detail: &str) -> Response<Relayed> {
    problem(status, code, &format!("route/{route}"), detail).map(Relayed::whole)
}
