//! Turning messages, files and rows into runs. Only a source's reader is heard.

use std::collections::VecDeque;

use tidegate_defs::{Definitions, Json, Name, Source};

use super::Turn;
use crate::{
    Earlier, Fact, Idempotency, NodeId, Prepared, Reader, Record, RecordId, Refusal, RunId, Submission,
    Versioned,
};

/// A message, a file or a row, as a run.
#[derive(Debug, Clone)]
pub struct Arrival {
    run: Prepared,
    /// Why the run fails without being tried.
    fault: Option<String>,
    /// Of a file or row.
    identity: Option<Name>,
    /// The input only keeps what came, and is not for the job.
    is_unreadable: bool,
}

/// Ends the name of the user of such a run.
pub(super) const UNREADABLE: &str = "/unreadable";

pub(super) fn user_of(source: &Source) -> Name {
    format!("source/{}", source.name).into()
}

/// Whether this user's runs only keep what could not be read.
pub fn is_unreadable(user: &str) -> bool {
    user.strip_prefix("source/").unwrap_or(user).ends_with(UNREADABLE)
}

/// Of two envelopes, or inputs that keep what can't be read. Headers can change between two deliveries.
fn has_same_body(envelope: &Json, other: &Json) -> bool {
    #[derive(serde::Deserialize)]
    struct Envelope {
        #[serde(alias = "text", alias = "base64", alias = "kept_in")]
        body: Json,
    }
    let [first, second] = [envelope, other].map(|each| each.to_value::<Envelope>().ok());
    first.zip(second).is_some_and(|(first, second)| first.body.means_the_same(&second.body))
}

impl Arrival {
    pub fn new(source: &Source, input: Json, identity: Option<Name>, current: &Versioned) -> Self {
        let mut arrival = Self::unchecked(source, input, identity);
        match arrival.run.submission.clone().prepare(current) {
            Ok(run) => arrival.run = run,
            Err(refusal) => arrival.fault = Some(refusal.to_string()),
        }
        arrival
    }

    pub fn unreadable(source: &Source, kept: Json, identity: Option<Name>, cause: String) -> Self {
        Self { fault: Some(cause), is_unreadable: true, ..Self::unchecked(source, kept, identity) }
    }

    fn unchecked(source: &Source, input: Json, identity: Option<Name>) -> Self {
        // A table may give a new row the id of one that has gone, so rows are only ever `Seen`.
        let idempotency_key = identity.clone().filter(|_| !source.is_query());
        let run = Prepared::unchecked(Submission {
            job: source.job.clone(),
            input,
            idempotency_key,
            ..Submission::default()
        });
        Self {
            run,
            fault: None,
            identity: identity.filter(|_| !source.is_subscriber()),
            is_unreadable: false,
        }
    }

    pub fn traced(mut self, trace: Option<crate::Trace>) -> Self {
        self.run.submission.traceparent = trace.map(Box::new);
        self
    }

    pub fn failing(self, cause: String) -> Self {
        Self { fault: Some(cause), ..self }
    }

    pub fn run(&self) -> &Prepared {
        &self.run
    }
}

/// What became of some arrivals. They are taken in order.
#[derive(Debug, Default)]
pub struct Taken {
    pub new: usize,
    /// Those that were runs already.
    pub repeats: usize,
    /// Those that are in `State::seen_by` from now on.
    pub seen: Vec<Name>,
    pub left: VecDeque<Arrival>,
    /// The limit that stopped the rest. With none, this node is no longer to read the source.
    pub backlog: Option<String>,
}

impl Turn<'_> {
    pub(super) fn claim_sources(&mut self) {
        let reader = Reader { node: self.state.host.own.capacity.node, since: self.now().steady };
        for source in self.state.sources_to_claim() {
            self.decide(Fact::Put(Record::Reader(source, reader)));
        }
    }

    /// Frees the sources of nodes that are known to have ended.
    pub fn free_sources(&mut self, has_ended: impl Fn(NodeId) -> bool) {
        let ended = self.state.intake.readers.iter().filter(|(_, reader)| has_ended(reader.node));
        for source in ended.map(|(source, _)| source.clone()).collect::<Vec<_>>() {
            self.decide(Fact::Removed(RecordId::Reader(source)));
        }
    }

    pub fn take_arrivals(
        &mut self,
        source: &Source,
        arrivals: VecDeque<Arrival>,
        known: &mut Idempotency,
    ) -> Taken {
        let mut taken = Taken { left: arrivals, ..Taken::default() };
        let current = self.state.definitions.definitions.sources.get(&source.name);
        if !current.is_some_and(|current| current.is_like(source) && self.state.is_reading(current)) {
            return taken;
        }
        let user = user_of(source);
        while let Some(arrival) = taken.left.pop_front() {
            let identity = arrival.identity.clone();
            let was_seen = identity
                .as_ref()
                .zip(self.state.intake.seen.get(&source.name))
                .is_some_and(|(id, seen)| seen.contains(id));
            let is_new =
                match if was_seen { Ok(false) } else { self.take_arrival(source, arrival, &user, known) } {
                    Ok(is_new) => is_new,
                    Err((arrival, backlog)) => {
                        taken.left.push_front(*arrival);
                        return Taken { backlog: Some(backlog), ..taken };
                    }
                };
            *(if is_new { &mut taken.new } else { &mut taken.repeats }) += 1;
            // One that comes again could not be moved, and may outlast its idempotency key.
            if let Some(identity) = identity.filter(|_| source.remembers() || source.is_query() || !is_new) {
                taken.seen.push(identity.clone());
                self.decide(Fact::Put(Record::Seen(source.name.clone(), identity)));
            }
        }
        taken
    }

    /// Whether it is new. If there is no room, it comes back with the reason.
    fn take_arrival(
        &mut self,
        source: &Source,
        Arrival { run, fault, identity, is_unreadable }: Arrival,
        user: &Name,
        known: &mut Idempotency,
    ) -> Result<bool, (Box<Arrival>, String)> {
        if let Some(fault) = fault {
            let user = if is_unreadable { &(user.clone() + UNREADABLE) } else { user };
            return Ok(self.fail_arrival(source, run, fault, user, known));
        }
        let mut run = Some(run);
        let refusal = match self.submit_one(&mut run, user, known) {
            Ok(accepted) => return Ok(!accepted.repeated),
            Err(refusal) => refusal,
        };
        let mut run = run.expect("it was refused");
        let earlier = run.identity().and_then(|identity| known.get(&identity));
        let is_redelivered = source.envelope
            && source.is_subscriber()
            && earlier.is_some_and(|earlier| has_same_body(&earlier.input, &run.submission.input));
        match refusal {
            Refusal::Backlog { .. } => {
                Err((Box::new(Arrival { run, fault: None, identity, is_unreadable }), refusal.to_string()))
            }
            Refusal::KeyReused { .. } if is_redelivered => Ok(false),
            Refusal::KeyReused { run: first, .. } => {
                let cause = format!(
                    "it has the same identity as run {first}, and another body; replay it if it is new"
                );
                run.submission.idempotency_key = None;
                self.add_as_failed(run, cause, user);
                Ok(true)
            }
            _ => {
                let run = Prepared::unchecked(run.submission);
                Ok(self.fail_arrival(source, run, refusal.to_string(), user, known))
            }
        }
    }

    /// A message with an earlier one's identity and another body is no repeat, even if it is faulty.
    fn fail_arrival(
        &mut self,
        source: &Source,
        mut run: Prepared,
        fault: String,
        user: &Name,
        known: &mut Idempotency,
    ) -> bool {
        let (input, is_wrapped) = (&run.submission.input, source.envelope || is_unreadable(user));
        let earlier = run.identity().and_then(|identity| known.get(&identity));
        let differs = earlier.filter(|earlier| earlier.lasts(self.now().wall)).is_some_and(|earlier| {
            !(earlier.input.means_the_same(input) || is_wrapped && has_same_body(&earlier.input, input))
        });
        if differs && source.is_subscriber() {
            run.submission.idempotency_key = None;
        }
        self.fail_once(run, fault, user, known)
    }

    /// False if a run has its idempotency key already.
    pub(super) fn fail_once(
        &mut self,
        run: Prepared,
        fault: String,
        user: &Name,
        known: &mut Idempotency,
    ) -> bool {
        if let Some(identity) = run.identity() {
            if known.get(&identity).is_some_and(|earlier| earlier.lasts(self.now().wall)) {
                return false;
            }
            let (id, input) = (RunId(self.state.head.last_run + 1), run.submission.input.clone());
            known.insert(identity, Earlier { run: id, input, ended_at: None });
        }
        self.add_as_failed(run, fault, user);
        true
    }

    /// The ids that a source has seen say nothing of another server's rows, or of another column. A
    /// connection that keeps its name or its URL is taken for the same, renamed or moved.
    pub(super) fn forget_other_rows(&mut self, new: &Definitions) {
        let current = self.state.definitions.clone();
        let url = |all: &Definitions, source: &Source| {
            Some(all.connections.get(source.connection.as_ref()?)?.url.clone())
        };
        let column = |source: &Source| source.id.as_ref().map(|id| id.to_ascii_lowercase());
        for (name, old) in current.definitions.sources.iter().filter(|(_, old)| old.is_query()) {
            let Some(source) = new.sources.get(name) else { continue };
            let is_same_server =
                source.connection == old.connection || url(new, source) == url(&current.definitions, old);
            if !is_same_server || column(source) != column(old) {
                self.forget_seen(name, self.state.seen_by(name).cloned().collect());
            }
        }
    }

    pub fn forget_seen(&mut self, source: &Name, identities: Vec<Name>) {
        identities
            .into_iter()
            .for_each(|identity| self.decide(Fact::Removed(RecordId::Seen(source.clone(), identity))));
    }
}
