//! What goes wrong.

use std::time::Duration;

use tidegate_core::{NodeId, Steady};

use super::World;
use super::node::Absence;
use crate::checker::Violation;
use crate::rules::LEASE;
use crate::{MILLISECOND, Micros, SECOND};

pub(super) const LONGEST_ABSENCE: Micros = 2 * LEASE;

impl World {
    pub(super) fn fault(&mut self) -> Result<(), Violation> {
        self.tally.faults += 1;
        let (index, duration) = (
            self.dice.below(self.nodes.len()),
            self.dice.pick(&[MILLISECOND, SECOND, LEASE + SECOND, LONGEST_ABSENCE]),
        );
        match self.dice.within(0..16) {
            12.. => self.backend.sick_until = self.now + 2 * duration,
            0..3 => self.take_away(index, duration, true),
            // Frozen or cut off: to the others these are the same.
            3..6 => self.take_away(index, duration, false),
            6..8 => {
                (0..self.nodes.len()).for_each(|index| self.take_away(index, duration, false));
                self.has_failed_over |= self.nodes.len() > 1 && self.dice.percent(50);
            }
            8..10 => {
                // Hours forward would only bury the checker in missed ticks.
                let hours_back = if self.wall_error > -3600 * SECOND { -5 * 3600 * SECOND } else { 0 };
                self.wall_error += self.dice.pick(&[-7 * SECOND, 9 * SECOND, 9 * SECOND, hours_back]);
                self.checker.clock_was_set();
            }
            _ => self.compare_copies()?,
        }
        Ok(())
    }

    fn take_away(&mut self, index: usize, duration: Micros, is_killed: bool) {
        if self.nodes[index].absence.is_some() {
            return;
        }
        self.nodes[index].absence = Some(Absence { since: self.now, until: self.now + duration, is_killed });
        self.checker.note_absence(self.now, self.now + duration);
        let is_alone = self.nodes.len() == 1;
        let node = &mut self.nodes[index];
        node.guard.set_alone(is_alone, Steady(self.now));
        if is_killed {
            (node.guard, node.requests, node.rules) = Default::default();
            self.checker.requests_died(index);
            self.backend.node_died(index, self.now);
        } else if self.nodes.len() > 1 && duration > LEASE * 6 / 10 {
            self.backend.fence(index, self.now + LEASE * 6 / 10);
        }
    }

    pub(super) fn bring_back(&mut self) {
        let (now, beats) = (self.clock(), self.routes > 0 && self.nodes.len() > 1);
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let Some(absence) = node.absence.take_if(|absence| absence.until <= self.now) else { continue };
            if absence.is_killed {
                node.restart(&mut self.shared, now, &mut self.dice);
                self.checker.node_restarted(index);
                self.checker.forget_samples(self.now);
            }
            node.guard.set_alone(false, now.steady);
            if beats {
                node.guard.heartbeat_was_heard(now.steady, now.steady);
            }
            node.last_beat = self.now;
            node.in_contact_since = self.now;
            node.state.resume_listening(Steady(self.now));
        }
    }

    /// How long each node has been silent, as one that is in contact would have timed it.
    pub(super) fn silences(&self, observer: usize) -> Vec<(NodeId, Duration)> {
        let since = |absence: Absence| absence.since.max(self.nodes[observer].in_contact_since);
        let silent = self.nodes.iter().filter_map(|node| Some((node.capacity.node, since(node.absence?))));
        silent.map(|(node, since)| (node, Duration::from_micros((self.now - since).unsigned_abs()))).collect()
    }
}
