//! One run: why it waits, its attempts, its steps and its log.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;
use tidegate::api::{Run, StepView};
use tidegate::{Error, Handle, Outcome, RunId, RunState, Time};

use super::parts::{badge, card, change, live, named, reasons, run_link, span, table, tone, when};
use super::runs::ACTIONS;
use super::session::Visitor;
use crate::extract::Path;

const LOG_SHOWN: usize = 64 << 10;

pub(super) async fn page(visitor: Visitor, Path(id): Path<RunId>) -> Response {
    let content = async {
        let (run, why) = (visitor.run(id).await?, visitor.why(id).await?);
        let steps = visitor.job(&run.job).await.map(|job| job.steps).unwrap_or_default();
        // Only commands have logs.
        let log = end_of_log(&visitor, id).await.unwrap_or_default();
        let state = html! {
            div.row.bar {
                (badge(tone(run.state), run.state)) (named("job", &run.job))
                span.faint { "submitted by " (run.user) ", " (when(run.submitted_at)) ", priority " (run.priority) }
                @if let Some(key) = &run.key { span.faint { "key " code { (key) } } }
                @if let Some(parent) = run.parent { span.faint { "a step of run " (run_link(parent)) } }
                span.grow {}
                @if visitor.may_operate() { (change("chosen", "", None, html! {
                    input type="hidden" name="id" value=(id);
                    @for (action, label) in ACTIONS.iter().filter(|(action, _)| action.applies_to().contains(&run.state)) {
                        button name="verb" value=(action) { (label) }
                    }
                })) }
            }
            @if let Some(error) = &run.error { p.notice.bad { (error) } }
            @if let Some(warning) = &run.warning { p.notice.warn { (warning) } }
            @if !why.reasons.is_empty() { (card("What it is waiting for", reasons(&why.reasons))) }
            @if !steps.is_empty() { (card("Steps", graph(&steps, &run))) }
            (card("Attempts", attempts(&run)))
        };
        let data = html! {
            (card("Input", html! { pre { (run.input.as_str()) } }))
            @if let Some(output) = &run.output { (card("Output", html! { pre { (output.as_str()) } })) }
        };
        Ok(html! {
            (live("state", state))
            (live("log", html! { @if !log.is_empty() { (card("Log", html! { div.tail { pre { (log) } } })) } }))
            (live("data", data))
        })
    };
    visitor.show("/runs", &format!("Run {id}"), content).await
}

async fn end_of_log(handle: &Handle, run: RunId) -> Result<String, Error> {
    let (mut reader, mut end) = (handle.log(run, None, false).await?, Vec::new());
    while let Some(piece) = reader.next().await? {
        end.extend(piece);
        end.drain(..end.len().saturating_sub(LOG_SHOWN));
    }
    Ok(String::from_utf8_lossy(&end).into())
}

fn attempts(run: &Run) -> Markup {
    let (start, now) = (run.submitted_at, Time::now());
    let whole = run.finished_at.unwrap_or(now).since(start).as_secs_f64().max(1e-6);
    let place = |time: Time| (time.since(start).as_secs_f64() / whole * 99.0).min(99.0);
    let rows = run.attempts.iter().map(|attempt| {
        let (from, to) = (attempt.started_at, attempt.finished_at.unwrap_or(now));
        let (tone, word) = match attempt.outcome {
            Some(outcome) => (if outcome == Outcome::Succeeded { "good" } else { "bad" }, outcome.to_string()),
            None => ("busy", "running".into()),
        };
        html! {
            td { (attempt.number) } td { (badge(tone, word)) } td { (attempt.worker.as_ref().unwrap_or(&attempt.node)) }
            td { (when(from)) } td.n { (span(to.since(from).as_secs_f64() * 1e3)) }
            td { svg.strip viewBox="0 0 100 10" preserveAspectRatio="none" aria-hidden="true" {
                rect class=(tone) x=(place(from)) width=((place(to) - place(from)).max(1.0)) height="10" {}
            } }
            td.wide { (attempt.error.as_deref().unwrap_or_default()) }
        }
    });
    table(
        &["Attempt", "Outcome", "Where", "Started", "Took#", "Since submitted", "Error"],
        "None has started.",
        rows,
    )
}

#[derive(Deserialize)]
struct Standing {
    state: String,
    run: Option<RunId>,
}

/// Each step stands one column after the last of those that it waits for.
fn graph(steps: &[StepView], run: &Run) -> Markup {
    let standings: BTreeMap<String, Standing> =
        run.output.as_ref().and_then(|output| output.to_value().ok()).unwrap_or_default();
    let (mut columns, mut left) = (Vec::<Vec<&StepView>>::new(), steps.iter().collect::<Vec<_>>());
    while !left.is_empty() {
        let is_free = |step: &&StepView| !left.iter().any(|other| step.after.contains(&other.name));
        let (column, rest) = left.iter().copied().partition(is_free);
        columns.push(column);
        left = rest;
    }
    html! {
        div.graph { @for column in columns { div { @for step in column {
            @let standing = standings.get(&step.name);
            @let state = standing.map_or("pending", |standing| &standing.state);
            div.step {
                strong { (step.name) } " "
                (badge(state.parse::<RunState>().map_or(if state == "submitted" { "busy" } else { "plain" }, tone), state))
                div.faint {
                    @if let Some(run) = standing.and_then(|standing| standing.run) { "run " (run_link(run)) " " }
                    @if !step.after.is_empty() { "after " (step.after.join(", ")) }
                }
            }
        } } } }
    }
}
