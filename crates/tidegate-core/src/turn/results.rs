//! What becomes of a run when its attempt ends.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tidegate_defs::{Backoff, EventKind, Json, OnTimeout, Target, Terms, Time, show_duration};

use super::Turn;
use super::breakers::Excuse;
use crate::Served;
use crate::event::storable;
use crate::ids::{JobId, KeyId};
use crate::state::Packed;
use crate::{
    Ending, Event, Fact, Grant, Linger, Outcome, Phase, Progress, Record, RecordId, Report, RunId, RunState,
    Steady, Token, Verdict,
};

const LONGEST_DEFERRAL: Duration = Duration::from_secs(3600);
/// A deferral uses no attempt, so with no pause it would spin.
const SHORTEST_DEFERRAL: Duration = Duration::from_millis(10);
const SERVED_KEPT: Duration = Duration::from_secs(60);
const OUTPUT_BYTES_IN_EVENT: usize = 1000;

enum Next {
    Finish(RunState),
    /// After this pause, and whether the attempt counts.
    Again(Duration, bool),
}

impl Turn<'_> {
    /// False if the token's attempt is no longer in flight, which makes a repeat harmless.
    pub fn report(&mut self, mut report: Report) -> bool {
        let Some(attempt) =
            self.state.attempts.get(&report.token.run).filter(|each| each.token == report.token)
        else {
            // It is too late to count, but it shows that the work has stopped.
            if !report.may_be_running && self.state.lingers.get(&report.token).is_some() {
                self.end_linger(report.token);
            }
            return false;
        };
        match report.verdict {
            // The hand-over has been reported before.
            Verdict::Awaiting | Verdict::Undelivered if attempt.is_awaiting => return true,
            Verdict::Awaiting => {
                self.hand_over(report);
                return true;
            }
            _ => {}
        }
        let (grant, now) = (attempt.grant.clone(), self.now().steady);
        // A worker reports all that it was told to stop as `retry`.
        if grant.worker.is_some() && report.verdict == Verdict::Retry {
            if grant.terms.on_timeout != OnTimeout::Notify && attempt.timeout_at().is_some_and(|at| at <= now)
            {
                report.verdict = Verdict::TimedOut;
            } else if attempt.is_asked {
                report.verdict = Verdict::Stopped;
            }
        }
        let lingers_until = report.may_be_running.then(|| now + grant.terms.linger);
        self.end_attempt(report, grant, lingers_until);
        true
    }

    pub(super) fn end_attempt(&mut self, report: Report, grant: Arc<Grant>, lingers_until: Option<Steady>) {
        let (report, lingers_until) =
            self.take_answer(report.token).map_or((report, lingers_until), |answer| (answer, None));
        let run = report.token.run;
        let ticket = *self.state.tickets.get(run).expect("an attempt has a ticket");
        self.note_served(ticket.job, ticket.key);
        let lingers_until = lingers_until.map(|until| until.max(self.may_run_until(run, report.verdict)));
        if let Some(until) = lingers_until.filter(|until| *until > self.now().steady) {
            self.linger(report.token, &ticket, &grant.terms, until);
        }
        let is_overdue = self.state.attempts.get(&run).is_some_and(|attempt| attempt.is_overdue);
        if report.verdict == Verdict::TimedOut && !is_overdue {
            self.announce_timeout(run, &ticket, &grant.terms);
        }
        let has_breakers = self.state.catalog[ticket.job].has_breakers;
        let excuse =
            if has_breakers { self.sample(run, &ticket, report.verdict, &grant, is_overdue) } else { None };
        let is_put_off = excuse.as_ref().is_some_and(|excuse| excuse.pause.is_some());
        let (outcome, next) = self.judge(report.verdict, &ticket, &grant.terms, excuse);
        if is_overdue && matches!(outcome, Outcome::Succeeded | Outcome::Failed | Outcome::Deferred) {
            let took = show_duration(self.now().steady.since(grant.started.steady));
            let message = format!(
                "attempt {} of run {run} ended after all, in {took}: {outcome}",
                report.token.attempt
            );
            self.events.push(self.event_of_run(EventKind::RunFinishedLate, run, &ticket, message));
        }
        let report = if grant.terms.is_async { masked(report) } else { report };
        let ending = Ending { grant, outcome, output: report.output, message: report.message.map(storable) };
        match next {
            Next::Finish(state) => {
                let blocks = state == RunState::Failed && self.failure_blocks(&ticket);
                self.finish_with(run, &ticket, state, blocks, ending);
            }
            Next::Again(pause, counts) => {
                let progress = Progress {
                    phase: if ticket.phase == Phase::Held {
                        Phase::Held
                    } else if outcome == Outcome::Deferred || is_put_off {
                        Phase::Deferred
                    } else {
                        Phase::Open
                    },
                    not_before: if pause.is_zero() { Time::ZERO } else { self.now().wall + pause },
                    attempts: ticket.attempts + 1,
                    used: ticket.used + u32::from(counts),
                };
                self.decide(Fact::Updated { run, progress, ending: Some(ending) });
            }
        }
    }

    fn judge(
        &mut self,
        verdict: Verdict,
        ticket: &Packed,
        terms: &Terms,
        excuse: Option<Excuse>,
    ) -> (Outcome, Next) {
        let cancelled = ticket.phase == Phase::Cancelling;
        let outcome = match verdict {
            Verdict::Awaiting => unreachable!("a hand-over ends no attempt"),
            Verdict::Succeeded => Outcome::Succeeded,
            Verdict::Stopped if cancelled => Outcome::Cancelled,
            Verdict::Retry | Verdict::Failed => Outcome::Failed,
            Verdict::Deferred(_) => Outcome::Deferred,
            Verdict::TimedOut => Outcome::TimedOut,
            Verdict::Stopped | Verdict::Undelivered => Outcome::Interrupted,
            Verdict::Lost => Outcome::Lost,
        };
        let next = match verdict {
            Verdict::Succeeded => Next::Finish(RunState::Succeeded),
            _ if cancelled => Next::Finish(RunState::Cancelled),
            Verdict::Deferred(asked) => Next::Again(self.defer(ticket, terms, asked), false),
            Verdict::Undelivered => Next::Again(Duration::ZERO, false),
            Verdict::Stopped if terms.attempts > 1 => Next::Again(Duration::ZERO, false),
            Verdict::Failed => Next::Finish(RunState::Failed),
            // A job with one attempt runs at most once, whatever the reason.
            _ if let Some(Excuse { pause }) = excuse.filter(|_| terms.attempts > 1) => {
                Next::Again(pause.unwrap_or_else(|| self.backoff(terms.backoff, ticket.used)), false)
            }
            _ if ticket.used + 1 >= terms.attempts => Next::Finish(RunState::Failed),
            _ => Next::Again(self.backoff(terms.backoff, ticket.used), true),
        };
        (outcome, next)
    }

    pub(super) fn failure_blocks(&self, ticket: &Packed) -> bool {
        let catalog = &self.state.catalog;
        catalog[ticket.job].gates.iter().any(|gate| catalog[*gate].limits.blocks_on_failure())
    }

    pub(super) fn finish_with(
        &mut self,
        run: RunId,
        ticket: &Packed,
        state: RunState,
        blocks: bool,
        ending: Ending,
    ) {
        let job = self.state.catalog[ticket.job].name.clone();
        if state == RunState::Failed {
            let message =
                format!("run {run} failed: {}", ending.message.as_deref().unwrap_or("no reason was given"));
            let output = ending.output.as_ref().map(tail);
            self.events
                .push(Event { output, ..self.event_of_run(EventKind::RunFailed, run, ticket, message) });
        }
        if state == RunState::Succeeded && !self.state.ticks_in_flight.is_empty() {
            self.meet_deadline(run);
        }
        if blocks {
            let line = match self.state.keys.text(ticket.key).as_str() {
                "" => "the runs behind it".into(),
                key => format!("key {key:?}"),
            };
            let message = format!("run {run} blocks {line} until it is replayed or discarded");
            self.events.push(self.event_of_run(EventKind::KeyBlocked, run, ticket, message));
        }
        self.decide(Fact::Finished {
            run,
            job,
            state,
            attempts: ticket.attempts + 1,
            blocks,
            spent: self.state.spent(ticket, Some(&ending.grant)),
            ending: Some(ending),
        });
    }

    /// Nothing tells a remote system that its work is no longer awaited.
    fn may_run_until(&self, run: RunId, verdict: Verdict) -> Steady {
        let attempt = self.state.attempts.get(&run).filter(|attempt| {
            // A hand-over that a shutdown interrupts is one that broke off, and is tried again.
            let is_called_off = verdict == Verdict::Stopped && attempt.cancelled.or(attempt.forced).is_some();
            attempt.grant.terms.lingers_to_timeout && (attempt.is_awaiting || is_called_off)
        });
        attempt.and_then(|attempt| attempt.timeout_at()).unwrap_or_default()
    }

    fn linger(&mut self, token: Token, ticket: &Packed, terms: &Terms, until: Steady) {
        let (job, key) =
            (self.state.catalog[ticket.job].name.clone(), self.state.keys.text(ticket.key).clone());
        self.decide(Fact::Put(Record::Linger(token, Linger { job, key, gates: terms.gates.clone(), until })));
    }

    pub(super) fn end_linger(&mut self, token: Token) {
        let hold = &self.state.lingers.get(&token).expect("only a linger is ended").hold;
        self.note_served(hold.job, hold.key);
        self.decide(Fact::Removed(RecordId::Linger(token)));
    }

    /// Sends a job to the back of the order at its exclusions, if another is waiting.
    fn note_served(&mut self, job: JobId, key: KeyId) {
        let served = Served { turn: self.state.head.turn + 1, until: self.now().steady + SERVED_KEPT };
        for key in self.state.contested(job, key) {
            let entry = &self.state.catalog[job];
            if entry.served.get(&key).is_none_or(|known| known.turn < served.turn) {
                self.decide(Fact::Put(Record::Served(entry.name.clone(), key, served)));
            }
        }
    }

    /// Closes what the deferral speaks for, and gives how long.
    fn defer(&mut self, ticket: &Packed, terms: &Terms, asked: Option<Duration>) -> Duration {
        let asked = asked.filter(|pause| !pause.is_zero());
        let pause = asked.unwrap_or_else(|| self.backoff(terms.backoff, ticket.attempts - ticket.used));
        let pause = pause.clamp(SHORTEST_DEFERRAL, LONGEST_DEFERRAL);
        let key = Some(self.state.keys.text(ticket.key).clone()).filter(|key| !key.is_empty());
        let (target, key) = match &terms.defer {
            Some(gate) => (Target::gate(gate.clone()), None),
            None => (Target::job(self.state.catalog[ticket.job].name.clone()), key),
        };
        let until = self.now().steady + pause;
        if self.state.end_of(&RecordId::Closure(target.clone(), key.clone())).is_none_or(|end| end < until) {
            self.decide(Fact::Put(Record::Closure(target, key, until)));
        }
        pause
    }

    /// Doubles up to the cap. Jitter spreads out runs that failed together.
    fn backoff(&mut self, Backoff { initial, max }: Backoff, earlier_tries: u32) -> Duration {
        if initial == max {
            return max;
        }
        let doubled = initial.saturating_mul(2u32.saturating_pow(earlier_tries)).min(max);
        doubled.mul_f64(self.state.random.random_range(0.75..=1.0))
    }
}

/// A client's error often quotes its URL, and whoever has a callback's can end the run.
fn masked(report: Report) -> Report {
    let mask = |text: &str| text.replace(&report.token.to_string(), "[secret]");
    let output = report.output.as_ref().map(|output| Json::from_stored(&mask(output.as_str())));
    Report { output, message: report.message.as_deref().map(mask), ..report }
}

fn tail(output: &Json) -> String {
    let text = output.to_value().unwrap_or_else(|_| output.to_string());
    storable(text[text.ceil_char_boundary(text.len().saturating_sub(OUTPUT_BYTES_IN_EVENT))..].into())
}
