//! Why a run is not running, in plain words.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Time, show_duration};

use crate::check::{Block, Rule};
use crate::ids::{GateId, KeyId};
use crate::peers::Abilities;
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
    Breaker,
    /// A request found a gate with `reopen_at` full.
    Overloaded,
    /// The rest of the gate is kept for live requests.
    Reserve,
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
    CutOff,
    Recovering,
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
            self.explain(block, ticket, &mut reasons);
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

    fn explain(&self, block: Block, ticket: &Packed, reasons: &mut Vec<Reason>) {
        let job = &self.catalog[ticket.job];
        let name = &job.name;
        let of_job = |code, message| Reason { code, subject: format!("job/{name}"), message, until: None };
        match block {
            Block::Gate(gate, rule) => reasons.push(self.explain_rule(gate, None, rule, ticket)),
            Block::Key(gate, rule) => reasons.push(self.explain_rule(gate, Some(ticket.key), rule, ticket)),
            Block::Undefined => {
                reasons.push(of_job(ReasonCode::Undefined, format!("job {name} is no longer defined")))
            }
            Block::Recovering => {
                let count = self.recovery.as_ref().map_or(0, Vec::len);
                let message = format!(
                    "the database has failed over, and {count} nodes have yet to declare their attempts"
                );
                reasons.push(Reason {
                    code: ReasonCode::Recovering,
                    subject: "store".into(),
                    message,
                    until: None,
                });
            }
            _ if self.takers_elsewhere(ticket.job).next().is_some() => {}
            _ => {
                let work = job.definition.as_ref().map(|job| &job.work);
                let elsewhere = self
                    .host
                    .peers
                    .iter()
                    .filter_map(|peer| Some((peer, self.obstacle(peer, ticket.job, work?)?)));
                let nodes = std::iter::once((&self.host.own, block)).chain(elsewhere);
                let before = reasons.len();
                reasons.extend(nodes.filter_map(|(node, block)| self.explain_node(node, block)));
                if reasons.len() == before {
                    reasons.push(of_job(ReasonCode::NoWorker, match job.count(Status::Running) {
                        0 => format!("no worker or node is asking for job {name}"),
                        running => format!("the workers of job {name} are busy: {running} running, and none asks for more"),
                    }));
                }
            }
        }
    }

    /// `None` for a node that doesn't run the job at all.
    fn explain_node(&self, node: &Abilities, block: Block) -> Option<Reason> {
        let (capacity, load) = (&node.capacity, self.load_of(node.capacity.node));
        let (code, state) = match block {
            Block::Draining => (ReasonCode::Draining, "is shutting down".into()),
            Block::CutOff => (ReasonCode::CutOff, "has lost contact with the store".into()),
            Block::NodePaused => {
                (ReasonCode::Paused, format!("was paused by {}", self.catalog[node.gate].pause.as_ref()?.by))
            }
            Block::Slots => {
                (ReasonCode::Slots, format!("is full: {} of {} slots in use", load.slots, capacity.slots))
            }
            Block::CommandSlots => (
                ReasonCode::CommandSlots,
                format!("is full: {} of {} command slots in use", load.commands, capacity.command_slots),
            ),
            _ => return None,
        };
        let name = &capacity.name;
        Some(Reason {
            code,
            subject: format!("node/{name}"),
            message: format!("node {name} {state}"),
            until: None,
        })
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
            Rule::Tripped { .. } => {
                let trip = gate.trip(key.map(|key| self.keys.text(key))).expect("the check found it");
                let outlook = trip.outlook(&gate.limits, key.is_some(), self.now.steady);
                let code = if trip.is_breaker() { ReasonCode::Breaker } else { ReasonCode::Overloaded };
                (code, format!("{what} is blocked: {}; {outlook}", trip.detail))
            }
            Rule::Kept { is_rate: true } => {
                (ReasonCode::Reserve, format!("{what} has given its rate to live requests, which go first"))
            }
            Rule::Kept { is_rate: false } => {
                let (in_use, limit) = (gate.in_use, gate.limits.concurrency.unwrap_or_default());
                (
                    ReasonCode::Reserve,
                    format!(
                        "{what} is full: runs use {in_use} of {limit}, and the rest is kept for live requests"
                    ),
                )
            }
            Rule::Unsettled { until } => (
                ReasonCode::Recovering,
                format!(
                    "{what} waits {} for the nodes to declare their requests after an outage",
                    wait(until)
                ),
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
            Rule::Reserved { job, .. } => (
                ReasonCode::Concurrency,
                format!("{what} has one slot free, and it is job {}'s turn", self.catalog[job].name),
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
