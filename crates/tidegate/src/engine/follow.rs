//! Keeping up with the other nodes.

use std::time::{Duration, Instant};

use tidegate_core::{Fact, NodeId, Record, RecordId, State, Turn};
use tidegate_store::{News, StoreError};

use super::Engine;

/// How often the heartbeat is told that turns are going through.
const SHOW_LIFE_EVERY: Duration = Duration::from_millis(100);
/// A node with no heartbeat for this long before a failover is not waited for.
const LONG_GONE: Duration = Duration::from_secs(600);

/// What a node that shares its store has yet to do about the others.
#[derive(Default)]
pub(super) struct Duties {
    pub(super) has_news: bool,
    pub(super) has_mail: bool,
    pub(super) has_silent: bool,
    /// The state was loaded again, and may not agree with what is running here.
    pub(super) must_declare: bool,
    /// The state from before it was loaded again, until a turn shows whether the store lost any of it.
    pub(super) remembered: Option<State>,
    /// The highest run id of any state that this node has had.
    pub(super) last_run_seen: u64,
    pub(super) showed_life: Option<Instant>,
}

impl Engine {
    pub(super) fn catch_up(&mut self) -> Result<(), StoreError> {
        while self.duties.has_news {
            let news = self.store.catch_up()?;
            self.duties.has_news = news.is_behind;
            self.take_in(news)?;
        }
        Ok(())
    }

    pub(super) fn take_in(&mut self, news: News) -> Result<(), StoreError> {
        news.wall.inspect(|wall| self.clock.set_wall(*wall));
        let Some(mut state) = self.state.take() else { return self.load() };
        for entry in &news.entries {
            self.clock.catch_up_with(entry.head.now.steady);
            state.follow(entry.head, &entry.facts);
            self.notice(&mut state, &entry.facts);
        }
        if news.must_reload {
            tracing::warn!(target: "tidegate::store",
                "the store's journal does not lead on from what this node has, so it is loading the store again"
            );
            self.polls.release_all(None);
            self.set_aside(state);
            return self.load();
        }
        self.state = Some(state);
        Ok(())
    }

    pub(super) fn set_aside(&mut self, state: State) {
        if self.is_shared {
            self.duties.remembered.get_or_insert(state);
        }
    }

    /// What committed facts mean to this node's callers, whichever node decided them.
    pub(super) fn notice(&mut self, state: &mut State, facts: &[Fact]) {
        self.published.contact.set_turn(state.head().turn);
        self.duties.last_run_seen = self.duties.last_run_seen.max(state.head().last_run);
        for fact in facts {
            match fact {
                Fact::Finished { run, .. } if !self.watchers.is_empty() => drop(self.watchers.remove(run)),
                Fact::Put(Record::Definitions(_) | Record::Credential(_)) => {
                    // A new route has its limits before the proxy hears of it.
                    self.published.desk.confer(state, self.clock.now());
                    self.published.update(state);
                    self.chores.next = Instant::now();
                }
                Fact::Removed(RecordId::Credential(_)) => {
                    self.published.update(state);
                    // Each must show its token again before it is given more.
                    self.polls.end_waits(state);
                }
                _ => {}
            }
        }
        // Last, so that a token is revoked before its stream can be given what came after.
        let last = Some(state.last_event());
        self.published.last_event.send_if_modified(|known| std::mem::replace(known, last) != last);
    }

    /// Takes in the latest heartbeats.
    pub(super) fn hear_roster(&mut self) {
        let Some(state) = &mut self.state else { return };
        let (roster, own) = (self.published.roster(), self.capacity.node);
        state.set_peers(roster.peers(own));
        self.store.set_has_peers(roster.nodes.iter().any(|seen| seen.node != own && seen.is_up()));
        self.duties.has_silent = state.has_silent(|node| roster.silence(node), self.clock.now());
    }

    pub(super) fn show_life(&mut self) {
        if let Some(state) = &self.state
            && self.duties.showed_life.is_none_or(|at| at.elapsed() >= SHOW_LIFE_EVERY)
        {
            self.published.show_life(state.polled_jobs(), state.asked_jobs());
            self.duties.showed_life = Some(Instant::now());
        }
    }

    pub(super) fn open_turn<'a>(&self, state: &'a mut State, has_failed_over: bool) -> Turn<'a> {
        let mut turn = state.turn(self.clock.now());
        // Before any run is added, since ids skip ahead.
        if has_failed_over {
            let roster = self.published.roster();
            let others = roster.nodes.iter().filter(|seen| seen.age < LONG_GONE).map(|seen| seen.node);
            let mut nodes: Vec<NodeId> = others.filter(|node| *node != self.capacity.node).collect();
            nodes.push(self.capacity.node);
            turn.recover(nodes, self.duties.last_run_seen);
        }
        turn
    }

    pub(super) fn do_duties(&mut self, turn: &mut Turn) {
        let is_recovering = turn.state().must_declare();
        if std::mem::take(&mut self.duties.must_declare) || is_recovering {
            turn.declare(self.executor.running().into_iter());
        }
        if let Some(remembered) = self.duties.remembered.as_ref().filter(|_| is_recovering) {
            turn.remember(remembered);
        }
        if std::mem::take(&mut self.duties.has_silent) {
            let roster = self.published.roster();
            turn.lose_silent(|node| roster.silence(node));
        }
    }
}
