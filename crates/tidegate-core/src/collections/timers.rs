//! Things to do at a time. Setting one twice sets it once.

use std::collections::BTreeSet;

#[derive(Debug)]
pub(crate) struct Timers<At, T>(BTreeSet<(At, T)>);

impl<At, T> Default for Timers<At, T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<At: Ord + Copy, T: Ord> Timers<At, T> {
    pub(crate) fn set(&mut self, at: At, what: T) {
        self.0.insert((at, what));
    }

    pub(crate) fn unset(&mut self, at: At, what: T) {
        self.0.remove(&(at, what));
    }

    pub(crate) fn next(&self) -> Option<At> {
        self.0.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&mut self, now: At) -> Option<T> {
        self.next().filter(|at| *at <= now).and_then(|_| self.0.pop_first()).map(|(_, what)| what)
    }
}
