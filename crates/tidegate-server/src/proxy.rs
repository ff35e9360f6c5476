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
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::listen::{Accepted, Listener, MAX_HEAD_BYTES, SILENCE};
const REAP_EVERY: Duration = Duration::from_secs(1);

/// Serves the domain's routes until `stop`. It then takes no new request, and returns once those
/// under way have ended.
pub async fn serve_routes(listener: impl Into<Listener>, handle: Handle, stop: impl Future<Output = ()>) {
    let mut listener = listener.into();
    let tls = listener.acceptor(&["h2", "http/1.1"]);
    let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
    let router = Arc::new(Router::new(&handle, tasks.clone()));
    let accepting = async {
        loop {
            tasks.spawn(converse(
                listener.accept().await,
                tls.clone(),
                router.clone(),
                closing.child_token(),
            ));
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

struct Conversation {
    router: Arc<Router>,
    peer: Peer,
    /// A request has come since `watch` last looked.
    was_used: AtomicBool,
    has_begun: AtomicBool,
}

async fn converse(
    accepted: Accepted,
    tls: Option<TlsAcceptor>,
    router: Arc<Router>,
    closing: CancellationToken,
) {
    let address = accepted.address.ip();
    let Some(Some(connection)) = closing.run_until_cancelled(accepted.greet(tls)).await else { return };
    let peer = Peer::new(address, connection.scheme());
    let (shared, (end, ended)) = (
        Arc::new(Conversation { router, peer, was_used: false.into(), has_begun: false.into() }),
        oneshot::channel(),
    );
    tokio::spawn(watch(shared.clone(), closing, end));
    let service = service_fn(|request| {
        let shared = shared.clone();
        shared.has_begun.store(true, Relaxed);
        shared.was_used.store(true, Relaxed);
        async move { Ok::<_, Infallible>(answer(request, &shared.router, &shared.peer).await) }
    });
    if connection.is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(SILENCE)
            .max_header_list_size(MAX_HEAD_BYTES as u32);
        let connection = builder.serve_connection(TokioIo::new(connection), service);
        serve_until(ended, &shared, connection, |connection| connection.graceful_shutdown()).await;
    } else {
        let mut builder = http1::Builder::new();
        builder.writev(false).header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES);
        let connection = builder.serve_connection(TokioIo::new(connection), service).with_upgrades();
        serve_until(ended, &shared, connection, |connection| connection.graceful_shutdown()).await;
    }
}

/// Drops `end` once the node is closing, or no request has begun for a while. A task of its own
/// does that for less than a timer for each request would.
async fn watch(shared: Arc<Conversation>, closing: CancellationToken, mut end: oneshot::Sender<()>) {
    const LOOKS: u32 = 5;
    let silence = async {
        let mut unused = 0;
        while unused < LOOKS {
            tokio::time::sleep(SILENCE / LOOKS).await;
            unused = if shared.was_used.swap(false, Relaxed) { 0 } else { unused + 1 };
        }
    };
    tokio::select! {
        () = silence => {}
        () = closing.cancelled() => {}
        () = end.closed() => {}
    }
}

/// After `ended`, the requests that are under way go on, and no more are taken.
async fn serve_until<C: Future>(
    ended: oneshot::Receiver<()>,
    shared: &Conversation,
    connection: C,
    wind_down: impl FnOnce(Pin<&mut C>),
) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = ended => wind_down(connection.as_mut()),
    }
    // hyper would wait for ever for the rest of a first request's head.
    if shared.has_begun.load(Relaxed) {
        connection.await;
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
