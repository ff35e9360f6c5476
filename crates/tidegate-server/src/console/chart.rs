//! Charts of the last hour, as SVG.

use std::time::Duration;

use maud::{Markup, html};
use tidegate::api::{By, ReportQuery, ReportRow, Usage, UsageReading};
use tidegate::{Error, Handle, Time};

use super::parts::grouped;

const HOUR: Duration = Duration::from_secs(3600);
/// Of usage: one for each ten seconds.
const STEPS: usize = 360;

/// The runs that finished in each of the last 60 minutes, the oldest first.
pub(super) async fn minutes(handle: &Handle, job: Option<&str>) -> Result<Vec<ReportRow>, Error> {
    let query = ReportQuery {
        by: By::Minute,
        from: Some("1h".into()),
        job: job.map(Into::into),
        ..ReportQuery::default()
    };
    let (report, now, mut minutes) =
        (handle.report(query).await?, Time::now(), vec![ReportRow::default(); 60]);
    for row in report.rows {
        let age = row.name.parse().map_or(usize::MAX, |start| now.since(start).as_secs() as usize / 60);
        if let Some(place) = 59_usize.checked_sub(age) {
            minutes[place] = row;
        }
    }
    Ok(minutes)
}

/// The highest value within each step.
pub(super) fn steps(usage: &Usage, read: impl Fn(&UsageReading) -> u32) -> Vec<f64> {
    let from = Time::now().minus(HOUR);
    let place = |at: Time| (at.since(from).as_secs() as usize / 10).min(STEPS - 1);
    let mut values = vec![0.0_f64; STEPS];
    for (index, reading) in usage.readings.iter().enumerate() {
        let start = place(reading.at);
        let end = usage.readings.get(index + 1).map_or(STEPS, |next| place(next.at).max(start + 1));
        values[start..end].iter_mut().for_each(|value| *value = value.max(read(reading).into()));
    }
    values
}

pub(super) fn count(value: f64) -> String {
    grouped(value as u64)
}

/// `limit` is drawn as a dashed line, unless it is empty.
pub(super) fn chart(
    title: &str,
    tone: &str,
    values: &[f64],
    limit: &[f64],
    show: fn(f64) -> String,
) -> Markup {
    let highest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let top = highest(values).max(highest(limit)).max(f64::MIN_POSITIVE);
    let outline = |values: &[f64]| {
        let runs = values.chunk_by(|one, next| one == next);
        runs.map(|run| format!("V{:.1}h{}", 100.0 - run[0] / top * 94.0, run.len())).collect::<String>()
    };
    let peak = format!("peak {}", show(highest(values)));
    html! {
        figure class={ "card chart " (tone) } {
            figcaption { h2 { (title) } span.faint { (peak) } }
            svg viewBox={ "0 0 " (values.len()) " 101" } preserveAspectRatio="none" role="img" aria-label={ (title) ", " (peak) } {
                path.rule d={ "M0 6h" (values.len()) "M0 53h" (values.len()) } {}
                path.area d={ "M0 100" (outline(values)) "V100z" } {}
                path.line d={ "M0 100" (outline(values)) } {}
                @if highest(limit) > 0.0 { path.limit d={ "M0 100" (outline(limit)) } {} }
            }
            div.axis { span { "1h ago" } span { "30m" } span { "now" } }
        }
    }
}

pub(super) fn of_minutes(minutes: &[ReportRow]) -> [Markup; 3] {
    let each = |read: fn(&ReportRow) -> f64| minutes.iter().map(read).collect::<Vec<_>>();
    [
        chart("Succeeded, a minute", "good", &each(|row| row.succeeded as f64), &[], count),
        chart("Failed, a minute", "bad", &each(|row| row.failed as f64), &[], count),
        chart(
            "Average wait",
            "busy",
            &each(|row| row.average_wait_ms.unwrap_or_default()),
            &[],
            super::parts::span,
        ),
    ]
}

pub(super) fn backlog(usage: &Usage) -> Markup {
    chart("Backlog", "warn", &steps(usage, |reading| reading.waiting), &[], count)
}
