//! Connections to one upstream.
//!
//! An HTTP/1.1 connection is driven by the request that is using it, not by a task of its own. That
//! spares each request four wake-ups across tasks, and dropping the request closes the connection.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hyper::client::conn::{http1, http2};
use hyper::header::HeaderValue;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tidegate::defs::Proxy;
use tokio::net::TcpStream;
use tokio::time::Sleep;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::body::Upload;

/// Below the time after which common servers close an idle connection. A request that is sent just
/// as that happens fails, and can't be sent again: the upstream may have seen it.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_BUFFER_BYTES: usize = 256 << 10;

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
});

pub(super) struct Http1 {
    pub(super) sender: http1::SendRequest<Upload>,
    connection: Option<BoxFuture<'static, hyper::Result<()>>>,
    /// Kept from one request to the next, since putting a timer off costs far less than making one.
    pub(super) alarm: Option<Pin<Box<Sleep>>>,
}

pub(super) enum Link {
    One(Box<Http1>),
    Two(http2::SendRequest<Upload>),
}

impl Link {
    pub(super) fn drive(&mut self, context: &mut Context<'_>) {
        if let Self::One(link) = self {
            // Its error reaches whoever waits for the response or its body.
            link.connection.take_if(|connection| connection.as_mut().poll(context).is_ready());
        }
    }

    /// Keeps the connection going while `work` waits for something from it.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.drive(context);
            work.as_mut().poll(context)
        })
        .await
    }
}

pub(super) struct Upstream {
    /// For the `Host` header.
    pub(super) host: HeaderValue,
    address: (String, u16),
    is_tls: bool,
    is_http2: bool,
    /// The latest last.
    idle: Mutex<Vec<(Box<Http1>, Instant)>>,
    multiplexed: Mutex<Option<http2::SendRequest<Upload>>>,
}

impl Upstream {
    pub(super) fn new(Proxy { upstream, http2, .. }: &Proxy) -> Self {
        let name = upstream.host_str().unwrap_or_default();
        Self {
            host: upstream.authority().parse().expect("a URL's host is plain text"),
            address: (name.trim_matches(['[', ']']).into(), upstream.port_or_known_default().unwrap_or(80)),
            is_tls: upstream.scheme() == "https",
            is_http2: *http2,
            idle: Mutex::default(),
            multiplexed: Mutex::default(),
        }
    }

    /// A connection that is open already.
    pub(super) fn reuse(&self, now: Instant) -> Option<Link> {
        while let Some((link, since)) = { self.idle.lock().pop() } {
            let mut link = Link::One(link);
            // This notices a connection that the upstream has closed.
            link.drive(&mut Context::from_waker(Waker::noop()));
            if now < since + IDLE_TIMEOUT
                && matches!(&link, Link::One(one) if one.connection.is_some() && one.sender.is_ready())
            {
                return Some(link);
            }
        }
        self.multiplexed.lock().clone().filter(|sender| !sender.is_closed()).map(Link::Two)
    }

    /// For a connection whose exchange has ended well.
    pub(super) fn give_back(&self, link: Link, now: Instant) {
        if let Link::One(link) = link
            && link.connection.is_some()
        {
            self.idle.lock().push((link, now));
        }
    }

    /// After a timeout, since a connection that has died in silence would fail every request.
    pub(super) fn distrust(&self) {
        *self.multiplexed.lock() = None;
    }

    pub(super) fn close_idle(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
    }

    pub(super) async fn connect(&self, is_websocket: bool) -> io::Result<Link> {
        let stream = TcpStream::connect((&*self.address.0, self.address.1)).await?;
        stream.set_nodelay(true)?;
        let mut is_http2 = self.is_http2 && !is_websocket;
        let stream = if self.is_tls {
            let name = ServerName::try_from(self.address.0.clone()).map_err(io::Error::other)?;
            let protocols =
                (!is_websocket).then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
            let stream = TLS.with_alpn(protocols).connect(name, stream).await?;
            is_http2 |= stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Either::Right(Box::new(stream))
        } else {
            Either::Left(stream)
        };
        if is_http2 {
            let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            *self.multiplexed.lock() = Some(sender.clone());
            return Ok(Link::Two(sender));
        }
        let handshake = http1::Builder::new()
            .writev(false)
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        Ok(Link::One(Box::new(Http1 {
            sender,
            alarm: None,
            connection: Some(Box::pin(connection.with_upgrades())),
        })))
    }
}
