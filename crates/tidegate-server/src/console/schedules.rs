//! Ticks, blackouts and shifts on a timeline.

use axum::response::Response;
use maud::html;
use serde::Deserialize;
use tidegate::Time;
use tidegate::defs::parse_duration;

use super::parts::{badge, card, choice, field, link, live, table, utc, when};
use super::session::Visitor;
use crate::extract::Query;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Window {
    name: String,
    span: Option<String>,
}

pub(super) async fn page(visitor: Visitor, Query(Window { name, span }): Query<Window>) -> Response {
    let span = span.as_deref().unwrap_or("24h");
    let content = async {
        let timeline = visitor.timeline(parse_duration(span).unwrap_or_default(), name.trim()).await?;
        let whole = timeline.to.since(timeline.from).as_secs_f64();
        let place =
            |time: Time| (time.since(timeline.from).as_secs_f64() / whole * 1000.0).min(1000.0).round();
        let rows = timeline.rows.iter().map(|row| {
            let bands = row.shifts.iter().map(|band| ("good", band)).chain(row.blackouts.iter().map(|band| ("bad", band)));
            html! {
                td { (link(&row.subject, &row.subject)) @for each in row.schedules.iter().take(3) { div.faint.clip { (each) } } }
                td { @if let Some(next) = row.next { (when(next)) } }
                td.whole { svg.strip.tall viewBox="0 0 1000 10" preserveAspectRatio="none" role="img" aria-label="Timeline" {
                    @for (tone, band) in bands {
                        @let (from, to) = (band.period.start, band.period.end);
                        rect class={ "band " (tone) } x=(place(from)) width=((place(to) - place(from)).max(1.0)) height="10" {
                            title { (band.calendar) ": " (utc(from)) " to " (utc(to)) " UTC" }
                        }
                    }
                    path.ticks d=(row.ticks.iter().map(|tick| format!("M{} 2v6", place(*tick))).collect::<String>()) {}
                } }
            }
        });
        let period = format!("{} to {} UTC", utc(timeline.from), utc(timeline.to));
        let shown = html! {
            (table(&["What", "Next tick", "Timeline"], "No schedule, blackout or shift was found.", rows))
            @if timeline.left_out > 0 { p.empty { "And " (timeline.left_out) " more. Search for them." } }
        };
        Ok(html! {
            form.row.filters role="search" {
                (field("Name", "name", &name, "any")) (choice("Ahead", "span", span, &["1h", "6h", "24h", "7d", "31d"]))
                button { "Show" } span.grow {}
                span.row { (badge("busy", "tick")) (badge("good", "shift")) (badge("bad", "blackout")) }
            }
            (live("timeline", card(&period, shown)))
        })
    };
    visitor.show("/schedules", "Schedules", content).await
}
