//! One turn: decide, commit, and only then answer and start.

use std::time::Instant;

use tidegate_core::{
    Accepted, Decided, Event, EventKind, Fact, Record, RecordId, Refusal, Report, State, Turn, Verdict,
};
use tidegate_defs::Definitions;
use tidegate_store::{Batch, Fetched, LogChunk, Material, Needs, StoreError};

use super::Engine;
use crate::Error;
use crate::inbox::{Act, Reply, Submit, Submitted, WorkCall, Write};

/// A write that has been decided, and waits for the commit.
enum Answer {
    Submit(Result<Vec<Accepted>, Refusal>, bool, Reply<Submitted>),
    Act(Vec<Result<bool, Refusal>>, Reply<Vec<Result<bool, Refusal>>>),
    Change(Result<bool, Refusal>, Reply<bool>),
    Work(Box<WorkCall>),
}

#[derive(Default)]
struct Owed {
    answers: Vec<Answer>,
    /// Kept in case the commit fails, since nobody else would send them again.
    reports: Vec<Report>,
    logs: Vec<LogChunk>,
}

impl Engine {
    /// Takes the definitions and settles old attempts together, before anything can start.
    pub(crate) fn first_turn(&mut self, definitions: Option<Definitions>) -> Result<(), StoreError> {
        let mut state = self.state.take().expect("a new engine has loaded its state");
        let definitions =
            definitions.filter(|new| !state.definitions().definitions.changes_to(new).is_empty());
        let mut turn = state.turn(self.clock.now());
        if let Some(definitions) = definitions {
            turn.define(definitions, &"startup".into());
        }
        // This process holds the store's lock, so every other that used it has ended.
        turn.settle(|node| node != self.capacity.node);
        let decided = turn.finish();
        let materials = self.store.commit(&Batch::new(&decided, &[]))?;
        self.act_on(&mut state, decided, materials, Vec::new());
        self.state = Some(state);
        Ok(())
    }

    pub(super) fn take_turn(&mut self) {
        let Some(mut state) = self.state.take() else { return };
        let writes = self.next_writes();
        let fetched = match self.store.fetch(&needs(&writes, &state)) {
            Ok(fetched) => fetched,
            Err(error) => {
                self.state = Some(state);
                return self.begin_outage(&error, writes);
            }
        };
        let (decided, owed) = self.decide(&mut state, writes, fetched);
        let batch = Batch::new(&decided, &owed.logs);
        let wrote = !batch.is_empty();
        match self.store.commit(&batch) {
            Ok(materials) => {
                if wrote {
                    self.end_outage();
                }
                self.act_on(&mut state, decided, materials, owed.answers);
                self.state = Some(state);
            }
            // The state is ahead of the store now, so it is dropped.
            Err(error) => self.undo(&error, decided, owed),
        }
    }

    fn decide(&mut self, state: &mut State, writes: Vec<Write>, mut fetched: Fetched) -> (Decided, Owed) {
        for write in &writes {
            if let Write::Work(call) = write
                && !call.reply.is_closed()
            {
                state.open_poll(call.id, call.worker.clone(), &call.jobs, call.room);
            }
        }
        let (mut turn, mut owed) = (state.turn(self.clock.now()), Owed::default());
        for write in writes {
            match write {
                Write::Report(report) => {
                    turn.report(report.clone());
                    owed.reports.push(report);
                }
                Write::Log(chunk) => owed.logs.push(chunk),
                Write::Submit(Submit { runs, user, show, reply }) => {
                    owed.answers.push(Answer::Submit(
                        turn.submit(runs, &user, &mut fetched.idempotency),
                        show,
                        reply,
                    ));
                }
                Write::Act(act) => {
                    let Act { action, runs, only, user, reply } = *act;
                    let results =
                        turn.act(action, &runs, &only, std::mem::take(&mut fetched.finished), &user);
                    owed.answers.push(Answer::Act(results, reply));
                }
                Write::Change(change, reply) => owed.answers.push(Answer::Change(change(&mut turn), reply)),
                Write::Work(mut call) => {
                    hear_worker(&mut turn, &mut call);
                    owed.answers.push(Answer::Work(call));
                }
            }
        }
        (turn.finish(), owed)
    }

    fn act_on(
        &mut self,
        state: &mut State,
        decided: Decided,
        materials: Vec<Material>,
        answers: Vec<Answer>,
    ) {
        let Decided { facts, starts, stops, events, head, .. } = decided;
        let (remote, local) = starts.into_iter().zip(materials).partition(|(start, _)| start.poll.is_some());
        self.executor.start(local);
        stops.iter().for_each(|token| self.executor.stop(*token));
        if facts.iter().any(is_published) {
            self.published.update(state);
            self.chores.next = Instant::now();
        }
        for answer in answers {
            match answer {
                Answer::Submit(result, show, reply) => {
                    let submitted = result.map(|runs| {
                        let shown = runs.first().filter(|_| show).and_then(|first| state.live(first.run));
                        Submitted { runs, at: head.now.wall, shown: shown.map(Box::new) }
                    });
                    drop(reply.send(submitted.map_err(Into::into)));
                }
                Answer::Act(results, reply) => drop(reply.send(Ok(results))),
                Answer::Change(result, reply) => drop(reply.send(result.map_err(Into::into))),
                Answer::Work(call) => self.polls.open(call, state),
            }
        }
        let undelivered = self.polls.answer(remote, &stops, state);
        self.writes.extend(undelivered.into_iter().map(Write::Report));
        if !self.watchers.is_empty() {
            for fact in &facts {
                if let Fact::Finished { run, .. } = fact {
                    self.watchers.remove(run);
                }
            }
        }
        events.iter().for_each(log);
    }

    fn undo(&mut self, error: &StoreError, decided: Decided, owed: Owed) {
        let unavailable = || Error::Unavailable(error.to_string());
        for answer in owed.answers {
            match answer {
                Answer::Submit(_, _, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Act(_, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Change(_, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Work(call) => drop(call.reply.send(Err(unavailable()))),
            }
        }
        // A commit that reported an error may have landed, and then these must be given back.
        let unstarted = decided.starts.iter().map(|start| Report::new(start.token, Verdict::Undelivered));
        let reports = owed.reports.into_iter().chain(unstarted).map(Write::Report);
        self.begin_outage(error, owed.logs.into_iter().map(Write::Log).chain(reports).collect());
    }
}

fn needs(writes: &[Write], state: &State) -> Needs {
    let mut needs = Needs::default();
    for write in writes {
        match write {
            Write::Submit(submit) => {
                needs.identities.extend(submit.runs.iter().filter_map(|run| run.identity()))
            }
            Write::Act(act) => {
                needs.finished.extend(act.runs.iter().filter(|run| state.state_of(**run).is_none()))
            }
            _ => {}
        }
    }
    needs
}

fn hear_worker(turn: &mut Turn, call: &mut WorkCall) {
    // Before the results, since a worker may list a token in both.
    let gone = call.holding.extract_if(.., |token| !turn.state().holds(token));
    call.answer.refused.extend(gone.map(|token| token.to_string()));
    for report in std::mem::take(&mut call.results) {
        let token = report.token;
        if !turn.report(report) {
            call.answer.refused.push(token.to_string());
        }
    }
    turn.renew(&call.holding);
}

fn is_published(fact: &Fact) -> bool {
    matches!(
        fact,
        Fact::Put(Record::Definitions(_) | Record::Credential(_)) | Fact::Removed(RecordId::Credential(_))
    )
}

fn log(Event { kind, subject, run, user, message }: &Event) {
    let (run, user) = (run.map(|run| run.0), user.as_deref());
    // Messages quote what jobs wrote, which must not forge a line of the log.
    let message = message.replace(char::is_control, " ");
    match kind {
        EventKind::Operator(_) => tracing::info!(event = %kind, %subject, user, "{message}"),
        _ => tracing::warn!(event = %kind, %subject, run, "{message}"),
    }
}
