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
        let unauthorized = |detail| Refused::new(StatusCode::UNAUTHORIZED, detail);
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unauthorized("a token is needed: send the header Authorization: Bearer TOKEN"))?;
        let hash = token_hash(token.trim());
        let credential =
            if hash == app.admin.hash { Some(app.admin.clone()) } else { app.handle.credential(&hash).await };
        let credential =
            credential.ok_or_else(|| unauthorized("the token is unknown, or has been revoked"))?;
        if credential.role != Role::Admin && !R::ROLES.contains(&credential.role) {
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

impl<R> Caller<R> {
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
