//! What the work runs on: nodes and workers, pools and sources, and the doctor's view of them.

use axum::response::Response;
use maud::html;
use tidegate::api::{Severity, SourceState};

use super::parts::{
    PAGE, Search, badge, button, card, change, link, live, meter, named, number, switch, table, when,
};
use super::session::Visitor;
use crate::extract::Query;

pub(super) async fn nodes(visitor: Visitor) -> Response {
    let content = async {
        let (status, workers) = (visitor.status().await?, visitor.workers().await?);
        let nodes = status.nodes.iter().map(|node| {
            html! {
                td { (node.name) }
                td {
                    @if node.silent_ms.is_some() { (badge("bad", "silent")) }
                    @else if node.draining { (badge("warn", "draining")) }
                    @else if node.paused.is_some() { (badge("warn", "paused")) }
                    @else { (badge("good", "up")) }
                }
                td { (meter(node.slots_in_use, Some(node.slots.into()))) } td { (when(node.started_at)) }
                td.wide { (node.labels.join(", ")) @if let Some(warning) = &node.warning { p.notice.warn { (warning) } } }
                td { @if visitor.may_operate() { (switch(&format!("node/{}", node.name), node.paused.is_some())) } }
            }
        });
        let workers = workers.iter().take(PAGE).map(|worker| {
            html! { td { (worker.name) } (number(worker.attempts)) td { (when(worker.last_call_at)) } td.wide { (worker.jobs.join(", ")) } }
        });
        let assignments = status.assignments.iter().map(|each| {
            html! {
                td { (each.name) } td { @if each.is_open { (badge("good", "open")) } @else { (badge("plain", "closed")) } }
                td { (each.shift.as_deref().unwrap_or_default()) @if let Some(next) = each.next_shift_at { span.faint { " changes " (when(next)) } } }
                td { (meter(each.awaiting, each.awaiting_limit.map(Into::into))) }
                td.wide { @for node in &each.nodes { div { (node.name) " " (meter(node.slots_in_use, Some(node.slots.into()))) } } }
            }
        });
        let exclusions = status.exclusions.iter().map(|each| {
            html! {
                td { (each.name) @if each.by_key { span.faint { " by key" } } }
                td { @for job in each.held_by.keys() { (named("job", job)) " " } } td.wide { (each.jobs.join(", ")) }
            }
        });
        let page = html! {
            (card("Nodes", html! {
                (table(&["Node", "State", "Slots", "Started", "Labels", ""], "No node is up.", nodes))
                @if visitor.may_operate() && status.nodes.len() > 1 { div.row.controls {
                    (change("pause-nodes", "", Some("Pause every node?"), html! { button { "Pause all" } }))
                    (button("resume-nodes", "", "Resume all"))
                } }
            }))
            (card("Workers", table(&["Worker", "Attempts#", "Last call", "Jobs"], "No remote worker has called in the last five minutes.", workers)))
            (card("Assignments", table(&["Assignment", "State", "Shift", "Awaiting", "Nodes"], "None is defined, so any node takes any run.", assignments)))
            (card("Exclusions", table(&["Exclusion", "Held by", "Jobs"], "None is defined.", exclusions)))
        };
        Ok(live("nodes", page))
    };
    visitor.show("/nodes", "Nodes", content).await
}

pub(super) async fn connections(visitor: Visitor, Query(search): Query<Search>) -> Response {
    let content = async {
        let (connections, sources) = (visitor.connections().await?, visitor.sources().await?);
        let pools = connections.iter().filter(|each| search.finds(&each.name)).map(|each| {
            html! {
                td { (each.name) } td.clip { (each.address) }
                td { @for pool in &each.pools { div { (meter(pool.in_use, Some(pool.max))) span.faint { " on " (pool.node) } } } }
                (number(each.pools.iter().map(|pool| pool.idle).sum::<u64>()))
                (number(each.pools.iter().map(|pool| pool.checkouts).sum::<u64>()))
                td.wide { (each.pools.iter().find_map(|pool| pool.failure.as_deref()).unwrap_or_default()) }
            }
        });
        let sources = sources.iter().filter(|each| search.finds(&each.name)).map(|source| {
            let tone = match source.health.state {
                SourceState::Reading => "good",
                SourceState::Failing => "bad",
                _ => "warn",
            };
            html! {
                td { (source.name) } td { (badge(tone, source.health.state)) } td.clip { (source.kind) " " (source.reads) }
                td { (named("job", &source.job)) } (number(source.health.taken))
                td.wide { (source.health.problem.as_deref().unwrap_or_default()) }
                td { @if visitor.may_operate() { (switch(&format!("source/{}", source.name), source.paused.is_some())) } }
            }
        });
        let page = html! {
            (card("Pools", search.table(&["Connection", "Address", "In use", "Idle#", "Checkouts#", "Problem"], "No connection is defined.", pools)))
            (card("Sources", search.table(&["Source", "State", "Reads", "Job", "Taken#", "Problem", ""], "No source is defined.", sources)))
        };
        Ok(html! { (search.form()) (live("connections", page)) })
    };
    visitor.show("/connections", "Connections and sources", content).await
}

pub(super) async fn doctor(visitor: Visitor) -> Response {
    let content = async {
        let rows = visitor.doctor().await?.findings.into_iter().map(|finding| {
            let tone = match finding.severity {
                Severity::Error => "bad",
                Severity::Warning => "warn",
                Severity::Ok => "good",
            };
            html! {
                td { (badge(tone, finding.severity)) } td { (link(&finding.subject, &finding.subject)) }
                td.wide { (finding.message) @if let Some(advice) = &finding.advice { div.faint { (advice) } } }
            }
        });
        Ok(card("Findings", table(&["Result", "Where", "What"], "Nothing was found.", rows)))
    };
    visitor.show("/doctor", "Doctor", content).await
}
