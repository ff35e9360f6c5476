//! One connection to a database, a broker, a file server or an HTTP server. Nothing here knows of
//! pools, runs or nodes.
//!
//! | Module | Job |
//! |---|---|
//! | `endpoint`, `tls`, `fault` | Where to connect, how safely, and what went wrong |
//! | `link`, `rows`, `files` | What each kind of server can be asked, whatever its protocol |
//! | [`postgres`], `mysql`, `amqp`, `mqtt`, `ftp`, `sftp`, `http`, `local` | The adapters |

#[cfg(feature = "amqp")]
mod amqp;
mod endpoint;
mod fault;
mod files;
#[cfg(feature = "ftp")]
mod ftp;
mod http;
mod link;
mod local;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "mysql")]
mod mysql;
pub mod postgres;
mod rows;
#[cfg(feature = "sftp")]
mod sftp;
mod tls;

pub use async_trait::async_trait;
pub use endpoint::Endpoint;
pub use fault::{Fault, with_causes};
pub use files::{Entry, Files, copy};
pub use link::{Broker, Confirm, Database, Delivery, Link, Subscriber, Subscription, Web};
pub use local::Local;
pub use rows::Rows;
use tidegate_defs::Protocol;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Connects by the URL's scheme.
pub async fn connect(endpoint: Endpoint) -> Result<Box<dyn Link>> {
    Ok(match endpoint.protocol()?.0 {
        Protocol::Postgres => Box::new(postgres::Postgres::connect(endpoint).await?),
        Protocol::Http => Box::new(http::Http::connect(endpoint).await?),
        #[cfg(feature = "mysql")]
        Protocol::Mysql => Box::new(mysql::Mysql::connect(endpoint).await?),
        #[cfg(feature = "amqp")]
        Protocol::Amqp => Box::new(amqp::Amqp::connect(endpoint).await?),
        #[cfg(feature = "mqtt")]
        Protocol::Mqtt => Box::new(mqtt::Mqtt::connect(endpoint).await?),
        #[cfg(feature = "ftp")]
        Protocol::Ftp => Box::new(ftp::Ftp::connect(endpoint).await?),
        #[cfg(feature = "sftp")]
        Protocol::Sftp => Box::new(sftp::Sftp::connect(endpoint).await?),
        #[allow(unreachable_patterns)]
        missing => {
            return Err(Fault::Refused(format!("this program was built without the `{missing}` feature")));
        }
    })
}

/// For a client that does its setup by reading files.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Fault::broken)?
}
