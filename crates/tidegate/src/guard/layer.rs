//! The guard as a tower layer for HTTP services.

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use super::{Arrival, Guard, Permit, is_failure, problem};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A service behind a [`Guard`]. It isn't called for a request that is refused.
#[derive(Debug, Clone)]
pub struct Guarded<S> {
    guard: Guard,
    inner: S,
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { guard: self.clone(), inner }
    }
}

impl<S, In, Out> Service<Request<In>> for Guarded<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
    Out: Body<Data = Bytes>,
{
    type Response = Response<GuardedBody<Out>>;
    type Error = S::Error;
    type Future = GuardedFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        match self.guard.arrive() {
            Arrival::Answered(Ok(permit)) => {
                let held = Some(Held::new(permit));
                GuardedFuture { state: Progress::Called { held, call: self.inner.call(request) } }
            }
            other => self.call_later(other, request),
        }
    }
}

impl<S> Guarded<S> {
    /// Apart from `call`, so that a request which is admitted at once isn't copied for this.
    #[cold]
    fn call_later<In: Send + 'static, Out: Body<Data = Bytes>>(
        &mut self,
        arrival: Arrival,
        request: Request<In>,
    ) -> GuardedFuture<S::Future, Out, S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    {
        // The service that was found ready is the one to call.
        let (guard, fresh) = (self.guard.clone(), self.inner.clone());
        let mut inner = std::mem::replace(&mut self.inner, fresh);
        let rest = Box::pin(async move {
            let admitted = match arrival {
                Arrival::Answered(answer) => answer,
                Arrival::Queued(place) => place.wait().await,
            };
            match admitted.map(|permit| Some(Held::new(permit))) {
                Ok(held) => {
                    GuardedFuture { state: Progress::Called { call: inner.call(request), held } }.await
                }
                Err(refused) => Ok(guard.respond_to(&refused).map(GuardedBody::own)),
            }
        });
        GuardedFuture { state: Progress::Waiting { rest } }
    }
}

#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error("the request passed its route's timeout")]
    TimedOut,
    #[error("an operator has stopped the route")]
    Cut,
}

/// A permit, and what can end its call early.
struct Held {
    permit: Permit,
    deadline: Option<Instant>,
    /// Made only once the call has to wait.
    end: Option<Pin<Box<dyn Future<Output = Ended> + Send + Sync>>>,
}

impl Held {
    #[inline]
    fn new(permit: Permit) -> Self {
        Self { deadline: permit.timeout().map(|timeout| Instant::now() + timeout), permit, end: None }
    }

    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<Ended> {
        let end = self.end.get_or_insert_with(|| {
            let (cut, deadline) = (self.permit.guard.cut(), self.deadline);
            let timeout = async move {
                let Some(deadline) = deadline else { return pending().await };
                tokio::time::sleep_until(deadline).await;
            };
            Box::pin(async {
                tokio::select! {
                    () = cut => Ended::Cut,
                    () = timeout => Ended::TimedOut,
                }
            })
        });
        end.as_mut().poll(context)
    }

    #[inline]
    fn settle<B: Body, E>(mut self, result: Result<Response<B>, E>) -> Result<Response<GuardedBody<B>>, E> {
        let has_failed = result.as_ref().map_or(true, |response| is_failure(response.status()));
        let held = if result.as_ref().is_ok_and(|response| !response.body().is_end_stream()) {
            self.permit.answer(has_failed);
            Some(Box::new(self))
        } else {
            self.permit.finish(has_failed);
            None
        };
        result.map(|response| response.map(|body| GuardedBody { inner: Some(body), own: None, held }))
    }

    fn give_up<B>(mut self, ended: &Ended) -> Response<GuardedBody<B>> {
        let (status, code) = match ended {
            Ended::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            Ended::Cut => (StatusCode::SERVICE_UNAVAILABLE, "stopped"),
        };
        if matches!(ended, Ended::TimedOut) {
            self.permit.failed();
        }
        problem(status, code, &format!("route/{}", self.permit.guard.route()), &ended.to_string())
            .map(GuardedBody::own)
    }
}

pin_project! {
    /// The answer of a [`Guarded`] service.
    pub struct GuardedFuture<F, B, E> {
        #[pin]
        state: Progress<F, B, E>,
    }
}

pin_project! {
    #[project = Projected]
    enum Progress<F, B, E> {
        Called { #[pin] call: F, held: Option<Held> },
        Waiting { rest: BoxFuture<'static, Result<Response<GuardedBody<B>>, E>> },
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B: Body, E> Future for GuardedFuture<F, B, E> {
    type Output = Result<Response<GuardedBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (call, place) = match self.project().state.project() {
            Projected::Waiting { rest } => return rest.as_mut().poll(context),
            Projected::Called { call, held } => (call, held),
        };
        // On the stack meanwhile, so that a panic drops it even if the future is kept.
        let mut held = place.take().expect("it is not polled after its end");
        if let Poll::Ready(result) = call.poll(context) {
            return Poll::Ready(held.settle(result));
        } else if let Poll::Ready(ended) = held.poll_end(context) {
            return Poll::Ready(Ok(held.give_up(&ended)));
        }
        *place = Some(held);
        Poll::Pending
    }
}

pin_project! {
    /// The service's body, which holds the request's slots until it ends; or a refusal's.
    pub struct GuardedBody<B> {
        #[pin]
        inner: Option<B>,
        own: Option<Bytes>,
        held: Option<Box<Held>>,
    }
}

impl<B> GuardedBody<B> {
    fn own(bytes: Bytes) -> Self {
        Self { inner: None, own: Some(bytes), held: None }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for GuardedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = self.project();
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(this.own.take().map(|bytes| Ok(Frame::data(bytes))));
        };
        let polled = inner.as_mut().poll_frame(context);
        let goes_on = matches!(polled, Poll::Pending | Poll::Ready(Some(Ok(_)))) && !inner.is_end_stream();
        if let Some(Poll::Ready(ended)) =
            this.held.as_mut().filter(|_| goes_on).map(|held| held.poll_end(context))
        {
            this.inner.set(None);
            this.held
                .take()
                .filter(|_| matches!(ended, Ended::TimedOut))
                .into_iter()
                .for_each(|mut held| held.permit.broke_off());
            return Poll::Ready(Some(Err(ended.into())));
        }
        let frame = ready!(polled);
        if let Some(mut held) = this.held.take_if(|_| !goes_on).filter(|_| matches!(frame, Some(Err(_)))) {
            held.permit.broke_off();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.own.is_none(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let own = || SizeHint::with_exact(self.own.as_ref().map_or(0, |bytes| bytes.len() as u64));
        self.inner.as_ref().map_or_else(own, Body::size_hint)
    }
}
