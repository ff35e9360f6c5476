//! Tidegate's HTTP API: a thin layer of access control and JSON over [`tidegate::Handle`]. And the
//! proxy for routes.
//!
//! | Module | Job |
//! |---|---|
//! | `listen` | Accepting connections, with timeouts and a graceful end |
//! | `routes` | The calls, and their OpenAPI description |
//! | `proxy` | Guarded routes to HTTP upstreams |
//! | `access` | Who is calling, and what their role allows |
//! | `extract`, `problem` | Reading requests, and errors that name their cause |

mod access;
mod extract;
mod listen;
mod problem;
mod proxy;
mod routes;

use std::sync::Arc;

pub use listen::serve;
pub use proxy::serve_routes;
pub use routes::openapi;
use tidegate::{Credential, Handle, Role, Time, token_hash};

/// What every call needs.
struct App {
    handle: Handle,
    /// The node's own admin token, which is not in the store.
    admin: Arc<Credential>,
}

/// The whole API. `admin_token` is accepted beside the tokens in the store.
pub fn router(handle: Handle, admin_token: &str) -> axum::Router {
    let admin = Credential {
        id: "admin".into(),
        hash: token_hash(admin_token),
        user: "admin".into(),
        role: Role::Admin,
        jobs: Vec::new(),
        created_at: Time::now(),
    };
    routes::router().with_state(Arc::new(App { handle, admin: Arc::new(admin) }))
}
