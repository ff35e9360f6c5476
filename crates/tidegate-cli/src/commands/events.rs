//! `events`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use reqwest::{Method, Response};
use tidegate::Event;
use tidegate::api::EventQuery;

use super::Options;
use crate::client::Refused;
use crate::output::{harmless, local, note, say};

const RECONNECT_AFTER: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Events {
    /// Go on printing new ones, through restarts of the server
    #[arg(long, short)]
    follow: bool,
    /// Only this type, like run.failed or 'gate.*'; can be repeated
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only those about this, like gate/erp or 'job/sync-*'; can be repeated
    #[arg(long = "subject", value_name = "SUBJECT")]
    subjects: Vec<String>,
    /// How many earlier ones to print
    #[arg(long, short = 'n', default_value_t = 50, value_name = "N")]
    limit: usize,
    /// All that come after this id instead
    #[arg(long, value_name = "ID", conflicts_with = "limit")]
    after: Option<u64>,
}

impl Events {
    pub async fn run(self, options: &Options) -> Result<()> {
        let list = |patterns: &[String]| Some(patterns.join(",")).filter(|list| !list.is_empty());
        let mut query = EventQuery {
            after: self.after,
            last: Some(self.limit),
            types: list(&self.types),
            subjects: list(&self.subjects),
            follow: Some(self.follow),
        };
        let open = async |query: &EventQuery| {
            let client = options.client()?;
            client.send(client.request(Method::GET, &["events"]).query(query)).await
        };
        let mut response = open(&query).await?;
        loop {
            match print(&mut response, &mut query.after, options.json).await? {
                Ok(()) if !self.follow => return Ok(()),
                Err(error) if !self.follow => return Err(error).context("the events broke off"),
                _ => note("The connection has ended; trying again."),
            }
            let began_after =
                response.headers().get("tidegate-after").and_then(|id| id.to_str().ok()?.parse().ok());
            query.after = query.after.or(began_after);
            response = loop {
                tokio::time::sleep(RECONNECT_AFTER).await;
                match open(&query).await {
                    Ok(response) => break response,
                    Err(error)
                        if error.downcast_ref().is_some_and(|Refused(problem)| problem.status < 500) =>
                    {
                        return Err(error);
                    }
                    Err(_) => {}
                }
            };
        }
    }
}

/// The inner error is the connection's.
async fn print(
    response: &mut Response,
    last: &mut Option<u64>,
    as_json: bool,
) -> Result<reqwest::Result<()>> {
    let mut unread = Vec::new();
    loop {
        match response.chunk().await {
            Ok(Some(piece)) => unread.extend(piece),
            ended => return Ok(ended.map(drop)),
        }
        let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        let mut lines = Vec::new();
        for data in str::from_utf8(&unread[..whole])?.lines().filter_map(|line| line.strip_prefix("data: ")) {
            let event: Event = serde_json::from_str(data).context("can't read an event")?;
            *last = Some(event.id);
            lines.push(if as_json { data.into() } else { line(&event) });
        }
        if !lines.is_empty() {
            say(lines.join("\n"))?;
        }
        unread.drain(..whole);
    }
}

fn line(Event { id, at, kind, subject, user, message, .. }: &Event) -> String {
    let by = user.as_ref().map(|user| format!(" (by {user})")).unwrap_or_default();
    harmless(&format!("{id:<5} {}  {kind:<17} {subject}  {message}{by}", local(*at)).replace('\n', " "))
}
