//! The nodes, each with the real state, and the real store that they share.

use tidegate_core::{
    Capacity, Decided, Fact, Guard, Head, NodeId, Now, Report, RunId, RunState, Start, State, Steady,
};
use tidegate_store::{Sqlite, Store};

use super::requests::Live;
use crate::checker::{Promise, Violation};
use crate::dice::Dice;
use crate::rules::{Kind, Rules};
use crate::{Micros, SECOND};

/// A node's ids, one for each of its starts, are this far apart.
const ID_STEP: u64 = 10;

#[derive(Clone, Copy)]
pub(super) struct Absence {
    pub(super) since: Micros,
    pub(super) until: Micros,
    pub(super) is_killed: bool,
}

pub(super) struct Node {
    pub(super) state: State,
    pub(super) capacity: Capacity,
    pub(super) absence: Option<Absence>,
    pub(super) in_contact_since: Micros,
    pub(super) last_turn: Micros,
    /// Until their results are committed.
    pub(super) running: Vec<Start>,
    pub(super) reports: Vec<Report>,
    pub(super) must_declare: bool,
    /// How much of the journal its state has.
    pub(super) applied: usize,
    pub(super) guard: Guard,
    pub(super) requests: Vec<Live>,
    /// As its guard last heard them.
    pub(super) rules: Rules,
    pub(super) last_beat: Micros,
}

pub(super) struct Shared {
    pub(super) store: Sqlite,
    pub(super) journal: Vec<(Head, Vec<Fact>)>,
    /// A state that has only ever followed.
    follower: State,
}

impl Node {
    /// Among several nodes, each lacks some of the handlers.
    pub(super) fn new(
        index: usize,
        count: usize,
        kinds: &[Kind],
        (slots, command_slots): (u32, u32),
        now: Now,
        dice: &mut Dice,
    ) -> Self {
        let handlers = kinds
            .iter()
            .enumerate()
            .filter(|(job, kind)| **kind == Kind::Handler && (count == 1 || job % count != index));
        let capacity = Capacity {
            node: NodeId(ID_STEP + index as u64),
            name: format!("n{index}").into(),
            labels: vec![if index == 0 { "big" } else { "small" }.into()],
            slots,
            command_slots,
            runs_commands: true,
            runs_http: true,
            runs_connections: true,
            reads_sources: false,
            runs_schedules: true,
            handlers: handlers.map(|(job, _)| format!("j{job}").into()).collect(),
        };
        Self {
            state: State::new(Head::first(now.wall), now, capacity.clone(), dice.seed()),
            capacity,
            absence: None,
            in_contact_since: now.steady.0,
            last_turn: now.steady.0,
            running: Vec::new(),
            reports: Vec::new(),
            must_declare: false,
            applied: 0,
            guard: Guard::default(),
            requests: Vec::new(),
            rules: Rules::default(),
            last_beat: now.steady.0,
        }
    }

    pub(super) fn is_predecessor(own: NodeId, other: NodeId) -> bool {
        other.0 % ID_STEP == own.0 % ID_STEP && other != own
    }

    pub(super) fn restart(&mut self, shared: &mut Shared, now: Now, dice: &mut Dice) {
        self.capacity.node.0 += ID_STEP;
        (self.running, self.reports) = (Vec::new(), Vec::new());
        self.reload(shared, now, dice);
    }

    pub(super) fn reload(&mut self, shared: &mut Shared, now: Now, dice: &mut Dice) {
        (self.state, self.applied, self.must_declare) =
            (shared.load(&self.capacity, now, dice.seed()), shared.journal.len(), true);
    }

    pub(super) fn confer(&mut self, rules: &Rules, now: Now) {
        if self.rules.version != rules.version {
            self.rules = rules.clone();
            rules.routes.keys().for_each(|route| _ = self.guard.serve_route(&route.into()));
        }
        if self.guard.has_news() || self.state.must_confer(now) {
            self.state.confer(&mut self.guard, now);
        }
    }

    pub(super) fn beat_until(&mut self, end: Micros) {
        while self.last_beat < end {
            self.last_beat = end.min(self.last_beat + SECOND);
            self.guard.heartbeat_was_heard(Steady(self.last_beat), Steady(self.last_beat));
        }
    }

    pub(super) fn follow(&mut self, shared: &Shared) {
        shared.journal[self.applied..].iter().for_each(|(head, facts)| self.state.follow(*head, facts));
        self.applied = shared.journal.len();
    }
}

impl Shared {
    pub(super) fn new(like: &Node, now: Now) -> Self {
        let follower = State::new(
            Head::first(now.wall),
            now,
            Capacity { node: NodeId(0), ..like.capacity.clone() },
            [0; 32],
        );
        Self { store: Sqlite::in_memory().expect("memory can be opened"), journal: Vec::new(), follower }
    }

    fn load(&mut self, capacity: &Capacity, now: Now, seed: [u8; 32]) -> State {
        // On a shared store the head is the journal's, which also has turns that change no table.
        let head = self.journal.last().map_or(Head::first(now.wall), |(head, _)| *head);
        self.store
            .load(&mut |_, _| State::new(head, now, capacity.clone(), seed))
            .expect("the store is readable")
    }

    /// So that loads meet runs in blocks, in tallies and in both.
    pub(super) fn fold_at_times(&mut self, decided: &Decided) {
        if decided.head.turn.is_multiple_of(23) && !decided.facts.is_empty() {
            self.store.fold(decided.head.now.wall).expect("the store is writable");
        }
    }

    /// Facts reach the others as they would another machine: without their payloads.
    pub(super) fn publish(&mut self, decided: &Decided) {
        if !decided.facts.is_empty() {
            let bytes = postcard::to_stdvec(&decided.facts).expect("facts are plain data");
            let facts: Vec<Fact> = postcard::from_bytes(&bytes).expect("facts read back");
            self.follower.follow(decided.head, &facts);
            self.journal.push((decided.head, facts));
        }
    }

    /// Deciding, following and loading must all give the same state.
    pub(super) fn compare_copies(
        &mut self,
        node: &Node,
        runs: &[RunId],
        gates: &[String],
        now: Now,
    ) -> Result<(), Violation> {
        let loaded = self.load(&node.capacity, now, [0; 32]);
        let describe = |state: &State| {
            // Each copy notices by itself that a run has become due.
            let due = |state| if state == RunState::Scheduled { RunState::Waiting } else { state };
            let runs = runs.iter().map(|run| {
                format!(
                    "{run}: {:?}",
                    state.live(*run).map(|live| (due(live.state), live.ticket, live.attempt, live.steps))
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
                        used.closed_until.is_some(),
                        used.blocked.map(|blocked| blocked.cause),
                        used.blocked_keys,
                        used.policy
                    ))
                )
            });
            runs.chain(gates).collect::<Vec<_>>()
        };
        let ours = describe(&node.state);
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
