//! What a guard may admit while its node is out of contact with the store.

use std::time::Duration;

use super::Guard;
use crate::{SHARE_LEASE, Steady};

/// After an outage, long enough for every node to be back and to declare what it is using.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Footing {
    /// Its share.
    Granted,
    /// No more than an equal share. If the store is down for all, each node does this before any
    /// does the next.
    Shrunk,
    /// An equal share, whatever it held. Nodes that are still in contact have counted it as lost.
    Equal,
}

#[derive(Debug, Default)]
pub(super) struct Contact {
    /// When the last heartbeat that was heard had been sent. A node with a store to itself has none.
    heard: Option<Steady>,
    /// What a silence came to, and when it ended. That holds until the shares are agreed again.
    lapse: Option<(Footing, Steady)>,
    /// Turns are failing, and there is no other node.
    is_alone: bool,
}

impl Contact {
    pub(super) fn footing(&self, now: Steady) -> Footing {
        match (self.heard.map(|at| now.since(at)), self.lapse) {
            _ if self.is_alone => Footing::Equal,
            (Some(silence), _) if silence >= SHARE_LEASE => Footing::Equal,
            (_, Some((footing, _))) => footing,
            (Some(silence), _) if silence >= SHARE_LEASE / 2 => Footing::Shrunk,
            _ => Footing::Granted,
        }
    }

    /// When silence would give the node an equal share.
    pub(super) fn equal_at(&self, now: Steady) -> Option<Steady> {
        self.heard.map(|at| at + SHARE_LEASE).filter(|at| *at > now)
    }

    /// The state is up to date. Gives until when other nodes may be using more than they hold.
    pub(super) fn settle(&mut self, now: Steady) -> Option<Steady> {
        self.lapse.take_if(|(footing, ended)| *footing == Footing::Shrunk || now >= *ended + SETTLING);
        self.lapse.map(|(_, ended)| ended + SETTLING)
    }
}

impl Guard {
    pub fn heartbeat_was_heard(&mut self, sent_at: Steady, now: Steady) {
        let contact = &mut self.contact;
        if contact.heard.is_some_and(|at| now.since(at) >= SHARE_LEASE / 2) {
            contact.lapse = Some((contact.footing(now), now));
            self.dirty.extend(0..self.doors.len() as u32);
        }
        contact.heard = Some(sent_at);
    }

    /// Whether turns are failing on a node that knows of no other.
    pub fn set_alone(&mut self, is_alone: bool, now: Steady) {
        let before = self.contact.footing(now);
        if std::mem::replace(&mut self.contact.is_alone, is_alone) != is_alone {
            self.doors.iter_mut().for_each(|door| _ = door.drain(before, now));
            self.dirty.extend(0..self.doors.len() as u32);
            self.serve(now);
        }
    }
}
