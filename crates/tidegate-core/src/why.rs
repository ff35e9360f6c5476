//! Why a run is not running, in plain words.

mod places;

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use tidegate_defs::{Time, show_duration};

use crate::check::{Block, MOST_PARENTS, Rule};
use crate::graph::StepState;
use crate::ids::{GateId, KeyId};
use crate::state::{Packed, Status};
use crate::{Now, Origin, RunId, State, Steady};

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
    Blackout,
    Exclusion,
    Assignment,
    /// An assignment has as many runs awaiting callbacks as it allows.
    Awaiting,
    /// The run's work is with a remote system.
    Callback,
    /// The run waits for one of its steps.
    Step,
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
    /// Its pool is full, or can't reach its server.
    Connection,
    Draining,
    CutOff,
    Recovering,
    /// Nothing is against the run itself, but others have their turn first.
    Queued,
}

impl State {
    /// Empty for a run that is finished, or is running and has no steps.
    pub fn why(&mut self, run: RunId, now: Now) -> Vec<Reason> {
        self.set_clock(now);
        self.reasons(run)
    }

    pub(crate) fn reasons(&self, run: RunId) -> Vec<Reason> {
        let Some(ticket) = self.tickets.get(run) else { return Vec::new() };
        let mut reasons = self.own_reasons(run, ticket);
        if !ticket.status.is_pending() {
            return reasons;
        }
        let _ = self.check(run, ticket, |block| {
            self.explain(block, ticket, &mut reasons);
            ControlFlow::<()>::Continue(())
        });
        // A breaker whose probe is due holds nothing back, but explains why so little moves.
        if !reasons.is_empty() && reasons.iter().all(|reason| reason.code != ReasonCode::Breaker) {
            let is_open = |id: &&GateId| self.catalog[**id].trip(None).is_some_and(crate::Trip::is_breaker);
            let open = self.catalog[ticket.job].gates.iter().filter(is_open);
            reasons
                .extend(open.map(|id| self.explain_rule(*id, None, Rule::Tripped { until: None }, ticket)));
        }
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
        if let Some(attempt) = self.attempts.get(&run).filter(|attempt| attempt.is_awaiting) {
            let waited = show_duration(self.now.steady.since(attempt.grant.started.steady));
            let left = attempt
                .stop_at()
                .map(|at| format!(" for up to {} more", show_duration(at.since(self.now.steady))));
            let message = format!(
                "run {run} was handed over {waited} ago, and awaits its callback{}",
                left.unwrap_or_default()
            );
            reasons.push(reason(
                ReasonCode::Callback,
                message,
                attempt.stop_at().map(|at| self.now.wall_at(at)),
            ));
        }
        let steps = self.graphs.open.get(&run).into_iter().flat_map(|graph| &graph.steps);
        for step in steps.filter(|step| step.state == StepState::Submitted) {
            let Some((child, state)) = step.run.and_then(|child| Some((child, self.state_of(child)?))) else {
                continue;
            };
            let its = self.reasons(child).into_iter().next();
            let cause = its.as_ref().map(|its| format!(": {}", its.message)).unwrap_or_default();
            let message = format!("step {} is run {child}, which is {state}{cause}", step.name);
            let until = its.and_then(|its| its.until);
            reasons
                .push(Reason { subject: format!("run/{child}"), ..reason(ReasonCode::Step, message, until) });
        }
        if matches!(ticket.status, Status::Held | Status::Suspended) {
            reasons.push(reason(
                ReasonCode::Held,
                format!("run {run} is held until someone releases it"),
                None,
            ));
        }
        if ticket.not_before > self.now.wall && ticket.status != Status::Waiting && ticket.status.is_pending()
        {
            let (at, wait) = (Some(ticket.not_before), show_duration(ticket.not_before.since(self.now.wall)));
            let allowed =
                self.catalog[ticket.job].definition.as_ref().map_or(ticket.used, |job| job.terms.attempts);
            reasons.push(match ticket.attempts {
                0 => reason(ReasonCode::Scheduled, format!("run {run} is due in {wait}"), at),
                _ => {
                    let message = format!(
                        "run {run} is tried again in {wait}: {} of {allowed} attempts used{}",
                        ticket.used,
                        match ticket.attempts.saturating_sub(ticket.used) {
                            0 => String::new(),
                            more => format!(", and {more} that don't count"),
                        }
                    );
                    reason(ReasonCode::Backoff, message, at)
                }
            });
        }
        reasons
    }

    /// The end of a sentence about a limit, unless that is from the definitions.
    fn origin_of(&self, gate: GateId, key: &str) -> String {
        let mut settings = self.stack(gate, true).settings.into_iter();
        match settings.find(|(setting, _)| setting.key() == key).map(|(_, origin)| origin) {
            None | Some(Origin::Definitions) => String::new(),
            Some(Origin::Shift(None)) => " (set by a shift)".into(),
            Some(Origin::Shift(Some(calendar))) => format!(" (set by the shift during {calendar})"),
            Some(Origin::Policy(policy)) => format!(" (set by policy {policy})"),
            Some(Origin::Limit { by, until }) => {
                format!(" (set by {by}, for another {})", show_duration(until.since(self.now.wall)))
            }
        }
    }

    fn explain(&self, block: Block, ticket: &Packed, reasons: &mut Vec<Reason>) {
        let job = &self.catalog[ticket.job];
        let name = &job.name;
        let of_job = |code, message| Reason { code, subject: format!("job/{name}"), message, until: None };
        match block {
            Block::Awaiting(at) => reasons.push(self.explain_awaiting(at)),
            Block::Parents => reasons.push(of_job(
                ReasonCode::Concurrency,
                format!("job {name} has {MOST_PARENTS} runs going through their steps, which is the most"),
            )),
            Block::Gate(gate, rule) | Block::Exclusion(gate, rule) => {
                reasons.push(self.explain_rule(gate, None, rule, ticket))
            }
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
            _ if self.takers_elsewhere(ticket).next().is_some() => {}
            _ => reasons.extend(self.explain_places(block, ticket)),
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
        let (mut until, mut known_end) = (rule.until(), None);
        let (code, message) = match rule {
            Rule::Paused => {
                let by = gate.pause.as_ref().map(|pause| pause.by.as_str()).unwrap_or_default();
                (ReasonCode::Paused, format!("{what} was paused by {by}"))
            }
            Rule::Blackout { until } => {
                let calendar =
                    gate.blackout.as_ref().map(|(calendar, _)| calendar.as_str()).unwrap_or_default();
                let wait = show_duration(until.since(self.now.wall));
                known_end = Some(until);
                (
                    ReasonCode::Blackout,
                    format!("{what} is in the blackout of calendar {calendar} for {wait} more"),
                )
            }
            Rule::Excluded { job, count } => (
                ReasonCode::Exclusion,
                format!("{what} is held by job {}, with {count} in flight", self.catalog[job].name),
            ),
            Rule::GivesWay { to, .. } => {
                until = None;
                let job = self
                    .tickets
                    .get(to)
                    .map(|rival| self.catalog[rival.job].name.as_str())
                    .unwrap_or_default();
                (ReasonCode::Exclusion, format!("{what} is kept for run {to} of job {job}, whose turn it is"))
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
                known_end = self.next_shift_of(id).filter(|_| limit == 0);
                let message = match (limit, first_end.map(wait)) {
                    (0, _) => format!("{what} is closed: its limit is 0"),
                    (_, None) => format!("{what} is full: {in_use} of {limit} in use"),
                    (_, Some(wait)) => format!(
                        "{what} is full: {in_use} of {limit} in use, {lingering} by work that may still be running; the first lets go in {wait}"
                    ),
                };
                let origin =
                    self.origin_of(id, if key.is_some() { "key_concurrency" } else { "concurrency" });
                (by_key(ReasonCode::Concurrency, ReasonCode::KeyConcurrency), message + &origin)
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
                let code = if is_cost {
                    ReasonCode::CostRate
                } else {
                    by_key(ReasonCode::Rate, ReasonCode::KeyRate)
                };
                let name = if is_cost {
                    "cost_rate"
                } else if key.is_some() {
                    "key_rate"
                } else {
                    "rate"
                };
                (code, message + &self.origin_of(id, name))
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
            until: known_end.or(until.map(|until| self.now.wall_at(until))),
        }
    }

    fn next_shift_of(&self, gate: GateId) -> Option<Time> {
        let settings = self.stack(gate, false).settings;
        let shifts = settings.iter().filter_map(|(setting, _)| match setting {
            tidegate_defs::Setting::Shift(shifts) => Some(shifts),
            _ => None,
        });
        self.almanac.next_change(shifts.flatten().flat_map(|shift| &shift.during))
    }

    fn describe_head(&self, head: RunId) -> &'static str {
        match self.tickets.get(head).map(|ticket| ticket.status) {
            Some(Status::Blocking) => "it has failed, so replay or discard it",
            Some(Status::Held | Status::Suspended) => "it is held",
            Some(Status::Awaiting) => "it awaits its callback",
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
