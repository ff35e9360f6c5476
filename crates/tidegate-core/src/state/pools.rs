//! A connection as a claim. The pools themselves are the node's, which says how much room they have.

use serde::{Deserialize, Serialize};
use tidegate_defs::Name;

use super::State;
use crate::Grant;
use crate::ids::GateId;
use crate::peers::Abilities;
use crate::queues::Scope;

/// What one node's pool can give to runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// How many may have a connection at once.
    pub attempts: u32,
    /// Those that sources keep.
    pub kept: u32,
    /// Why the last connect failed. There is then room only for as many as are open.
    pub failure: Option<String>,
    /// It has no room until it has connected once.
    pub is_untried: bool,
}

impl Default for Room {
    fn default() -> Self {
        Self { attempts: 0, kept: 0, failure: None, is_untried: true }
    }
}

impl Room {
    pub(crate) fn is_shut(&self) -> bool {
        self.attempts == 0 && !self.is_untried
    }
}

impl State {
    pub fn set_pools(&mut self, rooms: Vec<(Name, Room)>) {
        self.host.own.pools =
            rooms.into_iter().map(|(name, room)| (self.catalog.intern_pool(&name), room)).collect();
        self.queues
            .awaited_pools()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pool| self.queues.wake(Scope::Pool(pool)));
    }

    /// The connections that runs wait for, and that one more successful connect would give room.
    pub fn pools_to_try(&self) -> impl Iterator<Item = &Name> {
        let is_short = |pool: &GateId| {
            self.host.own.pools.get(pool).is_none_or(|room| room.is_untried || room.failure.is_some())
        };
        self.queues.awaited_pools().filter(is_short).map(|pool| &self.catalog[pool].target.name)
    }

    pub(crate) fn connections_in_use(&self, node: &Abilities, pool: GateId) -> u32 {
        self.pool_use.get(&(node.capacity.node, pool)).copied().unwrap_or(0)
    }

    pub(crate) fn has_room(&self, node: &Abilities, pool: GateId) -> bool {
        node.pools.get(&pool).is_some_and(|room| self.connections_in_use(node, pool) < room.attempts)
    }

    pub(super) fn count_connection(&mut self, grant: &Grant, change: i32) {
        let Some(name) = &grant.terms.connection else { return };
        let pool = self.catalog.intern_pool(name);
        let in_use = self.pool_use.get_or_insert_with((grant.node, pool), || 0);
        *in_use = in_use.strict_add_signed(change);
        if *in_use == 0 {
            self.pool_use.remove(&(grant.node, pool));
        }
        if change < 0 {
            self.queues.wake(Scope::Pool(pool));
        }
    }
}
