//! One step of the domain: inputs in, facts out.
//!
//! Each fact is applied as it is made, so later rules in a turn see earlier ones. If the store
//! then refuses the turn, the state is ahead of the truth and must be loaded again.

mod actions;
mod admit;
mod alarms;
mod breakers;
mod callbacks;
mod configure;
mod feed;
mod intake;
mod leases;
mod mailed;
mod nodes;
mod policies;
mod results;
mod shares;
mod steps;
mod submit;
mod switches;
mod ticks;

use std::sync::Arc;

pub use intake::{Arrival, Taken, is_unreadable};
pub use leases::ENDLESS_LEASE;
pub use submit::{Accepted, Earlier, IDEMPOTENCY_WINDOW, Idempotency};
use tidegate_defs::{EventKind, Job, Key, Name, Target};

use crate::ids::JobId;
use crate::state::Packed;
use crate::{Event, Fact, Head, Now, PollId, Record, RunId, State, Token, Urgency};

/// How many alarms and admissions one turn deals with, so that none holds the store for long.
const STEPS_PER_TURN: usize = 10_000;

pub struct Turn<'a> {
    state: &'a mut State,
    facts: Vec<Fact>,
    events: Vec<Event>,
    stirred: steps::Stirred,
}

/// A turn's result. Nothing in it may be acted on until its facts are committed.
#[derive(Debug)]
pub struct Decided {
    pub head: Head,
    pub facts: Vec<Fact>,
    /// Earlier turns whose last attempt has now ended.
    pub closed_turns: Vec<u64>,
    pub starts: Vec<Start>,
    /// Attempts whose holders are to be told to stop.
    pub stops: Vec<(Token, Urgency)>,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone)]
pub struct Start {
    pub token: Token,
    pub job: Arc<Job>,
    pub key: Key,
    /// The remote worker's call that takes it. Without one, this node runs it.
    pub poll: Option<PollId>,
}

impl State {
    pub fn turn(&mut self, now: Now) -> Turn<'_> {
        self.set_clock(now);
        Turn { state: self, facts: Vec::new(), events: Vec::new(), stirred: Default::default() }
    }

    /// Does all that decides nothing, and says whether a turn would decide something. A node that
    /// shares its store asks this first, so as not to take the lock in vain.
    pub fn wants_turn(&mut self, now: Now) -> bool {
        let mut turn = self.turn(now);
        !turn.state.conference.agenda.is_empty()
            || turn.state.unfed_after().is_some()
            || !turn.state.graphs.unopened.is_empty()
            || !turn.state.sources_to_claim().is_empty()
            || turn.ring_own_alarms()
            || turn.state.next_starved().is_some()
            || turn.next_startable(&mut STEPS_PER_TURN.clone()).is_some()
    }
}

impl Turn<'_> {
    pub fn state(&self) -> &State {
        self.state
    }

    /// Makes room for about this many inputs, each of which may let a run start.
    pub fn expect(&mut self, inputs: usize) {
        self.facts.reserve(2 * inputs.min(STEPS_PER_TURN) + 4);
    }

    /// Does what time has made due, and starts all that can start.
    pub fn finish(mut self) -> Decided {
        self.hear_guard();
        self.ring_alarms();
        self.claim_sources();
        self.advance_graphs();
        let starts = self.admit();
        // A step may have expired.
        self.advance_graphs();
        self.stamp_events();
        let Self { state, facts, events, .. } = self;
        if !facts.is_empty() {
            state.head = Head { turn: state.head.turn + 1, now: state.now, ..state.head };
        }
        let outbox = std::mem::take(&mut state.outbox);
        Decided {
            head: state.head,
            facts,
            closed_turns: outbox.closed_turns,
            starts,
            stops: outbox.stops,
            events,
        }
    }

    /// Publishes what the node has seen of the world outside.
    pub fn remark(&mut self, kind: EventKind, subject: Target, message: String) {
        self.events.push(Event::new(kind, subject, message));
    }

    fn now(&self) -> Now {
        self.state.now
    }

    fn has_changed_no_run(&self) -> bool {
        self.facts.iter().all(|fact| matches!(fact, Fact::Put(Record::LastEvent(_) | Record::Recovery(_))))
    }

    fn decide(&mut self, fact: Fact) {
        if !self.state.graphs.open.is_empty() {
            self.stir(&fact);
        }
        self.state.apply(&fact);
        self.facts.push(fact);
    }

    fn stamp_events(&mut self) {
        let (state, first) = (&*self.state, self.state.last_event + 1);
        for (id, event) in (first..).zip(&mut self.events) {
            (event.id, event.at, event.node) = (id, state.now.wall, state.host.own.capacity.name.clone());
        }
        if let Some(last) = self.events.last() {
            self.decide(Fact::Put(Record::LastEvent(last.id)));
        }
    }

    fn announce(&mut self, kind: EventKind, job: JobId, message: String) {
        self.events.push(Event::new(kind, Target::job(self.state.catalog[job].name.clone()), message));
    }

    fn event_of_run(&self, kind: EventKind, run: RunId, ticket: &Packed, message: String) -> Event {
        let (job, key) = (self.state.catalog[ticket.job].name.clone(), self.state.keys.text(ticket.key));
        let key = Some(key.clone()).filter(|key| !key.is_empty());
        Event { run: Some(run), key, ..Event::new(kind, Target::job(job), message) }
    }

    /// Records what an operator has done.
    pub fn audit(&mut self, kind: EventKind, subject: impl ToString, user: &Name, message: String) {
        self.events.push(Event { user: Some(user.clone()), ..Event::new(kind, subject, message) });
    }
}
