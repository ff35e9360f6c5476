//! `next`.

use anyhow::Result;
use clap::Args;
use tidegate::Time;
use tidegate::defs::{Cron, Dialect, zone};

use super::submit::read_time;
use super::{Options, word};
use crate::output::say;

#[derive(Args)]
pub struct Next {
    /// The expression
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// unix or quartz
    #[arg(long, default_value = "unix", value_parser = word::<Dialect>)]
    dialect: Dialect,
    /// The zone whose clock it follows
    #[arg(long, default_value = "UTC")]
    zone: String,
    /// Start after this time [default: now]
    #[arg(long, value_parser = read_time, value_name = "TIME")]
    after: Option<Time>,
    /// How many times to print
    #[arg(short = 'n', default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
}

impl Next {
    pub fn run(self, options: &Options) -> Result<()> {
        let cron = Cron::parse(&self.cron, self.dialect, zone(&self.zone)?)?;
        let ticks =
            std::iter::successors(cron.after(self.after.unwrap_or_else(Time::now)), |tick| cron.after(*tick));
        let shown = |tick: Time| {
            tick.timestamp().display_with_offset(cron.zone().to_offset(tick.timestamp())).to_string()
        };
        let times: Vec<String> = ticks.take(self.count as usize).map(shown).collect();
        options.report(&times, |times| times.iter().try_for_each(say))
    }
}
