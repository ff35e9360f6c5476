//! Attempts whose nodes have ended or gone silent, and agreeing again after a store lost commits.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;
use tidegate_defs::{EventKind, Time, Work, show_duration};

use super::{Start, Turn};
use crate::state::{Attempt, Status};
use crate::{
    Ending, Event, Fact, Grant, Linger, NodeId, Outcome, Progress, Record, RecordId, Report, RunId, RunState,
    SHARE_LEASE, State, Token, Urgency, Verdict,
};

/// Ids that follow the clock count from 2026, so that they stay exact in JSON for 285 years.
const ID_EPOCH: Time = Time(1_767_225_600_000_000);
/// More than a domain gives out.
const IDS_A_SECOND: u64 = 1_000_000;
/// How far ids skip if the clock is behind them.
const ID_LEAP: u64 = 1_000_000_000;
/// The longest that one dead node holds up the others after a failover.
const LONGEST_WAIT_FOR_DECLARATION: Duration = Duration::from_secs(30);

impl State {
    /// Whether `lose_silent` has anything to do.
    pub fn has_silent(&mut self, silence: impl Fn(NodeId) -> Duration, now: crate::Now) -> bool {
        self.set_clock(now);
        self.attempts.iter().any(|(_, attempt)| self.is_lost(attempt, &silence))
            || self.recovery.iter().flatten().any(|node| self.is_given_up(*node, &silence))
            || self.shares_elsewhere().any(|(_, node)| silence(node) >= SHARE_LEASE)
    }

    /// Whether the domain waits for this node to `declare` its attempts.
    pub fn must_declare(&self) -> bool {
        self.recovery.iter().flatten().any(|node| *node == self.host.own.capacity.node)
    }

    fn is_lost(&self, attempt: &Attempt, silence: impl Fn(NodeId) -> Duration) -> bool {
        let grant = &attempt.grant;
        // A node that has come back since it was seen to be silent may have started this one.
        let age = self.now.steady.since(grant.started.steady);
        let is_silent = |limit| age >= limit && silence(grant.node) >= limit;
        attempt.is_in_node() && !self.is_here(attempt) && grant.terms.lost_after.is_some_and(is_silent)
    }

    fn is_given_up(&self, node: NodeId, silence: impl Fn(NodeId) -> Duration) -> bool {
        let limits = self
            .definitions
            .definitions
            .jobs
            .values()
            .map(|job| job.terms.lost_after.unwrap_or(Duration::MAX));
        node != self.host.own.capacity.node
            && silence(node) >= limits.max().unwrap_or_default().min(LONGEST_WAIT_FOR_DECLARATION)
    }
}

/// An id past any that other copies of the store have given out since `last`. They may have leapt from
/// the same id, so only the clock tells them apart.
fn leap(last: u64, now: Time) -> u64 {
    let by_clock = now.since(ID_EPOCH).as_secs() * IDS_A_SECOND;
    if by_clock > last + IDS_A_SECOND { by_clock } else { last + ID_LEAP }
}

impl Turn<'_> {
    /// The domain may have gone on since its backup, and receivers know those runs by their ids.
    pub fn leave_backup(&mut self) {
        if self.state.is_backup {
            self.skip_ids(0);
            self.decide(Fact::Removed(RecordId::Backup));
        }
    }

    fn skip_ids(&mut self, last_run_seen: u64) {
        let now = self.now().wall;
        self.state.head.last_run = leap(self.state.head.last_run.max(last_run_seen), now);
        // A reader that resumes after an id that another copy gave out must miss nothing.
        self.decide(Fact::Put(Record::LastEvent(leap(self.state.last_event, now))));
    }
    /// Counts as lost the attempts that ran in processes known to have ended.
    pub fn settle(&mut self, has_ended: impl Fn(NodeId) -> bool) {
        let ran_there = |_: &State, attempt: &Attempt| attempt.is_in_node() && has_ended(attempt.grant.node);
        self.lose(ran_there, |grant| format!("node {} stopped during the attempt", grant.node_name));
        self.take_back_shares(&has_ended);
        self.stop_waiting_for(|_, node| has_ended(node));
    }

    /// `silence` is how long this node, in unbroken contact with the store, has seen no heartbeat.
    pub fn lose_silent(&mut self, silence: impl Fn(NodeId) -> Duration) {
        let message = |grant: &Grant| {
            format!(
                "node {} was silent for {}",
                grant.node_name,
                show_duration(grant.terms.lost_after.unwrap_or_default())
            )
        };
        let mut nodes = self.lose(|state, attempt| state.is_lost(attempt, &silence), message);
        nodes.sort_by_key(|grant| grant.node);
        for lost in nodes.chunk_by(|left, right| left.node == right.node) {
            let (subject, message) = (format!("node/{}", lost[0].node_name), message(&lost[0]));
            let message = format!("{message}, and {} of its attempts are lost", lost.len());
            self.events.push(Event::new(EventKind::NodeLost, subject, message));
        }
        self.take_back_shares(|node| silence(node) >= SHARE_LEASE);
        self.stop_waiting_for(|state, node| state.is_given_up(node, &silence));
    }

    /// The store may have lost commits. Nothing starts until these nodes have declared or are lost.
    pub fn recover(&mut self, nodes: Vec<NodeId>, last_run_seen: u64) {
        self.skip_ids(last_run_seen);
        let message = format!(
            "the database has failed over or been restored; {} nodes are declaring their attempts",
            nodes.len()
        );
        self.events.push(Event::new(EventKind::Failover, "store", message));
        self.decide(Fact::Put(Record::Recovery(nodes)));
    }

    /// Makes the state agree with what is really running in this node.
    pub fn declare<'a>(&mut self, running: impl Iterator<Item = &'a Start>) {
        let mut tokens = HashSet::new();
        for start in running {
            tokens.insert(start.token);
            if !self.state.holds(&start.token) {
                self.restore(start);
            }
        }
        let is_unknown =
            |state: &State, attempt: &Attempt| state.is_here(attempt) && !tokens.contains(&attempt.token);
        self.lose(is_unknown, |_| "the database lost the attempt's result".into());
        self.stop_waiting_for(|state, node| node == state.host.own.capacity.node);
    }

    /// `remembered` is this node's state from before a failover. A run of a job with one attempt
    /// that had started there, and is waiting now, fails instead of running again.
    pub fn remember(&mut self, remembered: &State) {
        let had_started = |run: RunId| match remembered.attempts.get(&run) {
            // Nodes declare their own.
            Some(attempt) => !attempt.is_in_node(),
            None => {
                run.0 <= remembered.head.last_run && remembered.state_of(run).is_none_or(RunState::is_final)
            }
        };
        let state = &*self.state;
        let waiting = state.tickets.range(0..=u64::MAX).filter(|(_, ticket)| ticket.status.is_pending());
        let once = waiting.filter_map(|(run, ticket)| {
            let terms = &state.catalog[ticket.job].definition.as_ref()?.terms;
            (terms.attempts == 1 && had_started(run)).then(|| (run, *ticket, terms.clone()))
        });
        for (run, ticket, terms) in once.collect::<Vec<_>>() {
            let message =
                Some("the database lost the result in a failover, and the job has one attempt".into());
            let ending = Ending {
                grant: Arc::new(self.grant(&terms, None)),
                outcome: Outcome::Lost,
                output: None,
                message,
            };
            self.finish_with(run, &ticket, RunState::Failed, self.failure_blocks(&ticket), ending);
        }
    }

    fn restore(&mut self, Start { token, job, key, .. }: &Start) {
        let (run, attempts) = (token.run, token.attempt - 1);
        match self.state.tickets.get(run).copied() {
            Some(ticket) if ticket.attempts <= attempts && ticket.status != Status::Blocking => {
                if ticket.attempts < attempts {
                    self.decide(Fact::Updated {
                        run,
                        progress: Progress { attempts, ..ticket.progress() },
                        ending: None,
                    });
                } else if ticket.status.has_attempt() {
                    return self.state.outbox.stops.push((*token, Urgency::Insist));
                }
                let grant = Grant {
                    is_process: matches!(job.work, Work::Command(_)),
                    ..self.grant(&job.terms, None)
                };
                self.decide(Fact::Started { token: *token, grant: Arc::new(grant) });
            }
            // It has no run to belong to, so it holds its gates only until it has stopped.
            _ => {
                let until = self.now().steady + job.terms.stop_grace + job.terms.linger;
                let linger =
                    Linger { job: job.name.clone(), key: key.clone(), gates: job.terms.gates.clone(), until };
                if self.state.lingers.get(token).is_none() {
                    self.decide(Fact::Put(Record::Linger(*token, linger)));
                }
                self.state.outbox.stops.push((*token, Urgency::Insist));
            }
        }
    }

    fn lose(
        &mut self,
        is_lost: impl Fn(&State, &Attempt) -> bool,
        message: impl Fn(&Grant) -> String,
    ) -> Vec<Arc<Grant>> {
        let lost = self
            .state
            .attempts
            .iter()
            .map(|(_, attempt)| attempt)
            .filter(|attempt| is_lost(self.state, attempt));
        let lost: Vec<(Token, Arc<Grant>, _)> =
            lost.map(|each| (each.token, each.grant.clone(), each.timeout_at())).collect();
        let now = self.now().steady;
        for (token, grant, timeout_at) in &lost {
            // After a long stop, a call lingers only as it would have from its timeout.
            let until = timeout_at.map_or(now, |at| at.min(now)) + grant.terms.linger;
            self.end_attempt(
                Report::new(*token, Verdict::Lost).saying(message(grant)),
                grant.clone(),
                Some(until),
            );
        }
        lost.into_iter().map(|(_, grant, _)| grant).collect()
    }

    fn stop_waiting_for(&mut self, is_done: impl Fn(&State, NodeId) -> bool) {
        let Some(pending) = &self.state.recovery else { return };
        let left: Vec<NodeId> = pending.iter().copied().filter(|node| !is_done(self.state, *node)).collect();
        if left.is_empty() {
            self.decide(Fact::Removed(RecordId::Recovery));
        } else if left.len() < pending.len() {
            self.decide(Fact::Put(Record::Recovery(left)));
        }
    }
}
