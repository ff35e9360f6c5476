//! The reverse proxy for routes. It needs no token, and no request waits for the store.

mod body;
mod exchange;
mod headers;
mod relay;
mod table;
mod tunnel;
mod upstream;

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use body::Relayed;
use headers::Peer;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use table::Router;
use tidegate::Handle;
use tidegate::guard::problem;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::listen::{HEADER_TIMEOUT, accept};

const MAX_HEAD_BYTES: u32 = 128 << 10;
const REAP_EVERY: Duration = Duration::from_secs(1);

/// Serves the domain's routes until `stop`. It then takes no new request, and returns once those
/// under way have ended.
pub async fn serve_routes(listener: TcpListener, handle: Handle, stop: impl Future<Output = ()>) {
    let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
    let router = Arc::new(Router::new(&handle, tasks.clone()));
    let accepting = async {
        loop {
            let (stream, address) = accept(&listener).await;
            tasks.spawn(converse(stream, Peer::new(address.ip()), router.clone(), closing.child_token()));
        }
    };
    let reaping = async {
        loop {
            tokio::time::sleep(REAP_EVERY).await;
            router.close_idle();
        }
    };
    tokio::select! {
        () = stop => {}
        () = accepting => {}
        () = reaping => {}
    }
    drop(listener);
    closing.cancel();
    tasks.close();
    tasks.wait().await;
}

async fn converse(stream: TcpStream, peer: Peer, router: Arc<Router>, closing: CancellationToken) {
    let mut start = [0; 3];
    let greeting = closing.run_until_cancelled(tokio::time::timeout(HEADER_TIMEOUT, stream.peek(&mut start)));
    let Some(Ok(Ok(1..))) = greeting.await else { return };
    let (io, shared) = (TokioIo::new(stream), Arc::new((router, peer)));
    let service = service_fn(move |request| {
        let shared = shared.clone();
        async move { Ok::<_, Infallible>(answer(request, &shared.0, &shared.1).await) }
    });
    // HTTP/2 with no TLS begins with these bytes.
    if start == *b"PRI" {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(HEADER_TIMEOUT)
            .max_header_list_size(MAX_HEAD_BYTES);
        let mut connection = pin!(builder.serve_connection(io, service));
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    } else {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .writev(false)
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES as usize);
        let mut connection = pin!(builder.serve_connection(io, service).with_upgrades());
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

async fn answer(mut request: Request<Incoming>, router: &Router, peer: &Peer) -> Response<Relayed> {
    let refuse = |status, code, detail: &str| problem(status, code, "routes", detail).map(Relayed::whole);
    if let Err(fault) = headers::check(&request) {
        return refuse(StatusCode::BAD_REQUEST, "bad_request", fault);
    }
    let (host, path) = (headers::host_name(&request), request.uri().path());
    let Some(entry) = router.find(host, path) else {
        return refuse(StatusCode::NOT_FOUND, "no_route", "no route matches this host and path");
    };
    let stricter = headers::plainly(path).and_then(|plain| router.find(host, &plain));
    if stricter.is_some_and(|other| other.proxy.precedence() > entry.proxy.precedence()) {
        return refuse(
            StatusCode::BAD_REQUEST,
            "bad_request",
            "the path is another spelling of one that has its own route",
        );
    }
    let Some(upgrade) = headers::prepare_request(&mut request, &entry, peer) else {
        return refuse(
            StatusCode::URI_TOO_LONG,
            "bad_request",
            "the path is too long for the upstream's URL",
        );
    };
    let cut = Box::pin(entry.guard.cut());
    match entry.guard.admit().await {
        Ok(permit) => {
            Detached(Some(Box::pin(exchange::exchange(request, upgrade, entry, permit, cut))), &router.tasks)
                .await
        }
        Err(refused) => entry.guard.respond_to(&refused).map(Relayed::whole),
    }
}

/// Goes on by itself if it is dropped. The upstream is still working on a request whose client has
/// left, so that request must keep its slots.
struct Detached<'a, F: Future<Output: Send> + Send + 'static>(Option<Pin<Box<F>>>, &'a TaskTracker);

impl<F: Future<Output: Send> + Send> Future for Detached<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out meanwhile, so that it isn't polled again after a panic.
        let mut work = self.0.take().expect("it is not polled after its end");
        let polled = work.as_mut().poll(context);
        self.0 = polled.is_pending().then_some(work);
        polled
    }
}

impl<F: Future<Output: Send> + Send> Drop for Detached<'_, F> {
    fn drop(&mut self) {
        if let Some((work, runtime)) =
            self.0.take().and_then(|work| Some((work, tokio::runtime::Handle::try_current().ok()?)))
        {
            self.1.spawn_on(async move { drop(work.await) }, &runtime);
        }
    }
}
