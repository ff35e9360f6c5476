//! Runs in the order that they became due.

use std::collections::BTreeSet;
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
#[expect(clippy::box_collection, reason = "it keeps a line to 16 bytes")]
pub(crate) enum Line {
    One(Position),
    Many(Option<Box<BTreeSet<Position>>>),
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
            Self::Many(all) => all.as_ref()?.first().copied(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Many(None))
    }

    pub(crate) fn insert(&mut self, position: Position) {
        match self {
            Self::Many(None) => *self = Self::One(position),
            Self::One(only) => *self = Self::Many(Some(Box::new([*only, position].into()))),
            Self::Many(Some(all)) => drop(all.insert(position)),
        }
    }

    pub(crate) fn remove(&mut self, position: Position) {
        let emptied = match self {
            Self::One(only) => *only == position,
            Self::Many(Some(all)) => all.remove(&position) && all.is_empty(),
            Self::Many(None) => false,
        };
        if emptied {
            *self = Self::default();
        }
    }
}
