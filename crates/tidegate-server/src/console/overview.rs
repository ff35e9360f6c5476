//! The first page: what needs attention, then how the last hour went.

use axum::response::Response;
use maud::{Markup, html};
use tidegate::api::{Backlog, ReportQuery, ReportRow, SourceState, Status};

use super::chart;
use super::parts::{address, badge, card, grouped, link, live, reasons, span, switch, table, tile, when};
use super::session::Visitor;

/// A shorter wait is a queue at work.
const LONG_WAIT_MS: u64 = 10_000;
const MOST_SHOWN: usize = 20;

struct Concern {
    is_fault: bool,
    label: &'static str,
    subject: String,
    detail: Markup,
    can_resume: bool,
}

fn concerns(status: &Status, backlogs: &[Backlog], by_job: &[ReportRow]) -> Vec<Concern> {
    let mut found = Vec::new();
    let mut add = |is_fault, label, kind: &str, name: &str, detail| {
        let can_resume = matches!(label, "paused" | "blocked");
        found.push(Concern { is_fault, label, subject: format!("{kind}/{name}"), detail, can_resume });
    };
    let mut pauses = Vec::new();
    for (kind, gate) in status.all_gates() {
        if let Some(blocked) = &gate.blocked {
            add(true, "blocked", kind, &gate.name, html! { (blocked.message) });
        }
        if gate.blocked_keys > 0 {
            add(
                false,
                "keys blocked",
                kind,
                &gate.name,
                html! { "Keys with an open breaker: " (gate.blocked_keys) },
            );
        }
        pauses.push((kind, &gate.name, &gate.paused));
    }
    for node in &status.nodes {
        if let Some(silent) = node.silent_ms {
            add(true, "silent", "node", &node.name, html! { "Not heard from for " (span(silent as f64)) });
        }
        node.warning.iter().for_each(|warning| add(true, "warning", "node", &node.name, html! { (warning) }));
        pauses.push(("node", &node.name, &node.paused));
    }
    for source in &status.sources {
        if source.health.state == SourceState::Failing {
            add(
                true,
                "failing",
                "source",
                &source.name,
                html! { (source.health.problem.as_deref().unwrap_or_default()) },
            );
        }
        pauses.push(("source", &source.name, &source.paused));
    }
    for connection in &status.connections {
        if let Some(failure) = connection.pools.iter().find_map(|pool| pool.failure.as_ref()) {
            add(true, "failing", "connection", &connection.name, html! { (failure) });
        }
    }
    for row in by_job.iter().filter(|row| row.failed > 0) {
        let failed = address("/runs", [("job", row.name.as_str()), ("state", "failed")]);
        let detail = html! { a href=(failed) { (grouped(row.failed)) " of " (grouped(row.runs)) " runs" } " failed in the last hour" };
        add(true, "failures", "job", &row.name, detail);
    }
    for backlog in backlogs {
        if let Some(wait) = backlog.longest_wait_ms.filter(|wait| *wait >= LONG_WAIT_MS) {
            let detail = html! {
                (grouped(backlog.counts.waiting)) " waiting, the first for " (span(wait as f64)) (reasons(&backlog.reasons))
            };
            add(false, "waiting", "job", &backlog.job, detail);
        }
    }
    for (kind, name, pause) in pauses {
        pause.iter().for_each(|pause| {
            add(false, "paused", kind, name, html! { "By " (pause.by) ", " (when(pause.at)) })
        });
    }
    found.sort_by_key(|concern| !concern.is_fault);
    found
}

pub(super) async fn page(visitor: Visitor) -> Response {
    let content = async {
        let (status, backlogs) = (visitor.status().await?, visitor.backlogs().await?);
        let by_job =
            visitor.report(ReportQuery { from: Some("1h".into()), ..ReportQuery::default() }).await?.rows;
        let [succeeded, failed, waits] = chart::of_minutes(&chart::minutes(&visitor, None).await?);
        let (usage, concerns) = (visitor.usage(None).await?, concerns(&status, &backlogs, &by_job));
        let rows = concerns.iter().take(MOST_SHOWN).map(|each| {
            html! {
                td { (badge(if each.is_fault { "bad" } else { "warn" }, each.label)) }
                td { (link(&each.subject, &each.subject)) }
                td.wide { (each.detail) }
                td { @if each.can_resume && visitor.may_operate() { (switch(&each.subject, true)) } }
            }
        });
        let calm = if status.jobs.is_empty() && status.routes.is_empty() {
            "No job is defined yet. Write one with “tidegate init”, and load it with “tidegate apply”."
        } else {
            "Nothing is stuck, failing or paused."
        };
        let now = |read: fn(&tidegate::Counts) -> u64| {
            grouped(status.jobs.iter().map(|job| read(&job.counts)).sum::<u64>())
        };
        let hour = |read: fn(&ReportRow) -> u64| grouped(by_job.iter().map(read).sum::<u64>());
        let page = html! {
            (card("Needs attention", html! {
                (table(&["Problem", "Where", "Why", ""], calm, rows))
                @if concerns.len() > MOST_SHOWN { p.empty { "And " (concerns.len() - MOST_SHOWN) " more." } }
            }))
            div.tiles {
                (tile("Running", now(|counts| counts.running + counts.awaiting)))
                (tile("Waiting", now(|counts| counts.waiting)))
                (tile("Scheduled", now(|counts| counts.scheduled)))
                (tile("Succeeded, 1h", hour(|row| row.succeeded)))
                (tile("Failed, 1h", hour(|row| row.failed)))
                (tile("Nodes", status.nodes.len()))
            }
            div.charts { (succeeded) (chart::backlog(&usage)) (waits) (failed) }
        };
        Ok(live("overview", page))
    };
    visitor.show("", "Overview", content).await
}
