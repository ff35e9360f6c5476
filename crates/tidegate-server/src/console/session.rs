//! Signing in, and who is visiting. A session stands for a token, and ends when that is revoked.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, State};
use axum::http::header::{COOKIE, HOST, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;
use tidegate::{Handle, token_hash};

use super::{ROOT, frame};
use crate::App;
use crate::access::{Caller, Operate, Right, View};
use crate::extract::Query;
use crate::problem::Refused;

const LINK_LASTS: Duration = Duration::from_secs(600);
const SESSION_LASTS: Duration = Duration::from_secs(12 * 3600);
/// For one token, whose oldest makes room. So no user can push out another's.
const MOST_EACH: usize = 50;
const COOKIE_PREFIX: &str = "tidegate_console";

type Hash = [u8; 32];

#[derive(Default)]
pub(crate) struct Sessions {
    links: Mutex<Grants>,
    open: Mutex<Grants>,
}

/// From the hash of a secret to the hash of the token that it stands for.
#[derive(Default)]
struct Grants(HashMap<Hash, (Hash, Instant)>);

impl Grants {
    fn add(&mut self, token: Hash, lasts: Duration) -> String {
        let (secret, now) = (Handle::new_secret(), Instant::now());
        self.0.retain(|_, (_, end)| *end > now);
        let ends: Vec<Instant> = self.0.values().filter(|each| each.0 == token).map(|each| each.1).collect();
        if let Some(first) = ends.iter().min().filter(|_| ends.len() >= MOST_EACH) {
            self.0.retain(|_, each| *each != (token, *first));
        }
        self.0.insert(token_hash(&secret), (token, now + lasts));
        secret
    }

    fn get(&self, secret: &str) -> Option<Hash> {
        self.0.get(&token_hash(secret)).filter(|(_, end)| *end > Instant::now()).map(|(token, _)| *token)
    }

    fn take(&mut self, secret: &str) -> Option<Hash> {
        let token = self.get(secret);
        self.0.remove(&token_hash(secret));
        token
    }
}

impl Sessions {
    pub(crate) fn new_link(&self, token: Hash) -> String {
        format!("{ROOT}/enter?code={}", self.links.lock().add(token, LINK_LASTS))
    }
}

/// Browsers share cookies among a host's ports, so each node there needs a name of its own.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    format!("{COOKIE_PREFIX}{}", host.and_then(|host| host.port_u16()).unwrap_or_default())
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(COOKIE).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}

fn secret_in(headers: &HeaderMap) -> Option<&str> {
    let name = format!("{}=", cookie_name(headers));
    str::from_utf8(cookies(headers).find_map(|pair| pair.strip_prefix(name.as_bytes()))?).ok()
}

/// For the same reason, a browser sends them to the port of the routes. No upstream may see them.
pub(crate) fn remove_cookies(headers: &mut HeaderMap) {
    let others: Vec<&[u8]> =
        cookies(headers).filter(|pair| !pair.starts_with(COOKIE_PREFIX.as_bytes())).collect();
    let line = HeaderValue::from_bytes(&others.join(&b"; "[..])).ok().filter(|line| !line.is_empty());
    headers.remove(COOKIE);
    headers.extend(line.map(|line| (COOKIE, line)));
}

/// What a page sends with a change. Only one that can read the session's pages knows it.
fn proof_of(secret: &str) -> String {
    token_hash(&format!("proof {secret}")).map(|byte| format!("{byte:02x}")).concat()
}

fn check_site(headers: &HeaderMap) -> Result<(), Refused> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        // Browsers leave the first out on plain HTTP to another machine.
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host")),
        (None, None) => true,
    };
    is_own.then_some(()).ok_or_else(foreign)
}

fn foreign() -> Refused {
    Refused::new(StatusCode::FORBIDDEN, "this did not come from the console's own page; reload it")
}

pub(super) struct Visitor<R = View> {
    pub(super) caller: Caller<R>,
    pub(super) proof: String,
}

impl<R> Visitor<R> {
    pub(super) fn may_operate(&self) -> bool {
        Operate::is_for(self.caller.credential().role)
    }
}

impl<R> Deref for Visitor<R> {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.caller
    }
}

impl<R: Right> FromRequestParts<Arc<App>> for Visitor<R> {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let (headers, is_reading) = (&parts.headers, matches!(parts.method, Method::GET | Method::HEAD));
        let admitted = async {
            let session =
                secret_in(headers).and_then(|secret| Some((secret, app.sessions.open.lock().get(secret)?)));
            let (secret, token) =
                session.ok_or_else(|| Refused::new(StatusCode::UNAUTHORIZED, "you are signed out"))?;
            let proof = proof_of(secret);
            if !is_reading {
                check_site(headers)?;
                let given = headers.get("tidegate-proof").and_then(|given| given.to_str().ok());
                given.filter(|given| token_hash(given) == token_hash(&proof)).ok_or_else(foreign)?;
            }
            Ok(Self { caller: Caller::admit(app, token).await?, proof })
        };
        admitted.await.map_err(
            |refused: Refused| if is_reading { frame::sign_in(None) } else { refused.into_response() },
        )
    }
}

#[derive(Deserialize)]
pub(super) struct Code {
    code: String,
}

pub(super) async fn enter(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Query(Code { code }): Query<Code>,
) -> Response {
    // Another user's link must not change who a browser acts as.
    let current = secret_in(&headers).and_then(|secret| app.sessions.open.lock().get(secret));
    if let Some(current) = current
        && Caller::<View>::admit(&app, current).await.is_ok()
    {
        return Redirect::to(ROOT).into_response();
    }
    let token = app.sessions.links.lock().take(&code);
    match token {
        Some(token) => open(&app, &headers, token).await,
        None => frame::sign_in(Some("That link has been used, or is more than ten minutes old.")),
    }
}

#[derive(Default, Deserialize)]
struct SignIn {
    token: String,
}

pub(super) async fn sign_in(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    form: axum::body::Body,
) -> Result<Response, Refused> {
    check_site(&headers)?;
    let SignIn { token } =
        serde_urlencoded::from_bytes(&crate::extract::read_body(form, 4096).await?).unwrap_or_default();
    Ok(open(&app, &headers, token_hash(token.trim())).await)
}

pub(super) async fn sign_out(_: Visitor, State(app): State<Arc<App>>, headers: HeaderMap) -> StatusCode {
    secret_in(&headers).and_then(|secret| app.sessions.open.lock().take(secret));
    StatusCode::NO_CONTENT
}

async fn open(app: &App, headers: &HeaderMap, token: Hash) -> Response {
    if let Err(refused) = Caller::<View>::admit(app, token).await.and_then(|caller| caller.check_job(None)) {
        return frame::sign_in(Some(&refused.0.detail));
    }
    let is_https = headers.get_all(crate::listen::FORWARDED_PROTO).iter().any(|scheme| scheme == "https");
    let cookie = format!(
        "{}={}; Path={ROOT}; Max-Age={}; HttpOnly; SameSite=Lax{}",
        cookie_name(headers),
        app.sessions.open.lock().add(token, SESSION_LASTS),
        SESSION_LASTS.as_secs(),
        if is_https { "; Secure" } else { "" },
    );
    ([(SET_COOKIE, cookie)], Redirect::to(ROOT)).into_response()
}
