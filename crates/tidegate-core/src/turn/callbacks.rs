//! Work that has been handed to a remote system, and the callbacks that end it.

use std::hash::Hasher;
use std::sync::Arc;

use rand::Rng;
use siphasher::sip::SipHasher24;
use tidegate_defs::{Json, Terms, show_duration};

use super::Turn;
use crate::event::storable;
use crate::state::Status;
use crate::{
    Answer, Ending, Fact, Outcome, Phase, Record, RecordId, Refusal, Report, RunId, RunState, State, Token,
    Verdict,
};

impl State {
    /// Derived rather than drawn, so that it can still be checked once its attempt has ended.
    fn callback_secret(&self, run: RunId, attempt: u32) -> Option<u64> {
        let mut hasher = self.seal.map(|[first, second]| SipHasher24::new_with_keys(first, second))?;
        hasher.write(&run.0.to_le_bytes());
        hasher.write(&attempt.to_le_bytes());
        Some(hasher.finish())
    }

    /// Whether the token was given to an attempt of an `async` job.
    pub fn is_callback(&self, token: &Token) -> bool {
        self.callback_secret(token.run, token.attempt) == Some(token.secret)
    }
}

impl Turn<'_> {
    pub(super) fn token(&mut self, run: RunId, attempt: u32, terms: &Terms) -> Token {
        if terms.is_async && self.state.seal.is_none() {
            let seal = [self.state.random.next_u64(), self.state.random.next_u64()];
            self.decide(Fact::Put(Record::Seal(seal)));
        }
        let derived = terms.is_async.then(|| self.state.callback_secret(run, attempt)).flatten();
        Token { run, attempt, secret: derived.unwrap_or_else(|| self.state.random.next_u64()) }
    }

    /// A remote system's word on its work. False if it changes nothing, as a repeat doesn't.
    pub fn call_back(&mut self, report: Report) -> Result<bool, Refusal> {
        let Report { token, verdict, .. } = report;
        if !self.state.is_callback(&token) {
            return Err(Refusal::NoSuchCallback);
        } else if self.state.lingers.get(&token).is_some() {
            self.end_linger(token);
        }
        let run = token.run;
        let Some(&ticket) = self.state.tickets.get(run).filter(|ticket| ticket.status != Status::Blocking)
        else {
            return Ok(false);
        };
        // An earlier hand-over may have arrived after all. A failure from before a replay is stale.
        let is_current = self.state.holds(&token);
        let is_recent = token.attempt > ticket.attempts - ticket.used;
        if !(is_current || verdict == Verdict::Succeeded || verdict == Verdict::Failed && is_recent) {
            return Ok(false);
        }
        match self.state.attempts.get(&run) {
            Some(attempt) if attempt.is_awaiting => {
                let (token, grant) = (attempt.token, attempt.grant.clone());
                let lingers_until = (!is_current).then(|| self.now().steady + grant.terms.linger);
                self.end_attempt(Report { token, ..report }, grant, lingers_until);
            }
            // The job has been given steps since, and only they can end it.
            Some(attempt) if attempt.grant.is_graph => return Ok(false),
            Some(_) if self.state.answers.get(&run).is_some() => return Ok(false),
            // The hand-over keeps its slot until it ends.
            Some(_) => {
                let output = report.output.map(|output| output.as_str().into());
                let answer = Answer { verdict, output, message: report.message.map(storable) };
                self.decide(Fact::Put(Record::Answer(run, answer)));
            }
            None => {
                let (state, outcome) = match verdict {
                    Verdict::Succeeded => (RunState::Succeeded, Outcome::Succeeded),
                    _ => (RunState::Failed, Outcome::Failed),
                };
                let grant = Arc::new(self.grant(&Arc::default(), Some("callback".into())));
                let ending =
                    Ending { grant, outcome, output: report.output, message: report.message.map(storable) };
                let blocks = state == RunState::Failed && self.failure_blocks(&ticket);
                self.finish_with(run, &ticket, state, blocks, ending);
            }
        }
        Ok(true)
    }

    /// The report of a callback that came while its attempt was still handing over.
    pub(super) fn take_answer(&mut self, token: Token) -> Option<Report> {
        let Answer { verdict, output, message } = self.state.answers.get(&token.run)?.clone();
        self.decide(Fact::Removed(RecordId::Answer(token.run)));
        Some(Report {
            output: output.as_deref().map(Json::from_stored),
            message,
            ..Report::new(token, verdict)
        })
    }

    pub(super) fn hand_over(&mut self, report: Report) {
        let run = report.token.run;
        let attempt = self.state.attempts.get(&run).expect("the report has an attempt");
        let (grant, ticket) = (attempt.grant.clone(), *self.state.tickets.get(run).expect("it has a ticket"));
        if !grant.terms.is_async {
            let report =
                Report::new(report.token, Verdict::Failed).saying("only an `async` job can be `awaiting`");
            self.end_attempt(report, grant, None);
        } else if self.state.answers.get(&run).is_some() {
            self.end_attempt(report, grant, None);
        } else if ticket.phase == Phase::Cancelling || attempt.forced.is_some() {
            self.abandon(run, Verdict::Stopped);
        } else {
            let phase = if attempt.is_overdue { Phase::AwaitingLate } else { Phase::Awaiting };
            self.set_phase(run, &ticket, phase);
        }
    }

    /// Ends the wait for a callback. Nothing can tell the remote system, so its work lingers.
    pub(super) fn abandon(&mut self, run: RunId, verdict: Verdict) {
        let attempt = self.state.attempts.get(&run).expect("an awaiting run has an attempt");
        let (token, grant, now) = (attempt.token, attempt.grant.clone(), self.now().steady);
        let waited = show_duration(now.since(grant.started.steady));
        let message = match verdict {
            Verdict::TimedOut => format!("no callback had come after {waited}"),
            _ => format!("ended by an operator after {waited}, before its callback came"),
        };
        let until = now + grant.terms.linger;
        self.end_attempt(Report::new(token, verdict).saying(message), grant, Some(until));
    }
}
