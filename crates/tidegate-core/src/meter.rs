//! A rate limit that can be stored, shared and changed while in use.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::Rate;

use crate::Steady;

/// Levels are in billionths, so that rounding costs a rate nothing that can be seen.
const UNIT: u64 = 1_000_000_000;
const UNITS_PER_MILLIONTH: u128 = 1000;

/// A leaky bucket. It holds what was taken and not the rate, so a new rate applies at once.
/// Every rounding is against the taker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    level: u64,
    at: Steady,
}

impl Bucket {
    /// When `amount` can be taken, or `None` if the rate is closed. An amount over the burst needs
    /// an empty bucket, and those that follow wait for all of it to drain.
    pub fn free_at(self, rate: Rate, burst: u32, amount: u32) -> Option<Steady> {
        let room = u64::from(burst.saturating_sub(amount)) * UNIT;
        let excess = u128::from(self.level.saturating_sub(room));
        if rate.is_closed() {
            return None;
        } else if excess == 0 {
            return Some(Steady(0));
        }
        let micros = excess
            .saturating_mul(rate.period().as_micros())
            .div_ceil(u128::from(rate.millionths()) * UNITS_PER_MILLIONTH);
        Some(self.at + Duration::from_micros(micros.try_into().unwrap_or(u64::MAX)))
    }

    pub fn take(self, rate: Rate, amount: u32, now: Steady) -> Self {
        let flow = u128::from(rate.millionths()) * UNITS_PER_MILLIONTH;
        let drained = now.since(self.at).as_micros().saturating_mul(flow) / rate.period().as_micros();
        let level = self.level.saturating_sub(drained.try_into().unwrap_or(u64::MAX));
        Self { level: level.saturating_add(u64::from(amount) * UNIT), at: now.max(self.at) }
    }

    /// How many whole units of a burst are not yet paid for.
    pub(crate) fn units(self) -> u32 {
        self.level.div_ceil(UNIT).try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn owes_from_before(self, time: Steady) -> bool {
        self.level > 0 && self.at < time
    }

    /// From when forgetting the bucket changes nothing.
    pub(crate) fn empty_at(self, rate: Option<Rate>) -> Steady {
        rate.and_then(|rate| self.free_at(rate, 0, 0)).unwrap_or(self.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Steady = Steady(1_000_000);

    fn starts(rate: &str, burst: u32, amounts: &[u32]) -> Vec<u128> {
        let (rate, mut bucket, mut now) = (rate.parse().unwrap(), Bucket::default(), START);
        let start = |amount: &u32| {
            now = now.max(bucket.free_at(rate, burst, *amount).unwrap());
            bucket = bucket.take(rate, *amount, now);
            now.since(START).as_micros()
        };
        amounts.iter().map(start).collect()
    }

    #[test]
    fn starts_are_evenly_spaced_after_the_burst() {
        assert_eq!(starts("10/s", 3, &[1; 5]), [0, 0, 0, 100_000, 200_000]);
        assert_eq!(starts("3/s", 1, &[1; 3]), [0, 333_334, 666_668]);
    }

    #[test]
    fn a_cost_over_the_burst_is_paid_off_afterwards() {
        assert_eq!(starts("100/s", 10, &[5, 200, 5]), [0, 50_000, 2_000_000]);
    }

    #[test]
    fn a_new_rate_applies_at_once() {
        let bucket = Bucket::default().take("1/h".parse().unwrap(), 1, START);
        assert_eq!(bucket.free_at("1/s".parse().unwrap(), 1, 1), Some(Steady(2_000_000)));
        assert_eq!(bucket.free_at(Rate::CLOSED, 1, 1), None);
    }

    #[test]
    fn extremes_do_not_overflow() {
        assert!(starts("0.000001/36000d", u32::MAX, &[u32::MAX; 3])[1] > 1 << 60);
        assert_eq!(starts("1000000000000/ms", 1, &[u32::MAX; 2]), [0, 5]);
    }
}
