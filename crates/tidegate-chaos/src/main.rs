//! `scripts/chaos` builds and runs this.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// It picks the faults
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// For how long new faults begin
    #[arg(long, default_value_t = 120)]
    seconds: u64,
    /// The `tidegate` to try [default: the one beside this program]
    #[arg(long)]
    binary: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { seed, seconds, binary } = Arguments::parse();
    let binary = binary.unwrap_or(std::env::current_exe()?.with_file_name("tidegate")).canonicalize()?;
    println!("{}", tidegate_chaos::run(&binary, seed, Duration::from_secs(seconds))?);
    Ok(())
}
