//! What a connection can be asked, whatever its protocol.

use std::any::Any;

use async_trait::async_trait;
use bytes::Bytes;
use tidegate_defs::{Feed, Message, Param};

use crate::{Fault, Files, Result, Rows};

#[async_trait]
pub trait Link: Any + Send {
    /// Shows that it still works.
    async fn check(&mut self) -> Result<()>;

    /// It may be broken, or in the middle of a request.
    async fn close(self: Box<Self>);

    fn database(&mut self) -> Result<&mut dyn Database> {
        Err(Fault::Invalid("the connection is not to a database".into()))
    }

    fn broker(&mut self) -> Result<&mut dyn Broker> {
        Err(Fault::Invalid("the connection is not to a broker".into()))
    }

    fn files(&mut self) -> Result<&mut dyn Files> {
        Err(Fault::Invalid("the connection is not to a file server".into()))
    }

    fn web(&mut self) -> Result<&mut dyn Web> {
        Err(Fault::Invalid("the connection is not to an HTTP server".into()))
    }
}

#[async_trait]
pub trait Database: Send {
    async fn begin(&mut self, is_read_only: bool) -> Result<()>;

    /// Keeps rows until they add up to `most_bytes`, and only counts the rest.
    async fn run(&mut self, statement: &str, params: &[Param], most_bytes: usize) -> Result<Rows>;

    /// Runs a statement once for each value.
    async fn run_each(&mut self, statement: &str, values: &[Param]) -> Result<()>;

    /// Ends the transaction, if one has begun, and undoes what the statements did to the session.
    async fn end(&mut self, commits: bool) -> Result<()>;

    /// How many the server allows this user.
    async fn most_sessions(&mut self) -> Result<Option<u64>>;

    /// Stops a statement whose future was dropped, and waits until the server has.
    async fn abort(&mut self) -> Result<()>;
}

pub type Confirm = futures_util::future::BoxFuture<'static, Result<()>>;

#[async_trait]
pub trait Broker: Send {
    /// Gives what ends once the broker has confirmed it. Others may publish meanwhile.
    async fn publish(&mut self, message: &Message, id: &str) -> Result<Confirm>;

    async fn subscribe(&mut self, feed: &Feed, subscriber: Subscriber<'_>) -> Result<&mut dyn Subscription>;
}

#[derive(Debug, Clone, Copy)]
pub struct Subscriber<'a> {
    /// The same on every node.
    pub name: &'a str,
    /// No other consumer may have the queue.
    pub is_alone: bool,
    /// The most messages to be sent and not acknowledged, where that can be asked for.
    pub window: u16,
}

#[async_trait]
pub trait Subscription: Send {
    /// Dropping the future loses none. The end of the stream is a fault.
    async fn next(&mut self) -> Result<Delivery>;

    /// Acknowledges the oldest `count` that have not been.
    async fn acknowledge(&mut self, count: usize) -> Result<()>;

    /// Whether the broker has taken back all that is not acknowledged, to deliver it again.
    fn is_revoked(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub struct Delivery {
    pub id: Option<String>,
    pub body: Bytes,
    /// Where it came from, and its properties.
    pub about: serde_json::Map<String, serde_json::Value>,
}

#[async_trait]
pub trait Web: Send {
    /// Only the path and query of the request's URL are used.
    async fn send(&mut self, request: reqwest::Request) -> Result<reqwest::Response>;
}
