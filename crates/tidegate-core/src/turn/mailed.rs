//! Submissions that were left in the store, whose callers are no longer there to be refused.

use std::sync::Arc;

use tidegate_defs::{MAX_KEY_BYTES, Name, Terms};

use super::Turn;
use crate::event::storable;
use crate::{Ending, Idempotency, Outcome, Prepared, RunId, RunState, Submission};

impl Turn<'_> {
    /// Always makes a run, past any `max_waiting`, unless it repeats one. What is invalid becomes a
    /// failed run. `fault` is a reason for that which was found in reading it.
    pub fn take_mailed(
        &mut self,
        mut submission: Submission,
        fault: Option<String>,
        user: &Name,
        known: &mut Idempotency,
    ) {
        let prepared = match fault {
            Some(fault) => Err((fault, true)),
            // Its failed run can't keep such a key, and a replay must not go without.
            None => submission.clone().prepare(&self.state.definitions).map_err(|refusal| {
                (refusal.to_string(), submission.key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES))
            }),
        };
        match prepared {
            Ok(mut run) => {
                if let Err(refusal) = self.take(vec![run.clone()], user, known, false) {
                    run.submission.idempotency_key = None;
                    self.add_as_failed(run, refusal.cause().to_string(), user);
                }
            }
            Err((cause, is_unreadable)) => {
                // What can't be replayed is sent again with its key, and what isn't a repeat needs a run of its own.
                let (job, input) = (&submission.job, &submission.input);
                let differs = |key: &Name| {
                    known
                        .get(&(job.clone(), key.clone()))
                        .is_some_and(|earlier| !earlier.input.means_the_same(input))
                };
                submission.idempotency_key.take_if(|key| is_unreadable || differs(key));
                let user = if is_unreadable { &(user.clone() + super::intake::UNREADABLE) } else { user };
                self.fail_once(Prepared::unchecked(submission), cause, user, known);
            }
        }
    }

    pub(super) fn add_as_failed(&mut self, unchecked: Prepared, cause: String, user: &Name) {
        let run = RunId(self.state.head.last_run + 1);
        self.add(run, unchecked, user);
        let ticket = *self.state.tickets.get(run).expect("just added");
        let grant = Arc::new(self.grant(&Arc::<Terms>::default(), None));
        let ending = Ending { grant, outcome: Outcome::Failed, output: None, message: Some(storable(cause)) };
        // It never was in its key's line, so it holds up none.
        self.finish_with(run, &ticket, RunState::Failed, false, ending);
    }
}
