//! Keeps and queries what the core decided. No decision is made in SQL.
//!
//! | Module | Job |
//! |---|---|
//! | `contract` | What a back end must do for a node's turns |
//! | `batch`, `starts`, `journal` | A turn's facts as rows, and as one entry for other nodes |
//! | `sql` | Running one query on either database |
//! | `load`, `reader`, `rows`, `events` | The reads that both share: the state, and the API's queries |
//! | `copy` | A whole domain, from one store to another |
//! | `sqlite`, [`postgres`] | The back ends |

mod batch;
mod contract;
mod copy;
mod events;
mod journal;
mod load;
pub mod postgres;
mod reader;
mod rows;
mod sql;
mod sqlite;
mod starts;

pub use batch::{Batch, LOG_BYTES, LogChunk};
pub use contract::{Entry, Fetched, Mail, Material, Needs, News, Store, StoreError, Sweep};
pub use reader::Reader;
pub use rows::{AttemptRow, RunRow, Total};
pub use sqlite::Sqlite;
