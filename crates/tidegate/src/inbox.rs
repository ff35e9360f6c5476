//! Everything that reaches the engine comes through here, in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tidegate_core::{
    Accepted, Action, Arrival, Live, Now, PollId, Prepared, Refusal, Report, RunId, RunState, State, Taken,
    Token, Turn,
};
use tidegate_defs::{EventKind, Name, Source, Target, Time};
use tidegate_store::LogChunk;
use tokio::sync::oneshot;

use crate::Error;
use crate::api::WorkReply;

/// Gathering ends once nothing has come for this long.
const LULL: Duration = Duration::from_micros(300);

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;
pub(crate) type Read = Box<dyn FnOnce(Result<(&mut State, Now), Error>) + Send>;
pub(crate) type Change = Box<dyn FnOnce(&mut Turn) -> Result<bool, Refusal> + Send>;

pub(crate) enum Input {
    Write(Write),
    /// Runs between turns, so it sees only what is committed.
    Read(Read),
    /// Answered when the run has finished.
    Watch(RunId, oneshot::Sender<()>),
    /// The worker's call has gone away.
    Withdraw(PollId),
    /// From the heartbeat, which has also refreshed the roster.
    Nudge {
        has_news: bool,
        has_mail: bool,
    },
    /// The guard or a pool has something for the state.
    Confer,
    Shutdown(Shutdown),
}

/// An input that needs a turn.
pub(crate) enum Write {
    Submit(Submit),
    Report(Report),
    Log(LogChunk),
    Work(Box<WorkCall>),
    Act(Box<Act>),
    Deliver(Box<Deliver>),
    Change(Change, Reply<bool>),
}

/// Each stage includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shutdown {
    #[default]
    No,
    /// Start nothing more.
    Drain,
    /// Tell running attempts to stop.
    Interrupt,
    /// Close the store once they have.
    Close,
}

pub(crate) struct Submit {
    pub(crate) runs: Vec<Prepared>,
    pub(crate) user: Name,
    /// Whether the caller wants to know how its first run stands after the turn.
    pub(crate) show: bool,
    pub(crate) reply: Reply<Submitted>,
}

pub(crate) struct Submitted {
    pub(crate) runs: Vec<Accepted>,
    pub(crate) at: Time,
    pub(crate) shown: Option<Box<Live>>,
}

pub(crate) struct Deliver {
    pub(crate) source: Arc<Source>,
    pub(crate) arrivals: VecDeque<Arrival>,
    pub(crate) reply: Reply<Taken>,
}

pub(crate) struct Act {
    pub(crate) action: Action,
    pub(crate) runs: Vec<RunId>,
    /// Runs that have left these states since they were chosen are left alone.
    pub(crate) only: Vec<RunState>,
    pub(crate) user: Name,
    pub(crate) reply: Reply<Vec<Result<bool, Refusal>>>,
}

pub(crate) struct WorkCall {
    pub(crate) id: PollId,
    pub(crate) worker: Name,
    pub(crate) jobs: Vec<Name>,
    pub(crate) room: u32,
    pub(crate) wait: Duration,
    pub(crate) holding: Vec<Token>,
    pub(crate) results: Vec<Report>,
    pub(crate) answer: WorkReply,
    pub(crate) reply: Reply<WorkReply>,
}

impl Write {
    /// Roughly how many rows it adds to a turn.
    pub(crate) fn weight(&self) -> usize {
        const BYTES_PER_ROW: usize = 1024;
        let of_run = |run: &Prepared| 1 + run.submission.input.as_str().len() / BYTES_PER_ROW;
        match self {
            Self::Submit(submit) => submit.runs.iter().map(of_run).sum(),
            Self::Deliver(deliver) => deliver.arrivals.iter().map(Arrival::run).map(of_run).sum(),
            Self::Log(chunk) => 1 + chunk.bytes.len() / BYTES_PER_ROW,
            Self::Work(call) => 1 + call.results.len(),
            Self::Act(act) => act.runs.len(),
            Self::Report(_) | Self::Change(..) => 1,
        }
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    queue: Mutex<Queue>,
    arrived: Condvar,
}

#[derive(Default)]
struct Queue {
    inputs: VecDeque<Input>,
    /// How many inputs the engine waits for, and until when.
    gathering: Option<(usize, Instant)>,
    closed: bool,
}

impl Inbox {
    /// Once the engine has stopped, the input is dropped, which its caller sees as `Error::Stopped`.
    pub(crate) fn send(&self, input: Input) {
        let mut queue = self.queue.lock();
        if !queue.closed {
            queue.inputs.push_back(input);
            let is_enough = queue.gathering.is_none_or(|(count, _)| queue.inputs.len() >= count);
            drop(queue);
            if is_enough {
                self.arrived.notify_one();
            }
        }
    }

    pub(crate) fn write(&self, write: Write) {
        self.send(Input::Write(write));
    }

    /// Publishes an event, unless the store is failing.
    pub(crate) fn remark(&self, kind: EventKind, subject: Target, message: String) {
        let publish = move |turn: &mut Turn| {
            turn.remark(kind, subject, message);
            Ok(true)
        };
        self.write(Write::Change(Box::new(publish), oneshot::channel().0));
    }

    /// A turn is about to answer callers and start attempts, and those that are quick will be back
    /// at once. Letting them gather keeps them from splitting into two groups that each pay for a
    /// commit. A lone caller never waits, since it is all that is expected.
    pub(crate) fn expect(&self, more: usize, within: Duration) {
        let mut queue = self.queue.lock();
        queue.gathering = (more > 0).then(|| (queue.inputs.len() + more, Instant::now() + within));
    }

    /// Swaps the empty `into` for all that has arrived, waiting up to `patience` for something.
    pub(crate) fn take(&self, into: &mut VecDeque<Input>, patience: Duration) {
        let (mut queue, deadline) = (self.queue.lock(), Instant::now() + patience);
        let mut seen = None;
        while let Some((count, until)) = queue.gathering
            && queue.inputs.len() < count
            && seen.replace(queue.inputs.len()) != Some(queue.inputs.len())
            && Instant::now() < until.min(deadline)
        {
            self.arrived.wait_until(&mut queue, until.min(deadline).min(Instant::now() + LULL));
        }
        queue.gathering = None;
        if queue.inputs.is_empty() && !patience.is_zero() {
            self.arrived.wait_until(&mut queue, deadline);
        }
        std::mem::swap(into, &mut queue.inputs);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.queue.lock().closed
    }

    pub(crate) fn close(&self) {
        let left = std::mem::replace(&mut *self.queue.lock(), Queue { closed: true, ..Queue::default() });
        drop(left);
    }
}
