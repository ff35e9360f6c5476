//! The web console. Pages are rendered here; a small script refreshes them and sends their forms.
//!
//! | Module | Job |
//! |---|---|
//! | `session` | Signing in, and who is visiting |
//! | `frame`, `parts`, `chart` | What pages are made of |
//! | `changes` | Everything that a form can do |
//! | the others | One for each entry in the menu |

mod changes;
mod chart;
mod events;
mod frame;
mod gates;
mod overview;
mod parts;
mod policies;
mod reports;
mod run;
mod runs;
mod schedules;
mod session;
mod system;

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
pub(crate) use session::{Sessions, remove_cookies};

use crate::App;

pub(crate) const ROOT: &str = "/console";

const ONLY_OUR_OWN: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(crate) fn router() -> Router<Arc<App>> {
    let file = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let pages = Router::new()
        .route("/", get(overview::page))
        .route("/jobs", get(gates::jobs))
        .route("/jobs/{name}", get(gates::job))
        .route("/gates", get(gates::gates))
        .route("/gates/{name}", get(gates::gate))
        .route("/routes/{name}", get(gates::route))
        .route("/runs", get(runs::page))
        .route("/runs/{id}", get(run::page))
        .route("/schedules", get(schedules::page))
        .route("/nodes", get(system::nodes))
        .route("/connections", get(system::connections))
        .route("/policies", get(policies::page))
        .route("/events", get(events::page))
        .route("/reports", get(reports::page))
        .route("/doctor", get(system::doctor))
        .route("/change", post(changes::change))
        .route("/enter", get(session::enter))
        .route("/sign-in", post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/style.css", file("text/css", include_str!("console/style.css")))
        .route("/script.js", file("text/javascript", include_str!("console/script.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("console/icon.svg")))
        .layer(axum::middleware::map_response(confine));
    let home = get(async || Redirect::to(ROOT));
    Router::new().route("/", home.clone()).route("/console/", home).nest(ROOT, pages)
}

async fn confine(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, ONLY_OUR_OWN),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
