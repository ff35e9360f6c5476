//! `policy` and `limit`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::Value;
use tidegate::Target;
use tidegate::api::{Attach, NewLimit, Policies, PolicyView, Span};
use tidegate::defs::parse_duration;
use tidegate_server::pairs::{nested, pairs, read_pair};

use super::Options;
use super::status::show_limits;
use crate::output::{harmless, say, table};

#[derive(Subcommand)]
pub enum Policy {
    /// Make a policy, or change some of its keys
    #[command(
        after_help = "Example:\n  tidegate policy set gentle concurrency=2 rate=5/s breaker.average_time=3s"
    )]
    Set {
        name: String,
        /// Gate keys, `timeout` and `on_timeout`; KEY= with no value takes one out
        #[arg(value_name = "KEY=VALUE", value_parser = read_pair, required = true)]
        keys: Vec<(String, Value)>,
    },
    /// Put a policy's keys over those of a job, gate or route
    #[command(after_help = "Example:\n  tidegate policy attach gentle gate/erp")]
    Attach { name: String, target: Target },
    /// Go back to the keys in the definitions
    #[command(after_help = "Example:\n  tidegate policy detach gate/erp")]
    Detach { target: Target },
    /// List the policies
    #[command(after_help = "Example:\n  tidegate policy list")]
    List,
    /// Show a policy's keys, and where it is attached
    #[command(after_help = "Example:\n  tidegate policy show gentle")]
    Show { name: String },
    /// Delete a policy that is not attached
    #[command(after_help = "Example:\n  tidegate policy delete gentle")]
    Delete { name: String },
}

impl Policy {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        match self {
            Self::Set { name, keys } => {
                let request = client.request(Method::PATCH, &["policies", &name]).json(&nested(keys));
                options.report(&client.call(request).await?, show)
            }
            Self::Show { name } => options.report(&client.get(&["policies", &name]).await?, show),
            Self::List => options.report(&client.get(&["policies"]).await?, |Policies { policies }| {
                let rows = policies.iter().map(|each| {
                    [each.name.clone(), each.attached.join(", "), pairs("", &each.keys).join(" ")]
                });
                if policies.is_empty() {
                    say("No policies.")
                } else {
                    table(["POLICY", "ATTACHED TO", "KEYS"], rows)
                }
            }),
            Self::Delete { name } => {
                client.send(client.request(Method::DELETE, &["policies", &name])).await?;
                options.report(&serde_json::json!({ "deleted": name }), |_| {
                    say(format_args!("Deleted policy {name}."))
                })
            }
            Self::Attach { name, target } => {
                let request = client.about(Method::PUT, &target, &["policy"]).json(&Attach { policy: name });
                options.report(&client.call(request).await?, show_limits)
            }
            Self::Detach { target } => options
                .report(&client.call(client.about(Method::DELETE, &target, &["policy"])).await?, show_limits),
        }
    }
}

#[derive(Args)]
pub struct Limit {
    /// job/NAME, gate/NAME or route/NAME
    target: Target,
    /// The counts and rates to tighten; with none, the limits in force are shown
    #[arg(value_name = "KEY=VALUE", value_parser = read_pair)]
    keys: Vec<(String, Value)>,
    /// How long until they end by themselves [default: 1h]
    #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION", requires = "keys")]
    duration: Option<Duration>,
    /// End its limits now
    #[arg(long, conflicts_with = "keys")]
    clear: bool,
}

impl Limit {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (client, target) = (options.client()?, &self.target);
        anyhow::ensure!(
            target.has_limits(),
            "a {} has no limits; name a job, a gate or a route",
            target.kind
        );
        let request = match (self.clear, self.keys.is_empty()) {
            (true, _) => client.about(Method::DELETE, target, &["limit"]),
            (_, true) => client.about(Method::GET, target, &[]),
            _ => {
                let limit = NewLimit { keys: nested(self.keys), duration: self.duration.map(Span) };
                client.about(Method::POST, target, &["limit"]).json(&limit)
            }
        };
        options.report(&client.call(request).await?, show_limits)
    }
}

fn show(PolicyView { name, keys, attached }: &PolicyView) -> Result<()> {
    let place = if attached.is_empty() { "nothing".into() } else { attached.join(", ") };
    say(format_args!("Policy {name}, attached to {place}:"))?;
    pairs("", keys).iter().try_for_each(|pair| say(format_args!("  {}", harmless(pair))))
}
