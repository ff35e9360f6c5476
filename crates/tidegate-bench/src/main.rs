//! Tidegate's benchmarks. Every scenario uses the public interfaces and the default settings, apart
//! from the number of slots, and counts a run as finished only when the store says so.
//!
//! | Module | Job |
//! |---|---|
//! | `scenario`, `shape`, `scheduling` | The scenarios, their sizes, and what their backlogs are made of |
//! | `library`, `remote`, `footprint` | Measuring through the library, through HTTP, and at rest |
//! | `routes`, `layer` | The proxy beside HAProxy, and the guard alone |
//! | `pool`, `adapters`, `sources` | The pool beside deadpool, and each client beside a bare loop |
//! | `console`, `commands` | Pages and commands over a large store, and what an open page costs |
//! | `sustained` | Minutes of load, with retention running |
//! | `goals`, `peers`, `contest`, `chart` | Other products in the same run, and the ratios to them |
//! | `rig`, `client` | A node in a scratch folder, and a lean HTTP client |

mod adapters;
mod chart;
mod client;
mod commands;
mod console;
mod contest;
mod footprint;
mod goals;
mod layer;
mod library;
mod peers;
mod pool;
mod remote;
mod rig;
mod routes;
mod scenario;
mod scheduling;
mod shape;
mod sources;
mod sustained;

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use comfy_table::{Table, presets};
use scenario::Scenario;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// By default, all of them
    scenarios: Vec<Scenario>,
    /// How many times to run each
    #[arg(long, default_value_t = 3)]
    repeat: usize,
    /// Multiplies the number of runs
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Use a private PostgreSQL server in place of SQLite
    #[arg(long)]
    postgres: bool,
    /// Measure the first scenario once, in this process, and print the figure
    #[arg(long)]
    once: bool,
    /// With --once, measure the bare loop that stands beside the scenario
    #[arg(long)]
    bare: bool,
    /// Be the client process of the first scenario
    #[arg(long, hide = true)]
    client_of: Option<std::net::SocketAddr>,
    #[command(flatten)]
    contest: contest::Options,
}

fn main() -> Result<()> {
    tidegate::keeper::enter();
    let Arguments { scenarios, repeat, scale, postgres, once, bare, client_of, contest } = Arguments::parse();
    if contest.peers {
        return contest::run(&scenarios, repeat, scale, &contest);
    }
    rig::ON_POSTGRES.store(postgres, Relaxed);
    let applies = |scenario: &Scenario| postgres || !scenario.needs_postgres();
    ensure!(client_of.is_some() || scenarios.iter().all(applies), "that scenario needs --postgres");
    let scenarios = if scenarios.is_empty() {
        Scenario::value_variants().iter().copied().filter(applies).collect()
    } else {
        scenarios
    };
    if let Some(server) = client_of {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        println!("{}", runtime.block_on(remote::be_client(scenarios[0], scale, server))?);
    } else if once {
        let measured = tokio::runtime::Runtime::new()?
            .block_on(async { tokio::spawn(scenarios[0].measure(scale, bare)).await });
        println!("{}", measured??);
    } else {
        println!("{}", compare(&scenarios, repeat, scale)?);
    }
    Ok(())
}

/// Each measurement has a process of its own, so that none inherits another's memory.
fn compare(scenarios: &[Scenario], repeat: usize, scale: f64) -> Result<Table> {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Scenario",
        "Median",
        "Range",
        "Unit",
        "Bare loop",
        "Ratio",
    ]);
    for scenario in scenarios {
        let measure = |bare: Option<&str>| {
            figure_of(this_program(*scenario, scale)?.arg("--once").args(bare))
                .with_context(|| scenario.to_string())
        };
        let (mut figures, mut bare) = (Vec::new(), Vec::new());
        for _ in 0..repeat.max(1) {
            figures.push(measure(None)?);
            bare.extend(scenario.has_bare_loop().then(|| measure(Some("--bare"))).transpose()?);
        }
        [&mut figures, &mut bare].into_iter().for_each(|each| each.sort_by(f64::total_cmp));
        let [low, median, high] = [0, figures.len() / 2, figures.len() - 1].map(|at| round(figures[at]));
        let beside =
            bare.get(bare.len() / 2).map(|bare| [*bare, figures[figures.len() / 2] / bare].map(round));
        eprintln!("{scenario}: {median} {}", scenario.unit());
        let row = [scenario.to_string(), median, format!("{low} to {high}"), scenario.unit().into()];
        table.add_row(row.into_iter().chain(beside.unwrap_or_default()));
    }
    Ok(table)
}

fn this_program(scenario: Scenario, scale: f64) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([scenario.to_string(), "--scale".into(), scale.to_string()]);
    command.args(rig::ON_POSTGRES.load(Relaxed).then_some("--postgres"));
    Ok(command)
}

fn figure_of(command: &mut Command) -> Result<f64> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the measurement failed");
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn round(figure: f64) -> String {
    if figure < 100.0 { format!("{figure:.2}") } else { format!("{figure:.0}") }
}
