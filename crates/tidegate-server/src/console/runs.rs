//! Finding runs, and acting on many.

use axum::response::Response;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use tidegate::api::{RunQuery, RunSummary};
use tidegate::defs::VariantNames;
use tidegate::{Action, RunId, RunState};

use super::parts::{
    address, badge, card, change, choice, field, given, live, named, number, run_link, table, tone, when,
};
use super::session::Visitor;
use crate::extract::Query;

pub(super) const ACTIONS: [(Action, &str); 6] = [
    (Action::Retry, "Retry now"),
    (Action::Replay, "Replay"),
    (Action::Hold, "Hold"),
    (Action::Release, "Release"),
    (Action::Cancel, "Cancel"),
    (Action::Discard, "Discard"),
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    job: String,
    key: String,
    state: String,
    cursor: Option<RunId>,
}

pub(super) fn list(runs: &[RunSummary], can_choose: bool) -> Markup {
    let rows = runs.iter().map(|run| {
        html! {
            td {
                @if can_choose { input type="checkbox" name="id" value=(run.id) aria-label={ "Choose run " (run.id) }; }
                (run_link(run.id))
            }
            td { (named("job", &run.job)) } td { (badge(tone(run.state), run.state)) }
            td.clip { (run.key.as_deref().unwrap_or_default()) } (number(run.attempt_count))
            td { (when(run.submitted_at)) }
            td.clip.wide { (run.error.as_ref().or(run.warning.as_ref()).map_or("", String::as_str)) }
        }
    });
    table(&["Run", "Job", "State", "Key", "Attempts#", "Submitted", "Error"], "No run was found.", rows)
}

fn buttons(state: Option<RunState>) -> Markup {
    let fitting =
        ACTIONS.iter().filter(|(action, _)| state.is_none_or(|state| action.applies_to().contains(&state)));
    html! { @for (action, label) in fitting { button name="verb" value=(action) { (label) } } }
}

pub(super) async fn page(visitor: Visitor, Query(filter): Query<Filter>) -> Response {
    let state = filter.state.parse().ok();
    let query = RunQuery {
        job: given(&filter.job),
        key: super::parts::given_key(&filter.key),
        state,
        limit: Some(50),
        cursor: filter.cursor,
    };
    let can_act = visitor.may_operate() && state != Some(RunState::Succeeded);
    let content = async {
        if state.is_none() && !filter.state.is_empty() {
            return Ok(
                html! { p.notice.bad { "A run's state is one of " (RunState::VARIANTS.join(", ")) "." } },
            );
        }
        let found = match visitor.runs(query).await {
            Ok(page) => html! {
                (list(&page.runs, can_act))
                @if page.next.is_some() {
                    p.more { a href=(address("/runs", Filter { cursor: page.next, ..filter.clone() })) { "Older runs" } }
                }
            },
            // The form stays, so that a misspelt job can be put right.
            Err(error) => html! { p.notice.bad { (error) } },
        };
        Ok(html! {
            form.row.filters role="search" {
                (field("Job", "job", &filter.job, "any")) (field("Key", "key", &filter.key, "any"))
                (choice("State", "state", &filter.state, &[&[""], RunState::VARIANTS].concat()))
                button { "Search" }
            }
            (card("Newest first", html! {
                @if can_act {
                    (change("chosen", "", None, html! {
                        label.check { input #choose-all type="checkbox"; "All on this page" }
                        (buttons(state))
                        (live("runs", found))
                    }))
                } @else { (live("runs", found)) }
            }))
            @if can_act && !filter.job.trim().is_empty() {
                (card("Every run that matches", change("matching", filter.job.trim(), Some("Do this to every matching run, on all pages?"), html! {
                    input type="hidden" name="key" value=(filter.key);
                    @if let Some(state) = state { input type="hidden" name="state" value=(state); }
                    (buttons(state))
                })))
            }
        })
    };
    visitor.show("/runs", "Runs", content).await
}
