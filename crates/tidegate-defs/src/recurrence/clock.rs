//! The times of day that a rule allows.
//!
//! The rrule crate would walk through every time of a period to reach one, and version 0.14 loses
//! days when a rule that is faster than hourly has both BYHOUR and a filter on days.

use jiff::SignedDuration;
use jiff::civil::DateTime;

const DAY: i64 = 86_400;
/// Each with the seconds in one, and how many there are in the next larger.
const PARTS: [(&str, i64, i64); 3] = [("BYHOUR=", 3600, 24), ("BYMINUTE=", 60, 60), ("BYSECOND=", 1, 60)];

#[derive(Debug, Clone)]
pub(super) struct Clock {
    /// A bit for each hour, minute and second that is allowed.
    allowed: [u64; 3],
    /// The seconds in one period, and how many periods apart those that count are.
    unit: i64,
    interval: i64,
    first_period: DateTime,
}

fn second_of_day(reading: DateTime) -> i64 {
    reading.duration_since(reading.start_of_day()).as_secs()
}

impl Clock {
    pub(super) fn is_its_part(part: &str) -> bool {
        PARTS.iter().any(|(key, ..)| part.starts_with(key))
    }

    /// `period` is the unit and the interval of a rule that is faster than daily.
    pub(super) fn new(rule: &str, start: DateTime, period: Option<(i64, i64)>) -> Option<Self> {
        let ((unit, interval), mut allowed) = (period.unwrap_or((DAY, 1)), [0; 3]);
        for ((key, seconds, count), allowed) in PARTS.into_iter().zip(&mut allowed) {
            let bit = |text: &str| {
                text.parse().ok().filter(|value| (0..count).contains(value)).map(|at| 1u64 << at)
            };
            *allowed = match rule.split(';').find_map(|part| part.strip_prefix(key)) {
                Some(list) => list.split(',').try_fold(0, |bits, value| Some(bits | bit(value)?))?,
                None if seconds >= unit => u64::MAX,
                None => 1 << (second_of_day(start) / seconds % count),
            };
        }
        let first_period = start - SignedDuration::from_secs(second_of_day(start) % unit);
        Some(Self { allowed, unit, interval, first_period })
    }

    /// The first allowed reading at or after `from`, on its day. Each try is taken from `patience`.
    pub(super) fn first_from(&self, from: DateTime, patience: &mut u32) -> Option<DateTime> {
        let (day, mut at) = (from.start_of_day(), second_of_day(from));
        let (step, day_starts) = (self.unit * self.interval, day.duration_since(self.first_period).as_secs());
        while at < DAY {
            *patience = patience.checked_sub(1)?;
            let into_step = (day_starts + at).rem_euclid(step);
            let mut parts = PARTS.into_iter().zip(self.allowed);
            match parts.find(|((_, seconds, count), allowed)| allowed >> (at / seconds % count) & 1 == 0) {
                _ if into_step >= self.unit => at += step - into_step,
                Some(((_, seconds, count), allowed)) => {
                    let value = at / seconds % count;
                    let skipped = i64::from((allowed >> value).trailing_zeros()).min(count - value);
                    at = (at / seconds + skipped) * seconds;
                }
                None => return day.checked_add(SignedDuration::from_secs(at)).ok(),
            }
        }
        None
    }
}
