//! The thread that owns the state and the store. No caller can cancel a turn, because none runs one.

mod chores;
mod clock;
mod first_turn;
mod follow;
mod outage;
mod outside;
mod polls;
mod published;
mod restart;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chores::Chores;
use clock::Clock;
pub(crate) use first_turn::Opening;
use follow::Duties;
use hashbrown::HashMap;
use outage::Outage;
use polls::Polls;
pub(crate) use published::Published;
use restart::Restart;
pub(crate) use restart::Restarter;
use tidegate_core::{Capacity, Head, RunId, State};

use tidegate_store::{Store, StoreError};
use tokio::sync::oneshot;

use crate::execute::Executor;
use crate::inbox::{Inbox, Input, Shutdown, Write};
use crate::{Error, random_bytes};

/// A longer sleep would be slow to notice that the wall clock was set.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A pass that overruns by this much was frozen or stuck, and heard no renewals meanwhile.
const DEAF_AFTER: Duration = Duration::from_millis(500);
/// How long the store may hold its lock for a turn that has yet to come.
const POISED_FOR: Duration = Duration::from_millis(2);
/// The weight of writes that fills a turn.
const TURN_WEIGHT: usize = 20_000;

pub(crate) struct Engine {
    store: Box<dyn Store>,
    /// Absent after a failed turn, until the store can be read again.
    state: Option<State>,
    capacity: Capacity,
    clock: Clock,
    inbox: Arc<Inbox>,
    published: Arc<Published>,
    executor: Executor,
    writes: VecDeque<Write>,
    polls: Polls,
    watchers: HashMap<RunId, Vec<oneshot::Sender<()>>>,
    chores: Chores,
    duties: Duties,
    /// Other nodes may write the store.
    is_shared: bool,
    /// When the inbox was last emptied.
    listened_at: Instant,
    outage: Option<Outage>,
    shutdown: Shutdown,
    restart: Option<Restart>,
    restarter: Option<Restarter>,
}

impl Engine {
    pub(crate) fn new(
        store: Box<dyn Store>,
        capacity: Capacity,
        inbox: Arc<Inbox>,
        published: Arc<Published>,
        executor: Executor,
        restarter: Option<Restarter>,
        is_shared: bool,
    ) -> Result<Self, StoreError> {
        let mut engine = Self {
            store,
            state: None,
            capacity,
            clock: Clock::default(),
            inbox,
            polls: Polls::new(executor.callbacks.clone(), published.tracer.clone()),
            published,
            executor,
            writes: VecDeque::new(),
            watchers: HashMap::new(),
            chores: Chores::default(),
            duties: Duties::default(),
            listened_at: Instant::now(),
            is_shared,
            outage: None,
            shutdown: Shutdown::No,
            restart: None,
            restarter,
        };
        engine.load()?;
        Ok(engine)
    }

    fn load(&mut self) -> Result<(), StoreError> {
        let mut state = self.store.load(&mut |head, wall| {
            if self.is_shared {
                self.clock.set_wall(wall);
            }
            let head = head.unwrap_or_else(|| Head::first(wall));
            State::new(head, self.clock.start_from(head.now, wall), self.capacity.clone(), random_bytes())
        })?;
        self.duties.must_declare = true;
        // Their runs may have finished in turns that this node never saw.
        self.watchers.retain(|run, _| state.state_of(*run).is_some_and(|state| !state.is_final()));
        self.notice(&mut state, &[]);
        if self.shutdown >= Shutdown::Drain {
            state.drain();
        }
        state.resume_listening(self.clock.now().steady);
        self.published.desk.confer(&mut state, self.clock.now());
        self.published.update(&state);
        self.state = Some(state);
        Ok(())
    }

    pub(crate) fn run(mut self) {
        let mut arrived = VecDeque::new();

        while !self.is_done() {
            let patience =
                self.patience().min(if self.store.is_poised() { POISED_FOR } else { Duration::MAX });
            self.inbox.take(&mut arrived, patience);
            let pass = std::mem::replace(&mut self.listened_at, Instant::now()).elapsed();
            if let Some(state) = self.state.as_mut().filter(|_| pass > patience + DEAF_AFTER) {
                state.resume_listening(self.clock.now().steady);
            }
            let is_ready = self.is_ready();
            // A caller may have just written through another node, and must see that here.
            let is_asking = |input: &Input| {
                matches!(input, Input::Read(_) | Input::Watch(..) | Input::Nudge { has_news: true, .. })
            };
            self.duties.has_news |= self.is_shared && arrived.iter().any(is_asking);
            if let Err(error) = if is_ready { self.catch_up() } else { Ok(()) } {
                self.begin_outage(&error, Vec::new());
            }
            arrived.drain(..).for_each(|input| self.receive(input));
            if self.outage.as_ref().is_none_or(|outage| outage.is_being_tried) {
                self.hear_pools();
                self.take_turn();
                self.do_chores();
                self.show_life();
            } else {
                self.refuse_callers();
            }
            self.direct_pools_and_readers();
            self.restart_if_stuck();
            if self.shutdown >= Shutdown::Drain && self.executor.is_idle() && !self.has_reports() {
                self.published.drained.cancel();
            }
        }
        self.polls.release_all(None);
    }

    /// Results that a failing store has not taken are given up: the next start counts them as lost.
    fn is_done(&self) -> bool {
        self.shutdown == Shutdown::Close
            && self.executor.is_idle()
            && (self.writes.is_empty() || self.outage.is_some())
    }

    fn has_reports(&self) -> bool {
        let given_up = self.outage.is_some() && self.shutdown >= Shutdown::Interrupt;
        !given_up && self.writes.iter().any(|write| matches!(write, Write::Report(_)))
    }

    fn patience(&self) -> Duration {
        let now = Instant::now();
        let until = |at: Instant| at.saturating_duration_since(now);
        let wanted = match (&self.outage, &self.state) {
            (Some(outage), _) => Some(until(outage.retry_at)),
            (None, Some(state)) if self.writes.is_empty() && !self.duties.has_mail => {
                let deadlines = self.polls.next_deadline().into_iter().chain([self.chores.next]).map(until);
                deadlines.chain(state.next_turn(self.clock.now())).min()
            }
            _ => Some(Duration::ZERO),
        };
        wanted.map_or(LONGEST_SLEEP, |wanted| wanted.min(LONGEST_SLEEP))
    }

    fn receive(&mut self, input: Input) {
        match input {
            Input::Write(write) => {
                if let Write::Report(report) = &write {
                    self.executor.note_report(report.token);
                }
                self.writes.push_back(write);
            }
            Input::Read(read) => {
                let unavailable = || self.outage.as_ref().map_or(Error::Stopped, Outage::error);
                read(self.state.as_mut().map(|state| (state, self.clock.now())).ok_or_else(unavailable));
            }
            Input::Watch(run, watcher) => {
                let state = self.state.as_ref().and_then(|state| state.state_of(run));
                if state.is_some_and(|state| !state.is_final()) {
                    self.watchers.entry(run).or_default().push(watcher);
                }
            }
            Input::Withdraw(poll) => self.state.iter_mut().for_each(|state| self.polls.withdraw(poll, state)),
            Input::Nudge { has_mail, .. } => {
                self.duties.has_mail |= has_mail;
                self.hear_roster();
            }
            Input::Confer => {}
            Input::Shutdown(stage) => {
                if stage == Shutdown::Close {
                    self.published.desk.close();
                }
                self.shutdown = self.shutdown.max(stage);
                self.state.iter_mut().for_each(State::drain);
                if stage >= Shutdown::Interrupt {
                    self.executor.stop_all();
                }
            }
        }
    }

    /// The writes of the next turn. An action only ever begins one.
    fn next_writes(&mut self) -> Vec<Write> {
        let mut weight = 0;
        let fits = |write: &&Write| {
            let fits = weight == 0 || weight < TURN_WEIGHT && !matches!(write, Write::Act(_));
            weight += write.weight().max(1);
            fits
        };
        let count = self.writes.iter().take_while(fits).count();
        self.writes.drain(..count).collect()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.inbox.close();
        self.published.desk.close();
        self.published.last_event.send_replace(None);
        self.published.reading.send_replace(None);
        self.executor.stop_all();
    }
}
