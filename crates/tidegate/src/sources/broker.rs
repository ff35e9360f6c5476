//! Queues and topics. A message is acknowledged once its run is committed.

use std::collections::VecDeque;
use std::convert::Infallible;

use futures_util::FutureExt;
use tidegate_connect::{Delivery, Fault, Subscription};
use tidegate_core::Arrival;

use super::body;
use super::reader::{End, Reader};

const BATCH: usize = 1024;
const BATCH_BYTES: usize = 16 << 20;
const LOOK_AT_STORE_EVERY: std::time::Duration = std::time::Duration::from_millis(200);

pub(super) async fn read(reader: &mut Reader) -> Result<Infallible, End> {
    let (source, pool) = (reader.source.clone(), reader.pool.clone());
    // Each subscription is a delivery, and a broker may drop a message after so many.
    while reader.handle.published().store_is_failing() {
        reader.sleep(LOOK_AT_STORE_EVERY).await?;
    }
    // It is never released, since it has a subscription.
    let mut lease = reader.until_stopped(reader.lease()).await?.expect("a subscriber has a connection");
    let _kept = pool.as_ref().map(|pool| pool.keep_one());
    let name = format!("tidegate-{}-{}", reader.handle.published().identity, source.name);
    // A second consumer would overtake what the first has not acknowledged.
    let is_alone = reader.handle.is_ordered(source.job.clone()).await;
    let is_alone = is_alone.map_err(|error| Fault::Refused(error.to_string()))?;
    let subscribe = lease.broker()?.subscribe(&source.feed, &name, is_alone);
    let subscription = reader.until_stopped(subscribe).await?;
    reader.is_well();
    loop {
        let first = reader.until_stopped(subscription.next()).await?;
        let (mut arrivals, broke) = gather(reader, first, subscription).await?;
        while !arrivals.is_empty() {
            let taken = reader.hand_over(&mut arrivals).await?;
            subscription.acknowledge(taken.new + taken.repeats).await?;
        }
        broke.map_or(Ok(()), Err)?;
    }
}

/// All that has come already. With the fault that ended them, since those at QoS 0 never come again.
async fn gather(
    reader: &Reader,
    first: Delivery,
    subscription: &mut dyn Subscription,
) -> Result<(VecDeque<Arrival>, Option<Fault>), Fault> {
    let (mut arrivals, mut bytes, mut delivery) = (VecDeque::new(), 0, first);
    loop {
        bytes += delivery.body.len();
        arrivals.push_back(arrival(reader, delivery).await?);
        let has_room = arrivals.len() < BATCH && bytes < BATCH_BYTES;
        // Tokio would have a channel seem empty after 128 messages.
        match has_room.then(|| tokio::task::unconstrained(subscription.next()).now_or_never()).flatten() {
            Some(Ok(next)) => delivery = next,
            ended => return Ok((arrivals, ended.and_then(Result::err))),
        }
    }
}

async fn arrival(reader: &Reader, Delivery { id, body, about }: Delivery) -> Result<Arrival, Fault> {
    let source = &reader.source;
    let named = source.id.as_ref().map(|name| body::field(&body, name).ok_or(name));
    let identity = named.clone().map_or(id, Result::ok).map(|id| body::identity(source, &id));
    match (body::decode(source, &body, &about), named) {
        (Ok(input), Some(Err(name))) => Ok(reader
            .arrival(input, None)
            .failing(format!("the message has no field {name:?}, which is its `id`"))),
        (Ok(input), _) => {
            let trace =
                about.get("headers").and_then(|headers| headers.get("traceparent")?.as_str()?.parse().ok());
            Ok(reader.arrival(input, identity).traced(trace))
        }
        (Err(unreadable), _) => {
            reader
                .failure(&body, about, identity, format!("the message can't be read: {}", unreadable.cause))
                .await
        }
    }
}
