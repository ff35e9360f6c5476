//! Remote workers' calls that are waiting for work or for news.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use tidegate_core::{ENDLESS_LEASE, PollId, Report, Start, State, Token, Urgency, Verdict};
use tidegate_store::Material;

use crate::api::Assignment;
use crate::execute::Callbacks;
use crate::inbox::WorkCall;
use crate::traces::Tracer;

struct Open {
    call: Box<WorkCall>,
    deadline: Instant,
    given: Vec<Token>,
}

#[derive(Default)]
pub(super) struct Polls {
    callbacks: Callbacks,
    tracer: Tracer,
    open: HashMap<PollId, Open>,
    deadlines: BTreeSet<(Instant, PollId)>,
    /// A stop ends a wait only the first time, or a worker would spin while its attempt winds down.
    told_to_stop: HashSet<Token>,
}

impl Polls {
    pub(super) fn new(callbacks: Callbacks, tracer: Tracer) -> Self {
        Self { callbacks, tracer, ..Self::default() }
    }

    pub(super) fn open(&mut self, mut call: Box<WorkCall>, state: &State) {
        let lease = state.shortest_lease(&call.jobs, &call.holding).unwrap_or(ENDLESS_LEASE);
        call.answer.lease_ms = lease.as_millis() as u64;
        let has_news = !call.answer.refused.is_empty()
            || call.holding.iter().any(|token| state.must_stop(token) && !self.told_to_stop.contains(token));
        let wait = match () {
            () if has_news || call.reply.is_closed() => Duration::ZERO,
            () if call.holding.is_empty() => call.wait,
            // The worker must get its answer in time to renew.
            () => call.wait.min(lease / 3),
        };
        let deadline = Instant::now() + wait;
        self.deadlines.insert((deadline, call.id));
        self.open.insert(call.id, Open { call, deadline, given: Vec::new() });
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Answers every call that has work, news or no more time. Gives back what found nobody there.
    pub(super) fn answer(
        &mut self,
        starts: Vec<(Start, Material)>,
        stops: &[(Token, Urgency)],
        state: &mut State,
    ) -> Vec<Report> {
        if self.open.is_empty() {
            return Vec::new();
        }
        let now = Instant::now();
        let mut due: Vec<PollId> =
            self.deadlines.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| *id).collect();
        for (Start { token, job, key, poll }, material) in starts {
            let span = self.tracer.begin(&job.name, token, &material);
            span.iter().for_each(|span| self.tracer.end(span, "deliver", &job.name, token, None));
            let open =
                poll.and_then(|poll| self.open.get_mut(&poll)).expect("only an open call is given work");
            due.extend(open.given.is_empty().then_some(open.call.id));
            open.given.push(token);
            open.call.answer.attempts.push(Assignment {
                token: token.to_string(),
                run: token.run,
                job: job.name.clone(),
                attempt: token.attempt,
                key: Some(key).filter(|key| !key.is_empty()),
                callback_url: self.callbacks.url(&job, token),
                traceparent: span.map(|span| span.trace.to_string()),
                input: material.input,
            });
        }
        if !stops.is_empty() {
            let stops: HashSet<&Token> = stops.iter().map(|(token, _)| token).collect();
            let told =
                self.open.values().filter(|open| open.call.holding.iter().any(|token| stops.contains(token)));
            due.extend(told.map(|open| open.call.id));
        }
        let undelivered = due.into_iter().flat_map(|id| self.close(id, state));
        undelivered
            .map(|token| Report::new(token, Verdict::Undelivered).saying("the worker had gone"))
            .collect()
    }

    pub(super) fn withdraw(&mut self, id: PollId, state: &mut State) {
        self.close(id, state);
    }

    /// Offers the open calls nothing more, and has the next `answer` end them.
    pub(super) fn end_waits(&mut self, state: &mut State) {
        let now = Instant::now();
        self.deadlines = self.open.keys().map(|id| (now, *id)).collect();
        for (id, open) in &mut self.open {
            open.deadline = now;
            state.close_poll(*id);
        }
    }

    /// Answers every call with nothing.
    pub(super) fn release_all(&mut self, mut state: Option<&mut State>) {
        self.deadlines.clear();
        for (id, Open { call, .. }) in self.open.drain() {
            state.iter_mut().for_each(|state| state.close_poll(id));
            drop(call.reply.send(Ok(call.answer)));
        }
    }

    pub(super) fn forget_ended(&mut self, state: &State) {
        self.told_to_stop.retain(|token| state.holds(token));
    }

    /// Gives the tokens that could not be delivered.
    fn close(&mut self, id: PollId, state: &mut State) -> Vec<Token> {
        let Some(Open { mut call, deadline, given }) = self.open.remove(&id) else { return Vec::new() };
        self.deadlines.remove(&(deadline, id));
        state.close_poll(id);
        let stopping: Vec<Token> =
            call.holding.iter().copied().filter(|token| state.must_stop(token)).collect();
        call.answer.stop = stopping.iter().map(Token::to_string).collect();
        if call.reply.send(Ok(call.answer)).is_err() {
            return given;
        }
        self.told_to_stop.extend(stopping);
        Vec::new()
    }
}
