//! Assignments: which runs each covers, and how many slots it has on each node.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tidegate_defs::{Assignment, Job, Name, Workshift};

use super::{Packed, State, Status};
use crate::check::Block;
use crate::collections::Table;
use crate::ids::{JobId, StreamId};
use crate::peers::Abilities;
use crate::queues::Scope;
use crate::{Grant, NodeId, RunId};

#[derive(Debug)]
pub(crate) struct Assigned {
    pub(crate) name: Name,
    pub(crate) definition: Arc<Assignment>,
    /// Absent while it is closed.
    pub(crate) shift: Option<Workshift>,
    /// Attempts of `async` jobs, from their start: any of them may be awaiting at any moment.
    pub(crate) awaiting: u32,
}

impl Assigned {
    /// One that is closed has none, or it would hold back the runs that it shares with an open one.
    pub(crate) fn awaiting_limit(&self) -> Option<u32> {
        self.shift.as_ref()?.awaiting
    }
}

/// The assignments that match some runs, by their places in the list.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Matching {
    pub(crate) all: SmallVec<[usize; 2]>,
    /// Only the exclusive ones, if any is.
    pub(crate) usable: SmallVec<[usize; 2]>,
    pub(crate) is_exclusive: bool,
}

#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) assignments: Vec<Assigned>,
    /// The first is empty.
    matchings: Vec<Matching>,
    /// By node, assignment, and whether it is the extra slot.
    in_use: Table<(NodeId, Option<Name>, bool), u32>,
    /// The shortest `starvation_after`.
    pub(crate) patience: Option<Duration>,
    /// Where the search for starved runs goes on from.
    pub(crate) next_stream: usize,
}

impl Default for Placement {
    fn default() -> Self {
        let (assignments, in_use) = Default::default();
        Self { assignments, matchings: vec![Matching::default()], in_use, patience: None, next_stream: 0 }
    }
}

impl Placement {
    pub(crate) fn in_use(&self, node: NodeId, assignment: Option<usize>, is_extra: bool) -> u32 {
        let name = assignment.map(|at| self.assignments[at].name.clone());
        self.in_use.get(&(node, name, is_extra)).copied().unwrap_or(0)
    }

    fn intern(&mut self, job: Option<&Job>, user: Option<&Name>) -> usize {
        let definition = |at: &usize| &self.assignments[*at].definition;
        let matches = |at: &usize| {
            job.is_some_and(|job| job.steps().is_none() && definition(at).matcher.matches(job, user))
        };
        let all: SmallVec<_> = (0..self.assignments.len()).filter(matches).collect();
        let is_exclusive = all.iter().any(|at| definition(at).exclusive);
        let usable = all.iter().copied().filter(|at| definition(at).exclusive == is_exclusive).collect();
        let matching = Matching { all, usable, is_exclusive };
        self.matchings.iter().position(|known| *known == matching).unwrap_or_else(|| {
            self.matchings.push(matching);
            self.matchings.len() - 1
        })
    }

    /// Scaled down in proportion if they add up to more than the node has, but never to none.
    pub(crate) fn share_slots(&self, node: &mut Abilities) {
        let capacity = &node.capacity;
        let names = |each: &Assigned| capacity.is_among(&each.definition.nodes);
        let here = |each: &Assigned| names(each) || each.definition.nodes.is_empty();
        let asked = |each: &Assigned| each.shift.as_ref().map_or(Some(0), |shift| shift.slots);
        let total: u64 =
            self.assignments.iter().filter(|each| here(each)).filter_map(asked).map(u64::from).sum();
        let scaled = |slots: u32| match total > capacity.slots.into() {
            true => (u64::from(slots) * u64::from(capacity.slots) / total).max(slots.min(1).into()) as u32,
            false => slots,
        };
        node.is_named = self.assignments.iter().any(names);
        node.slots = self
            .assignments
            .iter()
            .map(|each| here(each).then(|| asked(each).map_or(capacity.slots, scaled)))
            .collect();
    }
}

impl State {
    /// After the definitions have changed.
    pub(super) fn link_assignments(&mut self) {
        let definitions = self.definitions.clone();
        let (defined, settings) = (&definitions.definitions.assignments, &definitions.definitions.settings);
        let assigned = |(name, definition): (&Name, &Arc<Assignment>)| Assigned {
            name: name.clone(),
            definition: definition.clone(),
            shift: None,
            awaiting: 0,
        };
        self.placement.assignments = defined.iter().map(assigned).collect();
        self.placement.matchings.truncate(1);
        self.placement.patience =
            defined.values().filter_map(|each| each.starvation_after).chain(settings.starvation_after).min();
        let mut users: Vec<&Name> = defined.values().flat_map(|each| each.matcher.users()).collect();
        users.sort();
        users.dedup();
        let mut changed = hashbrown::HashMap::new();
        for job in self.catalog.job_ids() {
            let by_user = self.sort_users(job, &users);
            changed.extend((by_user != self.catalog[job].by_user).then_some((job, by_user)));
        }
        let tickets = (!changed.is_empty()).then(|| self.tickets.range(0..=u64::MAX)).into_iter().flatten();
        let moved = tickets
            .filter(|(_, ticket)| ticket.status == Status::Waiting && changed.contains_key(&ticket.job));
        let moved: Vec<(RunId, Packed)> = moved.map(|(run, ticket)| (run, *ticket)).collect();
        moved.iter().for_each(|(run, ticket)| {
            self.queues.remove(self.catalog.flow(ticket), ticket.key, ticket.position(*run))
        });
        changed.into_iter().for_each(|(job, by_user)| self.catalog[job].by_user = by_user);
        moved.iter().for_each(|(run, ticket)| {
            self.queues.insert(self.catalog.flow(ticket), ticket.key, ticket.position(*run))
        });
        let is_async = self.attempts.iter().filter(|(_, attempt)| attempt.grant.terms.is_async);
        is_async
            .map(|(run, _)| *run)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|run| self.count_awaiting(run, 1));
        self.share_slots();
    }

    /// Gives a stream of their own to the users whose runs of the job match other assignments.
    fn sort_users(&mut self, job: JobId, users: &[&Name]) -> Vec<(crate::ids::UserId, StreamId)> {
        let definition = self.catalog[job].definition.clone();
        let (usual, own) = (self.placement.intern(definition.as_deref(), None), self.catalog[job].stream);
        self.catalog.streams[own.0 as usize].matching = usual;
        let apart = users.iter().filter_map(|name| {
            let matching =
                Some(self.placement.intern(definition.as_deref(), Some(name))).filter(|own| *own != usual)?;
            let user = self.catalog.intern_user(name);
            let stream = self.catalog.intern_stream(job, user);
            self.catalog.streams[stream.0 as usize].matching = matching;
            Some((user, stream))
        });
        apart.collect()
    }

    /// After a calendar has gone on or off.
    pub(super) fn share_slots(&mut self) {
        for assigned in &mut self.placement.assignments {
            let mut shifts = assigned.definition.shifts.iter();
            assigned.shift = shifts.find(|shift| self.almanac.is_on(shift.during.as_ref())).cloned();
        }
        self.host
            .peers
            .iter_mut()
            .chain([&mut self.host.own])
            .for_each(|node| self.placement.share_slots(node));
        self.queues.wake_takers();
    }

    pub(crate) fn matching_id(&self, ticket: &Packed) -> usize {
        self.catalog.streams[self.catalog.stream(ticket).0 as usize].matching
    }

    pub(crate) fn matching(&self, ticket: &Packed) -> &Matching {
        &self.placement.matchings[self.matching_id(ticket)]
    }

    /// The assignment whose slot a run would have on a node, if it needs one.
    pub(crate) fn seat(&self, node: &Abilities, ticket: &Packed) -> Result<Option<usize>, Block> {
        if self.placement.assignments.is_empty() {
            return Ok(None);
        }
        let matching = self.matching(ticket);
        let mut here = matching.usable.iter().filter_map(|at| Some((*at, node.slots[*at]?))).peekable();
        if here.peek().is_none() {
            return if node.is_named || matching.is_exclusive { Err(Block::Unassigned) } else { Ok(None) };
        }
        let free =
            here.find(|(at, slots)| self.placement.in_use(node.capacity.node, Some(*at), false) < *slots);
        free.map(|(at, _)| Some(at)).ok_or(Block::AssignmentFull(self.matching_id(ticket)))
    }

    /// For the runs of users that no assignment names.
    pub(crate) fn usual_matching(&self, job: JobId) -> &Matching {
        &self.placement.matchings[self.catalog.streams[self.catalog[job].stream.0 as usize].matching]
    }

    /// Whether the node would take the run if it were idle.
    pub(crate) fn is_open_to(&self, node: &Abilities, ticket: &Packed) -> bool {
        let has_slots = |at: &usize| node.slots[*at].is_some_and(|slots| slots > 0);
        self.seat(node, ticket).is_ok() || self.matching(ticket).usable.iter().any(has_slots)
    }

    pub(super) fn count_awaiting(&mut self, run: RunId, change: i32) {
        let ticket = self.tickets.get(run).expect("an attempt has a ticket");
        for at in self.matching(ticket).all.clone() {
            let awaiting = &mut self.placement.assignments[at].awaiting;
            *awaiting = awaiting.strict_add_signed(change);
            self.queues.wake(Scope::Awaiting(at));
        }
    }

    pub(super) fn count_seat(&mut self, grant: &Grant, change: i32) {
        let (Placement { assignments, matchings, in_use, .. }, is_extra) =
            (&mut self.placement, grant.is_extra);
        let place = (grant.node, grant.assignment.clone(), is_extra);
        let count = in_use.get_or_insert_with(place.clone(), || 0);
        *count = count.strict_add_signed(change);
        if *count == 0 {
            in_use.remove(&place);
        }
        if change < 0 && !is_extra {
            let has_it = |matching: &Matching| {
                matching.usable.iter().any(|at| Some(&assignments[*at].name) == place.1.as_ref())
            };
            let woken = matchings.iter().enumerate().filter(|(_, matching)| has_it(matching));
            woken.for_each(|(id, _)| self.queues.wake(Scope::Assigned(id)));
        }
    }
}
