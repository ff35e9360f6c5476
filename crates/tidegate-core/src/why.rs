//! Why a run is not running, in plain words.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Time, show_duration};

use crate::check::{Block, Rule};
use crate::ids::{GateId, KeyId};
use crate::state::{Packed, Status};
use crate::{Now, RunId, State, Steady};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Reason {
    pub code: ReasonCode,
    /// What holds the run back, like `gate/erp`.
    pub subject: String,
    pub message: String,
    /// When the reason ends, if that is known.
    pub until: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReasonCode {
    Scheduled,
    Backoff,
    Held,
    Undefined,
    Paused,
    Deferred,
    Concurrency,
    KeyConcurrency,
    Rate,
    KeyRate,
    CostRate,
    Ordered,
    NoWorker,
    Slots,
    CommandSlots,
    Draining,
    /// Nothing is against the run itself, but others have their turn first.
    Queued,
}

impl State {
    /// Empty for a run that is running or finished.
    pub fn why(&mut self, run: RunId, now: Now) -> Vec<Reason> {
        self.set_clock(now);
        let pending = |ticket: &&Packed| !matches!(ticket.status, Status::Running | Status::Blocking);
        let Some(ticket) = self.tickets.get(run).filter(pending) else { return Vec::new() };
        let mut reasons = self.own_reasons(run, ticket);
        let _ = self.check(run, ticket, |block| {
            reasons.push(self.explain(block, ticket));
            ControlFlow::<()>::Continue(())
        });
        if reasons.is_empty() {
            let job = &self.catalog[ticket.job];
            let message = format!(
                "job {} has {} runs waiting, and others go first",
                job.name,
                job.count(Status::Waiting)
            );
            reasons.push(Reason {
                code: ReasonCode::Queued,
                subject: format!("job/{}", job.name),
                message,
                until: None,
            });
        }
        reasons
    }

    fn own_reasons(&self, run: RunId, ticket: &Packed) -> Vec<Reason> {
        let reason = |code, message, until| Reason { code, subject: format!("run/{run}"), message, until };
        let mut reasons = Vec::new();
        if ticket.status == Status::Held {
            reasons.push(reason(
                ReasonCode::Held,
                format!("run {run} is held until someone releases it"),
                None,
            ));
        }
        if ticket.not_before > self.now.wall && ticket.status != Status::Waiting {
            let (at, wait) = (Some(ticket.not_before), show_duration(ticket.not_before.since(self.now.wall)));
            let allowed =
                self.catalog[ticket.job].definition.as_ref().map_or(ticket.used, |job| job.terms.attempts);
            reasons.push(match ticket.attempts {
                0 => reason(ReasonCode::Scheduled, format!("run {run} is due in {wait}"), at),
                _ => {
                    let message = format!(
                        "run {run} is tried again in {wait}: {} of {allowed} attempts used",
                        ticket.used
                    );
                    reason(ReasonCode::Backoff, message, at)
                }
            });
        }
        reasons
    }

    fn explain(&self, block: Block, ticket: &Packed) -> Reason {
        let (job, host) = (&self.catalog[ticket.job], &self.host);
        let (name, node) = (&job.name, &host.capacity.name);
        let of_job = |code, message| Reason { code, subject: format!("job/{name}"), message, until: None };
        let of_node = |code, message| Reason { code, subject: format!("node/{node}"), message, until: None };
        match block {
            Block::Gate(gate, rule) => self.explain_rule(gate, None, rule, ticket),
            Block::Key(gate, rule) => self.explain_rule(gate, Some(ticket.key), rule, ticket),
            Block::Undefined => of_job(ReasonCode::Undefined, format!("job {name} is no longer defined")),
            Block::NoTaker => of_job(
                ReasonCode::NoWorker,
                match job.count(Status::Running) {
                    0 => format!("no worker or node is asking for job {name}"),
                    running => format!(
                        "the workers of job {name} are busy: {running} running, and none asks for more"
                    ),
                },
            ),
            Block::Draining => of_node(ReasonCode::Draining, format!("node {node} is shutting down")),
            Block::Slots => {
                let (used, slots) = (host.slots_used, host.capacity.slots);
                of_node(ReasonCode::Slots, format!("node {node} is full: {used} of {slots} slots in use"))
            }
            Block::CommandSlots => {
                let (used, slots) = (host.command_slots_used, host.capacity.command_slots);
                of_node(
                    ReasonCode::CommandSlots,
                    format!("node {node} is full: {used} of {slots} command slots in use"),
                )
            }
        }
    }

    fn explain_rule(&self, id: GateId, key: Option<KeyId>, rule: Rule, ticket: &Packed) -> Reason {
        let gate = &self.catalog[id];
        let what = match key {
            Some(KeyId::NONE) if matches!(rule, Rule::Behind { .. } | Rule::LineBusy) => {
                gate.target.in_words()
            }
            Some(key) => format!("key {:?} of {}", self.keys.text(key), gate.target.in_words()),
            None => gate.target.in_words(),
        };
        let wait = |until: Steady| show_duration(until.since(self.now.steady));
        let by_key = |plain, keyed| if key.is_some() { keyed } else { plain };
        let mut until = rule.until();
        let (code, message) = match rule {
            Rule::Paused => {
                let by = gate.pause.as_ref().map(|pause| pause.by.as_str()).unwrap_or_default();
                (ReasonCode::Paused, format!("{what} was paused by {by}"))
            }
            Rule::Deferred { until } => (
                ReasonCode::Deferred,
                format!("{what} is closed for {}: the backend asked for a pause", wait(until)),
            ),
            Rule::Full { in_use, limit } => {
                let (lingering, first_end) = self.lingering(id, key);
                until = first_end;
                let message = match (limit, lingering) {
                    (0, _) => format!("{what} is closed: its limit is 0"),
                    (_, 0) => format!("{what} is full: {in_use} of {limit} in use"),
                    _ => format!(
                        "{what} is full: {in_use} of {limit} in use, {lingering} by work that may still be running"
                    ),
                };
                (by_key(ReasonCode::Concurrency, ReasonCode::KeyConcurrency), message)
            }
            Rule::Rate { rate, is_cost, until } => {
                let message = match until.map(wait) {
                    None => format!("{what} is closed: its rate is 0"),
                    Some(wait) if is_cost => {
                        format!(
                            "{what} is at its cost rate of {rate}: a cost of {} fits in {wait}",
                            ticket.cost
                        )
                    }
                    Some(wait) => format!("{what} is at its rate of {rate}: the next start is in {wait}"),
                };
                (
                    if is_cost {
                        ReasonCode::CostRate
                    } else {
                        by_key(ReasonCode::Rate, ReasonCode::KeyRate)
                    },
                    message,
                )
            }
            Rule::Behind { head } => (
                ReasonCode::Ordered,
                format!("{what} is ordered, and run {head} goes first: {}", self.describe_head(head)),
            ),
            Rule::LineBusy => {
                until = self.lingering(id, key).1;
                let state = if until.is_some() { "may still be running" } else { "is still running" };
                (ReasonCode::Ordered, format!("{what} is ordered, and an earlier attempt {state}"))
            }
        };
        Reason {
            code,
            subject: gate.target.to_string(),
            message,
            until: until.map(|until| self.now.wall_at(until)),
        }
    }

    fn describe_head(&self, head: RunId) -> &'static str {
        match self.tickets.get(head).map(|ticket| ticket.status) {
            Some(Status::Blocking) => "it has failed, so replay or discard it",
            Some(Status::Held) => "it is held",
            Some(Status::Running) => "it is running",
            Some(Status::Retrying) => "it will be tried again",
            Some(Status::Delayed) => "it is not due yet",
            Some(Status::Waiting) | None => "it is waiting too",
        }
    }

    /// How many attempts linger in a gate, or one key of it, and when the first lets go.
    fn lingering(&self, gate: GateId, key: Option<KeyId>) -> (usize, Option<Steady>) {
        let holds = self.lingers.iter().map(|(_, each)| each);
        let here = holds
            .filter(|each| each.hold.gates.contains(&gate) && key.is_none_or(|key| key == each.hold.key));
        let ends: Vec<Steady> = here.map(|each| each.record.until).collect();
        (ends.len(), ends.into_iter().min())
    }
}
