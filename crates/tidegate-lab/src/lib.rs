//! Real servers and a faulty network, all on the loopback address. Each ends when it is dropped.
//!
//! | Module | Job |
//! |---|---|
//! | `daemon`, `certificates` | What every server needs |
//! | `postgres`, `mariadb` | Databases; PostgreSQL's standby, and PgBouncer before it |
//! | `rabbitmq`, `mosquitto` | Brokers |
//! | `redis` | The store of a peer in the benchmarks |
//! | `file_servers` | vsftpd and OpenSSH |
//! | `proxy` | A TCP proxy that can cut, stall and delay |

mod certificates;
mod daemon;
mod file_servers;
mod mariadb;
mod mosquitto;
mod postgres;
mod proxy;
mod rabbitmq;
mod redis;

pub use certificates::make_certificates;
pub use daemon::{connections_to, lasting_port};
pub use file_servers::{FileProtocol, FileServer};
pub use mariadb::Mariadb;
pub use mosquitto::Mosquitto;
pub use postgres::{Bouncer, Postgres, url};
pub use proxy::{Fault, Proxy};
pub use rabbitmq::Rabbitmq;
pub use redis::Redis;
