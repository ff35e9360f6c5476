//! Jobs, gates and routes. Each admits work, so their pages are alike.

use std::cmp::Reverse;

use axum::response::Response;
use maud::{Markup, html};
use tidegate::api::{GateView, RunQuery};
use tidegate::{Error, Target};

use super::parts::{
    Search, address, badge, button, card, change, choice, field, grouped, live, meter, named, number,
    reasons, span, switch, table, tile, when,
};
use super::session::Visitor;
use super::{chart, runs};
use crate::extract::{Path, Query};

/// A badge's tone and words, unless the gate is open.
fn obstacle(gate: &GateView) -> Option<(&'static str, String)> {
    Some(match gate {
        GateView { paused: Some(_), .. } => ("warn", "paused".into()),
        GateView { blocked: Some(_), .. } => ("bad", "blocked".into()),
        GateView { blackout_until: Some(_), .. } => ("plain", "blackout".into()),
        GateView { closed_until: Some(_), .. } => ("plain", "closed".into()),
        GateView { blocked_keys: count @ 1.., .. } => ("warn", format!("keys blocked: {count}")),
        _ => return None,
    })
}

/// What passes through a gate that is shut isn't open, whatever its own state.
fn gate_state(own: &GateView, passes: &[String], all: &[GateView]) -> Markup {
    let mut passed = all.iter().filter(|gate| passes.contains(&gate.name));
    let of_gate =
        |gate: &GateView| obstacle(gate).map(|(tone, words)| (tone, format!("{}: {words}", gate.name)));
    let (tone, words) = obstacle(own).or_else(|| passed.find_map(of_gate)).unwrap_or(("good", "open".into()));
    badge(tone, words)
}

fn in_use(gate: &GateView) -> Markup {
    meter(gate.in_flight, gate.concurrency().map(Into::into))
}

pub(super) async fn jobs(visitor: Visitor, Query(search): Query<Search>) -> Response {
    let content = async {
        let (mut jobs, gates) = (visitor.jobs().await?, visitor.gates().await?);
        // Only a page of them is shown, so a backlog must come first.
        jobs.sort_by_key(|job| Reverse(job.counts.waiting.checked_ilog10()));
        let rows = jobs.iter().filter(|job| search.finds(&job.name)).map(|job| {
            html! {
                td { (named("job", &job.name)) }
                td.faint { @if let Some(kind) = job.kind { (kind) } @else { "not defined" } }
                td { (gate_state(&job.gate, &job.gates, &gates)) } td { (in_use(&job.gate)) }
                (number(job.counts.waiting)) (number(job.counts.scheduled))
                (number(job.counts.succeeded)) (number(job.counts.failed))
                td { @if let Some(next) = job.schedules.iter().filter_map(|each| each.next).min() { (when(next)) } }
            }
        });
        let headings = [
            "Job",
            "Kind",
            "State",
            "Running",
            "Waiting#",
            "Scheduled#",
            "Succeeded#",
            "Failed#",
            "Next tick",
        ];
        Ok(
            html! { (search.form()) (live("jobs", card("Jobs", search.table(&headings, "No job is defined.", rows)))) },
        )
    };
    visitor.show("/jobs", "Jobs", content).await
}

pub(super) async fn gates(visitor: Visitor, Query(search): Query<Search>) -> Response {
    let content = async {
        let (gates, routes) = (visitor.gates().await?, visitor.routes().await?);
        let list = |kind: &str, when_empty, all: Vec<(&GateView, &[String])>| {
            let rows = all.into_iter().filter(|(gate, _)| search.finds(&gate.name)).map(|(gate, passes)| {
                html! {
                    td { (named(kind, &gate.name)) } td { (gate_state(gate, passes, &gates)) } td { (in_use(gate)) }
                    (number(gate.waiting)) (number(gate.queued))
                    td.wide { @for limit in &gate.limits { code { (limit.key) "=" (limit.value) } " " } }
                }
            });
            search.table(
                &["Name", "State", "In use", "Backlog#", "Requests queued#", "Limits"],
                when_empty,
                rows,
            )
        };
        let lists = html! {
            (card("Gates", list("gate", "No gate is defined. A gate is a limit that jobs and routes share.", gates.iter().map(|gate| (gate, &[][..])).collect())))
            (card("Routes", list("route", "No route is defined. A route guards live requests.", routes.iter().map(|route| (&route.gate, &route.gates[..])).collect())))
        };
        Ok(html! { (search.form()) (live("gates", lists)) })
    };
    visitor.show("/gates", "Gates and routes", content).await
}

pub(super) async fn job(visitor: Visitor, Path(name): Path<String>) -> Response {
    let content = async {
        let (job, backlog) = (visitor.job(&name).await?, visitor.backlog(&name).await?);
        let query = RunQuery { job: Some(name.clone()), limit: Some(10), ..RunQuery::default() };
        let latest = runs::list(&visitor.runs(query).await?.runs, false);
        let [succeeded, failed, _] = chart::of_minutes(&chart::minutes(&visitor, Some(&name)).await?);
        let why = html! { @if !backlog.reasons.is_empty() { (card("What the backlog is waiting for", reasons(&backlog.reasons))) } };
        let own = Own { above: why, charts: html! { (succeeded) (failed) }, gates: &job.gates };
        let all = html! { p.more { a href=(address("/runs", [("job", &name)])) { "All runs" } } };
        Ok(html! {
            (panel(&visitor, Target::job(name.as_str()), &job.gate, own).await?)
            (live("latest", card("Latest runs", html! { (latest) (all) })))
            @if visitor.may_operate() {
                (card("Submit a run", change("submit", &name, None, html! {
                    label.grow { "Input, as JSON" textarea name="text" rows="2" placeholder="{}" {} }
                    (field("Key", "key", "", "optional"))
                    button.primary { "Submit" }
                })))
            }
        })
    };
    visitor.show("/jobs", &format!("job/{name}"), content).await
}

pub(super) async fn gate(visitor: Visitor, Path(name): Path<String>) -> Response {
    let content = async {
        let (target, jobs) = (Target::gate(name.as_str()), visitor.jobs().await?);
        let gate = visitor.gate(target.clone()).await?;
        let users = jobs.iter().filter(|job| job.gates.contains(&name));
        let backlogs = visitor.backlogs().await?;
        let rows = users.map(|job| {
            html! {
                td { (named("job", &job.name)) } (number(job.counts.running)) (number(job.counts.waiting))
                td.wide { @if let Some(own) = backlogs.iter().find(|each| each.job == job.name) { (reasons(&own.reasons)) } }
            }
        });
        let users = Search::default().table(
            &["Job", "Running#", "Waiting#", "Waiting for"],
            "No job passes through it.",
            rows,
        );
        Ok(
            html! { (panel(&visitor, target, &gate, Own::default()).await?) (live("users", card("Jobs", users))) },
        )
    };
    visitor.show("/gates", &format!("gate/{name}"), content).await
}

pub(super) async fn route(visitor: Visitor, Path(name): Path<String>) -> Response {
    let content = async {
        let route = visitor.route(&name).await?;
        let above = html! {
            @if let Some(upstream) = &route.upstream { p.faint {
                code { (route.host.as_deref().unwrap_or_default()) (route.path.as_deref().unwrap_or("/")) } " goes to " code { (upstream) }
            } }
        };
        panel(
            &visitor,
            Target::route(name.as_str()),
            &route.gate,
            Own { above, gates: &route.gates, ..Own::default() },
        )
        .await
    };
    visitor.show("/gates", &format!("route/{name}"), content).await
}

/// What only one kind of page has.
#[derive(Default)]
struct Own<'a> {
    above: Markup,
    charts: Markup,
    gates: &'a [String],
}

async fn panel(visitor: &Visitor, target: Target, gate: &GateView, own: Own<'_>) -> Result<Markup, Error> {
    let (subject, has_requests) = (target.to_string(), target.kind != tidegate::defs::TargetKind::Job);
    // A job that is no longer defined has runs, but no readings.
    let usage = visitor.usage(Some(target)).await.unwrap_or_default();
    let (used, limit) =
        (chart::steps(&usage, |each| each.in_use), chart::steps(&usage, |each| each.limit.unwrap_or(0)));
    let limits = gate.limits.iter().map(|limit| {
        html! {
            td { code { (limit.key) } } td { (limit.value) }
            td.wide {
                (limit.origin)
                @if let Some(by) = &limit.by { ", by " (by) }
                @if let Some(until) = limit.until { ", ends " (when(until)) }
            }
        }
    });
    let gates = if own.gates.is_empty() { Vec::new() } else { visitor.gates().await? };
    let state = html! {
        div.row.bar {
            (gate_state(gate, own.gates, &gates))
            @if let Some(pause) = &gate.paused { span.faint { "by " (pause.by) ", " (when(pause.at)) } }
            @if !own.gates.is_empty() { span.faint { "Passes through" } @for each in own.gates { (named("gate", each)) } }
            span.grow {}
            @if visitor.may_operate() {
                (switch(&subject, gate.paused.is_some() || gate.blocked.is_some()))
                (change("stop", &subject, Some("Pause it, and ask its running work to stop?"), html! { button.danger { "Stop" } }))
            }
        }
        @if let Some(blocked) = &gate.blocked { p.notice.bad { (blocked.message) } }
        (own.above)
        div.tiles {
            (tile("In use", gate.in_flight)) (tile("Backlog", grouped(gate.waiting)))
            @if has_requests { (tile("Requests queued", gate.queued)) }
            (tile("Average time", span(gate.average_ms)))
        }
        div.charts { (chart::chart("Use against the limit", "busy", &used, &limit, chart::count)) (chart::backlog(&usage)) (own.charts) }
    };
    let keys = ["concurrency", "rate", "key_concurrency", "key_rate"];
    Ok(html! {
        (live("state", state))
        (card("Limits", html! {
            (live("limits", table(&["Limit", "Value", "Set in"], "It has no limit of its own.", limits)))
            @if visitor.may_operate() { div.row.controls {
                (change("limit", &subject, None, html! {
                    (choice("Tighten", "key", "", &keys)) (field("To", "text", "", "2 or 10/s")) (field("For", "span", "", "1h"))
                    button { "Limit" }
                }))
                (button("lift", &subject, "Lift operators' limits"))
            } }
        }))
    })
}
