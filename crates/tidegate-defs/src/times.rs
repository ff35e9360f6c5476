//! The four ways to say when.

use std::fmt;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::recurrence::ANCHOR;
use crate::{Cron, Mistake, Moment, Recurrence, Time};

#[derive(Debug, Clone)]
pub enum Times {
    Cron(Box<Cron>),
    Rule(Box<Recurrence>),
    /// Elapsed time, which no clock change bends.
    Every {
        first: Time,
        step: Duration,
    },
    /// In order.
    At(Vec<Time>),
}

impl Times {
    /// Whole days keep their time of day through clock changes.
    pub(crate) fn every(step: Duration, start: Option<Moment>, zone: &TimeZone) -> Result<Self, Mistake> {
        const DAY: u128 = 86_400_000_000;
        if step.as_micros().is_multiple_of(DAY) {
            let rule = format!("FREQ=DAILY;INTERVAL={}", step.as_micros() / DAY);
            return Ok(Self::Rule(Box::new(Recurrence::parse(&rule, start, zone.clone())?)));
        }
        Ok(Self::Every { first: start.unwrap_or(Moment::Reading(ANCHOR)).start(zone), step })
    }

    /// The first tick strictly after `time`.
    pub fn after(&self, time: Time) -> Option<Time> {
        match self {
            Self::Cron(cron) => cron.after(time),
            Self::Rule(rule) => rule.after(time),
            Self::Every { first, .. } if time < *first => Some(*first),
            Self::Every { first, step } => {
                let step = step.as_micros() as i64;
                time.0.checked_add(step - (time.0 - first.0) % step).map(Time)
            }
            Self::At(times) => times.get(times.partition_point(|each| *each <= time)).copied(),
        }
    }
}

impl fmt::Display for Times {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron(cron) => cron.fmt(out),
            Self::Rule(rule) => rule.fmt(out),
            Self::Every { first, step } => {
                write!(
                    out,
                    "every {:#} from {first}",
                    jiff::SignedDuration::from_micros(step.as_micros() as i64)
                )
            }
            // The list can change without the schedule becoming another.
            Self::At(_) => out.write_str("at given times"),
        }
    }
}
