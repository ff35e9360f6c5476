//! What is measured.

use anyhow::Result;
use tidegate_lab::FileProtocol::{Ftp, Sftp};

use crate::routes::{self, Front};
use crate::shape::{Shape, Spread, numbered_identity, random_identity};
use crate::{
    adapters, commands, console, footprint, layer, library, pool, remote, scheduling, sources, sustained,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Scenario {
    /// A backlog drained by a Rust handler that does nothing
    Drain,
    /// The same, by workers in another process over HTTP
    DrainHttp,
    /// The same, under `concurrency = 64`
    Limited,
    /// The same, over 1,000 ordered keys
    Ordered,
    /// Batches of 1,000, one at a time
    Bulk,
    BulkHttp,
    /// `bulk`, with a random idempotency key for each run
    BulkIdempotent,
    /// The same, with keys that count up
    BulkNumbered,
    /// `bulk`, with inputs of 10 kB
    BulkLarge,
    /// 64 callers, each waiting for its own acknowledgement
    Single,
    SingleHttp,
    /// From another process's submission to the handler's start, one run at a time
    Latency,
    /// `drain`, of the first of ten million waiting runs
    DrainTenMillion,
    /// `drain`, beside a million keys that are blocked
    DrainBlockedKeys,
    /// `drain`, beside a million runs that one rule holds back
    DrainBlackout,
    DrainShift,
    DrainExcluded,
    DrainExcludedKeys,
    /// `drain-blackout`, with the two jobs in one exclusion
    DrainLapsed,
    DrainUnassigned,
    DrainAwaiting,
    DrainParents,
    /// `drain`, with `starvation_after` set and a million starved runs that can't start
    DrainStarved,
    /// `drain`, with 10,000 schedules defined
    DrainSchedules,
    /// Until 10,000 ticks that are due at once have all been submitted
    Ticks,
    /// Runs of three steps each
    Steps,
    /// `drain`, with 10,000 more jobs defined on its gate
    DrainIdleJobs,
    /// `drain`, taking turns among 1,000 jobs on one gate
    DrainThousandJobs,
    /// The same among 10,000
    DrainManyJobs,
    /// `drain`, over 1,000 keys, of which the first has a tenth of the runs
    DrainSkewed,
    /// `drain`, over 1,000 keys that were submitted one after another
    DrainBlocks,
    /// The same with 10,000 keys and two million runs, so that no two runs of a turn are stored together
    DrainManyBlocks,
    /// `ordered`, submitted in that way
    OrderedBlocks,
    /// `drain`, with ten priorities at random
    DrainPriorities,
    /// `drain`, with one run in ten failing once
    DrainFailures,
    /// `drain`, with handlers that take from 0 to 3 ms
    DrainUneven,
    /// `bulk` and `drain` at once
    Arriving,
    /// Ten minutes of `arriving` with retention running: the last minute against the first
    Sustained,
    /// `drain`, with inputs of 10 kB
    DrainLarge,
    /// `drain`, with a different output for each run
    DrainOutputs,
    /// `drain`, by three nodes in one process
    ThreeNodes,
    /// `drain`, while another session keeps an old snapshot open
    OldSnapshot,
    /// `drain`, with 1 ms added to each round trip to the database
    Delayed,
    DelayedThreeNodes,
    DelayedTenNodes,
    /// `command` jobs that run `true`
    Commands,
    /// `http` jobs against a backend that answers at once
    Calls,
    /// Memory for each of a million waiting runs
    Memory,
    /// The same, with each run under an ordered key of its own
    MemoryKeyed,
    /// A restart with a million runs waiting
    Load,
    IdleMemory,
    IdleCpu,
    /// The slowest page, list or report, with ten million runs stored
    Pages,
    /// The slowest command of the binary, with a million runs stored
    Cli,
    /// The drain rate with the console's overview open, against that without
    Watched,
    /// wrk's 64 connections to nginx, through a route with `concurrency = 64` and a breaker, on one thread
    Route,
    /// The same through HAProxy, with `maxconn 64`
    RouteHaproxy,
    /// `route`, with 256 connections queueing for the 64 slots
    RouteQueued,
    RouteQueuedHaproxy,
    /// `route`, on a gate that has a rate too, and that a job shares
    RouteShared,
    /// One connection, fetching a body of 100 MB
    RouteLarge,
    RouteLargeHaproxy,
    /// One admission and its release
    Admission,
    /// What the tower layer adds to a call
    Layer,
    /// 64 tasks that each hold one of a pool's 10 connections across a yield
    Pool,
    PoolDeadpool,
    /// Until one of three nodes has 90% of a route's limit
    ShareMoves,
    /// How much the process grows at most while it uploads 1 GB by SFTP
    UploadMemory,
    /// `sql` jobs that insert a row. From here on, each has a bare loop beside it
    SqlPostgres,
    SqlMysql,
    PublishAmqp,
    PublishMqtt,
    PooledCalls,
    /// Files of 1 kB
    UploadFtp,
    UploadSftp,
    /// One file of 1 GB
    UploadFtpLarge,
    UploadSftpLarge,
    FromQueue,
    FromTopic,
    FromDirectory,
    FromQuery,
}

impl Scenario {
    pub fn has_bare_loop(self) -> bool {
        self >= Self::SqlPostgres
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency | Self::ShareMoves | Self::Ticks | Self::Pages | Self::Cli => "ms",
            Self::Watched | Self::Sustained => "% of the rate",
            Self::Memory | Self::MemoryKeyed => "bytes a run",
            Self::Pool | Self::PoolDeadpool => "checkouts a second",
            Self::IdleMemory | Self::UploadMemory => "MB",
            Self::IdleCpu => "% of a core",
            Self::Admission | Self::Layer => "ns",
            Self::RouteLarge | Self::RouteLargeHaproxy | Self::UploadFtpLarge | Self::UploadSftpLarge => {
                "MB a second"
            }
            Self::Route
            | Self::RouteHaproxy
            | Self::RouteQueued
            | Self::RouteQueuedHaproxy
            | Self::RouteShared => "requests a second",
            _ => "runs a second",
        }
    }

    pub fn needs_postgres(self) -> bool {
        matches!(
            self,
            Self::ThreeNodes
                | Self::ShareMoves
                | Self::OldSnapshot
                | Self::Delayed
                | Self::DelayedThreeNodes
                | Self::DelayedTenNodes
        )
    }

    pub fn runs(self, scale: f64) -> u64 {
        let usual = match self {
            Self::Latency => 500,
            Self::Commands | Self::UploadFtp | Self::UploadSftp => 2000,
            Self::UploadFtpLarge | Self::UploadSftpLarge | Self::UploadMemory => 1000,
            _ if self.has_bare_loop() => 30_000,
            Self::Ticks | Self::Steps => 10_000,
            Self::DrainLarge | Self::BulkLarge | Self::Calls => 50_000,
            Self::Memory | Self::MemoryKeyed | Self::Load | Self::Watched | Self::Cli => 1_000_000,
            Self::DrainManyBlocks => 2_000_000,
            Self::Pages => 10_000_000,
            _ => 200_000,
        };
        (f64::from(usual) * scale).ceil() as u64
    }

    pub async fn measure(self, scale: f64, is_bare: bool) -> Result<f64> {
        let (runs, million, plain) = (self.runs(scale), (1e6 * scale) as u64, Shape::default());
        let beside = |rule| library::drain(runs, Shape { blocked: Some((million, rule)), ..plain });
        let keyed =
            |spread, ordered| library::drain(runs, Shape { keys: Some(1000), spread, ordered, ..plain });
        match self {
            Self::SqlPostgres => adapters::postgres(runs, is_bare).await,
            Self::SqlMysql => adapters::mysql(runs, is_bare).await,
            Self::PublishAmqp => adapters::amqp(runs, is_bare).await,
            Self::PublishMqtt => adapters::mqtt(runs, is_bare).await,
            Self::PooledCalls => adapters::http(runs, is_bare).await,
            Self::UploadFtp => adapters::upload(Ftp, runs, 1000, is_bare).await,
            Self::UploadSftp => adapters::upload(Sftp, runs, 1000, is_bare).await,
            Self::UploadFtpLarge => {
                Ok(adapters::upload(Ftp, 1, runs * 1_000_000, is_bare).await? * runs as f64)
            }
            Self::UploadSftpLarge => {
                Ok(adapters::upload(Sftp, 1, runs * 1_000_000, is_bare).await? * runs as f64)
            }
            Self::UploadMemory => footprint::growth(adapters::upload(Sftp, 1, runs * 1_000_000, false)).await,
            Self::FromQueue => sources::queue(runs, is_bare).await,
            Self::FromTopic => sources::topic(runs, is_bare).await,
            Self::FromDirectory => sources::directory(runs, is_bare).await,
            Self::FromQuery => sources::query(runs, is_bare).await,
            Self::Drain => library::drain(runs, plain).await,
            Self::Limited => library::drain(runs, Shape { limit: Some(64), ..plain }).await,
            Self::Ordered => keyed(Spread::InTurn, true).await,
            Self::OrderedBlocks => keyed(Spread::Blocks, true).await,
            Self::DrainBlocks => keyed(Spread::Blocks, false).await,
            Self::DrainManyBlocks => {
                library::drain(runs, Shape { keys: Some(10_000), spread: Spread::Blocks, ..plain }).await
            }
            Self::DrainSkewed => keyed(Spread::Skewed, false).await,
            Self::DrainTenMillion => {
                library::drain(runs, Shape { behind: 10 * million - runs, ..plain }).await
            }
            Self::DrainIdleJobs => library::drain(runs, Shape { idle_jobs: 10_000, ..plain }).await,
            Self::DrainThousandJobs => library::drain(runs, Shape { jobs: 1000, ..plain }).await,
            Self::DrainPriorities => library::drain(runs, Shape { priorities: true, ..plain }).await,
            Self::DrainFailures => {
                library::drain(runs, Shape { failures: true, rules: "backoff = '1ms'", ..plain }).await
            }
            Self::DrainUneven => library::drain(runs, Shape { uneven: true, ..plain }).await,
            Self::Arriving => library::drain(runs, Shape { arriving: true, ..plain }).await,
            Self::Sustained => sustained::measure(scale).await,
            Self::Cli => commands::slowest(runs).await,
            Self::DrainBlockedKeys => beside(scheduling::KEYS).await,
            Self::DrainBlackout => beside(scheduling::BLACKOUT).await,
            Self::DrainShift => beside(scheduling::SHIFT).await,
            Self::DrainExcluded => beside(scheduling::EXCLUDED).await,
            Self::DrainExcludedKeys => beside(scheduling::EXCLUDED_KEYS).await,
            Self::DrainLapsed => beside(scheduling::LAPSED).await,
            Self::DrainUnassigned => beside(scheduling::UNASSIGNED).await,
            Self::DrainAwaiting => beside(scheduling::AWAITING).await,
            Self::DrainParents => beside(scheduling::PARENTS).await,
            Self::DrainStarved => beside(scheduling::STARVED).await,
            Self::DrainSchedules => library::drain(runs, Shape { schedules: 10_000, ..plain }).await,
            Self::Ticks => scheduling::ticks(runs).await,
            Self::Steps => scheduling::steps(runs).await,
            Self::DrainManyJobs => library::drain(runs, Shape { jobs: 10_000, ..plain }).await,
            Self::DrainLarge => library::drain(runs, Shape { padding: 10_000, ..plain }).await,
            Self::DrainOutputs => library::drain(runs, Shape { outputs: true, ..plain }).await,
            Self::ThreeNodes => library::drain(runs, Shape { nodes: 3, ..plain }).await,
            Self::OldSnapshot => library::drain(runs, Shape { old_snapshot: true, ..plain }).await,
            Self::Delayed => library::drain(runs, Shape { delayed: true, ..plain }).await,
            Self::DelayedThreeNodes => library::drain(runs, Shape { delayed: true, nodes: 3, ..plain }).await,
            Self::DelayedTenNodes => library::drain(runs, Shape { delayed: true, nodes: 10, ..plain }).await,
            Self::Bulk => library::bulk(runs, plain).await,
            Self::BulkIdempotent => {
                library::bulk(runs, Shape { identity: Some(random_identity), ..plain }).await
            }
            Self::BulkNumbered => {
                library::bulk(runs, Shape { identity: Some(numbered_identity), ..plain }).await
            }
            Self::BulkLarge => library::bulk(runs, Shape { padding: 10_000, ..plain }).await,
            Self::Single => library::single(runs).await,
            Self::Commands => library::built_in(runs, "command = ['true']").await,
            Self::Calls => library::calls(runs).await,
            Self::DrainHttp | Self::BulkHttp | Self::SingleHttp | Self::Latency => {
                remote::measure(self, scale).await
            }
            Self::Memory => footprint::memory(runs, false).await,
            Self::MemoryKeyed => footprint::memory(runs, true).await,
            Self::Route => routes::small(Front::Route, 64, scale).await,
            Self::RouteHaproxy => routes::small(Front::Haproxy, 64, scale).await,
            Self::RouteQueued => routes::small(Front::Route, 256, scale).await,
            Self::RouteQueuedHaproxy => routes::small(Front::Haproxy, 256, scale).await,
            Self::RouteShared => routes::small(Front::SharedRoute, 64, scale).await,
            Self::RouteLarge => routes::large(Front::Route, scale).await,
            Self::RouteLargeHaproxy => routes::large(Front::Haproxy, scale).await,
            Self::Admission => layer::admission(runs * 25).await,
            Self::Pool => pool::tidegate(runs * 10).await,
            Self::PoolDeadpool => pool::deadpool(runs * 10).await,
            Self::ShareMoves => layer::share_moves().await,
            Self::Layer => layer::layer(runs * 25).await,
            Self::Load => footprint::load(runs).await,
            Self::Pages => console::pages(runs).await,
            Self::Watched => console::watched(runs).await,
            Self::IdleMemory => footprint::idle(scale).await.map(|(megabytes, _)| megabytes),
            Self::IdleCpu => footprint::idle(scale).await.map(|(_, percent)| percent),
        }
    }
}
