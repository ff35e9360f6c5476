//! Three real nodes on PostgreSQL, with every kind of job and rule, under faults that a seed picks.
//! The seed fixes the faults and their order. Their timing against the work differs in each run.
//!
//! | Module | Job |
//! |---|---|
//! | `cluster`, `faults` | The processes, and what happens to them |
//! | `load`, `operator` | Submitters and requests; changes to limits, runs and definitions |
//! | `backend`, `world` | The servers and workers that do the work; what all of these share |
//! | `ledger`, `verdict` | Limits and order as the backend sees them; that nothing is lost in the end |

mod backend;
mod cluster;
mod faults;
mod ledger;
mod load;
mod operator;
mod verdict;
mod world;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cluster::Cluster;
use faults::{Fault, LASTING};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;
use tokio::runtime::Runtime;
use verdict::Sent;
use world::World;

/// How long after a fault a node may still be serving routes on its equal share.
const UNSETTLED_FOR: Duration = Duration::from_secs(4);

/// Gives a summary, or else the promises that were broken. The nodes' logs are kept if any was.
pub fn run(binary: &Path, seed: u64, length: Duration) -> Result<String> {
    let folder = tempfile::Builder::new().prefix("tidegate-chaos").tempdir_in("/var/tmp")?;
    let outcome = run_in(folder.path(), binary, seed, length);
    outcome.with_context(|| format!("seed {seed} failed, and its logs are in {}", folder.keep().display()))
}

fn run_in(folder: &Path, binary: &Path, seed: u64, length: Duration) -> Result<String> {
    let (runtime, world) = (Runtime::new()?, Arc::new(World::new(seed)?));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let backend = format!("http://{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, backend::router(world.clone())).into_future());
    let mut cluster = Cluster::start(binary, folder, world.ports, &backend)?;
    runtime.block_on(load::await_sources(&world))?;

    let workers = [(&["bulk"][..], 80); 3].into_iter().chain([(&["lined", "post", "close"][..], 10); 3]);
    workers.for_each(|(jobs, max)| drop(runtime.spawn(backend::be_worker(world.clone(), jobs, max))));
    let streams = load::STREAMS.map(|stream| (stream, runtime.spawn(stream.submit(world.clone()))));
    let clients = [(); 12].map(|()| runtime.spawn(load::request(world.clone())));
    let operator = runtime.spawn(operator::operate(world.clone()));
    let (faults, readings) = make_trouble(&mut cluster, &world, seed, length)?;

    world.is_ending.store(true, Relaxed);
    let (mut sent, mut requests) = (Vec::new(), 0);
    for (stream, task) in streams {
        let (acknowledged, with_repeats) = runtime.block_on(task)?;
        sent.push(Sent { stream, acknowledged, with_repeats });
    }
    for client in clients {
        requests += runtime.block_on(client)?;
    }
    let calls = runtime.block_on(operator)?;
    let runs = if world.has_failed() { 0 } else { runtime.block_on(verdict::settle(&world, &sent))? };
    let (mut ledger, [early, late]) = (world.ledger.lock(), verdict::early_and_late(&readings));
    let ticks = ledger.check_ticks();
    ensure!(ledger.violations.is_empty(), "{}", ledger.violations.join("\n"));
    ensure!(late <= early * 1.25 + 20.0, "a node's memory grew from {early:.0} MB to {late:.0} MB");
    let peaks: Vec<String> =
        ledger.peaks.iter().map(|(name, (most, limit))| format!("{name} {most}/{limit}")).collect();
    Ok(format!(
        "Seed {seed} passed: {runs} runs, {} attempts at the backend, {ticks} ticks, {requests} requests \
        and {calls} calls of an operator.\n\
        {} faults: {faults:?}\nMost at once: {}\nMemory of the node that never restarts: {early:.0} MB early, {late:.0} MB late",
        ledger.attempts,
        faults.values().sum::<u32>(),
        peaks.join(", "),
    ))
}

/// Deals the faults like cards, so that each kind comes up. Gives their counts, and readings of memory.
fn make_trouble(
    cluster: &mut Cluster,
    world: &World,
    seed: u64,
    length: Duration,
) -> Result<(BTreeMap<Fault, u32>, Vec<f64>)> {
    let (began, mut dice) = (Instant::now(), StdRng::seed_from_u64(seed));
    let (mut deck, mut counts, mut readings) = (Vec::new(), BTreeMap::new(), Vec::new());
    while readings.is_empty() || began.elapsed() < length && !world.has_failed() {
        if deck.is_empty() {
            deck = Fault::VARIANTS.to_vec();
            deck.shuffle(&mut dice);
        }
        std::thread::sleep(Duration::from_millis(dice.random_range(1000..9000)));
        let fault = deck.remove(0);
        let megabytes = cluster.nodes.iter_mut().map(cluster::Node::megabytes).collect::<Result<Vec<_>>>()?;
        eprintln!(
            "{:5} s, {} attempts, {megabytes:.0?} MB: {fault:?}",
            began.elapsed().as_secs(),
            world.ledger.lock().attempts
        );
        readings.push(megabytes[LASTING]);
        world.ledger.lock().unsettled_until = Some(Instant::now() + Duration::from_secs(3600));
        fault.strike(cluster, &mut dice).with_context(|| format!("{fault:?}"))?;
        world.ledger.lock().unsettled_until = Some(Instant::now() + UNSETTLED_FOR);
        *counts.entry(fault).or_default() += 1;
    }
    Ok((counts, readings))
}
