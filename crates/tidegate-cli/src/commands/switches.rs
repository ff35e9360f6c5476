//! `pause`, `resume` and `stop`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use reqwest::Method;
use tidegate::Target;
use tidegate::api::{self, Span, Stopped};
use tidegate::defs::{parse_duration, show_duration};

use super::Options;
use crate::client::{Refused, Unreached};
use crate::output::{count, note, say};

#[derive(Args)]
pub struct Switch {
    /// job/NAME, gate/NAME, route/NAME, source/NAME or node/NAME
    target: Target,
}

impl Switch {
    pub async fn turn(self, verb: &str, options: &Options) -> Result<()> {
        let client = options.client()?;
        let view: serde_json::Value = client.call(client.about(Method::POST, &self.target, &[verb])).await?;
        options.report(&view, |_| say(format_args!("{} is {verb}d.", self.target)))
    }
}

#[derive(Args)]
pub struct Stop {
    #[command(flatten)]
    which: Switch,
    /// How long to wait for its work to end; fail if it hasn't
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "DURATION")]
    wait: Duration,
    /// End its work at once, and restart a node whose handler won't stop
    #[arg(long)]
    force: bool,
}

impl Stop {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (client, target, deadline) = (options.client()?, &self.which.target, Instant::now() + self.wait);
        let ask = |wait: Duration| {
            let stop = api::Stop { force: self.force, wait: Some(Span(wait)) };
            client.call::<Stopped>(client.about(Method::POST, target, &["stop"]).query(&stop))
        };
        let mut answer = ask(self.wait).await;
        // The node that took the call may be the one that restarts.
        let is_lost = |error: &anyhow::Error| !error.is::<Refused>() && !error.is::<Unreached>();
        let goes_on = answer.as_ref().is_err_and(is_lost);
        while Instant::now() < deadline
            && answer.as_ref().map_or(goes_on, |left| left.attempts + left.requests > 0)
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
            answer = ask(deadline.saturating_duration_since(Instant::now())).await;
        }
        let left @ Stopped { attempts, requests, lingering } = answer?;
        options.report(&left, |_| {
            if attempts + requests == 0 { say(format_args!("{target} is stopped.")) } else { Ok(()) }
        })?;
        if lingering > 0 {
            note(format_args!("{} may still be running at the other end.", count(lingering, "call")));
        }
        let (what, advice) = (
            [(attempts, "attempt"), (requests, "request")].into_iter().filter(|(left, _)| *left > 0),
            if self.force { "" } else { "; --force ends them" },
        );
        let what: Vec<String> = what.map(|(left, noun)| count(left, noun)).collect();
        let wait = show_duration(self.wait);
        ensure!(
            what.is_empty(),
            "{target} is paused, but still has {} after {wait}{advice}",
            what.join(" and ")
        );
        Ok(())
    }
}
