//! Events, which include who did what.

use axum::response::Response;
use maud::html;
use serde::{Deserialize, Serialize};
use tidegate::api::EventPageQuery;

use super::parts::{address, card, field, given, link, live, run_link, table, when};
use super::session::Visitor;
use crate::extract::Query;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    types: String,
    subjects: String,
    cursor: Option<u64>,
}

pub(super) async fn page(visitor: Visitor, Query(filter): Query<Filter>) -> Response {
    let content = async {
        let query = EventPageQuery {
            types: given(&filter.types),
            subjects: given(&filter.subjects),
            limit: None,
            cursor: filter.cursor,
        };
        let page = visitor.event_page(query).await?;
        let rows = page.events.iter().map(|event| {
            html! {
                td { (when(event.at)) } td { code { (event.kind) } } td { (link(&event.subject, &event.subject)) }
                td { @if let Some(run) = event.run { (run_link(run)) } }
                td { (event.user.as_deref().unwrap_or_default()) } td.wide { (event.message) }
            }
        });
        let found = html! {
            (table(&["When", "Type", "Subject", "Run", "By", "What happened"], "No event was found.", rows))
            @if page.next.is_some() {
                p.more { a href=(address("/events", Filter { cursor: page.next, ..filter.clone() })) { "Older events" } }
            }
        };
        Ok(html! {
            form.row.filters role="search" {
                (field("Type", "types", &filter.types, "gate.*")) (field("Subject", "subjects", &filter.subjects, "job/sync"))
                button { "Search" } span.grow {}
                a href=(address("/events", [("types", "operator.*")])) { "Audit: what operators did" }
            }
            (live("events", card("Newest first", found)))
        })
    };
    visitor.show("/events", "Events", content).await
}
