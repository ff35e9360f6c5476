//! Keeps and queries what the core decided. No decision is made in SQL.
//!
//! | Module | Job |
//! |---|---|
//! | `contract` | What a back end must do: [`Store`] for turns, [`Reader`] for queries |
//! | `batch` | Folds a turn's facts into rows, for any back end |
//! | `starts` | The stored form of a turn's starts |
//! | `rows` | What queries give |
//! | `sqlite` | The embedded back end |

mod batch;
mod contract;
mod rows;
mod sqlite;
mod starts;

pub use batch::{Batch, LOG_BYTES, LogChunk};
pub use contract::{Fetched, Material, Needs, Reader, Store, StoreError, Sweep};
pub use rows::{AttemptRow, RunRow, Total};
pub use sqlite::{Sqlite, SqliteReader};
