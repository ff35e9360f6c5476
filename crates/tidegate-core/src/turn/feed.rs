//! Turning stored events into runs. A source's cursor moves in the turn that submits, so each event
//! makes one run whatever crashes.

use std::time::Duration;

use tidegate_defs::{Json, Source, Target};

use super::Turn;
use crate::{Event, Fact, Idempotency, Prepared, Record, Refusal, State, Submission};

const RETRY_WHEN_FULL: Duration = Duration::from_secs(1);

impl State {
    /// The id after which some source has events to take.
    pub fn unfed_after(&self) -> Option<u64> {
        self.hungry().map(|(_, cursor)| cursor).min()
    }

    /// The last event that every source has taken. Retention must leave those after it.
    pub fn fed_through(&self) -> u64 {
        self.feeds.values().copied().fold(self.last_event, u64::min)
    }

    fn hungry(&self) -> impl Iterator<Item = (&Source, u64)> {
        self.definitions.definitions.sources.values().filter_map(|source| {
            let cursor = self.feeds.get(&source.name).copied().filter(|cursor| *cursor < self.last_event)?;
            let is_open = self.pause_of(&Target::source(source.name.clone())).is_none()
                && !self.alarms.full_sources.contains(&source.name);
            (is_open && !self.host.draining).then_some((&**source, cursor))
        })
    }
}

impl Turn<'_> {
    /// `events` are the first that are stored after `after`, and `is_all` if there are no more.
    pub fn feed(&mut self, after: u64, events: &[Event], is_all: bool) {
        let end = events.last().filter(|_| !is_all).map_or(self.state.last_event, |last| last.id);
        let hungry = self.state.hungry().filter(|(_, cursor)| (after..end).contains(cursor));
        let hungry: Vec<(Source, u64)> = hungry.map(|(source, cursor)| (source.clone(), cursor)).collect();
        let definitions = self.state.definitions.clone();
        for (source, cursor) in hungry {
            let is_for_it = |event: &&Event| {
                event.id > cursor && source.hears(&event.kind, &event.subject, &definitions.definitions)
            };
            let refused = events.iter().filter(is_for_it).find(|event| !self.submit_event(&source, event));
            if refused.is_some() {
                self.state.alarms.full_sources.insert(source.name.clone());
                self.state.alarms.sources.set(self.now().steady + RETRY_WHEN_FULL, source.name.clone());
            }
            let through = refused.map_or(end, |event| event.id - 1);
            if through > cursor {
                self.decide(Fact::Put(Record::Feed(source.name, through)));
            }
        }
    }

    /// False if there is no room for it.
    fn submit_event(&mut self, source: &Source, event: &Event) -> bool {
        let input = Json::from_value(event).expect("an event is small");
        let submission = Submission { job: source.job.clone(), input, ..Submission::default() };
        let user = super::intake::user_of(source);
        let prepared = submission.clone().prepare(&self.state.definitions);
        match prepared.and_then(|run| self.take(vec![run], &user, &mut Idempotency::new(), true)) {
            Err(refusal) if matches!(refusal.cause(), Refusal::Backlog { .. }) => return false,
            Err(refusal) => {
                self.add_as_failed(Prepared::unchecked(submission), refusal.cause().to_string(), &user)
            }
            Ok(_) => {}
        }
        true
    }
}
