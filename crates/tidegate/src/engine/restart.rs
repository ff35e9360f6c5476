//! Restarting the process, which is the only way to end a handler that blocks its thread.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use tidegate_core::Token;

use super::Engine;
use crate::inbox::{Input, Shutdown};

/// Beyond their `stop_grace`, for the other attempts to report.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

pub(crate) type Restarter = Box<dyn FnOnce() + Send>;

pub(super) struct Restart {
    /// The attempts that may yet stop in good order.
    awaited: Vec<Token>,
    deadline: Instant,
    /// The node was shutting down, and must not come back.
    is_last: bool,
}

/// Runs the same program with the same arguments, under the same process id.
fn run_again() {
    let mut arguments = std::env::args_os();
    let program =
        std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into());
    let error = Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    tracing::error!(target: "tidegate::node", "can't restart, so exiting instead: {error}");
    std::process::exit(70);
}

impl Engine {
    pub(super) fn restart_if_stuck(&mut self) {
        if self.restart.is_none() && self.state.as_ref().is_some_and(|state| state.must_restart()) {
            let (awaited, grace) = self.executor.unhurried();
            self.restart = Some(Restart {
                awaited,
                deadline: Instant::now() + grace + TIME_TO_REPORT,
                is_last: self.shutdown >= Shutdown::Drain,
            });
            self.published.change_presence(|presence| presence.draining = true);
            self.receive(Input::Shutdown(Shutdown::Interrupt));
        }
        let is_due = |restart: &Restart| {
            Instant::now() >= restart.deadline
                || restart.awaited.iter().all(|token| !self.executor.has(token))
        };
        match self
            .restart
            .as_ref()
            .filter(|restart| is_due(restart))
            .map(|restart| (restart.is_last, self.restarter.take()))
        {
            Some((_, Some(restart))) => restart(),
            Some((true, None)) => std::process::exit(70),
            Some((false, None)) => run_again(),
            None => {}
        }
    }
}
