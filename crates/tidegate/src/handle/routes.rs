//! Guards for the domain's routes.

use std::sync::Arc;

use tidegate_core::{Refusal, Versioned};
use tidegate_defs::{Name, Target};
use tokio::sync::watch;

use super::Handle;
use crate::Error;
use crate::guard::Guard;

impl Handle {
    /// The guard of a route. From now on this node holds a share of the route's gates.
    pub async fn guard(&self, route: &str) -> Result<Guard, Error> {
        let (published, route) = (self.shared.published.clone(), Name::from(route));
        let guard = self.read(move |state, now| {
            let definitions = &state.definitions().definitions;
            if !definitions.routes.contains_key(&route) {
                return Err(Refusal::undefined(Target::route(route), definitions));
            }
            let guard = published.desk.guard(&route);
            if !published.store_is_failing() {
                published.desk.confer(state, now);
            }
            Ok(guard)
        });
        Ok(guard.await??)
    }

    /// For a proxy: takes a share of every route that has an upstream, now or later.
    pub fn routing(&self) -> Routing {
        self.shared.published.desk.serve_proxied();
        Routing(self.clone())
    }

    /// The definitions in force, and each later version.
    pub fn watch_definitions(&self) -> watch::Receiver<Arc<Versioned>> {
        self.shared.published.watch_definitions()
    }
}

/// Made by [`Handle::routing`].
#[derive(Clone)]
pub struct Routing(Handle);

impl Routing {
    /// It needs no store. It refuses every request while the route isn't defined.
    pub fn guard(&self, route: &Name) -> Guard {
        self.0.shared.published.desk.guard(route)
    }
}
