//! Who is calling, and what their role allows.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use tidegate::{Credential, Handle, Role, RunId, token_hash};

use crate::App;
use crate::problem::Refused;

/// Something that a call does. An admin may do them all.
pub(crate) trait Right {
    const WHAT: &'static str;
    const ROLES: &'static [Role];

    fn is_for(role: Role) -> bool {
        role == Role::Admin || Self::ROLES.contains(&role)
    }
}

macro_rules! rights {
    ($($name:ident: $what:literal, [$($role:ident),*];)*) => {$(
        pub(crate) struct $name;

        impl Right for $name {
            const WHAT: &'static str = $what;
            const ROLES: &'static [Role] = &[$(Role::$role),*];
        }
    )*};
}

rights! {
    Describe: "read the API's description", [Viewer, Submitter, Worker, Operator];
    View: "view the domain", [Viewer, Operator];
    ViewRuns: "view runs", [Viewer, Submitter, Operator];
    Submit: "submit runs", [Submitter, Operator];
    Work: "take work", [Worker];
    Operate: "change runs, limits or pauses", [Operator];
    Administer: "manage definitions or tokens", [];
}

/// The only way for a call to reach the node, so no call can forget its check. It is made before
/// the body is read.
pub(crate) struct Caller<R> {
    handle: Handle,
    credential: Arc<Credential>,
    /// It is in the store, and so can be revoked.
    is_stored: bool,
    right: PhantomData<fn() -> R>,
}

impl<R: Right> FromRequestParts<Arc<App>> for Caller<R> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refused> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unauthorized("a token is needed: send the header Authorization: Bearer TOKEN"))?;
        Self::admit(app, token_hash(token.trim())).await
    }
}

impl<R: Right> Caller<R> {
    pub(crate) async fn admit(app: &App, hash: [u8; 32]) -> Result<Self, Refused> {
        let credential =
            if hash == app.admin.hash { Some(app.admin.clone()) } else { app.handle.credential(&hash).await };
        let credential =
            credential.ok_or_else(|| unauthorized("the token is unknown, or has been revoked"))?;
        if !R::is_for(credential.role) {
            let detail = format!("a token with the role {} can't {}", credential.role, R::WHAT);
            return Err(Refused::new(StatusCode::FORBIDDEN, detail));
        }
        Ok(Self {
            handle: app.handle.as_user(credential.user.clone()),
            is_stored: hash != app.admin.hash,
            credential,
            right: PhantomData,
        })
    }
}

fn unauthorized(detail: &str) -> Refused {
    Refused::new(StatusCode::UNAUTHORIZED, detail)
}

impl<R> Caller<R> {
    pub(crate) fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Refuses a job that the token is not for. `None` stands for all jobs.
    pub(crate) fn check_job(&self, job: Option<&str>) -> Result<(), Refused> {
        let jobs = &self.credential.jobs;
        if jobs.is_empty() || job.is_some_and(|job| jobs.iter().any(|allowed| allowed == job)) {
            return Ok(());
        }
        Err(Refused::new(
            StatusCode::FORBIDDEN,
            format!("the token is limited to these jobs: {}", jobs.join(", ")),
        ))
    }

    /// For a part of a call that needs more than the call itself.
    pub(crate) fn check_admin(&self, what: &str) -> Result<(), Refused> {
        if self.credential.role == Role::Admin {
            return Ok(());
        }
        Err(Refused::new(StatusCode::FORBIDDEN, format!("only an admin can {what}")))
    }

    /// For an answer that goes on for long.
    pub(crate) async fn is_still_allowed(&self) -> bool {
        !self.is_stored || self.handle.credential(&self.credential.hash).await.is_some()
    }

    pub(crate) async fn check_run(&self, run: RunId) -> Result<(), Refused> {
        if self.credential.jobs.is_empty() {
            Ok(())
        } else {
            self.check_job(Some(&self.summary(run).await?.job))
        }
    }
}

impl<R> Deref for Caller<R> {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}
