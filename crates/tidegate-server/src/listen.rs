//! Accepting connections, with a bound on their number and on each one's silence.

mod tls;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderName, HeaderValue, Request};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
pub use tls::Tls;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

/// For a handshake, a request's headers, a connection between requests, and a client that reads nothing.
pub(crate) const SILENCE: Duration = Duration::from_secs(75);
pub(crate) const MAX_HEAD_BYTES: usize = 128 << 10;
pub(crate) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const WAIT_FOR_ANSWERS: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// A port. It takes a fifth of the files that the process may open, so that clients can never use up
/// those that the store and the attempts need. More connections wait in the system's queue.
pub struct Listener {
    tcp: TcpListener,
    tls: Option<Tls>,
    room: Arc<Semaphore>,
    complained_at: Option<Instant>,
}

impl From<TcpListener> for Listener {
    fn from(tcp: TcpListener) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
        Self { tcp, tls: None, room: Arc::new(Semaphore::new(files as usize / 5)), complained_at: None }
    }
}

impl Listener {
    pub fn with_tls(self, tls: Option<Tls>) -> Self {
        Self { tls, ..self }
    }

    pub(crate) fn acceptor(&self, protocols: &[&str]) -> Option<TlsAcceptor> {
        self.tls.as_ref().map(|tls| tls.acceptor(protocols))
    }

    pub(crate) async fn accept(&mut self) -> Accepted {
        if self.room.available_permits() == 0 {
            self.complain("it has as many as the limit on open files allows");
        }
        let permit = self.room.clone().acquire_owned().await.expect("it is never closed");
        loop {
            match self.tcp.accept().await {
                Ok((stream, address)) => {
                    let _ = stream.set_nodelay(true);
                    // This also ends a connection whose client has stopped reading.
                    #[cfg(target_os = "linux")]
                    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, SILENCE.as_millis() as u32);
                    return Accepted { stream, address, permit };
                }
                Err(error) => {
                    self.complain(&error.to_string());
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    fn complain(&mut self, cause: &str) {
        if self.complained_at.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            self.complained_at = Some(Instant::now());
            tracing::warn!(target: "tidegate::http", "a listener can't take more connections: {cause}");
        }
    }
}

pub(crate) struct Accepted {
    stream: TcpStream,
    pub(crate) address: SocketAddr,
    permit: OwnedSemaphorePermit,
}

impl Accepted {
    /// Waits for the client to begin. Absent if it doesn't.
    pub(crate) async fn greet(self, tls: Option<TlsAcceptor>) -> Option<Connection> {
        let Self { stream, permit, .. } = self;
        let greeting = async {
            let Some(tls) = tls else {
                let mut start = [0; 3];
                stream.peek(&mut start).await.ok().filter(|length| *length > 0)?;
                // HTTP/2 with no TLS begins with these bytes.
                return Some((start == *b"PRI", Either::Left(stream)));
            };
            let stream = Box::pin(tls.accept(stream)).await.ok()?;
            Some((stream.get_ref().1.alpn_protocol() == Some(b"h2"), Either::Right(Box::new(stream))))
        };
        let (is_http2, stream) = tokio::time::timeout(SILENCE, greeting).await.ok()??;
        Some(Connection { stream, is_http2, _permit: permit })
    }
}

/// It keeps its place in the listener's count, also as a WebSocket.
pub(crate) struct Connection {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    pub(crate) is_http2: bool,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    pub(crate) fn scheme(&self) -> HeaderValue {
        HeaderValue::from_static(if matches!(self.stream, Either::Left(_)) { "http" } else { "https" })
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// Serves until `stop`, then briefly lets answers under way finish.
pub async fn serve(listener: impl Into<Listener>, router: Router, stop: impl Future<Output = ()>) {
    let (mut listener, connections, mut stop) = (listener.into(), GracefulShutdown::new(), pin!(stop));
    let (tls, closing, mut http) =
        (listener.acceptor(&["http/1.1"]), CancellationToken::new(), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE).max_buf_size(MAX_HEAD_BYTES);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let (greeting, service) = (accepted.greet(tls.clone()), TowerToHyperService::new(router.clone()));
        let (closing, watcher, http) = (closing.clone(), connections.watcher(), http.clone());
        tokio::spawn(async move {
            let connection = closing.run_until_cancelled(greeting).await??;
            let https = Some(connection.scheme()).filter(|scheme| scheme == "https");
            // The console's cookie is then for TLS only, as it is behind a proxy.
            let service = service_fn(move |mut request: Request<_>| {
                request.headers_mut().extend(https.clone().map(|https| (FORWARDED_PROTO, https)));
                service.call(request)
            });
            watcher.watch(http.serve_connection(TokioIo::new(connection), service)).await.ok()
        });
    }
    drop(listener);
    closing.cancel();
    let _ = tokio::time::timeout(WAIT_FOR_ANSWERS, connections.shutdown()).await;
}
