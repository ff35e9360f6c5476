//! When a gate shuts by itself, and when it may be tried again. Runs and requests share these rules.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Breaker, Limits, ReopenAt, show_duration};

use crate::{NodeId, RunId, Steady};

/// How one call went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    micros: u64,
    failed: bool,
}

impl Sample {
    pub(crate) fn new(took: Duration, failed: bool) -> Self {
        Self { micros: took.as_micros() as u64, failed }
    }

    pub(crate) fn is_healthy(self, breaker: &Breaker) -> bool {
        !self.failed && breaker.average_time.is_none_or(|most| Duration::from_micros(self.micros) <= most)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    AverageTime,
    FailureRate,
    /// A request found a gate with `reopen_at` full.
    Concurrency,
}

/// A gate, or one key of it, that has shut by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trip {
    pub cause: Cause,
    /// What was measured.
    pub detail: String,
    pub since: Steady,
    /// `reopen_after` counts from here. A probe moves it to its own deadline, so one that never
    /// ends, or whose node is lost, needs no clearing up.
    pub waits_from: Steady,
    /// The node whose guard may send the probe.
    pub prober: Option<NodeId>,
    /// The runs whose probes failed, the latest last.
    pub tried: Vec<RunId>,
}

impl Trip {
    pub(crate) fn new(cause: Cause, detail: String, now: Steady) -> Self {
        Self { cause, detail, since: now, waits_from: now, prober: None, tried: Vec::new() }
    }

    pub(crate) fn is_breaker(&self) -> bool {
        self.cause != Cause::Concurrency
    }

    /// False once the rule that made it has been taken away.
    pub(crate) fn stands(&self, limits: &Limits, is_keyed: bool) -> bool {
        match self.is_breaker() {
            true => limits.breaker_for(is_keyed).is_some(),
            false => limits.reopen_at.is_some() && limits.concurrency.is_some(),
        }
    }

    /// `None` if no probe will be sent.
    pub(crate) fn probe_at(&self, limits: &Limits, is_keyed: bool) -> Option<Steady> {
        let after = limits.breaker_for(is_keyed).filter(|_| self.is_breaker())?.reopen_after?;
        Some(self.waits_from + after)
    }

    /// With a probe that starts now. `timeout` is the call's own.
    pub(crate) fn probing(&self, breaker: &Breaker, timeout: Option<Duration>, now: Steady) -> Self {
        let deadline = breaker.average_time.or(timeout).or(breaker.reopen_after).unwrap_or_default();
        Self { waits_from: now + deadline, prober: None, ..self.clone() }
    }

    /// After a probe that failed, or that ended with no verdict: another can then go at once.
    pub(crate) fn probed(&self, has_failed: bool, now: Steady) -> Self {
        Self { waits_from: if has_failed { now } else { Steady(0) }, prober: None, ..self.clone() }
    }

    /// Whether so few calls in flight end it.
    pub(crate) fn ends_at(&self, limits: &Limits, in_flight: u32) -> bool {
        !self.is_breaker()
            && matches!(limits.reopen_at, Some(ReopenAt::InFlight(most)) if in_flight <= most)
            && limits.concurrency.is_some_and(|limit| in_flight < limit)
    }

    /// What must happen for it to end.
    pub(crate) fn outlook(&self, limits: &Limits, is_keyed: bool, now: Steady) -> String {
        match (self.probe_at(limits, is_keyed), limits.reopen_at) {
            (Some(at), _) if at <= now => "the next call is a probe".into(),
            (Some(_), _) if self.waits_from > now => "a probe is under way".into(),
            (Some(at), _) => format!("the next probe is in {}", show_duration(at.since(now))),
            (None, Some(ReopenAt::InFlight(most))) if !self.is_breaker() => {
                format!("it reopens at {most} in flight")
            }
            (None, _) => "it stays so until it is resumed".into(),
        }
    }
}

/// The latest calls through a gate, or with one key.
#[derive(Debug, Clone, Default)]
pub(crate) struct Window {
    samples: VecDeque<Sample>,
    micros: u64,
    failures: u32,
    /// Calls that began earlier say nothing of the backend as it is now.
    pub(crate) since: Steady,
}

impl Window {
    pub(crate) fn starting(since: Steady) -> Self {
        Self { since, ..Self::default() }
    }

    pub(crate) fn push(&mut self, sample: Sample, began: Steady, breaker: Option<&Breaker>) {
        if began < self.since {
            return;
        }
        let kept = breaker.map_or(Breaker::USUAL_SAMPLES, |breaker| breaker.samples) as usize;
        while self.samples.len() >= kept
            && let Some(old) = self.samples.pop_front()
        {
            (self.micros, self.failures) = (self.micros - old.micros, self.failures - u32::from(old.failed));
        }
        self.samples.push_back(sample);
        (self.micros, self.failures) =
            (self.micros + sample.micros, self.failures + u32::from(sample.failed));
    }

    /// Turns the latest success into a failure.
    pub(crate) fn retract(&mut self) {
        if let Some(sample) = self.samples.iter_mut().rfind(|sample| !sample.failed) {
            (sample.failed, self.failures) = (true, self.failures + 1);
        }
    }

    pub(crate) fn timing(&self) -> Timing {
        Timing { calls: self.samples.len() as u64, micros: self.micros }
    }

    pub(crate) fn is_spotless(&self, breaker: &Breaker) -> bool {
        self.samples.iter().all(|sample| sample.is_healthy(breaker))
    }

    /// `hanging` is when each call began that has gone on for longer than `average_time`. They
    /// count as the latest samples, at the time that they have taken so far.
    pub(crate) fn judge(&self, breaker: &Breaker, hanging: &[Steady], now: Steady) -> Option<Trip> {
        let (count, least) = (self.samples.len() as u32, breaker.min_samples as usize);
        let is_failing = |rate| f64::from(self.failures) / f64::from(count) >= rate;
        if count as usize >= least && self.failures > 0 && breaker.failure_rate.is_some_and(is_failing) {
            let detail = format!("{} of the last {count} calls failed", self.failures);
            return Some(Trip::new(Cause::FailureRate, detail, now));
        }
        let most = breaker.average_time?;
        let ages = hanging.iter().filter(|began| **began >= self.since).map(|began| now.since(*began));
        let (stuck, waited) =
            ages.fold((0, 0), |(count, sum), age| (count + 1, sum + age.as_micros() as u64));
        let displaced =
            (self.samples.len() + stuck).saturating_sub(breaker.samples as usize).min(self.samples.len());
        let dropped: u64 = self.samples.range(..displaced).map(|sample| sample.micros).sum();
        let (calls, micros) = (self.samples.len() - displaced + stuck, self.micros - dropped + waited);
        (calls >= least && u128::from(micros) > most.as_micros() * calls as u128).then(|| {
            let average = show_duration(Duration::from_micros(micros / calls as u64));
            let note = if stuck > 0 { format!(", with {stuck} still unanswered") } else { String::new() };
            let detail = format!("the last {calls} calls took {average} on average{note}");
            Trip::new(Cause::AverageTime, detail, now)
        })
    }
}

/// Some calls and the time that they took together, so that averages can be added up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub calls: u64,
    pub micros: u64,
}

impl Timing {
    pub fn and(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, micros: self.micros + other.micros }
    }

    pub fn average_ms(self) -> Option<f64> {
        Some(self.micros.checked_div(self.calls)? as f64 / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BREAKER: Breaker = Breaker {
        average_time: Some(SECOND),
        failure_rate: Some(0.5),
        samples: 4,
        min_samples: 2,
        reopen_after: None,
    };

    fn cause(calls: &[(u64, bool)], hanging: &[u64]) -> Option<Cause> {
        let (mut window, now) = (Window::default(), Steady(100_000_000));
        for (millis, failed) in calls {
            window.push(Sample::new(Duration::from_millis(*millis), *failed), now, Some(&BREAKER));
        }
        let hanging: Vec<_> = hanging.iter().map(|millis| Steady(now.0 - *millis as i64 * 1000)).collect();
        window.judge(&BREAKER, &hanging, now).map(|trip| trip.cause)
    }

    #[test]
    fn it_needs_its_least_samples_and_forgets_old_ones() {
        assert_eq!(cause(&[(9000, true)], &[]), None);
        assert_eq!(cause(&[(1, true), (1, false)], &[]), Some(Cause::FailureRate));
        assert_eq!(cause(&[(9000, true), (1, true), (1, false), (1, false), (1, false)], &[]), None);
    }

    #[test]
    fn the_average_must_be_over_the_limit() {
        assert_eq!(cause(&[(500, false), (1500, false)], &[]), None);
        assert_eq!(cause(&[(500, false), (1501, false)], &[]), Some(Cause::AverageTime));
    }

    #[test]
    fn calls_that_hang_push_out_the_oldest() {
        assert_eq!(cause(&[], &[1100, 1100]), Some(Cause::AverageTime));
        assert_eq!(cause(&[(0, false); 4], &[4000]), None);
        assert_eq!(cause(&[(0, false); 4], &[4001]), Some(Cause::AverageTime));
    }
}
