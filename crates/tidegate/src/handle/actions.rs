//! Cancel, hold, release, retry, replay and discard.

use tidegate_core::{Action, Refusal, RunId, RunState};

use super::{Handle, MAX_BATCH, check_count};
use crate::Error;
use crate::api::{Changed, Run, Selection, Skipped};
use crate::inbox::{Act, Input, Write};

impl Handle {
    /// Gives the run as the action left it. A running one is cancelled once its work has stopped.
    pub async fn act(&self, action: Action, run: RunId) -> Result<Run, Error> {
        self.send_action(action, vec![run], Vec::new()).await?.remove(0)?;
        self.run(run).await
    }

    /// Acts on one page of runs, in one commit. Call again with `next` as the cursor for the rest.
    pub async fn act_on(&self, action: Action, selection: Selection) -> Result<Changed, Error> {
        match &selection {
            Selection { ids, job: Some(_), .. } if ids.is_empty() => {
                self.act_on_matching(action, selection).await
            }
            Selection { ids, job: None, key: None, state: None, limit: None, cursor: None }
                if !ids.is_empty() =>
            {
                self.act_on_ids(action, selection.ids).await
            }
            _ => Err(Error::invalid("give either `ids`, or a `job` with any of `key`, `state` and `limit`")),
        }
    }

    async fn act_on_ids(&self, action: Action, ids: Vec<RunId>) -> Result<Changed, Error> {
        check_count("the number of ids", ids.len(), MAX_BATCH)?;
        let results = self.send_action(action, ids.clone(), Vec::new()).await?;
        Ok(summed(ids, &results))
    }

    async fn act_on_matching(&self, action: Action, selection: Selection) -> Result<Changed, Error> {
        let states = match selection.state {
            Some(state) if action.applies_to().contains(&state) => vec![state],
            Some(state) => {
                return Err(Error::invalid(format!("{action} does not apply to runs that are {state}")));
            }
            None => action.usual_states(self.has_steps(selection.job.as_deref())).into(),
        };
        let limit = check_count("limit", selection.limit.unwrap_or(MAX_BATCH), MAX_BATCH)?;
        let filter = self.filter(selection.job, selection.key, states).await?;
        // Cancelling the head of a line first would let the next run start between two pages.
        let newest_first = action == Action::Cancel && selection.limit.is_none();
        let scan = self.find(&filter, selection.cursor, newest_first, limit).await?;
        let mut results = self.send_action(action, scan.found.clone(), filter.states).await?;
        // Those that have moved on, or been deleted, since they were found.
        let gone = results
            .iter_mut()
            .filter(|result| matches!(result, Err(Refusal::NoSuchRun(_) | Refusal::WrongState { .. })));
        gone.for_each(|result| *result = Ok(false));
        Ok(Changed { next: scan.stopped_at, ..summed(scan.found, &results) })
    }

    fn has_steps(&self, job: Option<&str>) -> bool {
        let current = self.watch_definitions().borrow().clone();
        job.and_then(|job| current.definitions.jobs.get(job)?.steps()).is_some()
    }

    async fn send_action(
        &self,
        action: Action,
        runs: Vec<RunId>,
        only: Vec<RunState>,
    ) -> Result<Vec<Result<bool, Refusal>>, Error> {
        self.ask(|reply| {
            Input::Write(Write::Act(Box::new(Act { action, runs, only, user: self.user.clone(), reply })))
        })
        .await
    }
}

fn summed(ids: Vec<RunId>, results: &[Result<bool, Refusal>]) -> Changed {
    let refused = ids.into_iter().zip(results).filter_map(|(id, result)| Some((id, result.as_ref().err()?)));
    Changed {
        changed: results.iter().filter(|result| **result == Ok(true)).count() as u64,
        skipped: refused.map(|(id, refusal)| Skipped { id, reason: refusal.to_string() }).collect(),
        next: None,
    }
}
