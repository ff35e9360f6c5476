//! Submissions that were left in the store, whose callers are no longer there to be refused.

use std::sync::Arc;

use tidegate_defs::{Json, Name, Terms};

use super::Turn;
use crate::{Ending, Idempotency, Outcome, Prepared, RunId, RunState, Submission};

impl Turn<'_> {
    /// Always makes a run, past any `max_waiting`, unless it repeats one. What is invalid becomes a
    /// failed run. `fault` is a reason for that which was found in reading it.
    pub fn take_mailed(
        &mut self,
        submission: Submission,
        fault: Option<String>,
        user: &Name,
        known: &mut Idempotency,
    ) {
        let prepared = match fault {
            Some(fault) => Err(fault),
            None => {
                submission.clone().prepare(&self.state.definitions).map_err(|refusal| refusal.to_string())
            }
        };
        let taken = prepared.and_then(|run| {
            self.take(vec![run], user, known, false).map_err(|refusal| refusal.cause().to_string())
        });
        if let Err(cause) = taken {
            self.fail_unfit(submission.job, submission.input, cause, user);
        }
    }

    pub(super) fn fail_unfit(&mut self, job: Name, input: Json, cause: String, user: &Name) {
        self.add_as_failed(Prepared::unchecked(job, input), cause, user);
    }

    pub(super) fn add_as_failed(&mut self, unchecked: Prepared, cause: String, user: &Name) {
        let run = RunId(self.state.head.last_run + 1);
        self.add(run, unchecked, user);
        let ticket = *self.state.tickets.get(run).expect("just added");
        let grant = Arc::new(self.grant(&Arc::<Terms>::default(), None));
        let ending = Ending {
            grant,
            outcome: Outcome::Failed,
            output: None,
            message: Some(super::results::storable(cause)),
        };
        // It never had a key, so it holds up none.
        self.finish_with(run, &ticket, RunState::Failed, false, ending);
    }
}
