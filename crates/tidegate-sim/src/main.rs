//! Runs a range of seeds, and names those that fail.

use std::process::ExitCode;

use clap::Parser;
use tidegate_sim::Tally;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// Mix in calendars, exclusions, assignments, steps and callbacks
    #[arg(long)]
    scheduling: bool,
}

fn main() -> ExitCode {
    let Arguments { from, count, scheduling } = Arguments::parse();
    let simulate = if scheduling { tidegate_sim::simulate_scheduling } else { tidegate_sim::simulate };
    let (mut sums, mut failed) = ([0; 5], 0);
    for seed in from..from + count {
        match simulate(seed, None) {
            Ok(Tally { runs, starts, requests, trips, faults, .. }) => sums
                .iter_mut()
                .zip([runs, starts, requests, trips, faults])
                .for_each(|(sum, more)| *sum += more),
            Err(violation) => {
                eprintln!("seed {seed}: {violation}");
                failed += 1;
            }
        }
    }
    if failed > 0 {
        eprintln!("{failed} of {count} seeds failed");
        return ExitCode::FAILURE;
    }
    let [runs, starts, requests, trips, faults] = sums;
    println!(
        "{count} seeds passed, with {runs} runs, {starts} starts, {requests} requests, {trips} trips and {faults} faults"
    );
    ExitCode::SUCCESS
}
