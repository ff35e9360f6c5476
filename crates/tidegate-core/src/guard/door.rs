//! One gate, as the requests of one node meet it.

use std::collections::VecDeque;
use std::time::Duration;

use tidegate_defs::{Rate, ReopenAt, Target};

use super::contact::Footing;
use super::{DoorTerms, PathId};
use crate::arrivals::Arrivals;
use crate::breaker::Window;
use crate::share::{SLOTS, UNITS};
use crate::{Bucket, Cause, Count, Sample, Steady, Trip};

/// Demand is remembered for one to two of these: all of it briefly, and most of it for longer.
pub(super) const BRIEFLY: Duration = Duration::from_millis(25);
const LONGER: Duration = Duration::from_millis(400);
/// A gate with `reopen_at` can shut and reopen with every few requests. The domain hears of fewer.
const OVERLOADS_TOLD_EVERY: Duration = Duration::from_secs(1);
const MOST_NEWS: usize = 8;

/// What the guard has decided, and the domain has yet to record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum News {
    Tripped(Trip),
    Reopened(Cause),
    /// With whether it failed, rather than ended with no verdict.
    Probed(bool),
}

/// How a door stands, for the state to act on.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ask {
    /// What the guard is using, or may use before it next hears from the state.
    pub(crate) floor: [u32; 2],
    pub(crate) wanted: [u32; 2],
    pub(crate) waits_since: Option<Steady>,
    pub(crate) arrivals: Count,
    pub(crate) is_leaving: bool,
    pub(crate) wants_probe: bool,
    /// Numbered, and sent until the state has acknowledged them.
    pub(crate) news: Vec<(u64, News)>,
}

/// The highest value of this period and the one before.
#[derive(Debug, Clone, Copy, Default)]
struct Peak {
    values: [[u32; 2]; 2],
    began: Steady,
}

impl Peak {
    fn note(&mut self, demand: [u32; 2], period: Duration, now: Steady) -> [u32; 2] {
        let age = now.since(self.began);
        if age >= period {
            let last = if age < 2 * period { self.values[0] } else { [0; 2] };
            *self = Self { values: [[0; 2], last], began: now };
        }
        self.values[0] = [SLOTS, UNITS].map(|which| self.values[0][which].max(demand[which]));
        [SLOTS, UNITS].map(|which| self.values[0][which].max(self.values[1][which]))
    }
}

#[derive(Debug)]
pub(super) struct Door {
    pub(super) target: Target,
    pub(super) terms: DoorTerms,
    /// Those that are served here and pass it.
    pub(super) paths: Vec<PathId>,
    /// Its paths have yet to take their times from its terms.
    pub(super) is_relinked: bool,
    pub(super) in_flight: u32,
    /// What the state last heard that it wants.
    pub(super) asked: [u32; 2],
    pub(super) bucket: Bucket,
    /// The units of the rate that drain the bucket: those allowed, and any that still owe.
    pub(super) units: u32,
    pub(super) window: Window,
    pub(super) answered_at: Steady,
    pub(super) trip: Option<Trip>,
    /// The last right to probe that has been used.
    pub(super) used_claim: Option<Steady>,
    pub(super) arrivals: Arrivals,
    /// The count of arrivals as the state last heard it, and when that was.
    pub(super) counted: (Count, Steady),
    pub(super) news: VecDeque<(u64, News)>,
    news_made: u64,
    /// The trip is an overload that the domain has not been told of.
    pub(super) is_untold: bool,
    told_overload: Steady,
    peaks: [Peak; 2],
    pub(super) is_active: bool,
}

impl Door {
    pub(super) fn new(target: Target) -> Self {
        let (terms, paths, bucket, window, arrivals, counted, news, told_overload, peaks) =
            Default::default();
        Self {
            target,
            terms,
            paths,
            is_relinked: true,
            in_flight: 0,
            asked: [0; 2],
            bucket,
            units: 0,
            window,
            answered_at: Steady(0),
            trip: None,
            used_claim: None,
            arrivals,
            counted,
            news,
            news_made: 0,
            is_untold: false,
            told_overload,
            peaks,
            is_active: false,
        }
    }

    /// How many slots or units it may use.
    pub(super) fn allowed(&self, which: usize, footing: Footing) -> u32 {
        let (granted, equal) = (self.terms.allowed[which], self.terms.equal[which]);
        match footing {
            _ if self.paths.is_empty() => 0,
            Footing::Granted => granted,
            Footing::Shrunk => granted.min(equal),
            Footing::Equal => equal,
        }
    }

    /// The flow and the burst of its part of the rate.
    pub(super) fn rate(&self, footing: Footing, now: Steady) -> Option<(Rate, u32)> {
        let rate = self.terms.limits.rate?;
        // The units that runs have just used are not the guard's to take over yet.
        let footing = if footing == Footing::Equal && now < self.terms.runs_paid_at {
            Footing::Shrunk
        } else {
            footing
        };
        let (whole, burst) = (self.terms.limits.burst_of(rate), self.allowed(UNITS, footing));
        Some(match footing {
            Footing::Granted => (rate.part(self.units, whole), burst),
            Footing::Shrunk => (rate.part(self.units.min(whole / self.terms.nodes), whole), burst),
            // Nor is the flow that has gone to runs since the bucket was last drained.
            Footing::Equal
                if self.terms.nodes == 1 && self.bucket.owes_from_before(self.terms.runs_paid_at) =>
            {
                (rate.part(self.units.max(1), whole), burst)
            }
            Footing::Equal => (rate.part(1, self.terms.nodes), burst),
        })
    }

    /// The units that owe for starts, once the bucket has drained until now.
    pub(super) fn drain(&mut self, footing: Footing, now: Steady) -> u32 {
        self.bucket =
            self.rate(footing, now).map(|(rate, _)| self.bucket.take(rate, 0, now)).unwrap_or_default();
        self.bucket.units()
    }

    /// Notes what requests need now, and gives what to ask for.
    pub(super) fn note_demand(&mut self, demand: [u32; 2], now: Steady) -> [u32; 2] {
        let (brief, longer) =
            (self.peaks[0].note(demand, BRIEFLY, now), self.peaks[1].note(demand, LONGER, now));
        // A request now and then must not keep all of a gate from runs.
        let whole = self.terms.whole;
        [SLOTS, UNITS].map(|which| {
            brief[which].min(whole[which]).max(longer[which].min(whole[which] - whole[which].div_ceil(5)))
        })
    }

    /// After how long an unanswered call counts.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.terms.limits.breaker?.average_time
    }

    /// This and those below say whether the state should hear of the door.
    pub(super) fn hear(&mut self, sample: Sample, began: Steady, is_probe: bool, now: Steady) -> bool {
        let breaker = self.terms.limits.breaker;
        self.answered_at = now;
        match self.trip.as_ref().filter(|trip| trip.is_breaker()) {
            None => {
                self.window.push(sample, began, breaker.as_ref());
                breaker.is_some() && self.judge(&[], now)
            }
            Some(trip) if is_probe && breaker.is_some_and(|breaker| sample.is_healthy(&breaker)) => {
                let cause = trip.cause;
                (self.trip, self.window) = (None, Window::starting(now));
                self.tell(News::Reopened(cause))
            }
            Some(trip) if is_probe => {
                self.trip = Some(trip.probed(true, now));
                self.tell(News::Probed(true))
            }
            Some(_) => false,
        }
    }

    pub(super) fn judge(&mut self, hanging: &[Steady], now: Steady) -> bool {
        let breaker = self.terms.limits.breaker.filter(|_| !self.trip.as_ref().is_some_and(Trip::is_breaker));
        let Some(trip) = breaker.and_then(|breaker| self.window.judge(&breaker, hanging, now)) else {
            return false;
        };
        (self.trip, self.is_untold) = (Some(trip.clone()), false);
        self.tell(News::Tripped(trip))
    }

    pub(super) fn overload(&mut self, now: Steady) -> bool {
        let detail = format!("a request found all of its {} slots in use", self.terms.whole[SLOTS]);
        (self.trip, self.is_untold) = (Some(Trip::new(Cause::Concurrency, detail, now)), true);
        self.tell_of_overload(now)
    }

    pub(super) fn tell_of_overload(&mut self, now: Steady) -> bool {
        let is_due = now >= self.told_overload + OVERLOADS_TOLD_EVERY
            || self.terms.limits.reopen_at == Some(ReopenAt::Manual);
        let Some(trip) = self.trip.clone().filter(|_| self.is_untold && is_due) else { return false };
        (self.is_untold, self.told_overload) = (false, now);
        self.tell(News::Tripped(trip))
    }

    pub(super) fn release(&mut self, was_probe: bool) -> bool {
        self.in_flight -= 1;
        let is_draining = self.in_flight >= self.terms.allowed[SLOTS]
            && (self.terms.limits.concurrency.is_some() || self.paths.is_empty());
        match self.trip.as_ref().filter(|trip| was_probe && trip.is_breaker()) {
            Some(trip) => {
                self.trip = Some(trip.probed(false, Steady(0)));
                self.tell(News::Probed(false))
            }
            None => self.reopen_if_drained() || is_draining,
        }
    }

    /// At most. Other nodes may hold more than they use.
    pub(super) fn in_flight_anywhere(&self) -> u32 {
        (self.in_flight + self.terms.runs).saturating_add(self.terms.held_elsewhere)
    }

    pub(super) fn reopen_if_drained(&mut self) -> bool {
        let (limits, in_flight) = (&self.terms.limits, self.in_flight_anywhere());
        self.trip.take_if(|trip| trip.ends_at(limits, in_flight)).is_some()
            && !std::mem::take(&mut self.is_untold)
            && self.tell(News::Reopened(Cause::Concurrency))
    }

    fn tell(&mut self, news: News) -> bool {
        self.news_made += 1;
        self.news.push_back((self.news_made, news));
        self.news.drain(..self.news.len().saturating_sub(MOST_NEWS));
        true
    }
}
