//! Counting what has arrived over a sliding window.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Steady;

const STEPS: u32 = 20;

/// Arrivals are kept in steps, so their count is known only between two bounds. Using one bound to
/// go above a rate and the other to come back keeps a steady stream from crossing it again and again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub least: u64,
    pub most: u64,
}

impl Count {
    pub(crate) fn and(self, other: Self) -> Self {
        Self { least: self.least + other.least, most: self.most + other.most }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Arrivals(VecDeque<(Steady, u64)>);

impl Arrivals {
    pub(crate) fn step(window: Duration) -> Duration {
        window / STEPS
    }

    pub(crate) fn add(&mut self, window: Duration, now: Steady) {
        match self.0.back_mut().filter(|(began, _)| now.since(*began) < Self::step(window)) {
            Some((_, count)) => *count += 1,
            None => {
                self.0.retain(|(began, _)| now.since(*began) < window + Self::step(window));
                self.0.push_back((now, 1));
            }
        }
    }

    pub(crate) fn count(&self, window: Duration, now: Steady) -> Count {
        let within =
            |span| self.0.iter().filter(|(began, _)| now.since(*began) < span).map(|(_, count)| count).sum();
        Count { least: within(window), most: within(window + Self::step(window)) }
    }
}
