//! A WebSocket, once both sides have agreed to it.

use std::io;

use futures_util::future::{Either, select, try_join};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::io::InspectReader;

use super::exchange::{Call, deadline};
use super::upstream::Link;

/// It holds the request's slots until it closes.
pub(super) async fn tunnel(client: OnUpgrade, upstream: OnUpgrade, mut link: Link, mut call: Call) {
    let (proxy, active) = (&call.entry.proxy, Mutex::new(Instant::now()));
    let carrying = async {
        let (client, upstream) = link.during(try_join(client, upstream)).await.map_err(io::Error::other)?;
        let ((from_client, to_client), (from_upstream, to_upstream)) =
            (tokio::io::split(TokioIo::new(client)), tokio::io::split(TokioIo::new(upstream)));
        let (up, down) = (carry(from_client, to_upstream, &active), carry(from_upstream, to_client, &active));
        match select(std::pin::pin!(up), std::pin::pin!(down)).await {
            // The upstream has been told that the client has left, and has a while to end.
            Either::Left((_, down)) => timeout_at(Instant::now() + proxy.linger, down).await?,
            Either::Right((ended, _)) => ended,
        }
    };
    let idling = async {
        let until = || deadline(*active.lock(), proxy.idle_timeout, call.end);
        while until() > Instant::now() {
            sleep_until(until()).await;
        }
    };
    tokio::select! {
        _ = carrying => {}
        () = idling => {}
        () = &mut call.cut => {}
    }
}

async fn carry(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    active: &Mutex<Instant>,
) -> io::Result<()> {
    let copied =
        tokio::io::copy(&mut InspectReader::new(from, |_| *active.lock() = Instant::now()), &mut to).await;
    to.shutdown().await.and(copied.map(drop))
}
