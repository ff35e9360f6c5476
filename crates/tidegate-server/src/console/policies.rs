//! Making, editing and attaching policies.

use axum::response::Response;
use maud::{Markup, html};

use super::parts::{PAGE, Search, button, card, change, field, link};
use super::session::Visitor;
use crate::extract::Query;
use crate::pairs::pairs;

fn settings(text: &str) -> Markup {
    html! {
        label.grow {
            "Settings, one on each line"
            textarea name="text" rows=(text.lines().count().max(3)) placeholder="concurrency=2\nrate=10/s" { (text) }
        }
    }
}

pub(super) async fn page(visitor: Visitor, Query(search): Query<Search>) -> Response {
    let content = async {
        let (policies, may_operate) = (visitor.policies().await?, visitor.may_operate());
        Ok(html! {
            @if policies.len() > 10 { (search.form()) }
            @if policies.is_empty() {
                p.card.empty { "There is no policy. A policy is a named set of limits that you attach to jobs, gates and routes while they run." }
            }
            @for policy in policies.iter().filter(|policy| search.finds(&policy.name)).take(PAGE) {
                @let text = pairs("", &policy.keys).join("\n");
                (card(&policy.name, html! {
                    @if may_operate { (change("save-policy", &policy.name, None, html! { (settings(&text)) button.primary { "Save" } })) }
                    @else { pre { (text) } }
                    div.row.controls {
                        @for target in &policy.attached {
                            span.row.chip { (link(target, target)) @if may_operate { (button("detach", target, "Detach")) } }
                        }
                        @if may_operate {
                            (change("attach", &policy.name, None, html! { (field("Attach to", "text", "", "gate/erp")) button { "Attach" } }))
                            span.grow {}
                            (change("delete-policy", &policy.name, Some("Delete this policy?"), html! { button.danger { "Delete" } }))
                        }
                    }
                }))
            }
            @if may_operate {
                (card("New policy", change("create-policy", "", None, html! { (field("Name", "key", "", "gentle")) (settings("")) button.primary { "Create" } })))
            }
        })
    };
    visitor.show("/policies", "Policies", content).await
}
