//! Finding runs that have waited too long, for the extra slots.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::check::Block;
use crate::state::{Packed, Status};
use crate::{RunId, State};

/// The search is made in every turn, since any turn may free a gate that a starved run needs.
const STREAMS_PER_SEARCH: usize = 100;

impl State {
    /// A run that can start in an extra slot of this node, with the assignment that the slot is of.
    pub(crate) fn next_starved(&mut self) -> Option<(RunId, Packed, Option<usize>)> {
        self.alarms.starvation = None;
        let patience = self.placement.patience.filter(|_| self.waiting > 0)?;
        let pause = (patience / 4).min(Duration::from_secs(1));
        self.alarms.starvation = Some(self.now.steady + pause);
        let (count, first) = (self.catalog.streams.len(), self.placement.next_stream);
        let has_runs = |at: &usize| self.catalog[self.catalog.streams[*at].job].count(Status::Waiting) > 0;
        let mut streams = (first..first + count).map(|at| at % count).filter(has_runs);
        let found = streams.by_ref().take(STREAMS_PER_SEARCH).find_map(|at| Some((at, self.starved_of(at)?)));
        // It stays on a run that it has found until that has started.
        self.placement.next_stream =
            found.as_ref().map(|(at, _)| *at).or_else(|| streams.next()).unwrap_or(first);
        found.map(|(_, starved)| starved)
    }

    fn starved_of(&self, stream: usize) -> Option<(RunId, Packed, Option<usize>)> {
        let runs = self.first_waiting(self.catalog.streams[stream].job, None);
        let tickets = runs.map(|run| (run, *self.tickets.get(run).expect("a queued run has a ticket")));
        let own = tickets.filter(|(_, ticket)| self.catalog.stream(ticket).0 as usize == stream);
        let starved = own.filter_map(|(run, ticket)| Some((run, ticket, self.extra_slot(run, &ticket)?)));
        starved.min_by_key(|(run, ticket, _)| ticket.position(*run))
    }

    fn extra_slot(&self, run: RunId, ticket: &Packed) -> Option<Option<usize>> {
        let (node, usual) = (&self.host.own, self.definitions.definitions.settings.starvation_after);
        let waited = self.now.steady.since(ticket.order).min(self.now.wall.since(ticket.not_before));
        let is_free = |at: &Option<usize>| {
            let own = at.and_then(|at| self.placement.assignments[at].definition.starvation_after);
            own.or(usual).is_some_and(|after| waited >= after)
                && self.placement.in_use(node.capacity.node, *at, true) == 0
        };
        let open = self
            .matching(ticket)
            .usable
            .iter()
            .copied()
            .filter(|at| node.slots[*at].is_some_and(|slots| slots > 0));
        let slot =
            open.map(Some).chain((self.seat(node, ticket) == Ok(None)).then_some(None)).find(is_free)?;
        let work = &self.catalog[ticket.job].definition.as_ref()?.work;
        let unless_slots = |block: Block| {
            if block.is_want_of_slots() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let can_start = node.has_slots_for(work)
            && self.obstacle(node, ticket, work).is_none_or(Block::is_want_of_slots)
            && self.check(run, ticket, unless_slots).is_continue();
        can_start.then_some(slot)
    }
}
