//! Runs in the order that they became due.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU64;

use crate::{RunId, Steady};

/// Every line uses this one order, so lines that share runs can't deadlock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(Steady, NonZeroU64);

impl Position {
    pub(crate) fn new(order: Steady, run: RunId) -> Self {
        Self(order, NonZeroU64::new(run.0).expect("run ids start at 1"))
    }

    pub(crate) fn run(self) -> RunId {
        RunId(self.1.get())
    }
}

/// A line of one, as when each run has its own key, allocates nothing.
#[derive(Debug)]

pub(crate) enum Line {
    One(Position),
    Many(Option<Box<Many>>),
}

/// Nearly all runs join at the back and leave at the front, which a queue does far faster than a tree.
#[derive(Debug, Default)]
pub(crate) struct Many {
    /// In order, and its first has not left.
    queue: VecDeque<Position>,
    /// Those that have left the middle of the queue.
    left: BTreeSet<Position>,
    /// Those that came out of order.
    others: BTreeSet<Position>,
}

impl Many {
    fn head(&self) -> Option<Position> {
        self.queue.front().into_iter().chain(self.others.first()).min().copied()
    }

    fn insert(&mut self, position: Position) {
        if self.queue.back().is_none_or(|last| *last < position) {
            self.queue.push_back(position);
        } else if !self.left.remove(&position) {
            self.others.insert(position);
        }
    }

    fn remove(&mut self, position: Position) {
        if self.queue.pop_front_if(|first| *first == position).is_some() {
            while !self.left.is_empty() && self.queue.pop_front_if(|first| self.left.remove(first)).is_some()
            {
            }
        } else if !self.others.remove(&position) && self.queue.binary_search(&position).is_ok() {
            self.left.insert(position);
        }
        if self.left.len() > self.queue.len() / 2 {
            let left = std::mem::take(&mut self.left);
            self.queue.retain(|each| !left.contains(each));
        }
        if self.queue.capacity() > 64 && self.queue.len() < self.queue.capacity() / 8 {
            self.queue.shrink_to(self.queue.len() * 2);
        }
    }
}

impl Default for Line {
    fn default() -> Self {
        Self::Many(None)
    }
}

impl Line {
    pub(crate) fn head(&self) -> Option<Position> {
        match self {
            Self::One(only) => Some(*only),
            Self::Many(all) => all.as_ref()?.head(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Many(None))
    }

    /// It must not be in the line.
    pub(crate) fn insert(&mut self, position: Position) {
        match self {
            Self::Many(None) => *self = Self::One(position),
            Self::One(only) => {
                let queue = [position.min(*only), position.max(*only)].into();
                *self = Self::Many(Some(Box::new(Many { queue, ..Many::default() })));
            }
            Self::Many(Some(all)) => all.insert(position),
        }
    }

    pub(crate) fn remove(&mut self, position: Position) {
        let emptied = match self {
            Self::One(only) => *only == position,
            Self::Many(Some(all)) => {
                all.remove(position);
                all.queue.is_empty() && all.others.is_empty()
            }
            Self::Many(None) => false,
        };
        if emptied {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_line_has_the_head_of_a_sorted_set() {
        for seed in 0..200 {
            let (mut dice, mut line, mut set) =
                (StdRng::seed_from_u64(seed), Line::default(), BTreeSet::new());
            for step in 1..400 {
                let any = Position::new(Steady(0), RunId(dice.random_range(1..=step)));
                let position = match dice.random_range(0..4) {
                    0 => Position::new(Steady(0), RunId(step)),
                    1 => set.first().copied().unwrap_or(any),
                    _ => any,
                };
                if set.remove(&position) || dice.random_bool(0.1) {
                    line.remove(position);
                } else {
                    set.insert(position);
                    line.insert(position);
                }
                assert_eq!(
                    (line.head(), line.is_empty()),
                    (set.first().copied(), set.is_empty()),
                    "seed {seed}"
                );
            }
        }
    }
}
