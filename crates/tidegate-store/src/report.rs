//! Sums of finished runs, which outlive the runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tidegate_core::RunState;
use tidegate_defs::{Name, Time};

use crate::sql::{Result, Row, Value};
use crate::tally::{GRAINS, each_unfolded, floor};
use crate::{Group, Reader, Sum, Total};

/// What sums are told apart by, beside their state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    Job,
    User,
    Assignment,
    State,
    /// Spans of this grain, each named by its start in microseconds.
    Time(Duration),
}

impl Split {
    fn column(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::User => "submitter",
            Self::Assignment => "assignment",
            Self::State => "state",
            Self::Time(_) => "CAST(at AS text)",
        }
    }

    fn name(self, group: Group, at: Time) -> Name {
        match self {
            Self::Job => group.job,
            Self::User => group.user,
            Self::Assignment => group.assignment,
            Self::State => <&str>::from(group.state).into(),
            Self::Time(grain) => floor(at, grain).0.to_string().into(),
        }
    }
}

/// The least period that covers `asked` with the spans that are still kept.
pub fn coverable(asked: Range<Time>, now: Time) -> Range<Time> {
    let finest =
        |time: Time| GRAINS.into_iter().find(|(_, kept)| now.since(time) < *kept).unwrap_or(GRAINS[2]).0;
    floor(asked.start, finest(asked.start))
        ..floor(Time(asked.end.0 - 1), finest(asked.end)) + finest(asked.end)
}

/// The fewest spans that make up a period: coarse ones in its middle, and finer at its ends.
fn pieces(period: Range<Time>, grains: &[Duration]) -> Vec<(Duration, Range<Time>)> {
    let Some((&grain, finer)) = grains.split_last().filter(|_| !period.is_empty()) else { return Vec::new() };
    let whole = floor(Time(period.start.0 - 1), grain) + grain..floor(period.end, grain);
    if whole.is_empty() {
        return pieces(period, finer);
    }
    [pieces(period.start..whole.start, finer), pieces(whole.end..period.end, finer), vec![(grain, whole)]]
        .concat()
}

fn read_sum(row: &dyn Row) -> Result<Sum> {
    let number = |at: usize| row.number::<i64>(2 + at);
    Ok(Sum {
        runs: number(0)?,
        tried: number(1)?,
        waited_ms: number(2)?,
        longest_wait_ms: number(3)?,
        ran_us: number(4)?,
        longest_run_us: number(5)?,
        last_at: Time(number(6)?),
    })
}

impl Reader {
    /// `period` must be `coverable`, or for a split by time, of whole spans.
    pub fn sums(
        &self,
        split: Split,
        period: Range<Time>,
        job: Option<&str>,
    ) -> Result<BTreeMap<(Name, RunState), Sum>> {
        let total = |column| format!("CAST(sum({column}) AS bigint)");
        let [runs, tried, waited, ran] = ["runs", "tried", "waited_ms", "ran_us"].map(total);
        let sql = format!(
            "SELECT {}, state, {runs}, {tried}, {waited}, max(longest_wait_ms), {ran}, max(longest_run_us), max(last_at)
            FROM @rollups WHERE grain = $1 AND at >= $2 AND at < $3 AND ($4 IS NULL OR job = $4) GROUP BY 1, 2",
            split.column()
        );
        let grains =
            if let Split::Time(grain) = split { vec![grain] } else { GRAINS.map(|(grain, _)| grain).into() };
        self.read(|snapshot| {
            let mut sums = BTreeMap::<_, Sum>::new();
            for (grain, Range { start, end }) in pieces(period.clone(), &grains) {
                let values = [
                    grain.as_secs().into(),
                    Value::Integer(Some(start.0)),
                    Value::Integer(Some(end.0)),
                    Value::Text(job),
                ];
                snapshot.each(&sql, &values, &mut |row| {
                    sums.entry((row.name(0)?, row.parsed(1)?)).or_default().add(&read_sum(row)?);
                    Ok(())
                })?;
            }
            each_unfolded(snapshot, |tally| {
                for (group, sum) in tally.sums {
                    if period.contains(&sum.last_at) && job.is_none_or(|job| group.job == job) {
                        let state = group.state;
                        sums.entry((split.name(group, sum.last_at), state)).or_default().add(&sum);
                    }
                }
            })?;
            Ok(sums)
        })
    }

    /// The finished runs that are still kept, by job and state.
    pub fn totals(&self, job: Option<&str>) -> Result<Vec<Total>> {
        let (filter, values) =
            if job.is_some() { ("WHERE job = $1", &[Value::Text(job)][..]) } else { ("", &[][..]) };
        let sql = format!("SELECT job, state, count FROM @totals {filter}");
        self.read(|snapshot| {
            let mut counts = hashbrown::HashMap::<(Name, RunState), i64>::new();
            snapshot.each(&sql, values, &mut |row| {
                *counts.entry((row.name(0)?, row.parsed(1)?)).or_default() += row.number::<i64>(2)?;
                Ok(())
            })?;
            each_unfolded(snapshot, |tally| {
                for (name, state, change) in
                    tally.changes().filter(|(name, ..)| job.is_none_or(|job| *name == job))
                {
                    *counts.entry((name.clone(), state)).or_default() += change;
                }
            })?;
            Ok(counts
                .into_iter()
                .map(|((job, state), count)| Total { job, state, count: count.max(0) as u64 })
                .collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_any_period_cover_it_once() {
        let (now, grains) = (Time(1_900_000_123_456_789), GRAINS.map(|(grain, _)| grain));
        let ago = |minutes: u64| now.minus(Duration::from_secs(minutes * 60 + 7));
        let edges =
            GRAINS[..2].iter().flat_map(|(_, kept)| [1, 30, 600].map(|less| kept.as_secs() / 60 - less));
        for from in (1..200_000).step_by(977) {
            for to in [0, from / 3, from - 1].into_iter().chain(edges.clone().filter(|to| *to < from)) {
                let period = coverable(ago(from)..ago(to), now);
                assert!(period.start <= ago(from) && period.end >= ago(to));
                let mut found = pieces(period.clone(), &grains);
                found.sort_by_key(|(_, span)| span.start);
                let end = found.iter().fold(period.start, |start, (grain, span)| {
                    let horizon =
                        crate::fold::Folded::horizons(now).find(|each| each.0 == grain.as_secs() as i64);
                    assert!(span.start == start && start.0 >= horizon.unwrap().1, "{from} {to}");
                    span.end
                });
                assert_eq!(end, period.end);
            }
        }
    }
}
