//! The node: the real state over the real store, and a second state that only follows.

use tidegate_core::{Capacity, Decided, Fact, Head, NodeId, Now, RunId, RunState, State};
use tidegate_store::{Sqlite, Store};

use crate::checker::{Promise, Violation};
use crate::dice::Dice;
use crate::rules::Kind;

pub(super) struct Node {
    pub(super) state: State,
    pub(super) store: Sqlite,
    pub(super) capacity: Capacity,
    follower: State,
}

impl Node {
    pub(super) fn new(kinds: &[Kind], slots: u32, command_slots: u32, now: Now, dice: &mut Dice) -> Self {
        let handlers = kinds.iter().enumerate().filter(|(_, kind)| **kind == Kind::Handler);
        let capacity = Capacity {
            node: NodeId(1),
            name: "node".into(),
            slots,
            command_slots,
            runs_commands: true,
            runs_http: true,
            runs_schedules: true,
            handlers: handlers.map(|(index, _)| format!("j{index}").into()).collect(),
        };
        let head = Head::first(now.wall);
        Self {
            state: State::new(head, now, capacity.clone(), dice.seed()),
            store: Sqlite::in_memory().expect("memory can be opened"),
            follower: State::new(head, now, Capacity { node: NodeId(0), ..capacity.clone() }, dice.seed()),
            capacity,
        }
    }

    pub(super) fn restart(&mut self, now: Now, dice: &mut Dice) {
        self.capacity.node.0 += 1;
        self.state = self.load(now, dice.seed());
    }

    pub(super) fn load(&mut self, now: Now, seed: [u8; 32]) -> State {
        let mut new = |head: Option<Head>, _| {
            State::new(head.unwrap_or(Head::first(now.wall)), now, self.capacity.clone(), seed)
        };
        self.store.load(&mut new).expect("the store is readable")
    }

    /// Facts reach the follower as they would another machine: without their payloads.
    pub(super) fn publish(&mut self, decided: &Decided) {
        let bytes = postcard::to_stdvec(&decided.facts).expect("facts are plain data");
        let facts: Vec<Fact> = postcard::from_bytes(&bytes).expect("facts read back");
        self.follower.follow(decided.head, &facts);
    }

    /// Deciding, following and loading must all give the same state.
    pub(super) fn compare_copies(
        &mut self,
        runs: &[RunId],
        gates: &[String],
        now: Now,
    ) -> Result<(), Violation> {
        let loaded = self.load(now, [0; 32]);
        let describe = |state: &State| {
            // Each copy notices by itself that a run has become due.
            let due = |state| if state == RunState::Scheduled { RunState::Waiting } else { state };
            let runs = runs.iter().map(|run| {
                format!(
                    "{run}: {:?}",
                    state.live(*run).map(|live| (due(live.state), live.ticket, live.attempt))
                )
            });
            let gates = gates.iter().map(|gate| {
                let used = state.gate_use(&gate.parse().expect("a target"));
                format!(
                    "{gate}: {:?}",
                    used.map(|used| (
                        used.in_flight,
                        used.lingering,
                        used.waiting,
                        used.pause,
                        used.closed_until.is_some()
                    ))
                )
            });
            runs.chain(gates).collect::<Vec<_>>()
        };
        let ours = describe(&self.state);
        for (name, copy) in [("loaded", &loaded), ("following", &self.follower)] {
            if let Some((ours, theirs)) =
                ours.iter().zip(describe(copy)).find(|(ours, theirs)| *ours != theirs)
            {
                return Err(Violation::new(
                    Promise::OneState,
                    format!("the node has {ours}, but a {name} copy has {theirs}"),
                ));
            }
        }
        Ok(())
    }
}
