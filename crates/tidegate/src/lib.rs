//! Tidegate as a library: a durable queue with exact limits, inside your own program.
//!
//! ```
//! use tidegate::{Attempt, Node, RunState, Sources, Submission};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let data = tempfile::tempdir()?;
//! let node = Node::builder(data.path())
//!     .definitions(Sources::text("[job.double]\nworker = true\nconcurrency = 4"))
//!     .handler("double", |_: Attempt, number: u32| async move { Ok(number * 2) })
//!     .start()
//!     .await?;
//!
//! let id = node.submit(Submission::new("double", &21)?).await?;
//! let run = node.wait(id, std::time::Duration::from_secs(30)).await?;
//! assert_eq!((run.state, run.output.unwrap().as_str()), (RunState::Succeeded, "42"));
//! node.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `builder`, `node`, `data` | Starting and stopping a node |
//! | `handle`, `views`, `events`, `error` | All that a caller can ask of one, and is told |
//! | [`guard`] | Admitting live requests, with a node or without; the tower layer |
//! | [`api`] | The requests and views that the library, the server and the CLI share |
//! | `inbox`, `engine` | The queue of inputs, and the thread that takes turns on them |
//! | `cluster`, `client` | Heartbeats among nodes on PostgreSQL, and submitting without being one |
//! | `execute`, `secret` | Running attempts of each kind of job |
//! | `connections`, `sources` | The node's pools, and reading queues, topics, directories and queries |
//! | `measures`, `traces`, `doctor` | Counters and readings, spans, and what is wrong with a setup |
//! | [`keeper`] | The small process that ends a command's process tree |

pub mod api;
mod builder;
mod client;
mod cluster;
mod connections;
mod data;
mod doctor;
mod engine;
mod error;
mod events;
mod execute;
pub mod guard;
mod handle;
mod inbox;
pub mod keeper;
mod measures;
mod node;
mod secret;
mod sources;
mod traces;
mod views;

pub use builder::Builder;
pub use client::{Client, restore};
pub use connections::Pooled;
pub use error::Error;
pub use execute::{Attempt, Failure};
pub use handle::{EventReader, Handle, LogReader, MAX_BATCH, Routing, token_hash};
pub use measures::{Counters, Histogram};
pub use node::Node;
pub use secrecy::ExposeSecret;
pub use tidegate_connect::{Endpoint, with_causes};
pub use tidegate_core::{
    Action, Blocked, Cause, Counts, Credential, Event, Outcome, Pause, Reason, ReasonCode, Refusal, Role,
    RunId, RunState, Submission, Trace, Versioned,
};
pub use tidegate_defs as defs;
pub use tidegate_defs::{Json, Name, Sources, Target, Time};
pub use tidegate_pool::Adapter;
pub use tidegate_store::{StoreError, Sum};
pub use traces::Collector;

/// For a caller that may outlast the runtime.
async fn try_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| {
        error.try_into_panic().map_or(Error::Stopped, |panic| std::panic::resume_unwind(panic))
    })?
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    try_blocking(|| Ok(work())).await.expect("the runtime outlasts its own tasks")
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>, Error> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|error| Error::Setup(format!("can't start a thread: {error}")))
}

/// Bytes from the operating system's generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}
