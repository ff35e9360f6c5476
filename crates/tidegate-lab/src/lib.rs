//! Real servers and a faulty network, all on the loopback address. Each ends when it is dropped.
//!
//! | Module | Job |
//! |---|---|
//! | `postgres` | A private PostgreSQL, its standby, and PgBouncer before it |
//! | `proxy` | A TCP proxy that can cut, stall and delay |

mod postgres;
mod proxy;

pub use postgres::{Bouncer, Postgres, url};
pub use proxy::{Fault, Proxy};
