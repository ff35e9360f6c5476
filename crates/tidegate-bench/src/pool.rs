//! Checkouts from a pool whose connections cost nothing, beside deadpool.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::Result;
use deadpool::managed::{Manager, Metrics, RecycleResult};
use tidegate_pool::{Adapter, Pool, Settings};
use tokio::task::{JoinSet, yield_now};

use crate::rig::{CALLERS, per_second};

const MAX: usize = 10;

struct Nothing;

impl Adapter for Nothing {
    type Connection = u64;
    type Error = Infallible;

    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn check(&self, _: &mut u64) -> Result<(), Infallible> {
        Ok(())
    }
}

impl Manager for Nothing {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn recycle(&self, _: &mut u64, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

pub async fn tidegate(checkouts: u64) -> Result<f64> {
    let pool = Pool::new("nothing", Nothing, Settings { max: MAX, ..Settings::default() });
    from_many(checkouts, move |each| {
        let pool = pool.clone();
        async move {
            for _ in 0..each {
                let lease = pool.get().await?;
                yield_now().await;
                lease.release();
            }
            Ok(())
        }
    })
    .await
}

/// With no timeouts, which is its fastest.
pub async fn deadpool(checkouts: u64) -> Result<f64> {
    let pool = deadpool::managed::Pool::<Nothing>::builder(Nothing).max_size(MAX).build()?;
    from_many(checkouts, move |each| {
        let pool = pool.clone();
        async move {
            for _ in 0..each {
                let _held = pool.get().await?;
                yield_now().await;
            }
            Ok(())
        }
    })
    .await
}

async fn from_many<F: Future<Output = Result<()>> + Send + 'static>(
    checkouts: u64,
    caller: impl Fn(u64) -> F,
) -> Result<f64> {
    let (each, began) = (checkouts / CALLERS, Instant::now());
    let callers: JoinSet<_> = (0..CALLERS).map(|_| caller(each)).collect();
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(per_second(each * CALLERS, began))
}
