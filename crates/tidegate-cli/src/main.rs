//! The `tidegate` command. `serve` runs a node; most other commands are calls to its HTTP API.
//!
//! | Module | Job |
//! |---|---|
//! | `commands` | One file for each group of commands, with its arguments |
//! | `client`, `data` | Finding the server and its token, and calling it |
//! | `output` | Tables, JSON and progress bars |

mod client;
mod commands;
mod data;
mod output;

use std::io;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tidegate::keeper::enter();
    let Err(error) = commands::Cli::parse().run() else { return ExitCode::SUCCESS };
    // As when piped into `head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}
