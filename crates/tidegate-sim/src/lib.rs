//! Runs the real core and the real store on a virtual clock, with definitions, load and faults
//! picked by a seed. A seed always gives the same history.
//!
//! | Module | Job |
//! |---|---|
//! | `rules` | Random definitions, in a form that owes nothing to Tidegate's parser |
//! | `world`, `dice` | The clock, the callers, the faults, and the nodes that they happen to |
//! | `backend` | The work that is really running, whatever the node believes |
//! | `checker` | Tidegate's promises, written apart from the core |

mod backend;
mod checker;
mod dice;
mod rules;
mod world;

pub use checker::{Promise, Violation};

/// Virtual microseconds.
type Micros = i64;
const MILLISECOND: Micros = 1000;
const SECOND: Micros = 1_000_000;

/// A way to make the node break a promise, to show that the checker notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// The node is given limits on concurrency that are one too high.
    Concurrency,
    /// The node is given rates that are twice as high.
    Rate,
    /// The node's ordered gates only keep a key's runs from overlapping.
    Order,
    /// The node is given no breakers.
    Breaker,
    /// The node is given no exclusions. This and the next two are for `simulate_scheduling`.
    Exclusion,
    /// The node is given no assignments.
    Assignment,
    /// The node is given no blackouts.
    Blackout,
    /// The node sleeps past the times that it asked to be woken at.
    Wake,
}

/// What a history contained.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub runs: u64,
    pub starts: u64,
    pub requests: u64,
    pub trips: u64,
    pub turns: u64,
    pub faults: u64,
}

/// The same, with calendars, exclusions, assignments, steps and callbacks mixed into the rules.
pub fn simulate_scheduling(seed: u64, sabotage: Option<Sabotage>) -> Result<Tally, Violation> {
    world::scheduling::World::new(seed, sabotage).run()
}

pub fn simulate(seed: u64, sabotage: Option<Sabotage>) -> Result<Tally, Violation> {
    world::World::new(seed, sabotage).run()
}
