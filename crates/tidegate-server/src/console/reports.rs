//! Reports over a chosen period.

use axum::response::Response;
use maud::html;
use serde::Deserialize;
use tidegate::Role;
use tidegate::api::{By, ReportQuery};
use tidegate::defs::VariantNames;

use super::parts::{card, choice, field, given, named, number, span, table, utc, when};
use super::session::Visitor;
use crate::extract::Query;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Choices {
    by: By,
    from: String,
    to: String,
    job: String,
    all_domains: bool,
}

pub(super) async fn page(
    visitor: Visitor,
    Query(Choices { by, from, to, job, all_domains }): Query<Choices>,
) -> Response {
    let is_admin = visitor.caller.credential().role == Role::Admin;
    let content = async {
        let all_domains = all_domains && is_admin;
        let query = ReportQuery { by, from: given(&from), to: given(&to), job: given(&job), all_domains };
        let report = visitor.report(query).await?;
        let rows = report.rows.iter().map(|row| {
            html! {
                td {
                    @if let Some(domain) = &row.domain { span.faint { (domain) ": " } }
                    @if row.name.is_empty() { span.faint { "none" } }
                    @else if by == By::Job && !all_domains { (named("job", &row.name)) }
                    @else { (row.name) }
                }
                @for count in [row.runs, row.succeeded, row.failed, row.cancelled, row.expired] { (number(count)) }
                td.n { (row.success_percentage().unwrap_or_default()) }
                @for ms in [row.average_wait_ms, row.average_run_ms, row.longest_run_ms, row.total_if_tried()] {
                    td.n { (ms.map(span).unwrap_or_default()) }
                }
                td { @if let Some(last) = row.last_finished_at { (when(last)) } }
            }
        });
        let headings = [
            "",
            "Runs#",
            "Succeeded#",
            "Failed#",
            "Cancelled#",
            "Expired#",
            "Success#",
            "Avg wait#",
            "Avg run#",
            "Max run#",
            "Total run#",
            "Last",
        ];
        Ok(html! {
            form.row.filters {
                (choice("By", "by", &by.to_string(), By::VARIANTS))
                (field("From", "from", &from, "24h, 30d or a date")) (field("To", "to", &to, "now")) (field("Job", "job", &job, "any"))
                @if is_admin { label.check { input type="checkbox" name="all_domains" value="true" checked[all_domains]; "All domains" } }
                button { "Show" }
            }
            (card(&format!("{} to {} UTC", utc(report.from), utc(report.to)), table(&headings, "No run finished in this period.", rows)))
        })
    };
    visitor.show("/reports", "Reports", content).await
}
