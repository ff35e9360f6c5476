//! A response's body, from the upstream to the client, in constant memory.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use hyper::body::{Body, Bytes, Frame, Incoming};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::body::{Relayed, Sending};
use super::exchange::{Call, deadline};
use super::upstream::Link;

type Frames = mpsc::Sender<Option<Frame<Bytes>>>;

/// A body that came with its head needs no task. Any other gets one, which keeps to the timeouts
/// even when the client has stopped reading, or has left.
pub(super) fn relay(mut body: Incoming, link: Link, mut call: Call, has_failed: bool) -> Relayed {
    let polled = (!body.is_end_stream())
        .then(|| Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())));
    let first = match polled {
        Some(Poll::Ready(first)) => first,
        None | Some(Poll::Pending) => None,
    };
    if body.is_end_stream() && first.as_ref().is_none_or(|first| first.as_ref().is_ok_and(Frame::is_data)) {
        end_well(link, call, has_failed);
        return Relayed::Whole(first.and_then(|first| first.ok()?.into_data().ok()));
    }
    call.permit.answer(has_failed);
    let ((frames, received), tasks) = (mpsc::channel(1), call.entry.tasks.clone());
    tasks.spawn(stream(first, body, link, call, frames));
    Relayed::Streamed(received)
}

fn end_well(link: Link, Call { entry, permit, progress, .. }: Call, has_failed: bool) {
    if progress.now() == Sending::Done {
        entry.upstream.give_back(link, std::time::Instant::now());
    } else {
        drop(link);
    }
    permit.finish(has_failed);
}

async fn stream(
    first: Option<hyper::Result<Frame<Bytes>>>,
    mut body: Incoming,
    mut link: Link,
    mut call: Call,
    frames: Frames,
) {
    let Some(last) = link.during(pump(first, &mut body, &mut call, &frames)).await else { return };
    // The slots are free before the client has the end, so its next request finds them so.
    end_well(link, call, false);
    for frame in last.map(Some).into_iter().chain([None]) {
        let _ = frames.send(frame).await;
    }
}

/// Gives the last frame unsent, if it is known to be the last. `None` if the body did not end.
async fn pump(
    mut first: Option<hyper::Result<Frame<Bytes>>>,
    body: &mut Incoming,
    call: &mut Call,
    frames: &Frames,
) -> Option<Option<Frame<Bytes>>> {
    let (proxy, mut end) = (&call.entry.proxy, call.end);
    // Without a length it may never end, and must not hold a slot for nobody for ever.
    let mut may_be_endless = body.size_hint().exact().is_none();
    loop {
        let idle_until = deadline(Instant::now(), proxy.idle_timeout, end);
        let next = poll_fn(|context| {
            first
                .take()
                .map_or_else(|| Pin::new(&mut *body).poll_frame(context), |first| Poll::Ready(Some(first)))
        });
        let frame = tokio::select! {
            biased;
            () = &mut call.cut => return None,
            () = frames.closed(), if may_be_endless => {
                (may_be_endless, end) = (false, end.min(Instant::now() + proxy.linger));
                continue;
            }
            frame = next, if Instant::now() < end => frame,
            () = call.progress.changed() => continue,
            () = sleep_until(idle_until) => {
                // A stream with no length may just have nothing to say.
                if body.size_hint().exact().is_some() && call.progress.now() == Sending::Done {
                    call.permit.broke_off();
                }
                return None;
            }
        };
        let frame = match frame {
            Some(Ok(frame)) if !body.is_end_stream() => frame,
            Some(Err(_)) if call.progress.now() == Sending::BrokeOff => return None,
            Some(Err(error)) => {
                call.entry.complain(&error);
                call.permit.broke_off();
                return None;
            }
            last => return last.transpose().ok(),
        };
        tokio::select! {
            biased;
            _ = frames.send(Some(frame)) => {}
            () = &mut call.cut => return None,
            () = sleep_until(deadline(Instant::now(), proxy.idle_timeout, end)) => return None,
        }
    }
}
