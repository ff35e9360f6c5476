//! Live requests, which each node's guard admits with no turn.

use tidegate_core::{Entry, Pass, Steady, WaiterId};
use tidegate_defs::Name;

use super::World;
use super::callers::Request;
use crate::checker::{Promise, Violation};
use crate::rules::LONGEST_REQUEST;
use crate::{MILLISECOND, Micros, SECOND};

pub(super) enum Live {
    Waiting {
        route: String,
        id: WaiterId,
        alarm: Micros,
        leaves_at: Micros,
    },
    /// With whether it will fail, if it ends with an answer at all.
    Admitted {
        pass: Pass,
        ends_at: Micros,
        fails: Option<bool>,
    },
}

impl World {
    /// Some requests come to one node, even one that is cut off.
    pub(super) fn random_traffic(&mut self) -> Result<(), Violation> {
        let (index, routes) = (self.dice.below(self.nodes.len()), self.checker.route_names());
        if routes.is_empty() || self.nodes[index].absence.is_some_and(|absence| absence.is_killed) {
            return Ok(());
        }
        let route = self.dice.pick(&routes);
        (0..self.dice.pick(&[0, 0, 1, 1, 2, 6])).try_for_each(|_| self.request(index, &route))
    }

    fn request(&mut self, index: usize, route: &str) -> Result<(), Violation> {
        self.catch_up(index);
        self.checker.note_traffic(self.now);
        let guard = &mut self.nodes[index].guard;
        let path = guard.serve_route(&Name::from(route));
        let entry = guard.enter(path, Steady(self.now));
        let patience = if self.calm {
            60 * SECOND
        } else {
            self.dice.pick(&[10 * MILLISECOND, 60 * SECOND, 60 * SECOND])
        };
        self.take_entry(index, route.into(), entry, self.now + patience)?;
        self.tend_requests(index)
    }

    fn take_entry(
        &mut self,
        index: usize,
        route: String,
        entry: Entry,
        leaves_at: Micros,
    ) -> Result<(), Violation> {
        let live = match entry {
            Entry::Waiting(id, alarm) => Live::Waiting { route, id, alarm: alarm.0, leaves_at },
            Entry::Refused(refused) if self.calm && self.expects_admission => {
                return Err(Violation::new(
                    Promise::Progress,
                    format!("node {index} was refused: {refused}"),
                ));
            }
            Entry::Refused(_) => return Ok(()),
            Entry::Admitted(pass) => {
                let longest = self.dice.pick(&[2 * MILLISECOND, 100 * MILLISECOND, LONGEST_REQUEST]);
                let ends_at = self.now
                    + if self.expects_admission { LONGEST_REQUEST } else { self.dice.within(1..longest) };
                let fails =
                    !self.calm && self.dice.percent(if self.backend.is_sick(self.now) { 95 } else { 5 });
                let node = &self.nodes[index];
                self.checker.check_request(
                    &route,
                    index,
                    &node.rules,
                    node.absence.is_some(),
                    ends_at,
                    &self.backend,
                    self.now,
                )?;
                self.tally.requests += 1;
                Live::Admitted { pass, ends_at, fails: self.dice.percent(90).then_some(fails) }
            }
        };
        self.nodes[index].requests.push(live);
        Ok(())
    }

    /// Ends the requests that are over, and polls those that are woken or due.
    pub(super) fn tend_requests(&mut self, index: usize) -> Result<(), Violation> {
        let (now, mut woken) = (self.now, Vec::new());
        loop {
            let node = &mut self.nodes[index];
            woken.extend(node.guard.take_woken());
            let is_due = |live: &Live| match live {
                Live::Waiting { id, alarm, leaves_at, .. } => {
                    woken.contains(id) || *alarm.min(leaves_at) <= now
                }
                Live::Admitted { ends_at, .. } => *ends_at <= now,
            };
            let Some(place) = node.requests.iter().position(is_due) else { return Ok(()) };
            self.checker.note_traffic(now);
            match node.requests.remove(place) {
                Live::Admitted { pass, fails, .. } => {
                    fails.inspect(|fails| node.guard.answer(&pass, *fails, Steady(now)));
                    node.guard.leave(pass, || Steady(now));
                }
                Live::Waiting { id, leaves_at, .. } if leaves_at <= now => {
                    node.guard.abandon(id, Steady(now))
                }
                Live::Waiting { route, id, leaves_at, .. } => {
                    let entry = node.guard.poll(id, Steady(now));
                    woken.extend(node.guard.take_woken());
                    woken.retain(|each| *each != id);
                    self.take_entry(index, route, entry, leaves_at)?;
                }
            }
        }
    }

    pub(super) fn next_request_event(&self) -> Option<Micros> {
        let time = |live: &Live| match live {
            Live::Waiting { alarm, leaves_at, .. } => *alarm.min(leaves_at),
            Live::Admitted { ends_at, .. } => *ends_at,
        };
        self.nodes.iter().flat_map(|node| &node.requests).map(time).min()
    }

    /// With the runs done, each node in turn can have all of a route. So no slot has leaked.
    pub(super) fn check_capacity(&mut self) -> Result<(), Violation> {
        for (route, index) in self.checker.route_names().into_iter().zip((0..self.nodes.len()).cycle()) {
            self.pass(10 * SECOND)?;
            self.ask(self.checker.gate_names().into_iter().map(Request::Resume).collect())?;
            self.pass(SECOND)?;
            self.expects_admission = true;
            (0..self.checker.capacity_of(&route)).try_for_each(|_| self.request(index, &route))?;
            self.pass(LONGEST_REQUEST / 2)?;
            self.expects_admission = false;
            if self.nodes[index].requests.iter().any(|live| matches!(live, Live::Waiting { .. })) {
                return Err(Violation::new(
                    Promise::Progress,
                    format!("node {index} can't fill route {route}"),
                ));
            }
        }
        Ok(())
    }
}
