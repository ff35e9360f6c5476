//! Why no node takes a run.

use tidegate_defs::{Name, Time, Work};

use super::{Reason, ReasonCode};
use crate::check::Block;
use crate::ids::GateId;
use crate::peers::Abilities;
use crate::state::{Packed, Status};
use crate::{Room, State};

impl State {
    /// `block` is this node's obstacle.
    pub(super) fn explain_places(&self, block: Block, ticket: &Packed) -> Vec<Reason> {
        let job = &self.catalog[ticket.job];
        let work = job.definition.as_ref().map(|job| &job.work);
        let elsewhere =
            self.host.peers.iter().filter_map(|peer| Some((peer, self.obstacle(peer, ticket, work?)?)));
        let nodes: Vec<_> = std::iter::once((&self.host.own, block)).chain(elsewhere).collect();
        let mut reasons: Vec<Reason> =
            nodes.iter().flat_map(|(node, block)| self.explain_node(node, *block, ticket)).collect();
        reasons.dedup();
        if !reasons.is_empty() {
            return reasons;
        }
        let (name, matching) = (&job.name, self.matching(ticket));
        let of_job =
            |code, message| vec![Reason { code, subject: format!("job/{name}"), message, until: None }];
        let is_unassigned = nodes.iter().any(|(_, block)| *block == Block::Unassigned);
        if is_unassigned && matching.is_exclusive {
            let explain = |at: &usize| {
                let nodes = self.placement.assignments[*at].definition.nodes.join(" or ");
                self.of_assignment(
                    *at,
                    format!("is exclusive, and no node that runs job {name} has the name or label {nodes}"),
                )
            };
            return matching.usable.iter().map(explain).collect();
        } else if is_unassigned {
            let message =
                format!("every node that runs job {name} is kept for assignments that don't match it");
            return of_job(ReasonCode::Assignment, message);
        }
        of_job(
            ReasonCode::NoWorker,
            match job.count(Status::Running) {
                _ if job.definition.as_ref().is_some_and(|job| !matches!(job.work, Work::Worker)) => {
                    format!("no node that is up runs job {name}; one started with --no-work runs none")
                }
                0 => format!("no worker or node is asking for job {name}"),
                running => {
                    format!("the workers of job {name} are busy: {running} running, and none asks for more")
                }
            },
        )
    }

    /// Empty for a node that doesn't run it at all.
    fn explain_node(&self, node: &Abilities, block: Block, ticket: &Packed) -> Vec<Reason> {
        let (capacity, load) = (&node.capacity, self.load_of(node.capacity.node));
        let name = &capacity.name;
        let (code, state) = match block {
            Block::Draining => (ReasonCode::Draining, "is shutting down".into()),
            Block::CutOff => (ReasonCode::CutOff, "has lost contact with the store".into()),
            Block::NodePaused if let Some(pause) = &self.catalog[node.gate].pause => {
                (ReasonCode::Paused, format!("was paused by {}", pause.by))
            }
            Block::Slots => {
                (ReasonCode::Slots, format!("is full: {} of {} slots in use", load.slots, capacity.slots))
            }
            Block::CommandSlots => (
                ReasonCode::CommandSlots,
                format!("is full: {} of {} command slots in use", load.commands, capacity.command_slots),
            ),
            Block::Pool(pool) => {
                let target = &self.catalog[pool].target;
                let message = format!("{} {}", target.in_words(), self.describe_pool(node, pool));
                return vec![Reason {
                    code: ReasonCode::Connection,
                    subject: target.to_string(),
                    message,
                    until: None,
                }];
            }
            Block::AssignmentFull(_) => {
                let here = self.matching(ticket).usable.iter().filter_map(|at| Some((*at, node.slots[*at]?)));
                let explain =
                    |(at, slots)| match (slots, self.placement.in_use(capacity.node, Some(at), false)) {
                        (0, _) => self.until_next_shift(at, "has no slots in this shift".into()),
                        (_, in_use) => self.of_assignment(
                            at,
                            format!("is full on node {name}: {in_use} of {slots} slots in use"),
                        ),
                    };
                return here.map(explain).collect();
            }
            _ => return Vec::new(),
        };
        vec![Reason {
            code,
            subject: format!("node/{name}"),
            message: format!("node {name} {state}"),
            until: None,
        }]
    }

    fn describe_pool(&self, node: &Abilities, pool: GateId) -> String {
        let (name, in_use) = (&node.capacity.name, self.connections_in_use(node, pool));
        let Room { attempts: limit, kept, failure, is_untried } =
            node.pools.get(&pool).cloned().unwrap_or_default();

        match failure {
            Some(failure) if limit == 0 => format!("is down on node {name}: {failure}"),
            Some(failure) => {
                format!("is full on node {name}: {in_use} in use, and another could not be opened: {failure}")
            }
            None if is_untried => format!("is being opened on node {name}"),
            None if limit == 0 && kept == 0 => "is closed: its `max` is 0".into(),
            None if kept > 0 => {
                format!("is full on node {name}: {in_use} of {limit} in use, beside {kept} that sources keep")
            }
            None => format!("is full on node {name}: {in_use} of {limit} in use"),
        }
    }

    pub(super) fn explain_awaiting(&self, at: usize) -> Reason {
        let assigned = &self.placement.assignments[at];
        let reason = match assigned.awaiting_limit().unwrap_or_default() {
            0 => self.until_next_shift(at, "lets no run await a callback in this shift".into()),
            limit => self.of_assignment(
                at,
                format!("is full: {} of {limit} runs await a callback", assigned.awaiting),
            ),
        };
        Reason { code: ReasonCode::Awaiting, ..reason }
    }

    fn of_assignment(&self, at: usize, state: String) -> Reason {
        let name: &Name = &self.placement.assignments[at].name;
        let (subject, message) = (format!("assignment/{name}"), format!("assignment {name} {state}"));
        Reason { code: ReasonCode::Assignment, subject, message, until: None }
    }

    fn until_next_shift(&self, at: usize, state: String) -> Reason {
        Reason { until: self.next_shift(at), ..self.of_assignment(at, state) }
    }

    pub(crate) fn next_shift(&self, at: usize) -> Option<Time> {
        self.almanac.next_change(
            self.placement.assignments[at].definition.shifts.iter().flat_map(|shift| &shift.during),
        )
    }
}
