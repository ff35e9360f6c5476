//! What the passing of time makes due.

use tidegate_defs::EventKind;

use super::{STEPS_PER_TURN, Turn};
use crate::state::{Packed, Status};
use crate::{Event, Fact, RecordId, RunId, RunState};

impl Turn<'_> {
    pub(super) fn ring_alarms(&mut self) {
        if self.state.almanac.has_news {
            self.report_calendars();
        }
        for _ in 0..STEPS_PER_TURN {
            // One of each, so that a flood of one kind delays no other.
            if !(self.ring_shared() | self.ring_own()) {
                break;
            }
        }
        if self.state.alarms.watch.is_some_and(|at| at <= self.now().steady) {
            self.record_findings();
        }
    }

    /// Rings the alarms that change nothing stored, and says whether any of the others is due.
    pub(super) fn ring_own_alarms(&mut self) -> bool {
        (0..STEPS_PER_TURN).take_while(|_| self.ring_own()).count();
        let now = self.now();
        if self.state.alarms.watch.is_some_and(|at| at <= now.steady) && !self.state.findings().is_empty() {
            self.state.watch_by(now.steady);
            return true;
        }
        self.state.almanac.has_news = self.state.almanac.has_news && !self.state.almanac.news().is_empty();
        let alarms = &self.state.alarms;
        [alarms.leases.next(), alarms.records.next()].into_iter().flatten().any(|at| at <= now.steady)
            || self.state.almanac.has_news
            || [alarms.expiries.next(), alarms.ticks.next(), alarms.deadlines.next()]
                .into_iter()
                .flatten()
                .any(|at| at <= now.wall)
    }

    fn ring_shared(&mut self) -> bool {
        let now = self.now();
        let rang = [
            self.state.alarms.leases.pop_due(now.steady).map(|run| self.judge_lease(run)),
            self.state.alarms.expiries.pop_due(now.wall).map(|run| self.expire(run)),
            self.state.alarms.ticks.pop_due(now.wall).map(|id| self.tick(&id)),
            self.state.alarms.deadlines.pop_due(now.wall).map(|id| self.judge_deadline(&id)),
            self.state.alarms.records.pop_due(now.steady).map(|id| match self.state.end_of(&id) {
                Some(end) if end > now.steady => self.state.alarms.records.set(end, id),
                Some(_) => self.end_record(id),
                None => {}
            }),
        ];
        rang.iter().any(Option::is_some)
    }

    fn end_record(&mut self, id: RecordId) {
        match &id {
            RecordId::Limit(target, key) => {
                let message = format!("the limit on {key} of {} has ended", target.in_words());
                self.events.push(Event::new(EventKind::LimitEnded, target, message));
            }
            RecordId::Linger(token) => return self.end_linger(*token),
            RecordId::Trip(target, None) => {
                let gate = self.state.catalog.intern_gate(target);
                let trip = self.state.catalog[gate].health.trip.clone().expect("it has an end");
                return self.end_trip(gate, None, &trip, "the rule that blocked it is gone");
            }
            _ => {}
        }
        self.decide(Fact::Removed(id));
    }

    fn ring_own(&mut self) -> bool {
        let (now, state) = (self.now(), &mut *self.state);
        let rang = [
            state.alarms.due.pop_due(now.wall).map(|run| {
                let ticket = *state.tickets.get(run).expect("a run with an alarm has a ticket");
                state.set_ticket(run, Packed { status: Status::Waiting, ..ticket });
            }),
            state.alarms.flows.pop_due(now.steady).map(|scope| state.queues.wake(scope)),
            state.alarms.lanes.pop_due(now.steady).map(|(gate, key)| state.queues.wake_key(gate, key)),
            state
                .alarms
                .sources
                .pop_due(now.steady)
                .map(|source| _ = state.alarms.full_sources.remove(&source)),
        ];
        rang.iter().any(Option::is_some)
    }

    pub(super) fn expire(&mut self, run: RunId) {
        // One that has been tried would otherwise have failed in the end, which people are alerted to.
        if let Some(ticket) = self.state.tickets.get(run).filter(|ticket| ticket.attempts > 0) {
            let message = format!("run {run} expired before attempt {}", ticket.attempts + 1);
            self.events.push(self.event_of_run(EventKind::RunExpired, run, ticket, message));
        }
        self.finish_unstarted(run, RunState::Expired);
    }

    /// Ends a run that has no attempt in flight.
    pub(super) fn finish_unstarted(&mut self, run: RunId, state: RunState) {
        let ticket = self.state.tickets.get(run).expect("only a run with a ticket is finished");
        let (job, attempts) = (self.state.catalog[ticket.job].name.clone(), ticket.attempts);
        let spent = self.state.spent(ticket, None);
        self.decide(Fact::Finished { run, job, state, attempts, blocks: false, spent, ending: None });
    }
}
