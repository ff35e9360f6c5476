//! Finding runs. Unfinished ones are in memory and finished ones in the store, and ids order both.

use tidegate_core::{Filter, Refusal, RunId, Scan};
use tidegate_defs::Target;

use super::runs::{error_and_warning, standing};
use super::{Handle, check_count};
use crate::Error;
use crate::api::{RunPage, RunQuery, RunSummary};

const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;

impl Handle {
    /// One page, newest first. Pass its `next` as the cursor for more.
    pub async fn runs(&self, query: RunQuery) -> Result<RunPage, Error> {
        let limit = check_count("limit", query.limit.unwrap_or(USUAL_PAGE), LARGEST_PAGE)?;
        let filter = self.filter(query.job, query.key, query.state.into_iter().collect()).await?;
        let Scan { found, stopped_at } = self.find(&filter, query.cursor, true, limit).await?;
        let mut runs = self.summaries(found).await?;
        runs.retain(|run| filter.admits(run.state));
        Ok(RunPage { runs, next: stopped_at })
    }

    /// Cheaper than [`run`](Self::run), since it reads no input or output.
    pub async fn summary(&self, run: RunId) -> Result<RunSummary, Error> {
        self.summaries(vec![run]).await?.pop().ok_or(Refusal::NoSuchRun(run).into())
    }

    /// A misspelt job is an error, not an empty list.
    pub(super) async fn filter(
        &self,
        job: Option<String>,
        key: Option<String>,
        states: Vec<tidegate_core::RunState>,
    ) -> Result<Filter, Error> {
        let definitions = self.shared.published.definitions();
        if let Some(job) = job.as_deref().filter(|job| !definitions.definitions.jobs.contains_key(*job)) {
            let name = job.to_owned();
            let has_history = !self.query(move |reader| reader.totals(Some(&name))).await?.is_empty();
            if !has_history && self.job(job).await.is_err() {
                return Err(Refusal::undefined(Target::job(job), &definitions.definitions).into());
            }
        }
        Ok(Filter { job: job.map(Into::into), key: key.map(Into::into), states })
    }

    /// Up to `limit` runs past the cursor.
    pub(super) async fn find(
        &self,
        filter: &Filter,
        cursor: Option<RunId>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Scan, Error> {
        if limit == 0 {
            return Err(Error::invalid("limit must be at least 1"));
        }
        let mut all = Scan { found: Vec::new(), stopped_at: cursor };
        loop {
            let step = self.find_some(filter, all.stopped_at, newest_first, limit - all.found.len()).await?;
            all.found.extend(step.found);
            all.stopped_at = step.stopped_at;
            if all.stopped_at.is_none() || all.found.len() == limit {
                return Ok(all);
            }
        }
    }

    async fn find_some(
        &self,
        filter: &Filter,
        cursor: Option<RunId>,
        newest_first: bool,
        limit: usize,
    ) -> Result<Scan, Error> {
        let ids = match cursor {
            None => 0..=u64::MAX,
            Some(cursor) if newest_first => 0..=cursor.0.saturating_sub(1),
            Some(cursor) => cursor.0.saturating_add(1)..=u64::MAX,
        };
        // Memory first, so that a run that finishes in between is found twice, not missed.
        let (wanted, range) = (filter.clone(), ids.clone());
        let live = self.read(move |state, _| state.scan(&wanted, range, newest_first, limit)).await?;
        let rank = move |run: &RunId| if newest_first { u64::MAX - run.0 } else { run.0 };
        let ids = match live.stopped_at {
            Some(end) if newest_first => end.0..=*ids.end(),
            Some(end) => *ids.start()..=end.0,
            None => ids,
        };
        let wanted = filter.clone();
        let past = self.query(move |reader| reader.scan(&wanted, ids, newest_first, limit)).await?;
        let stopped_at = past.stopped_at.or(live.stopped_at);
        let mut found = [live.found, past.found].concat();
        found.retain(|run| stopped_at.is_none_or(|end| rank(run) <= rank(&end)));
        found.sort_by_key(rank);
        found.dedup();
        let stopped_at = if found.len() > limit { Some(found[limit - 1]) } else { stopped_at };
        found.truncate(limit);
        Ok(Scan { found, stopped_at })
    }

    async fn summaries(&self, runs: Vec<RunId>) -> Result<Vec<RunSummary>, Error> {
        let ids = runs.clone();
        let tickets =
            self.read(move |state, _| ids.into_iter().filter_map(|id| Some((id, state.live(id)?))).collect());
        let tickets: hashbrown::HashMap<_, _> = tickets.await?;
        let rows = self.query(move |reader| reader.summaries(&runs)).await?;
        let summaries = rows.into_iter().map(|row| {
            let (state, in_flight) = standing(&row, tickets.get(&row.id));
            let (error, warning) = error_and_warning(row.message, state);
            RunSummary {
                id: row.id,
                job: row.job.into(),
                state,
                key: Some(row.key).filter(|key| !key.is_empty()).map(Into::into),
                priority: row.priority,
                attempt_count: row.attempts + u32::from(in_flight.is_some()),
                error,
                warning,
                submitted_at: row.submitted_at,
                scheduled_at: row.scheduled_at,
                finished_at: row.ended.map(|(_, at)| at),
            }
        });
        Ok(summaries.collect())
    }
}
