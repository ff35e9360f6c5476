//! Every decision that Tidegate makes. There is no I/O, clock or async here: time and randomness
//! are passed in, so a seed replays any history.
//!
//! A node holds a [`State`], and changes it only in a [`Turn`]. A turn takes inputs and gives
//! [`Fact`]s, which the store records before anything is done about them.
//!
//! | Module | Job |
//! |---|---|
//! | `submission`, `action` | What callers ask for |
//! | `run`, `attempt`, `record`, `fact`, `event`, `graph`, `trace`, `refusal` | What is decided and stored |
//! | `clock`, `meter`, `breaker`, `arrivals`, `share`, `ids`, `collections` | Building blocks |
//! | `state` | The domain in memory, and the one `apply` that changes it |
//! | `queues`, `host`, `peers`, `starved` | This node's own view: what to try next, and who can take it |
//! | `check` | The reasons against starting a run |
//! | `turn` | The rules: submissions, results, operators' actions, ticks, admission |
//! | `guard` | This node's decisions about live requests, within its shares |
//! | `why`, `view` | Answers about the state |

mod action;
mod arrivals;
mod attempt;
mod breaker;
mod check;
mod clock;
mod collections;
mod event;
mod fact;
mod graph;
mod guard;
mod host;
mod ids;
mod meter;
mod peers;
mod queues;
mod record;
mod refusal;
mod run;
mod share;
mod starved;
mod state;
mod submission;
mod trace;
mod turn;
mod view;
mod why;

pub use action::{Action, Finished};
pub use arrivals::Count;
pub use attempt::{Ending, Grant, NodeId, Outcome, Report, Token, Urgency, Verdict};
pub use breaker::{Cause, Sample, Timing, Trip};
pub use clock::{Now, Steady};
pub use event::Event;
pub use fact::{Fact, Head, Payload, Spent};
pub use graph::{CUT_MARK, Graph, Opening, parent_of};
pub use guard::{Entry, Guard, Pass, PathId, Refused, Traffic, WaiterId};
pub use host::{Capacity, PollId};
pub use meter::Bucket;
pub use peers::Peer;
pub use record::{
    Answer, Credential, Cursor, Linger, Measure, MeterId, Pause, Reader, Record, RecordId, Role, Served,
    TemporaryLimit, Versioned,
};
pub use refusal::Refusal;
pub use run::{Phase, Progress, RunId, RunState, Ticket};
pub use share::{SHARE_LEASE, Share};
pub use state::{Origin, Room, State};
pub use submission::{Prepared, Submission};
pub use trace::Trace;
pub use turn::{
    Accepted, Arrival, Decided, ENDLESS_LEASE, Earlier, IDEMPOTENCY_WINDOW, Idempotency, Start, Taken, Turn,
    is_unreadable,
};
pub use view::{
    AssignmentUse, Blocked, Counts, Filter, Front, GateUse, InFlight, Live, Reading, Scan, ScheduleUse,
};
pub use why::{Reason, ReasonCode};
