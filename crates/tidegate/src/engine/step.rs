//! One turn: decide, commit, and only then answer and start.

use std::time::Instant;

use tidegate_core::{Accepted, Decided, Refusal, Report, State, Taken, Turn, Verdict};
use tidegate_store::{Batch, Fetched, LogChunk, Mail, Material, Needs, StoreError};

use super::Engine;
use crate::inbox::{Reply, Submit, Submitted, WorkCall, Write};
use crate::{Error, events};

/// A write that has been decided, and waits for the commit.
pub(super) enum Answer {
    Submit(Result<Vec<Accepted>, Refusal>, bool, Reply<Submitted>),
    Act(Vec<Result<bool, Refusal>>, Reply<Vec<Result<bool, Refusal>>>),
    Change(Result<bool, Refusal>, Reply<bool>),
    Work(Box<WorkCall>),
    Deliver(Taken, Reply<Taken>),
}

#[derive(Default)]
struct Owed {
    answers: Vec<Answer>,
    /// Kept in case the commit fails, since nobody else would send them again.
    reports: Vec<Report>,
    logs: Vec<LogChunk>,
}

impl Engine {
    pub(super) fn take_turn(&mut self) {
        let Some(state) = &mut self.state else { return };
        state.set_cut_off(self.published.contact.is_cut_off());
        // During an outage the state may be far behind, and the guard does better without it.
        if self.outage.is_none() {
            self.published.desk.confer(state, self.clock.now());
        }
        let (events_after, openings) = (state.unfed_after(), state.unopened());
        let has_duties = self.duties.has_mail
            || self.duties.has_silent
            || self.duties.must_declare
            || state.must_declare();
        if self.writes.is_empty()
            && !has_duties
            && self.outage.is_none()
            && !state.wants_turn(self.clock.now())
        {
            self.store.relax();
            let stops = state.take_stops();
            self.executor.stop(&stops);
            return drop(self.polls.answer(Vec::new(), &stops, state));
        }
        let (writes, began) = (self.next_writes(), Instant::now());
        let mail = if std::mem::take(&mut self.duties.has_mail) { self.store.mail() } else { Ok(Vec::new()) };
        let (mail, (fetched, has_failed_over)) = match mail.and_then(|mail| {
            Ok((self.begin(&Needs { openings, ..needs(&writes, &mail, events_after) })?, mail))
        }) {
            Ok((begun, mail)) => (mail, begun),
            Err(error) => return self.begin_outage(&error, writes),
        };
        self.duties.has_mail = !mail.is_empty();
        let mut state = self.state.take().expect("a turn has begun");
        self.published.desk.confer(&mut state, self.clock.now());
        let (decided, owed) = self.decide(&mut state, writes, mail, fetched, has_failed_over);
        let mut batch = Batch::new(&decided, &owed.logs);
        batch.took_mail = self.duties.has_mail;
        match self.store.commit(&batch) {
            Ok(materials) => {
                self.end_outage();
                self.duties.remembered = None;
                self.chores.unfolded.add(&batch);
                self.published.counters.lock().add(
                    &decided,
                    &batch.tally,
                    &state.definitions().definitions,
                    began.elapsed(),
                );
                let local_starts = decided.starts.iter().filter(|start| start.poll.is_none()).count();
                self.inbox.expect(local_starts + owed.answers.len(), began.elapsed() / 2);
                owed.reports.iter().for_each(|report| self.executor.forget(report.token));
                self.act_on(&mut state, decided, materials, owed.answers);
                self.state = Some(state);
            }
            // The state is ahead of the store now, so it must be loaded again.
            Err(error) => {
                self.set_aside(state);
                self.undo(&error, decided, owed);
            }
        }
    }

    /// Takes the lock, with the state up to date. Also says whether the database has failed over.
    pub(super) fn begin(&mut self, needs: &Needs) -> Result<(Fetched, bool), StoreError> {
        loop {
            let (news, fetched) = self.store.begin(needs)?;
            let has_failed_over = news.has_failed_over;
            self.take_in(news)?;
            if let Some(fetched) = fetched {
                self.executor.note_turn();
                // Renewals have been piling up unread during a long wait for the lock.
                if let Some(state) =
                    self.state.as_mut().filter(|_| self.listened_at.elapsed() > super::DEAF_AFTER)
                {
                    state.resume_listening(self.clock.now().steady);
                }
                return Ok((fetched, has_failed_over));
            }
            self.duties.has_news = true;
            self.catch_up()?;
        }
    }

    fn decide(
        &mut self,
        state: &mut State,
        writes: Vec<Write>,
        mail: Vec<Mail>,
        mut fetched: Fetched,
        has_failed_over: bool,
    ) -> (Decided, Owed) {
        for write in &writes {
            if let Write::Work(call) = write
                && !call.reply.is_closed()
            {
                state.open_poll(call.id, call.worker.clone(), &call.jobs, call.room);
            }
        }
        let (mut turn, mut owed) = (self.open_turn(state, has_failed_over), Owed::default());
        turn.expect(writes.iter().map(Write::weight).sum());
        owed.reports.reserve(writes.len());
        let mut writes = writes.into_iter().peekable();
        if let Some(Write::Act(act)) = writes.next_if(|write| matches!(write, Write::Act(_))) {
            let results =
                turn.act(act.action, &act.runs, &act.only, std::mem::take(&mut fetched.finished), &act.user);
            owed.answers.push(Answer::Act(results, act.reply));
        } else {
            turn.open_graphs(std::mem::take(&mut fetched.openings));
        }
        // Starts that never ran are given back first, or declaring would count them as lost.
        let writes: Vec<Write> = writes.collect();
        writes.iter().filter(|_| self.duties.must_declare).for_each(|write| match write {
            Write::Report(report) if report.verdict == Verdict::Undelivered => {
                _ = turn.report(report.clone())
            }
            _ => {}
        });
        self.do_duties(&mut turn);
        for Mail { submission, fault, user, .. } in
            mail.into_iter().filter(|each| fetched.mail.contains(&each.id))
        {
            turn.take_mailed(submission, fault, &user, &mut fetched.idempotency);
        }
        fetched.events.iter().for_each(|(after, events, is_all)| turn.feed(*after, events, *is_all));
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
                Write::Deliver(deliver) => {
                    let taken =
                        turn.take_arrivals(&deliver.source, deliver.arrivals, &mut fetched.idempotency);
                    owed.answers.push(Answer::Deliver(taken, deliver.reply));
                }
                Write::Act(_) => unreachable!("an action only begins a turn"),
                Write::Change(change, reply) => owed.answers.push(Answer::Change(change(&mut turn), reply)),
                Write::Work(mut call) => {
                    hear_worker(&mut turn, &mut call);
                    owed.answers.push(Answer::Work(call));
                }
            }
        }
        (turn.finish(), owed)
    }

    pub(super) fn act_on(
        &mut self,
        state: &mut State,
        decided: Decided,
        materials: Vec<Material>,
        answers: Vec<Answer>,
    ) {
        let Decided { facts, starts, stops, events, head, .. } = decided;
        let (mut remote, count) = (Vec::new(), starts.len());
        let local = starts.into_iter().zip(materials).filter_map(|pair| match pair.0.poll {
            Some(_) => {
                remote.push(pair);
                None
            }
            None => Some(pair),
        });
        self.executor.start(local, count);
        self.executor.stop(&stops);
        self.published.desk.confer(state, self.clock.now());
        self.notice(state, &facts);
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
                Answer::Deliver(taken, reply) => drop(reply.send(Ok(taken))),
                Answer::Work(call) => self.polls.open(call, state),
            }
        }
        let undelivered = self.polls.answer(remote, &stops, state);
        self.writes.extend(undelivered.into_iter().map(Write::Report));
        events.iter().for_each(events::log);
    }

    fn undo(&mut self, error: &StoreError, decided: Decided, owed: Owed) {
        let unavailable = || Error::Unavailable(error.to_string());
        for answer in owed.answers {
            match answer {
                Answer::Submit(_, _, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Act(_, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Change(_, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Deliver(_, reply) => drop(reply.send(Err(unavailable()))),
                Answer::Work(call) => drop(call.reply.send(Err(unavailable()))),
            }
        }
        // A commit that reported an error may have landed, and then these must be given back.
        let unstarted = decided.starts.iter().map(|start| Report::new(start.token, Verdict::Undelivered));
        // They go first, so that they are in the turn that declares.
        let (logs, reports) =
            (owed.logs.into_iter().map(Write::Log), owed.reports.into_iter().map(Write::Report));
        self.begin_outage(error, unstarted.map(Write::Report).chain(logs).chain(reports).collect());
    }
}

fn needs(writes: &[Write], mail: &[Mail], events_after: Option<u64>) -> Needs {
    let identity =
        |Mail { submission, .. }: &Mail| Some((submission.job.clone(), submission.idempotency_key.clone()?));
    let (identities, mail) =
        (mail.iter().filter_map(identity).collect(), mail.iter().map(|each| each.id).collect());
    let mut needs = Needs { identities, mail, events_after, ..Needs::default() };
    for write in writes {
        match write {
            Write::Submit(submit) => {
                needs.identities.extend(submit.runs.iter().filter_map(|run| run.identity()))
            }
            Write::Deliver(deliver) => {
                needs.identities.extend(deliver.arrivals.iter().filter_map(|each| each.run().identity()))
            }
            Write::Act(act) => needs.finished.extend(&act.runs),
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
