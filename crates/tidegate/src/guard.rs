//! Guarding live requests. A [`Guard`] admits the requests of one route, and is a tower layer.
//!
//! [`Handle::guard`](crate::Handle::guard) gives one that shares its gates with a domain's jobs and
//! nodes. One that needs no node and no store is made from a route's keys:
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let guard = tidegate::guard::Guard::new("search", "concurrency = 1\nmax_wait = '0s'")?;
//! let mut permit = guard.admit().await?;
//! assert_eq!(guard.admit().await.unwrap_err().message, "route search is full: its limit is 1");
//! permit.succeeded();
//! drop(permit);
//! assert!(guard.admit().await.is_ok());
//! # Ok(()) }
//! ```

mod desk;
mod layer;
mod refusal;
mod standalone;

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

pub(crate) use desk::Desk;
use desk::{Post, Reading};
pub use layer::{Guarded, GuardedBody, GuardedFuture};
pub use refusal::problem;
pub use standalone::Guards;
pub use tidegate_core::Refused;
use tidegate_core::{Entry, Pass, WaiterId};

/// The way into one route. Clones are cheap.
///
/// ```
/// use axum::routing::get;
///
/// # #[tokio::main] async fn main() -> Result<(), tidegate::Error> {
/// let guard = tidegate::guard::Guard::new("search", "concurrency = 20\nbreaker = { failure_rate = 0.5 }")?;
/// let app: axum::Router = axum::Router::new().route("/search", get(async || "found")).layer(guard);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Guard(Arc<Post>);

/// A request's slots, which are free again when this is dropped. Say how the call went, or
/// breakers learn nothing from it. Dropping it in a panic counts as a failure.
pub struct Permit {
    guard: Guard,
    /// Only absent while it is being dropped.
    pass: Option<Pass>,
    timeout: Option<Duration>,
    is_answered: bool,
    has_failed: bool,
}

/// A place in a route's queue, which is given up when this is dropped.
struct Place {
    guard: Guard,
    waiter: Option<WaiterId>,
}

enum Arrival {
    Answered(Result<Permit, Refused>),
    Queued(Place),
}

impl Guard {
    /// Waits for all of the route's gates, up to its `max_wait`.
    pub async fn admit(&self) -> Result<Permit, Refused> {
        match self.arrive() {
            Arrival::Answered(answer) => answer,
            Arrival::Queued(place) => Box::pin(place.wait()).await,
        }
    }

    pub fn route(&self) -> &str {
        &self.0.route
    }

    /// Completes when an operator next stops the route, or one of its gates, by force. It covers
    /// the time from this call on.
    pub fn cut(&self) -> impl Future<Output = ()> + use<> {
        self.0.cut.clone().notified_owned()
    }

    fn arrive(&self) -> Arrival {
        let (desk, path, now) = (&self.0.desk, self.0.path, Reading::now());
        desk.with(|inner| match inner.guard.enter(path, inner.clock.at(now)) {
            Entry::Admitted(pass) => Arrival::Answered(Ok(self.permit(pass, inner.guard.timeout(path)))),
            Entry::Refused(refused) => Arrival::Answered(Err(inner.count(&self.0.route, refused))),
            Entry::Waiting(waiter, _) => Arrival::Queued(Place { guard: self.clone(), waiter: Some(waiter) }),
        })
    }

    fn permit(&self, pass: Pass, timeout: Option<Duration>) -> Permit {
        Permit { guard: self.clone(), pass: Some(pass), timeout, is_answered: false, has_failed: false }
    }
}

impl Place {
    async fn wait(mut self) -> Result<Permit, Refused> {
        let (guard, waiter) = (self.guard.clone(), self.waiter.expect("it has not been answered"));
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        poll_fn(|context| {
            loop {
                let reading = Reading::now();
                let polled = guard.0.desk.with(|inner| {
                    let now = inner.clock.at(reading);
                    inner.wakers.remove(&waiter);
                    match inner.guard.poll(waiter, now) {
                        Entry::Admitted(pass) => {
                            Ok(Ok(guard.permit(pass, inner.guard.timeout(guard.0.path))))
                        }
                        Entry::Refused(refused) => Ok(Err(inner.count(&guard.0.route, refused))),
                        Entry::Waiting(_, at) => {
                            inner.wakers.insert(waiter, context.waker().clone());
                            Err(at.since(now))
                        }
                    }
                });
                match polled {
                    Ok(answer) => {
                        self.waiter = None;
                        return Poll::Ready(answer);
                    }
                    Err(wait) => alarm.as_mut().reset(tokio::time::Instant::now() + wait),
                }
                std::task::ready!(alarm.as_mut().poll(context));
            }
        })
        .await
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(waiter) = self.waiter {
            self.guard.0.desk.with(|inner| {
                inner.wakers.remove(&waiter);
                inner.guard.abandon(waiter, inner.clock.now());
            });
        }
    }
}

impl Permit {
    /// The backend has answered. A refusal of the request itself, like a 4xx, is a success here.
    pub fn succeeded(&mut self) {
        self.answer(false);
    }

    /// The backend has failed, or has timed out.
    pub fn failed(&mut self) {
        self.answer(true);
    }

    /// Only the first answer counts.
    pub fn answer(&mut self, has_failed: bool) {
        if let Some(pass) = self.pass.as_ref().filter(|_| !std::mem::replace(&mut self.is_answered, true)) {
            let now = Reading::now();
            self.has_failed = has_failed;
            self.guard.0.desk.with(|inner| inner.guard.answer(pass, has_failed, inner.clock.at(now)));
        }
    }

    /// The backend answered well, and then failed to finish. That answer now counts as a failure.
    pub fn broke_off(&mut self) {
        if let Some(pass) = self.pass.as_ref().filter(|_| !std::mem::replace(&mut self.has_failed, true)) {
            self.guard.0.desk.with(|inner| inner.guard.retract(pass, inner.clock.now()));
        }
    }

    /// Answers and frees the slots in one step.
    pub fn finish(mut self, has_failed: bool) {
        let (pass, now) = (self.pass.take().expect("it is not being dropped"), Reading::now());
        self.guard.0.desk.with(|inner| {
            let now = inner.clock.at(now);
            if !self.is_answered {
                inner.guard.answer(&pass, has_failed, now);
            }
            inner.guard.leave(pass, || now);
        });
    }

    /// Whether the call waits for its own client, as during an upload. That time is not the
    /// backend's, whose time starts afresh when this is false again.
    pub fn set_waits_for_client(&mut self, waits: bool) {
        if let Some(pass) = self.pass.as_ref().filter(|_| !self.is_answered) {
            self.guard.0.desk.with(|inner| inner.guard.set_clock(pass, (!waits).then(|| inner.clock.now())));
        }
    }

    /// The route's `timeout`, for the whole call.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.failed();
        }
        if let Some(pass) = self.pass.take() {
            self.guard.0.desk.with(|inner| inner.guard.leave(pass, || inner.clock.now()));
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Permit").field(&self.guard.route()).finish()
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Guard").field(&self.route()).finish()
    }
}

/// Whether a status counts against a breaker: those that a job would retry.
pub fn is_failure(status: http::StatusCode) -> bool {
    status.is_server_error() || status == http::StatusCode::REQUEST_TIMEOUT
}
