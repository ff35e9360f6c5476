//! Bodies on their way to the upstream, and back.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::sync::{mpsc, watch};

/// A client that trickles its body must not hold a slot for ever.
const LEAST_BYTES_A_SECOND: u64 = 500;

/// How far a request's body has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sending {
    WaitsForUpstream,
    WaitsForClient,
    Done,
    BrokeOff,
}

/// A request's body, which tells of its progress.
pub(super) struct Upload(Incoming, Option<watch::Sender<Told>>);

pub(super) struct Progress(Option<watch::Receiver<Told>>);

struct Told {
    sending: Sending,
    /// Absent for a body with no length, which may be a stream with little to say.
    bytes: Option<u64>,
}

impl Upload {
    pub(super) fn new(body: Incoming) -> (Self, Progress) {
        let told = Told { sending: Sending::WaitsForUpstream, bytes: body.size_hint().exact().map(|_| 0) };
        let (teller, listener) = (!body.is_end_stream()).then(|| watch::channel(told)).unzip();
        (Self(body, teller), Progress(listener))
    }
}

impl Progress {
    pub(super) fn now(&self) -> Sending {
        self.0.as_ref().map_or(Sending::Done, |listener| listener.borrow().sending)
    }

    /// How long to wait for the next piece, from a client that has been `waited` for already.
    pub(super) fn patience(&self, idle_timeout: Duration, waited: Duration) -> Duration {
        let Some(bytes) = self.0.as_ref().and_then(|listener| listener.borrow().bytes) else {
            return idle_timeout;
        };
        idle_timeout.saturating_sub(waited.saturating_sub(Duration::from_secs(bytes / LEAST_BYTES_A_SECOND)))
    }

    /// Waits for the next piece to be sent, or to be waited for.
    pub(super) async fn changed(&mut self) {
        let Some(listener) = &mut self.0 else { return std::future::pending().await };
        if listener.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.0).poll_frame(context);
        let new = match &polled {
            Poll::Pending => Sending::WaitsForClient,
            Poll::Ready(Some(Err(_))) => Sending::BrokeOff,
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !self.0.is_end_stream() => {
                Sending::WaitsForUpstream
            }
            Poll::Ready(_) => Sending::Done,
        };
        if let Some(teller) = &self.1 {
            teller.send_if_modified(|told| {
                if let (Some(bytes), Poll::Ready(Some(Ok(frame)))) = (&mut told.bytes, &polled) {
                    *bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
                }
                std::mem::replace(&mut told.sending, new) != new || polled.is_ready()
            });
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// A response's body, as the client gets it.
pub(super) enum Relayed {
    Whole(Option<Bytes>),
    /// `None` is its end. Without that it broke off, and the client must see so.
    Streamed(mpsc::Receiver<Option<Frame<Bytes>>>),
}

impl Relayed {
    pub(super) fn whole(bytes: Bytes) -> Self {
        Self::Whole(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(match &mut *self {
            Self::Whole(bytes) => bytes.take().map(|bytes| Ok(Frame::data(bytes))),
            Self::Streamed(frames) => {
                ready!(frames.poll_recv(context)).ok_or(io::ErrorKind::UnexpectedEof.into()).transpose()
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}
