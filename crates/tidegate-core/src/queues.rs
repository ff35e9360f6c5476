//! What this node should try to start next. All of it is derived, and none of it stored.
//!
//! A *flow* is a stream of a job and a priority; a *lane* is a flow and a key. Only the head of the best
//! flow's next lane is ever checked. Whatever blocks it parks the flow or the lane on a scope,
//! where it costs nothing until that scope wakes it. A spare wake is harmless.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use smallvec::SmallVec;
use tidegate_defs::MAX_PRIORITY;

use crate::RunId;
use crate::collections::{Line, Position, Table};
use crate::ids::{GateId, JobId, KeyId, StreamId};

/// Lanes that have emptied stay in a rotation until their turn, and there may be very many.
const LANES_LOOKED_AT: usize = 1000;
const PRIORITIES: u32 = MAX_PRIORITY as u32 + 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FlowId(u32);

impl FlowId {
    pub(crate) fn new(stream: StreamId, priority: u8) -> Self {
        Self(stream.0 * PRIORITIES + u32::from(priority))
    }
}

/// What a whole flow can wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Gate(GateId),
    /// A definition, or someone to take the job's runs.
    Job(JobId),
    Slots,
    CommandSlots,
    /// A slot of any of the assignments in a matching.
    Assigned(usize),
    /// Room under an assignment's `awaiting`.
    Awaiting(usize),
    Exclusion(GateId),
    Pool(GateId),
}

/// Higher priorities first, then whichever flow has gone longest without a start.
type Rank = (Reverse<u32>, u64, FlowId);

#[derive(Debug, Default)]
struct Flow {
    last_start: u64,
    place: Place,
    /// Its lanes that are not parked, in the order of their turns. Some may have emptied.
    rotation: VecDeque<KeyId>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum Place {
    #[default]
    Idle,
    /// A scope wakes only its best waiter, which wakes the next once it has been dealt with. So a
    /// thousand jobs on one gate cost no more than one.
    Ready {
        woken_by: Option<Scope>,
    },
    Parked(Scope),
}

#[derive(Debug, Default)]
struct Lane {
    runs: Line,
    parked_on: Option<GateId>,
}

#[derive(Debug, Default)]
pub(crate) struct Queues {
    flows: Vec<Option<Box<Flow>>>,
    ready: BTreeSet<Rank>,
    parked_flows: BTreeMap<Scope, BTreeSet<Rank>>,
    lanes: Table<(FlowId, KeyId), Lane>,
    parked_lanes: Table<(GateId, KeyId), SmallVec<[FlowId; 2]>>,
    starts: u64,
}

/// The run to check next.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) run: RunId,
    pub(crate) flow: FlowId,
    key: KeyId,
}

impl Queues {
    pub(crate) fn insert(&mut self, flow: FlowId, key: KeyId, position: Position) {
        let mut is_new = false;
        let lane = self.lanes.get_or_insert_with((flow, key), || {
            is_new = true;
            Lane::default()
        });
        lane.runs.insert(position);
        if lane.parked_on.is_some() && lane.runs.head() == Some(position) {
            self.unpark_lane(flow, key);
        } else if is_new {
            self.flow(flow).rotation.push_back(key);
            self.activate(flow);
        }
    }

    pub(crate) fn remove(&mut self, flow: FlowId, key: KeyId, position: Position) {
        let Some(lane) = self.lanes.get_mut(&(flow, key)) else { return };
        let was_head = lane.parked_on.is_some() && lane.runs.head() == Some(position);
        lane.runs.remove(position);
        if was_head {
            self.unpark_lane(flow, key);
        }
    }

    /// The head of the best flow's next lane. Follow it with `started` or a `park`.
    pub(crate) fn next(&mut self) -> Option<Candidate> {
        loop {
            let (.., flow) = *self.ready.first()?;
            let Some(&key) = self.flow(flow).rotation.front() else {
                self.shift(flow, Place::Idle);
                continue;
            };
            if let Some(head) = self.lanes.get(&(flow, key)).and_then(|lane| lane.runs.head()) {
                return Some(Candidate { run: head.run(), flow, key });
            }
            self.flow(flow).rotation.pop_front();
            self.lanes.remove(&(flow, key));
        }
    }

    /// Sends the candidate's lane and flow to the back of their turns.
    pub(crate) fn started(&mut self, Candidate { flow, key, .. }: Candidate) {
        self.flow(flow).rotation.pop_front();
        if self.lanes.get(&(flow, key)).is_some_and(|lane| lane.runs.is_empty()) {
            self.lanes.remove(&(flow, key));
        } else {
            self.flow(flow).rotation.push_back(key);
        }
        self.count_turn(flow);
    }

    /// Ranks a flow behind the others of its priority.
    pub(crate) fn count_turn(&mut self, flow: FlowId) {
        let place = self.flow(flow).place;
        self.shift(flow, Place::Idle);
        self.starts += 1;
        self.flow(flow).last_start = self.starts;
        if let Place::Parked(_) = place { self.shift(flow, place) } else { self.activate(flow) }
    }

    /// Sends the candidate's lane to the back, with no start.
    pub(crate) fn pass_over(&mut self, candidate: Candidate) {
        self.flow(candidate.flow).rotation.rotate_left(1);
    }

    pub(crate) fn park_flow(&mut self, candidate: Candidate, scope: Scope) {
        self.shift(candidate.flow, Place::Parked(scope));
    }

    pub(crate) fn park_lane(&mut self, Candidate { flow, key, .. }: Candidate, gate: GateId) {
        self.flow(flow).rotation.pop_front();
        self.lanes.get_mut(&(flow, key)).expect("a candidate has a lane").parked_on = Some(gate);
        self.parked_lanes.get_or_insert_with((gate, key), SmallVec::new).push(flow);
    }

    pub(crate) fn wake(&mut self, scope: Scope) {
        // What keeps one job out of an exclusion may not keep out the next.
        if let Scope::Exclusion(_) = scope {
            for (.., flow) in self.parked_flows.remove(&scope).unwrap_or_default() {
                self.shift(flow, Place::Ready { woken_by: None });
            }
        } else if let Some(&(.., flow)) = self.parked_flows.get(&scope).and_then(BTreeSet::first) {
            self.shift(flow, Place::Ready { woken_by: Some(scope) });
        }
    }

    pub(crate) fn wake_key(&mut self, gate: GateId, key: KeyId) {
        if !self.parked_lanes.is_empty() {
            for flow in self.parked_lanes.remove(&(gate, key)).unwrap_or_default() {
                self.rejoin(flow, key);
            }
        }
    }

    /// The head of one key's lane, or else of each lane that is not parked.
    pub(crate) fn heads(&self, flow: FlowId, key: Option<KeyId>) -> impl Iterator<Item = RunId> {
        let used = self.flows.get(flow.0 as usize).and_then(Option::as_ref);
        let rotation = used
            .filter(|_| key.is_none())
            .into_iter()
            .flat_map(|flow| flow.rotation.iter().take(LANES_LOOKED_AT).copied());
        let keys = key.filter(|_| used.is_some()).into_iter().chain(rotation);
        keys.filter_map(move |key| Some(self.lanes.get(&(flow, key))?.runs.head()?.run()))
    }

    /// For each lane that is parked, its head, if it is among the first `each_flow` of its flow.
    pub(crate) fn parked_heads(&self, each_flow: usize) -> impl Iterator<Item = Option<RunId>> {
        let mut seen = vec![0; self.flows.len()];
        let lanes =
            self.parked_lanes.iter().flat_map(|((_, key), flows)| flows.iter().map(|flow| (*flow, *key)));
        lanes.map(move |lane| {
            let seen = seen.get_mut(lane.0.0 as usize).filter(|seen| **seen < each_flow)?;
            let head = self.lanes.get(&lane)?.runs.head()?.run();
            *seen += 1;
            Some(head)
        })
    }

    /// Wakes a stream's flows that wait for a taker, which a remote worker can be instead of a slot.
    pub(crate) fn wake_stream(&mut self, stream: StreamId) {
        for flow in (0..=MAX_PRIORITY).map(|priority| FlowId::new(stream, priority)) {
            let place = self.flows.get(flow.0 as usize).and_then(|flow| Some(flow.as_ref()?.place));
            if matches!(
                place,
                Some(Place::Parked(Scope::Job(_) | Scope::Slots | Scope::Assigned(_) | Scope::Pool(_)))
            ) {
                self.shift(flow, Place::Ready { woken_by: None });
            }
        }
    }

    /// Wakes every flow that waits for a node or a worker.
    pub(crate) fn wake_takers(&mut self) {
        let parked = self.parked_flows.extract_if(Scope::Job(JobId(0)).., |_, _| true);
        for (.., flow) in parked.flat_map(|(_, flows)| flows).collect::<Vec<_>>() {
            self.shift(flow, Place::Ready { woken_by: None });
        }
    }

    pub(crate) fn wake_all(&mut self) {
        for (.., flow) in std::mem::take(&mut self.parked_flows).into_values().flatten() {
            self.shift(flow, Place::Ready { woken_by: None });
        }
        for ((_, key), flows) in std::mem::take(&mut self.parked_lanes).iter() {
            flows.iter().for_each(|flow| self.rejoin(*flow, *key));
        }
    }

    pub(crate) fn awaited_pools(&self) -> impl Iterator<Item = GateId> {
        self.parked_flows.range(Scope::Pool(GateId(0))..).filter_map(|(scope, flows)| match scope {
            Scope::Pool(pool) if !flows.is_empty() => Some(*pool),
            _ => None,
        })
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    fn flow(&mut self, flow: FlowId) -> &mut Flow {
        if self.flows.len() <= flow.0 as usize {
            self.flows.resize_with(flow.0 as usize + 1, || None);
        }
        self.flows[flow.0 as usize].get_or_insert_default()
    }

    fn activate(&mut self, id: FlowId) {
        let flow = self.flow(id);
        if flow.place == Place::Idle && !flow.rotation.is_empty() {
            self.shift(id, Place::Ready { woken_by: None });
        }
    }

    fn shift(&mut self, id: FlowId, to: Place) {
        let flow = self.flow(id);
        let rank = (Reverse(id.0 % PRIORITIES), flow.last_start, id);
        let from = std::mem::replace(&mut flow.place, to);
        match from {
            Place::Idle => {}
            Place::Ready { .. } => drop(self.ready.remove(&rank)),
            Place::Parked(scope) => {
                self.parked_flows.get_mut(&scope).map(|parked| parked.remove(&rank));
            }
        }
        match to {
            Place::Idle => {}
            Place::Ready { .. } => drop(self.ready.insert(rank)),
            Place::Parked(scope) => drop(self.parked_flows.entry(scope).or_default().insert(rank)),
        }
        if let Place::Ready { woken_by: Some(scope) } = from
            && to != Place::Parked(scope)
        {
            self.wake(scope);
        }
    }

    fn unpark_lane(&mut self, flow: FlowId, key: KeyId) {
        if let Some(gate) = self.lanes.get(&(flow, key)).and_then(|lane| lane.parked_on) {
            self.wake_key(gate, key);
        }
    }

    /// A lane that was parked has missed its turn, so it goes to the front.
    fn rejoin(&mut self, flow: FlowId, key: KeyId) {
        self.lanes.get_mut(&(flow, key)).expect("a parked lane exists").parked_on = None;
        self.flow(flow).rotation.push_front(key);
        self.activate(flow);
    }
}
