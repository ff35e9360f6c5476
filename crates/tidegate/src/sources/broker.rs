//! Queues and topics. A message is acknowledged once its run is committed.

use std::collections::VecDeque;
use std::convert::Infallible;

use futures_util::FutureExt;
use tidegate_connect::{Delivery, Fault, Subscriber, Subscription};
use tidegate_core::Arrival;
use tidegate_defs::Feed;

use super::body;
use super::reader::{End, Reader};

const BATCH: usize = 1024;
const BATCH_BYTES: usize = 16 << 20;
/// Two batches: one being committed, and one arriving.
const WINDOW: u16 = 2 * BATCH as u16;
/// For a job that is slow to make room.
const NARROW_WINDOW: u16 = 8;
const LOOK_AT_STORE_EVERY: std::time::Duration = std::time::Duration::from_millis(200);

/// RabbitMQ takes back messages that it has waited long for, and may drop them after so many times. Once
/// it has done that behind a full job, `is_slow` has the reader ask for few, and only when there is room.
pub(super) async fn read(reader: &mut Reader, is_slow: &mut bool) -> Result<Infallible, End> {
    loop {
        let ended = read_once(reader, *is_slow).await;
        *is_slow = ended.is_err() && (*is_slow || reader.is_full());
        ended?;
    }
}

/// It ends well when a slow job has caught up.
async fn read_once(reader: &mut Reader, is_slow: bool) -> Result<(), End> {
    let is_slow = is_slow && matches!(reader.source.feed, Feed::Queue(_));
    if is_slow {
        reader.wait_for_room().await?;
    }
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
    let window = if is_slow { NARROW_WINDOW } else { WINDOW };
    let subscribe = lease.broker()?.subscribe(&source.feed, Subscriber { name: &name, is_alone, window });
    let subscription = reader.until_stopped(subscribe).await?;
    reader.is_well();
    let mut taken_at_once = 0;
    while !is_slow || taken_at_once < BATCH {
        let first = reader.until_stopped(subscription.next()).await?;
        let (mut arrivals, broke) = gather(reader, first, subscription).await?;
        let mut tries = 0;
        while !arrivals.is_empty() {
            let (held, tries) = (&mut *subscription, &mut tries);
            let are_ours = move || {
                *tries += 1;
                // After a wait they may be back in the queue, and those with no id would run twice.
                if *tries > 1 && held.is_revoked() {
                    return Err(Fault::Broken("the broker took back the messages that were waiting".into()));
                }
                Ok(())
            };
            let taken = reader.hand_over_while(&mut arrivals, are_ours).await?;
            subscription.acknowledge(taken.new + taken.repeats).await?;
            taken_at_once += taken.new;
        }
        taken_at_once *= usize::from(tries == 1);
        broke.map_or(Ok(()), Err)?;
    }
    Ok(())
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
