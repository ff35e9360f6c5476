//! The guard as a tower layer for HTTP services.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{Arrival, Guard, Permit, is_failure, problem};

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

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let arrival = match self.guard.arrive() {
            Arrival::Answered(Ok(permit)) if permit.timeout().is_none() => {
                return GuardedFuture {
                    state: Progress::Called { call: self.inner.call(request), permit: Some(permit) },
                };
            }
            other => other,
        };
        // The service that was found ready is the one to call.
        let (guard, fresh) = (self.guard.clone(), self.inner.clone());
        let mut inner = std::mem::replace(&mut self.inner, fresh);
        let rest = Box::pin(async move {
            let admitted = match arrival {
                Arrival::Answered(answer) => answer,
                Arrival::Queued(place) => place.wait().await,
            };
            let permit = match admitted {
                Ok(permit) => permit,
                Err(refused) => return Ok(guard.respond_to(&refused).map(GuardedBody::own)),
            };
            let Some(timeout) = permit.timeout() else { return settle(inner.call(request).await, permit) };
            match tokio::time::timeout(timeout, inner.call(request)).await {
                Ok(result) => settle(result, permit),
                Err(_) => {
                    permit.finish(true);
                    let (route, timeout) = (guard.route(), tidegate_defs::show_duration(timeout));
                    let detail = format!("route {route} gave no answer within {timeout}");
                    Ok(problem(StatusCode::GATEWAY_TIMEOUT, "timeout", &format!("route/{route}"), &detail)
                        .map(GuardedBody::own))
                }
            }
        });
        GuardedFuture { state: Progress::Waiting { rest } }
    }
}

fn settle<B: Body, E>(
    result: Result<Response<B>, E>,
    mut permit: Permit,
) -> Result<Response<GuardedBody<B>>, E> {
    let has_failed = result.as_ref().map_or(true, |response| is_failure(response.status()));
    let permit = if result.as_ref().is_ok_and(|response| !response.body().is_end_stream()) {
        permit.answer(has_failed);
        Some(permit)
    } else {
        permit.finish(has_failed);
        None
    };
    result.map(|response| response.map(|body| GuardedBody { inner: Some(body), own: None, permit }))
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
        Called { #[pin] call: F, permit: Option<Permit> },
        Waiting { rest: BoxFuture<'static, Result<Response<GuardedBody<B>>, E>> },
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B: Body, E> Future for GuardedFuture<F, B, E> {
    type Output = Result<Response<GuardedBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            Projected::Waiting { rest } => rest.as_mut().poll(context),
            Projected::Called { call, permit } => {
                // On the stack meanwhile, so that a panic drops it even if the future is kept.
                let held = permit.take().expect("it is not polled after its end");
                match call.poll(context) {
                    Poll::Ready(result) => Poll::Ready(settle(result, held)),
                    Poll::Pending => {
                        *permit = Some(held);
                        Poll::Pending
                    }
                }
            }
        }
    }
}

pin_project! {
    /// The service's body, which holds the request's slots until it ends; or a refusal's.
    pub struct GuardedBody<B> {
        #[pin]
        inner: Option<B>,
        own: Option<Bytes>,
        permit: Option<Permit>,
    }
}

impl<B> GuardedBody<B> {
    fn own(bytes: Bytes) -> Self {
        Self { inner: None, own: Some(bytes), permit: None }
    }
}

impl<B: Body<Data = Bytes>> Body for GuardedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.own.take().map(|bytes| Ok(Frame::data(bytes))));
        };
        let frame = ready!(inner.as_mut().poll_frame(context));
        this.permit.take_if(|_| !matches!(frame, Some(Ok(_))) || inner.is_end_stream());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.own.is_none(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let own = || SizeHint::with_exact(self.own.as_ref().map_or(0, |bytes| bytes.len() as u64));
        self.inner.as_ref().map_or_else(own, Body::size_hint)
    }
}
