//! What reports, counts and searches by key are made from. A turn writes one row, whatever it did;
//! those rows are folded into tables now and then, and a reader adds the ones that haven't been.

use std::time::Duration;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidegate_core::{RunId, RunState, Spent};
use tidegate_defs::{Name, Time};

use crate::key_filter;
use crate::packed::unpack;
use crate::sql::{Result, Snapshot};

/// The bound spares PostgreSQL the deleted rows that an old snapshot keeps.
pub(crate) const UNFOLDED: &str = "FROM @tallies WHERE turn > (SELECT folded FROM @head)";

/// The spans that sums are kept for, finest first, each with how long it is kept.
pub const GRAINS: [(Duration, Duration); 3] = [
    (Duration::from_secs(60), Duration::from_secs(2 * 86_400)),
    (Duration::from_secs(3600), Duration::from_secs(90 * 86_400)),
    (Duration::from_secs(86_400), Duration::MAX),
];

/// Of some runs that have finished.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub runs: i64,
    /// Those that an attempt ended. The times are of these.
    pub tried: i64,
    /// In milliseconds, since microseconds could overflow behind a long backlog.
    pub waited_ms: i64,
    pub longest_wait_ms: i64,
    pub ran_us: i64,
    pub longest_run_us: i64,
    pub last_at: Time,
}

impl Sum {
    fn of(spent: &Spent, at: Time) -> Self {
        let (waited, ran) = spent.times.unwrap_or_default();
        let (waited_ms, ran_us) = ((waited.as_micros() as i64 + 500) / 1000, ran.as_micros() as i64);
        let tried = spent.times.is_some().into();
        Self {
            runs: 1,
            tried,
            waited_ms,
            longest_wait_ms: waited_ms,
            ran_us,
            longest_run_us: ran_us,
            last_at: at,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.tried += other.tried;
        self.waited_ms = self.waited_ms.saturating_add(other.waited_ms);
        self.ran_us = self.ran_us.saturating_add(other.ran_us);
        self.longest_wait_ms = self.longest_wait_ms.max(other.longest_wait_ms);
        self.longest_run_us = self.longest_run_us.max(other.longest_run_us);
        self.last_at = self.last_at.max(other.last_at);
    }

    pub(crate) fn columns(&self) -> [i64; 7] {
        [
            self.runs,
            self.tried,
            self.waited_ms,
            self.longest_wait_ms,
            self.ran_us,
            self.longest_run_us,
            self.last_at.0,
        ]
    }
}

/// How a row of `rollups` takes in another. `MOST` is the database's word for the greater of two.
pub(crate) const MERGE: &str = "runs = rollups.runs + excluded.runs, tried = rollups.tried + excluded.tried,
    waited_ms = rollups.waited_ms + excluded.waited_ms, ran_us = rollups.ran_us + excluded.ran_us,
    longest_wait_ms = MOST(rollups.longest_wait_ms, excluded.longest_wait_ms),
    longest_run_us = MOST(rollups.longest_run_us, excluded.longest_run_us), last_at = MOST(rollups.last_at, excluded.last_at)";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    pub job: Name,
    pub user: Name,
    /// Empty for none.
    pub assignment: Name,
    pub state: RunState,
}

/// One turn's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub sums: Vec<(Group, Sum)>,
    /// Changes to the counts of history, other than by finishing.
    pub(crate) corrections: Vec<(Name, RunState, i64)>,
    /// By segment, the hashes of the keys that were submitted.
    pub(crate) keys: Vec<(u64, Vec<u64>)>,
    #[serde(skip)]
    places: HashMap<Group, usize>,
}

impl Tally {
    pub(crate) fn of(sums: Vec<(Group, Sum)>) -> Self {
        Self { sums, ..Self::default() }
    }

    pub(crate) fn finish(&mut self, job: &Name, state: RunState, spent: &Spent, at: Time) {
        let is_its = |group: &Group| {
            group.job == *job
                && group.state == state
                && group.user == spent.user
                && group.assignment == spent.assignment
        };
        // Runs that finish together are mostly alike.
        let place =
            self.sums.len().checked_sub(1).filter(|last| is_its(&self.sums[*last].0)).unwrap_or_else(|| {
                let group = Group {
                    job: job.clone(),
                    user: spent.user.clone(),
                    assignment: spent.assignment.clone(),
                    state,
                };
                *self.places.entry(group).or_insert_with_key(|group| {
                    self.sums.push((group.clone(), Sum::default()));
                    self.sums.len() - 1
                })
            });
        self.sums[place].1.add(&Sum::of(spent, at));
    }

    pub(crate) fn submit(&mut self, run: RunId, key: &str) {
        let segment = run.0 / key_filter::SEGMENT;
        if self.keys.last().is_none_or(|(last, _)| *last != segment) {
            self.keys.push((segment, Vec::new()));
        }
        self.keys.last_mut().expect("just made sure").1.push(key_filter::hash(key));
    }

    /// Roughly how long a reader takes over it, in groups.
    pub(crate) fn weight(&self) -> usize {
        let keys: usize = self.keys.iter().map(|(_, keys)| keys.len().div_ceil(8)).sum();
        self.sums.len() + self.corrections.len() + keys
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = (&Name, RunState, i64)> {
        let finished = self.sums.iter().map(|(group, sum)| (&group.job, group.state, sum.runs));
        finished.chain(self.corrections.iter().map(|(job, state, change)| (job, *state, *change)))
    }
}

pub(crate) fn each_unfolded(snapshot: &dyn Snapshot, mut visit: impl FnMut(Tally)) -> Result<()> {
    snapshot.each(&format!("SELECT body {UNFOLDED}"), &[], &mut |row| {
        unpack(row.bytes(0)?, "a tally").map(&mut visit)
    })
}

pub fn floor(time: Time, grain: Duration) -> Time {
    Time(time.0 - time.0.rem_euclid(grain.as_micros() as i64))
}
