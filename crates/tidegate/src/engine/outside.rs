//! Keeping the state, the pools and the sources' readers in step.

use super::Engine;
use crate::inbox::Shutdown;

impl Engine {
    pub(super) fn hear_pools(&mut self) {
        if let Some((state, rooms)) =
            self.state.as_mut().and_then(|state| Some((state, self.published.connections.take_rooms()?)))
        {
            state.set_pools(rooms);
        }
    }

    pub(super) fn direct_pools_and_readers(&mut self) {
        let Some(state) = &mut self.state else { return };
        state.pools_to_try().for_each(|name| self.published.connections.probe(name));
        if let Some(sources) = state.take_reading() {
            self.published.reading.send_replace(Some(sources).filter(|_| self.shutdown == Shutdown::No));
        }
    }
}
