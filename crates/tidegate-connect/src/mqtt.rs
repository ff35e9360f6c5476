//! MQTT 3.1.1, at QoS 1.

use std::collections::VecDeque;

use async_trait::async_trait;
use rumqttc::{
    AckMode, AsyncClient, Event, ManualAck, MqttOptions, NetworkOptions, Outgoing, Packet, Publish,
    PublishOptions, QoS, SubscribeReasonCode, TlsConfiguration, Transport,
};
use tidegate_defs::{Destination, Feed, Message};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{Broker, Confirm, Delivery, Endpoint, Fault, Link, Result, Subscriber, Subscription};

const KEEP_ALIVE_SECONDS: u16 = 15;
/// The protocol's own limit. A message past ours would end the connection each time it was sent.
const LARGEST_PACKET: usize = 256 << 20;
/// Past this, the socket is no longer read.
const BUFFERED: usize = 4096;

pub(crate) struct Mqtt {
    endpoint: Endpoint,
    session: Session,
    filter: String,
    unacknowledged: VecDeque<Option<ManualAck>>,
}

struct Session {
    client: AsyncClient,
    /// Its last item says why the connection ended.
    incoming: mpsc::Receiver<Result<Publish>>,
    driver: AbortOnDropHandle<()>,
    is_resumed: bool,
}

impl Session {
    /// With a name, the broker keeps its messages while it is away.
    async fn open(endpoint: &Endpoint, name: Option<&str>) -> Result<Self> {
        let place = endpoint.place([1883, 8883])?;
        // Brokers need only take 23 letters and digits.
        let random = format!(
            "tidegate{:015x}",
            getrandom::u64().map_err(|error| Fault::Refused(error.to_string()))? >> 4
        );
        let mut options = MqttOptions::new(name.unwrap_or(&random), (place.host.as_str(), place.port));
        options
            .set_keep_alive(KEEP_ALIVE_SECONDS)
            .set_clean_session(name.is_none())
            .set_ack_mode(AckMode::Manual);
        options.set_max_packet_size(LARGEST_PACKET, LARGEST_PACKET).set_max_request_batch(BUFFERED);
        match (place.user, place.password) {
            (user, Some(password)) => options.set_credentials(user.unwrap_or_default(), password),
            (Some(user), None) => options.set_username(user),
            _ => &mut options,
        };
        if place.is_secure {
            options.set_transport(Transport::tls_with_config(TlsConfiguration::Rustls(
                endpoint.tls_config().await?,
            )));
        }
        let (client, mut events) =
            AsyncClient::builder(options).unbounded().try_build().map_err(Fault::broken)?;
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        events.set_network_options(network);
        let is_resumed = loop {
            if let Event::Incoming(Packet::ConnAck(answer)) = events.poll().await.map_err(Fault::broken)? {
                break answer.session_present;
            }
        };
        let (deliver, incoming) = mpsc::channel(BUFFERED);
        // It ends at the first error, since polling on would reconnect behind the pool's back.
        let driver = tokio::spawn(async move {
            loop {
                match events.poll().await {
                    Ok(Event::Incoming(Packet::Publish(message))) => drop(deliver.send(Ok(message)).await),
                    Ok(Event::Outgoing(Outgoing::Disconnect)) => return,
                    Ok(Event::Incoming(Packet::SubAck(answer)))
                        if answer.return_codes.contains(&SubscribeReasonCode::Failure) =>
                    {
                        return drop(
                            deliver
                                .send(Err(Fault::Refused("the broker refused the subscription".into())))
                                .await,
                        );
                    }
                    Ok(_) => {}
                    Err(error) => return drop(deliver.send(Err(Fault::broken(error))).await),
                }
            }
        });
        Ok(Self { client, incoming, driver: AbortOnDropHandle::new(driver), is_resumed })
    }

    async fn close(&mut self) {
        self.incoming.close();
        if !self.driver.is_finished() && self.client.disconnect().await.is_ok() {
            let _ = (&mut self.driver).await;
        }
    }

    async fn next(&mut self) -> Result<Publish> {
        self.incoming.recv().await.ok_or_else(|| Fault::Broken("the connection has ended".into()))?
    }
}

impl Mqtt {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let session = Session::open(&endpoint, None).await?;
        Ok(Self { endpoint, session, filter: String::new(), unacknowledged: VecDeque::new() })
    }
}

#[async_trait]
impl Link for Mqtt {
    /// The client sends pings by itself, and has no other round trip that changes nothing.
    async fn check(&mut self) -> Result<()> {
        if self.session.driver.is_finished() { self.session.next().await.map(drop) } else { Ok(()) }
    }

    async fn close(mut self: Box<Self>) {
        self.session.close().await;
    }

    fn broker(&mut self) -> Result<&mut dyn Broker> {
        Ok(self)
    }
}

#[async_trait]
impl Broker for Mqtt {
    async fn publish(&mut self, message: &Message, _: &str) -> Result<Confirm> {
        let Destination::Topic { topic, retain } = &message.to else {
            return Err(Fault::Invalid("MQTT has no queues or exchanges; give `topic`".into()));
        };
        self.check().await.map_err(Fault::before_sending)?;
        let options = PublishOptions::at_least_once().retain(*retain);
        let sent = self.session.client.publish_tracked(topic.as_str(), message.body.clone(), options).await;
        let notice = sent.map_err(|_| Fault::Unsent("the connection has ended".into()))?;
        let unconfirmed = |_| Fault::Broken("the connection ended before the broker confirmed".into());
        Ok(Box::pin(async move { notice.wait_completion_async().await.map_err(unconfirmed) }))
    }

    async fn subscribe(
        &mut self,
        feed: &Feed,
        Subscriber { name, .. }: Subscriber<'_>,
    ) -> Result<&mut dyn Subscription> {
        let Feed::Topic { filter, client_id } = feed else {
            return Err(Fault::Invalid("MQTT has no queues; give `topic`".into()));
        };
        self.session.close().await;
        self.session = Session::open(&self.endpoint, Some(client_id.as_deref().unwrap_or(name))).await?;
        let asked = self.session.client.subscribe_tracked(filter.as_str(), QoS::AtLeastOnce).await;
        let notice = asked.map_err(Fault::broken)?;
        // In a session that goes on, the answer may come behind more messages than are buffered.
        if !self.session.is_resumed && notice.wait_completion_async().await.is_err() {
            return Err(self
                .session
                .next()
                .await
                .err()
                .unwrap_or(Fault::Broken("the subscription had no answer".into())));
        }
        let shared = filter.strip_prefix("$share/").and_then(|rest| Some(rest.split_once('/')?.1));
        self.filter = shared.unwrap_or(filter).into();
        Ok(self)
    }
}

/// The client's own refuses every topic that starts with `$`.
fn matches(topic: &str, filter: &str) -> bool {
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        } else if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

#[async_trait]
impl Subscription for Mqtt {
    async fn next(&mut self) -> Result<Delivery> {
        loop {
            let message = self.session.next().await?;
            let (topic, receipt) =
                (String::from_utf8_lossy(&message.topic), self.session.client.prepare_ack(&message));
            // Each subscribe brings the retained messages again, and a session keeps its old filters.
            let is_replay = self.session.is_resumed && message.retain && !message.dup;
            if is_replay || !matches(&topic, &self.filter) {
                receipt
                    .map(|receipt| self.session.client.try_manual_ack(receipt))
                    .transpose()
                    .map_err(Fault::broken)?;
                continue;
            }
            self.unacknowledged.push_back(receipt);
            let about = [("topic".into(), topic.into()), ("retained".into(), message.retain.into())];
            return Ok(Delivery { id: None, about: about.into_iter().collect(), body: message.payload });
        }
    }

    async fn acknowledge(&mut self, count: usize) -> Result<()> {
        let mut receipts = self.unacknowledged.drain(..count).flatten();
        let sent = receipts.try_for_each(|receipt| self.session.client.try_manual_ack(receipt));
        sent.map_err(|_| Fault::Broken("the connection has ended".into()))
    }
}
