//! What a node does before anything can start.

use tidegate_core::NodeId;
use tidegate_defs::{Definitions, Target};
use tidegate_store::{Batch, Needs};

use super::Engine;
use crate::Error;

pub(crate) struct Opening {
    pub(crate) definitions: Option<Definitions>,
    /// The earlier processes of this data folder. `None` is every other, for a store with one node.
    pub(crate) predecessors: Option<Vec<NodeId>>,
    pub(crate) paused: bool,
}

impl Engine {
    pub(crate) fn first_turn(
        &mut self,
        Opening { definitions, predecessors, paused }: Opening,
    ) -> Result<(), Error> {
        let own = self.capacity.node;
        let has_ended = |node| node != own && predecessors.as_ref().is_none_or(|ended| ended.contains(&node));
        let others_alive = self
            .published
            .roster()
            .nodes
            .iter()
            .any(|seen| seen.node != own && !has_ended(seen.node) && seen.is_up());
        self.hear_roster();
        let (_, has_failed_over) = self.begin(&Needs::default())?;
        let mut state = self.state.take().expect("a turn has begun");
        let before = state.definitions().clone();
        let mut turn = self.open_turn(&mut state, has_failed_over);
        turn.leave_backup();
        self.do_duties(&mut turn);
        if let Some(new) = definitions {
            if new.is_empty() && !before.definitions.is_empty() {
                let advice = "start without them to keep those, or remove them with `tidegate apply --prune`";
                return Err(Error::Setup(format!(
                    "the definitions have no jobs or routes, and the store's have some; {advice}"
                )));
            }
            let changes = before.definitions.changes_to(&new);
            if turn.start_with(new, others_alive) {
                changes.iter().filter(|_| before.version > 0).for_each(
                    |change| tracing::info!(target: "tidegate::node", "{} {}", change.kind, change.subject),
                );
            } else {
                let warning =
                    format!("started with earlier definitions, and uses version {} instead", before.version);
                tracing::warn!(target: "tidegate::node", "this node {warning}; `tidegate apply` goes back to them");
                self.published.change_presence(|presence| presence.warnings.push(warning));
            }
        }
        if paused {
            turn.pause(&Target::node(self.capacity.name.clone()), &"startup".into())?;
        }
        turn.settle(has_ended);
        turn.free_sources(has_ended);
        let decided = turn.finish();
        let materials = self.store.commit(&Batch::new(&decided, &[]))?;
        self.act_on(&mut state, decided, materials, Vec::new());
        self.state = Some(state);
        self.show_life();
        Ok(())
    }
}
