//! AMQP 0-9-1, as RabbitMQ speaks it.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};

use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions};
use lapin::tcp::{AsyncTcpStream, RustlsConnector};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};
use serde_json::{Map, Value};
use tidegate_defs::{Destination, Feed, Message};
use tokio_util::task::TaskTracker;

use crate::{Broker, Confirm, Delivery, Endpoint, Fault, Link, Result, Subscriber, Subscription};

const HEARTBEAT_SECONDS: u16 = 15;
const PERSISTENT: u8 = 2;

pub(crate) struct Amqp {
    connection: Connection,
    channel: Channel,
    /// Those that are free. Each publish has one to itself: an error closes its channel, and the
    /// client can't tell which of several messages the broker has returned.
    outlets: (Sender<Channel>, Receiver<Channel>),
    unconfirmed: TaskTracker,
    consumer: Option<Consumer>,
    unacknowledged: VecDeque<u64>,
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        Self::Broken(match error.kind() {
            lapin::ErrorKind::ProtocolError(said) => said.get_message().to_string(),
            _ => error.to_string(),
        })
    }
}

impl Amqp {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let place = endpoint.place([5672, 5671])?;
        let mut uri: AMQPUri =
            place.url.as_str().parse().map_err(|_| Fault::Refused("the URL is not valid".into()))?;
        if let Some(password) = place.password {
            uri.authority.userinfo.password = password;
        }
        // By the letter of the specification a last `/` is a host with no name, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let tls =
            if place.is_secure { Some(RustlsConnector::from(endpoint.tls_config().await?)) } else { None };
        let addresses: Vec<_> = tokio::net::lookup_host((place.host.as_str(), place.port)).await?.collect();
        let host = place.host;
        let dial = async move |_, runtime: _| {
            let mut stream = Err(std::io::Error::other("the host has no address"));
            for address in addresses.clone() {
                if stream.is_err() {
                    stream = AsyncTcpStream::connect(&runtime, address).await;
                }
            }
            Ok(match &tls {
                Some(tls) => stream?.into_rustls(tls, &host).await?,
                None => stream?,
            })
        };
        let properties = ConnectionProperties::default().with_connection_name("tidegate".into());
        let connection =
            Connection::connector(uri, lapin::runtime::default_runtime()?, dial, properties).await?;
        let channel = connection.create_channel().await?;
        Ok(Self {
            connection,
            channel,
            outlets: mpsc::channel(),
            unconfirmed: TaskTracker::new(),
            consumer: None,
            unacknowledged: VecDeque::new(),
        })
    }

    async fn outlet(&mut self) -> Result<Channel> {
        if let Some(free) = self.outlets.1.try_iter().find(|channel| channel.status().connected()) {
            return Ok(free);
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(channel)
    }
}

#[async_trait]
impl Link for Amqp {
    async fn check(&mut self) -> Result<()> {
        Ok(self.channel.basic_qos(1, Default::default()).await?)
    }

    async fn close(self: Box<Self>) {
        self.unconfirmed.close();
        self.unconfirmed.wait().await;
        let _ = self.connection.close(200, "".into()).await;
    }

    fn broker(&mut self) -> Result<&mut dyn Broker> {
        Ok(self)
    }
}

#[async_trait]
impl Broker for Amqp {
    async fn publish(&mut self, message: &Message, id: &str) -> Result<Confirm> {
        let Destination::Exchange { exchange, routing_key, mandatory } = &message.to else {
            return Err(Fault::Invalid("AMQP has no topics; give `queue` or `exchange`".into()));
        };
        let channel = self.outlet().await.map_err(Fault::before_sending)?;
        let mut headers = FieldTable::default();
        for (name, value) in &message.headers {
            headers.insert(name.as_str().into(), AMQPValue::LongString(value.as_str().into()));
        }
        let properties = BasicProperties::default()
            .with_message_id(id.into())
            .with_content_type(message.content_type.as_str().into())
            .with_delivery_mode(PERSISTENT)
            .with_headers(headers);
        let options = BasicPublishOptions { mandatory: *mandatory, ..Default::default() };
        let (exchange, key, body) = (exchange.clone(), routing_key.clone(), message.body.as_bytes());
        let confirm = channel
            .basic_publish(exchange.as_str().into(), key.as_str().into(), options, body, properties)
            .await?;
        let (free, counted) = (self.outlets.0.clone(), self.unconfirmed.token());
        Ok(Box::pin(async move {
            let confirmation = confirm.await?;
            drop((free.send(channel), counted));
            Err(Fault::Refused(match confirmation {
                Confirmation::Ack(None) => return Ok(()),
                Confirmation::Ack(Some(_)) if exchange.is_empty() => format!("there is no queue {key:?}"),
                Confirmation::Ack(Some(_)) => format!("exchange {exchange:?} has no queue for {key:?}"),
                _ => "the broker refused the message, as when its queue is full".into(),
            }))
        }))
    }

    async fn subscribe(&mut self, feed: &Feed, subscriber: Subscriber<'_>) -> Result<&mut dyn Subscription> {
        let Subscriber { name, is_alone, window } = subscriber;
        let Feed::Queue(queue) = feed else {
            return Err(Fault::Invalid("AMQP has no topics; give `queue`".into()));
        };
        self.channel.basic_qos(window, Default::default()).await?;
        let options = BasicConsumeOptions { exclusive: is_alone, ..Default::default() };
        let consumer =
            self.channel.basic_consume(queue.as_str().into(), name.into(), options, FieldTable::default());
        self.consumer = Some(consumer.await?);
        Ok(self)
    }
}

#[async_trait]
impl Subscription for Amqp {
    async fn next(&mut self) -> Result<Delivery> {
        let next = self.consumer.as_mut().expect("it has subscribed").next().await;
        let ended =
            || Fault::Broken("the broker ended the subscription, as when its queue is deleted".into());
        let lapin::message::Delivery { delivery_tag, exchange, routing_key, properties, data, .. } =
            next.ok_or_else(ended)??;
        self.unacknowledged.push_back(delivery_tag);
        let text = |text: &Option<lapin::types::ShortString>| text.as_ref().map(ToString::to_string);
        let id = text(properties.message_id()).filter(|id| !id.is_empty());
        let about = [
            ("id", id.clone().into()),
            ("exchange", exchange.as_str().into()),
            ("routing_key", routing_key.as_str().into()),
            ("content_type", text(properties.content_type()).into()),
            ("correlation_id", text(properties.correlation_id()).into()),
            ("reply_to", text(properties.reply_to()).into()),
            ("headers", properties.headers().as_ref().map_or(Map::new().into(), table)),
        ];
        Ok(Delivery {
            id,
            body: data.into(),
            about: about.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        })
    }

    async fn acknowledge(&mut self, count: usize) -> Result<()> {
        let Some(last) = self.unacknowledged.drain(..count).next_back() else { return Ok(()) };
        Ok(self.channel.basic_ack(last, BasicAckOptions { multiple: true }).await?)
    }

    fn is_revoked(&self) -> bool {
        !self.channel.status().connected()
    }
}

fn table(table: &FieldTable) -> Value {
    table.inner().iter().map(|(key, each)| (key.to_string(), value(each))).collect()
}

fn value(field: &AMQPValue) -> Value {
    match field {
        AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        AMQPValue::FieldTable(inner) => table(inner),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(value).collect(),
        // The rest are written as one field that is named after the type.
        other => match serde_json::to_value(other) {
            Ok(Value::Object(typed)) => typed.into_values().next().unwrap_or_default(),
            _ => Value::Null,
        },
    }
}
