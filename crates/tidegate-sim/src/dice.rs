//! The seed's random choices.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub(crate) struct Dice(StdRng);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub(crate) fn within(&mut self, range: Range<i64>) -> i64 {
        self.0.random_range(range)
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    pub(crate) fn percent(&mut self, chance: i64) -> bool {
        self.within(0..100) < chance
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One of the choices, with this chance.
    pub(crate) fn maybe<T: Clone>(&mut self, chance: i64, choices: &[T]) -> Option<T> {
        self.percent(chance).then(|| self.pick(choices))
    }

    pub(crate) fn seed(&mut self) -> [u8; 32] {
        self.0.random()
    }
}
