//! The runs with steps that are in flight.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_defs::{Steps, Target};

use super::State;
use crate::collections::Table;
use crate::{Graph, RunId};

/// Each costs the store a few queries.
const OPENED_PER_TURN: usize = 200;

#[derive(Debug, Default)]
pub(crate) struct Graphs {
    pub(crate) open: Table<RunId, Arc<Graph>>,
    /// Started, and waiting for their inputs to be read from the store.
    pub(crate) unopened: BTreeSet<RunId>,
    /// By the runs of steps that are in flight.
    pub(crate) parents: Table<RunId, RunId>,
}

impl State {
    /// The runs that the next turn needs an `Opening` for, with how many attempts each has had.
    pub fn unopened(&self) -> Vec<(RunId, u32)> {
        let runs = self.graphs.unopened.iter().take(OPENED_PER_TURN);
        runs.map(|run| (*run, self.tickets.get(*run).map_or(0, |ticket| ticket.attempts))).collect()
    }

    pub(super) fn set_graph(&mut self, run: RunId, graph: Option<&Arc<Graph>>) {
        let Graphs { open, unopened, parents } = &mut self.graphs;
        unopened.remove(&run);
        open.remove(&run).iter().flat_map(|old| old.in_flight()).for_each(|step| _ = parents.remove(&step));
        if let Some(graph) = graph {
            self.attempts.get_mut(&run).into_iter().for_each(|attempt| attempt.released = graph.released);
            graph.in_flight().for_each(|step| _ = parents.get_or_insert_with(step, || run));
            open.get_or_insert_with(run, || graph.clone());
        }
    }

    /// What a step of this job would wait for that `parent`, or a run above it, holds. Definitions
    /// are checked for that, but a run may have its steps from earlier ones.
    pub(crate) fn held_above(&self, parent: RunId, job: &str) -> Option<&Target> {
        let job = &self.catalog[self.catalog.find_job(job)?];
        let mut above = std::iter::successors(Some(parent), |run| self.graphs.parents.get(run).copied());
        let shared = above.find_map(|run| {
            let hold = &self.attempts.get(&run)?.hold;
            let gate = job.gates.iter().find(|gate| hold.gates.contains(gate));
            let theirs = &self.catalog[hold.job].exclusions;
            gate.or(job
                .exclusions
                .iter()
                .map(|own| &own.gate)
                .find(|own| theirs.iter().any(|each| each.gate == **own)))
        });
        shared.map(|gate| &self.catalog[*gate].target)
    }

    /// Those that its job had when the run was submitted.
    pub(crate) fn steps_of(&self, run: RunId) -> Steps {
        let job = &self.catalog[self.tickets.get(run).expect("a parent has a ticket").job];
        let kept = job.plans.range(run..).next().map(|(_, steps)| steps);
        let steps = kept.or_else(|| job.definition.as_ref()?.steps());
        steps.expect("steps are kept for as long as they have runs").clone()
    }
}
