//! The one function that changes the state, for the node that decided, those that follow, and one
//! that loads.

use super::State;
use crate::{Fact, Phase, Progress, RunId, Urgency};

impl State {
    pub(crate) fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::Submitted { run, ticket, .. } | Fact::Replayed { run, ticket, .. } => {
                self.add_ticket(*run, ticket)
            }
            Fact::Started { token, grant } => self.start_attempt(*token, grant),
            Fact::Renewed(runs) => {
                for run in runs {
                    if let Some(attempt) = self.attempts.get_mut(run) {
                        attempt.renewed = self.now.steady;
                    }
                }
            }
            Fact::Sampled(run, sample) => self.take_sample(*run, *sample),
            Fact::Cleared(target) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].health.clear_all(self.now.steady);
                self.touch(gate);
            }
            Fact::Forced(target) => {
                let gate = self.catalog.intern_gate(target);
                self.catalog[gate].cut_at = self.now.steady;
                self.touch(gate);
                for run in self.attempts_under(target).collect::<Vec<_>>() {
                    self.tell_to_stop(run, Urgency::Force);
                }
            }
            Fact::Updated { run, progress, .. } => self.update(*run, *progress),
            Fact::Finished { run, attempts, blocks: true, .. } => {
                self.update(
                    *run,
                    Progress { phase: Phase::Blocking, attempts: *attempts, ..Progress::default() },
                );
            }
            Fact::Finished { run, .. } | Fact::Discarded { run, .. } => {
                self.end_attempt(*run);
                self.remove_ticket(*run);
            }
            Fact::Put(record) => self.put(record),
            Fact::Removed(id) => self.remove(id),
        }
    }

    fn update(&mut self, run: RunId, progress: Progress) {
        let Some(&ticket) = self.tickets.get(run) else { return };
        let running = ticket.status.has_attempt() && progress.attempts == ticket.attempts;
        if !running {
            self.end_attempt(run);
        } else {
            self.enter_phase(run, progress.phase);
        }
        self.set_ticket(run, ticket.with_progress(progress, running, self.now.wall));
    }
}
