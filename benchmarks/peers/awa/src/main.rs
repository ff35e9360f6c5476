//! Awa on its queue-storage engine, with COPY for batches of 1,000. Usage: `awa-driver bulk COUNT`.

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use awa::model::insert::params;
use awa::{JobArgs, QueueStorage, QueueStorageConfig};
use sqlx::postgres::PgPoolOptions;

const BATCH: i64 = 1000;

#[derive(serde::Serialize, serde::Deserialize, JobArgs)]
struct Noop {
    id: i64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let count: i64 = match &env::args().collect::<Vec<_>>()[..] {
        [_, scenario, count] if scenario == "bulk" => count.parse()?,
        _ => bail!("usage: awa-driver bulk COUNT"),
    };
    let url = env::var("STORE").context("STORE must be the URL of an empty database")?;
    let pool = PgPoolOptions::new().max_connections(16).test_before_acquire(false).connect(&url).await?;
    let store = QueueStorage::new(QueueStorageConfig::default())?;
    awa::migrations::run(&pool).await?;
    store.install(&pool).await?;
    let queue = "INSERT INTO awa.queue_meta (queue, enqueue_shards) VALUES ('default', 1)";
    sqlx::query(queue).execute(&pool).await?;

    let began = Instant::now();
    for first in (0..count).step_by(BATCH as usize) {
        let jobs: Result<Vec<_>, _> =
            (first..count.min(first + BATCH)).map(|id| params(&Noop { id })).collect();
        store.enqueue_params_copy(&pool, &jobs?).await?;
    }
    let figure = count as f64 / began.elapsed().as_secs_f64();

    let stored: i64 = sqlx::query_scalar("SELECT count(*) FROM awa.ready_entries").fetch_one(&pool).await?;
    ensure!(stored == count, "the store has {stored} of {count} jobs");
    println!("{}", serde_json::json!({ "figure": figure }));
    Ok(())
}
