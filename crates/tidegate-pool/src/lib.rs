//! A connection pool for any client, on Tokio. It needs nothing else of Tidegate.
//!
//! - **`max` is exact.** It counts connections that are being opened, checked or closed. The pool
//!   does those in tasks of its own, so a caller that gives up leaves none half done.
//! - **Only a connection that is [released](Lease::release) is used again.** One whose user was
//!   cancelled, timed out or panicked may be in the middle of a request, so it is closed.
//! - **Waiters are served in order,** and wait through a server's outage, up to `wait_timeout`.
//!
//! ```
//! use tidegate_pool::{Adapter, Pool, Settings};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use tokio::net::{TcpListener, TcpStream};
//!
//! struct Echo(std::net::SocketAddr);
//!
//! impl Adapter for Echo {
//!     type Connection = TcpStream;
//!     type Error = std::io::Error;
//!
//!     async fn connect(&self) -> std::io::Result<TcpStream> {
//!         TcpStream::connect(self.0).await
//!     }
//!
//!     async fn check(&self, stream: &mut TcpStream) -> std::io::Result<()> {
//!         stream.write_u8(0).await?;
//!         stream.read_u8().await.map(drop)
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let listener = TcpListener::bind("127.0.0.1:0").await?;
//! # let address = listener.local_addr()?;
//! # tokio::spawn(async move {
//! #     let (mut from, mut to) = listener.accept().await?.0.into_split();
//! #     tokio::io::copy(&mut from, &mut to).await
//! # });
//! let pool = Pool::new("echo", Echo(address), Settings { max: 2, ..Settings::default() });
//! let mut stream = pool.get().await?;
//! stream.write_u8(7).await?;
//! assert_eq!(stream.read_u8().await?, 7);
//! stream.release();
//! assert_eq!(pool.stats().idle, 1);
//! # Ok(())
//! # }
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `settings`, `stats` | What users set and see |
//! | `ledger` | Every decision: who gets what, and what to open, check or close |
//! | `errand` | Doing those, and reporting back on every way out |
//! | `pool` | The handle, its leases, and the task that keeps time |

#![warn(missing_docs)]

mod errand;
mod ledger;
mod pool;
mod settings;
mod stats;

pub use pool::{Lease, Pool};
pub use settings::Settings;
pub use stats::{Error, Stats};

/// How to open, test and close one kind of connection.
///
/// Each call is given `wait_timeout` to end, and at least a second. One that takes longer, or
/// panics, has failed.
pub trait Adapter: Send + Sync + 'static {
    /// Dropping it must let go of the server, even if not politely.
    type Connection: Send + 'static;
    /// Its text is shown to those who wait in vain, so it must hold no secret.
    type Error: std::fmt::Display + Send;

    /// Opens a connection.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, Self::Error>> + Send;

    /// Makes a round trip, to show that a connection that has been idle still works.
    fn check(
        &self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Should end only once the server has let go, since another may be opened at once. The
    /// connection may be broken, or in the middle of a request.
    fn close(&self, connection: Self::Connection) -> impl Future<Output = ()> + Send {
        drop(connection);
        async {}
    }
}
