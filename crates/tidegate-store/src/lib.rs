//! Keeps and queries what the core decided. No decision is made in SQL.
//!
//! | Module | Job |
//! |---|---|
//! | `contract` | What a back end must do for a node's turns |
//! | `batch`, `starts`, `journal` | A turn's facts as rows, and as one entry for other nodes |
//! | `sql`, `packed` | Running one query on either database; values that are stored as bytes |
//! | `standing`, `block`, `blocks`, `attempts` | What has become of each run |
//! | `load`, `reader`, `search`, `rows`, `events` | The reads that both share: the state, and the API's queries |
//! | `fold`, `sweep` | What to write between turns |
//! | `tally`, `report`, `key_filter` | Sums that outlive history, and finding a key without an index |
//! | `copy`, `health` | A whole domain, from one store to another; what `doctor` asks |
//! | `sqlite`, [`postgres`] | The back ends |

mod attempts;
mod batch;
mod block;
mod blocks;
mod contract;
mod copy;
mod events;
mod fold;
mod health;
mod journal;
mod key_filter;
mod load;
mod packed;
pub mod postgres;
mod reader;
mod report;
mod rows;
mod search;
mod sql;
mod sqlite;
mod standing;
mod starts;
mod sweep;
mod tally;

pub use batch::{Batch, LOG_BYTES, LogChunk};
pub use contract::{Entry, Fetched, Mail, Material, Needs, News, Store, StoreError};
pub use fold::Unfolded;
pub use health::{Health, PostgresHealth};
pub use reader::Reader;
pub use report::{Split, coverable};
pub use rows::{AttemptRow, RunRow, Total};
pub use sqlite::Sqlite;
pub use sweep::Sweep;
pub use tally::{GRAINS, Group, Sum, Tally, floor};
