//! Switching to new definitions while runs wait and attempts are in flight.

use std::sync::Arc;

use hashbrown::HashSet;
use tidegate_defs::{Definitions, Name, Target};

use super::catalog::counts_keys;
use super::{Packed, State};
use crate::ids::JobId;
use crate::{RunId, Token, Versioned};

impl State {
    pub(super) fn define(&mut self, new: Arc<Versioned>) {
        let moved = self.tickets_counted_differently(&new.definitions);
        let attempts: Vec<_> = self
            .attempts
            .iter()
            .map(|(run, attempt)| (*run, attempt.hold.clone(), attempt.grant.clone()))
            .collect();
        let lingers: Vec<(Token, _, _)> = self
            .lingers
            .iter()
            .map(|(token, each)| (*token, each.hold.clone(), each.record.gates.clone()))
            .collect();

        moved.iter().for_each(|(run, ticket)| self.regate(*run, Some(ticket), None));
        attempts.iter().for_each(|(_, hold, _)| self.release_hold(hold, false));
        lingers.iter().for_each(|(_, hold, _)| self.release_hold(hold, true));

        self.fill_catalog(&new.definitions);
        self.definitions = new;

        moved.iter().for_each(|(run, ticket)| self.regate(*run, None, Some(ticket)));
        for (run, hold, grant) in attempts {
            let hold = self.take_hold(hold.job, hold.key, &grant.terms.gates, false);
            self.attempts.get_mut(&run).expect("just listed").hold = hold;
        }
        for (token, hold, gates) in lingers {
            let hold = self.take_hold(hold.job, hold.key, &gates, true);
            self.lingers.get_mut(&token).expect("just listed").hold = hold;
        }
        self.queues.wake_all();
        self.arm_all_schedules();
    }

    /// Changing only a limit's value moves no ticket, however many there are.
    fn tickets_counted_differently(&self, new: &Definitions) -> Vec<(RunId, Packed)> {
        let differs = |job: &JobId| {
            let entry = &self.catalog[*job];
            entry.counts.iter().any(|count| *count > 0)
                && shape(&self.definitions.definitions, &entry.name) != shape(new, &entry.name)
        };
        let jobs: HashSet<JobId> = self.catalog.job_ids().filter(differs).collect();
        if jobs.is_empty() {
            return Vec::new();
        }
        let moved = self.tickets.range(0..=u64::MAX).filter(|(_, ticket)| jobs.contains(&ticket.job));
        moved.map(|(run, ticket)| (run, *ticket)).collect()
    }

    fn fill_catalog(&mut self, new: &Definitions) {
        let catalog = &mut self.catalog;
        for job in &mut catalog.jobs {
            job.definition = None;
            job.gates.truncate(1);
        }
        for name in new.gates.keys() {
            catalog.intern_gate(&Target::gate(name.clone()));
        }
        for (name, definition) in &new.jobs {
            let job = catalog.intern_job(name);
            catalog[job].definition = Some(definition.clone());
            for name in &definition.terms.gates {
                let gate = catalog.intern_gate(&Target::gate(name.clone()));
                catalog[job].gates.push(gate);
            }
        }
        for gate in &mut catalog.gates {
            gate.limits = new.limits(&gate.target).cloned().unwrap_or_default();
        }
    }
}

/// All that decides how a job's tickets are counted in its gates.
fn shape(definitions: &Definitions, job: &Name) -> Vec<(Target, [bool; 3])> {
    let shared =
        definitions.jobs.get(job).into_iter().flat_map(|job| &job.terms.gates).cloned().map(Target::gate);
    let describe = |target: Target| {
        let limits = definitions.limits(&target).cloned().unwrap_or_default();
        (target, [counts_keys(&limits), limits.ordered, limits.blocks_on_failure()])
    };
    std::iter::once(Target::job(job.clone())).chain(shared).map(describe).collect()
}
