//! Tidegate's HTTP API: a thin layer of access control and JSON over [`tidegate::Handle`]. And the
//! proxy for routes.
//!
//! | Module | Job |
//! |---|---|
//! | `listen` | Accepting connections, with TLS, limits and a graceful end |
//! | `routes` | The calls, and their OpenAPI description |
//! | `proxy` | Guarded routes to HTTP upstreams |
//! | `console` | The web console |
//! | `pairs` | Settings as people type them |
//! | `metrics` | What Prometheus scrapes |
//! | `access` | Who is calling, and what their role allows |
//! | `extract`, `problem` | Reading requests, and errors that name their cause |

mod access;
mod console;
mod extract;
mod listen;
mod metrics;
pub mod pairs;
mod problem;
mod proxy;
mod routes;

use std::sync::Arc;

pub use listen::{Listener, Tls, serve};
pub use proxy::serve_routes;
pub use routes::openapi;
use tidegate::{Credential, Handle, Role, Time, token_hash};

/// What every call needs.
struct App {
    handle: Handle,
    /// The node's own admin token, which is not in the store.
    admin: Arc<Credential>,
    sessions: console::Sessions,
}

/// The API and the console of one node.
pub struct Api(Arc<App>);

impl Api {
    /// `admin_token` is accepted beside the tokens in the store.
    pub fn new(handle: Handle, admin_token: &str) -> Self {
        let admin = Credential {
            id: "admin".into(),
            hash: token_hash(admin_token),
            user: "admin".into(),
            role: Role::Admin,
            jobs: Vec::new(),
            created_at: Time::now(),
        };
        Self(Arc::new(App { handle, admin: Arc::new(admin), sessions: console::Sessions::default() }))
    }

    pub fn router(&self) -> axum::Router {
        routes::router().merge(console::router()).with_state(self.0.clone())
    }

    /// A path that signs in to the console as admin, once.
    pub fn console_link(&self) -> String {
        self.0.sessions.new_link(self.0.admin.hash)
    }
}
