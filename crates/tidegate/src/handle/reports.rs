//! Reports, from sums that outlive the runs.

use std::collections::BTreeMap;
use std::ops::Range;

use tidegate_core::{Counts, RunState};
use tidegate_defs::{Moment, Name, Time, TimeZone, parse_duration};
use tidegate_store::{GRAINS, Split, Sum, coverable, floor};

use super::Handle;
use crate::Error;
use crate::api::{By, Report, ReportQuery, ReportRow};

const MOST_SPANS: u128 = 5000;

fn read_time(text: &str, is_end: bool, now: Time) -> Result<Time, Error> {
    match text.parse::<Moment>() {
        Ok(moment) => Ok(if is_end { moment.end(&TimeZone::UTC) } else { moment.start(&TimeZone::UTC) }),
        Err(_) => {
            parse_duration(text.trim().trim_end_matches("ago")).map(|ago| now.minus(ago)).map_err(|_| {
                Error::invalid(format!(
                    "{text:?} is not a time; write 2030-01-31, 2030-01-31T09:00:00Z, or how long ago, like 7d"
                ))
            })
        }
    }
}

fn plan(query: &ReportQuery, now: Time) -> Result<(Split, Range<Time>), Error> {
    let from = read_time(query.from.as_deref().unwrap_or("24h"), false, now)?;
    let to = query.to.as_deref().map_or(Ok(Time(now.0 + 1)), |to| read_time(to, true, now))?;
    if to <= from {
        let advice = if query.from.is_none() { " by default; give an earlier one" } else { "" };
        return Err(Error::invalid(format!("`to` must be after `from`, which is {from}{advice}")));
    }
    let plain = |split| Ok((split, coverable(from..to, now)));
    let (grain, kept) = match query.by {
        By::Job => return plain(Split::Job),
        By::User => return plain(Split::User),
        By::Assignment => return plain(Split::Assignment),
        By::State => return plain(Split::State),
        By::Minute => GRAINS[0],
        By::Hour => GRAINS[1],
        By::Day => GRAINS[2],
    };
    if now.since(from) > kept || to.since(from).as_micros() / grain.as_micros() > MOST_SPANS {
        let (by, advice) = (query.by, if query.by == By::Day { "" } else { ", or report by day" });
        return Err(Error::invalid(format!(
            "the period is too long or too early for a report by {by}; give a later `from`{advice}"
        )));
    }
    Ok((Split::Time(grain), floor(from, grain)..floor(Time(to.0 - 1), grain) + grain))
}

fn rows(domain: Option<Name>, sums: BTreeMap<(Name, RunState), Sum>, split: Split) -> Vec<ReportRow> {
    let mut groups = BTreeMap::<Name, (Counts, Sum)>::new();
    for ((name, state), sum) in sums {
        let (counts, all) = groups.entry(name).or_default();
        *counts.of(state) = sum.runs as u64;
        all.add(&sum);
    }
    let row = |(name, (Counts { succeeded, failed, cancelled, expired, .. }, sum)): (Name, (Counts, Sum))| {
        let if_tried = |value: f64| (sum.tried > 0).then_some(value);
        ReportRow {
            domain: domain.as_ref().map(ToString::to_string),
            name: if let Split::Time(_) = split {
                Time(name.parse().unwrap_or(0)).to_string()
            } else {
                name.into()
            },
            runs: sum.runs as u64,
            succeeded,
            failed,
            cancelled,
            expired,
            success_rate: (succeeded + failed > 0).then(|| succeeded as f64 / (succeeded + failed) as f64),
            average_wait_ms: if_tried(sum.waited_ms as f64 / sum.tried as f64),
            longest_wait_ms: if_tried(sum.longest_wait_ms as f64),
            average_run_ms: if_tried(sum.ran_us as f64 / sum.tried as f64 / 1000.0),
            longest_run_ms: if_tried(sum.longest_run_us as f64 / 1000.0),
            total_run_ms: sum.ran_us as f64 / 1000.0,
            last_finished_at: Some(sum.last_at),
        }
    };
    groups.into_iter().map(row).collect()
}

impl Handle {
    /// A run that is replayed counts each time that it finishes.
    pub async fn report(&self, query: ReportQuery) -> Result<Report, Error> {
        let only = query.job.clone();
        let (now, mut unfinished) = self
            .read(move |state, now| {
                let mut all = Counts::default();
                for (_, mut counts) in
                    state.jobs().filter(|(name, _)| only.as_ref().is_none_or(|only| name == only))
                {
                    UNFINISHED.into_iter().for_each(|each| *all.of(each) += *counts.of(each));
                }
                (now.wall, all)
            })
            .await?;
        let (split, period) = plan(&query, now)?;
        if !query.all_domains {
            self.filter(query.job.clone(), None, Vec::new()).await?;
        }
        let (database, asked) = (self.shared.database.clone().filter(|_| query.all_domains), period.clone());
        let found = self.query(move |own| {
            let read = |domain, reader: &tidegate_store::Reader| {
                Ok(rows(domain, reader.sums(split, asked.clone(), query.job.as_deref())?, split))
            };
            let Some(database) = database else { return read(None, own) };
            let each: Result<Vec<_>, _> =
                database.readers()?.into_iter().map(|(name, reader)| read(Some(name), &reader)).collect();
            each.map(|each| each.concat())
        });
        let mut rows = found.await?;
        if query.by == By::State && !query.all_domains && period.contains(&now) {
            let row = |state: RunState| ReportRow {
                name: state.to_string(),
                runs: *unfinished.of(state),
                ..ReportRow::default()
            };
            rows.extend(UNFINISHED.map(row).into_iter().filter(|row| row.runs > 0));
        }
        Ok(Report { by: query.by, from: period.start, to: period.end, rows })
    }
}

const UNFINISHED: [RunState; 5] =
    [RunState::Scheduled, RunState::Waiting, RunState::Held, RunState::Running, RunState::Awaiting];
