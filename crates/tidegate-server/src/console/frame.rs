//! What surrounds every page.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use tidegate::Error;

use super::ROOT;
use super::session::Visitor;
use crate::problem::Refused;

const MENU: [(&str, &str); 11] = [
    ("Overview", ""),
    ("Jobs", "/jobs"),
    ("Runs", "/runs"),
    ("Gates and routes", "/gates"),
    ("Schedules", "/schedules"),
    ("Nodes", "/nodes"),
    ("Connections", "/connections"),
    ("Policies", "/policies"),
    ("Events", "/events"),
    ("Reports", "/reports"),
    ("Doctor", "/doctor"),
];

fn document(title: &str, body: &Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Tidegate" }
                link rel="icon" href={ (ROOT) "/icon.svg" };
                link rel="stylesheet" href={ (ROOT) "/style.css" };
                script src={ (ROOT) "/script.js" } {}
            }
            (body)
        }
    };
    Html(page.into_string())
}

fn brand() -> Markup {
    html! { a.brand href=(ROOT) { img src={ (ROOT) "/icon.svg" } alt="" width="26" height="26"; "Tidegate" } }
}

impl Visitor {
    /// `section` is the path of the page's entry in the menu.
    pub(super) async fn show(
        &self,
        section: &str,
        title: &str,
        content: impl Future<Output = Result<Markup, Error>>,
    ) -> Response {
        let (status, content) = match content.await.map_err(Refused::from) {
            Ok(content) => (StatusCode::OK, content),
            Err(refused) => (
                StatusCode::from_u16(refused.0.status).unwrap_or_default(),
                html! { p.notice.bad role="alert" { (refused.0.detail) } },
            ),
        };
        let credential = self.caller.credential();
        let body = html! {
            body.app data-proof=(self.proof) {
                a.skip href="#main" { "Skip to the content" }
                aside {
                    (brand())
                    nav aria-label="Sections" {
                        @for (label, path) in MENU {
                            a href={ (ROOT) (path) } aria-current=[(path == section).then_some("page")] { (label) }
                        }
                    }
                    footer {
                        span { (credential.user) " · " (credential.role) }
                        button #theme type="button" { "Theme" }
                        button #sign-out type="button" { "Sign out" }
                    }
                }
                main #main {
                    p #stale .notice.bad hidden role="alert" { "This page is out of date: the node isn't answering." }
                    h1 { (title) }
                    (content)
                }
                div #toast role="status" {}
            }
        };
        (status, document(title, &body)).into_response()
    }
}

pub(super) fn sign_in(problem: Option<&str>) -> Response {
    let body = html! {
        body.door {
            main.card {
                (brand())
                h1 { "Sign in" }
                @if let Some(problem) = problem { p.notice.bad role="alert" { (problem) } }
                form method="post" action={ (ROOT) "/sign-in" } {
                    label { "Token" input type="password" name="token" required autofocus; }
                    button.primary { "Sign in" }
                }
                p.faint { "Or run " code { "tidegate console" } " for a link that signs you in." }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, document("Sign in", &body)).into_response()
}
