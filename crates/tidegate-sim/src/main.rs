//! Runs a range of seeds, and names the first that fails.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds
    #[arg(long, default_value_t = 1000)]
    count: u64,
}

fn main() -> ExitCode {
    let Arguments { from, count } = Arguments::parse();
    let (mut runs, mut starts, mut faults) = (0, 0, 0);
    for seed in from..from + count {
        match tidegate_sim::simulate(seed, None) {
            Ok(tally) => {
                (runs, starts, faults) = (runs + tally.runs, starts + tally.starts, faults + tally.faults)
            }
            Err(violation) => {
                eprintln!("seed {seed}: {violation}");
                return ExitCode::FAILURE;
            }
        }
    }
    println!("{count} seeds passed, with {runs} runs, {starts} starts and {faults} faults");
    ExitCode::SUCCESS
}
