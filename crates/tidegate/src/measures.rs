//! What this node has counted since it started, and its readings of the last hour. None is stored.

use std::collections::VecDeque;
use std::time::Duration;

use hashbrown::HashMap;
use tidegate_core::{Decided, Fact, Outcome, Reading, RunState};
use tidegate_defs::{Definitions, Name, Target, Time};
use tidegate_store::{Sum, Tally};

pub(crate) const READ_EVERY: Duration = Duration::from_secs(5);
pub(crate) const READINGS_KEPT: Duration = Duration::from_secs(3600);
/// In all, so that very many busy gates each keep a shorter past.
const MOST_READINGS: usize = 500_000;

/// How many durations were at most each of `BOUNDS`, and above the one before.
#[derive(Debug, Clone, Default)]
pub struct Histogram {
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    /// In microseconds.
    pub const BOUNDS: [u64; 12] = [
        250,
        1000,
        5000,
        25_000,
        100_000,
        500_000,
        2_500_000,
        10_000_000,
        60_000_000,
        300_000_000,
        1_800_000_000,
        10_800_000_000,
    ];

    fn add(&mut self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.counts[Self::BOUNDS.iter().take_while(|bound| **bound < micros).count()] += 1;
        self.sum = self.sum.saturating_add(duration);
    }
}

/// Of the turns that this node has taken. Summed over nodes, they are the domain's.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Counters {
    pub submitted: u64,
    /// By job. Those that aren't defined share the empty name.
    pub finished: HashMap<(Name, RunState), Sum>,
    /// Attempts after which the run went on, by outcome.
    pub retried: HashMap<&'static str, u64>,
    /// By route.
    pub refused: HashMap<Name, u64>,
    /// By type.
    pub events: HashMap<Name, u64>,
    pub waits: Histogram,
    pub run_times: Histogram,
    pub turns: Histogram,
}

impl Counters {
    pub(crate) fn add(
        &mut self,
        decided: &Decided,
        tally: &Tally,
        definitions: &Definitions,
        took: Duration,
    ) {
        self.turns.add(took);
        for (group, sum) in &tally.sums {
            let mut key = (group.job.clone(), group.state);
            if let Some(known) = self.finished.get_mut(&key) {
                known.add(sum);
                continue;
            } else if !definitions.jobs.contains_key(&group.job) {
                key.0 = Name::default();
            }
            self.finished.entry(key).or_default().add(sum);
        }
        decided.events.iter().for_each(|event| *self.events.entry(event.kind.clone()).or_default() += 1);
        for fact in &decided.facts {
            match fact {
                Fact::Submitted { .. } => self.submitted += 1,
                Fact::Finished { spent, .. } if let Some((waited, ran)) = spent.times => {
                    self.waits.add(waited);
                    self.run_times.add(ran);
                }
                Fact::Updated { ending: Some(ending), .. } => {
                    *self.retried.entry(<&str as From<Outcome>>::from(ending.outcome)).or_default() += 1
                }
                _ => {}
            }
        }
    }
}

/// By gate, and under `None` for the domain. A reading is kept only if it differs from the last.
#[derive(Default)]
pub(crate) struct Readings(HashMap<Option<Target>, VecDeque<(Time, Reading)>>);

impl Readings {
    pub(crate) fn add(&mut self, target: Option<&Target>, at: Time, reading: Reading) {
        let (most, from) = (MOST_READINGS / self.0.len().max(1), at.minus(READINGS_KEPT));
        let past = self.0.entry(target.cloned()).or_default();
        if past.back().is_none_or(|(_, last)| *last != reading) {
            past.push_back((at, reading));
        }
        while past.get(1).is_some_and(|(next, _)| *next <= from || past.len() > most) {
            past.pop_front();
        }
    }

    /// Those of gates that are no longer defined.
    pub(crate) fn forget_others(&mut self, definitions: &Definitions) {
        self.0.retain(|target, _| target.as_ref().is_none_or(|target| definitions.has(target)));
    }

    pub(crate) fn of(&self, target: &Option<Target>) -> impl Iterator<Item = (Time, Reading)> {
        self.0.get(target).into_iter().flatten().copied()
    }
}
