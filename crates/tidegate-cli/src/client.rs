//! Calls to the server's API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate::Target;
use tidegate::api::Problem;

use crate::data::DataFolder;

const USUAL_URL: &str = "http://127.0.0.1:7420";

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
}

/// The server said no.
#[derive(Debug)]
pub struct Refused(pub Problem);

impl std::fmt::Display for Refused {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0.detail)
    }
}

impl std::error::Error for Refused {}

/// The call did not reach a server.
#[derive(Debug)]
pub struct Unreached(String);

impl std::fmt::Display for Unreached {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let hint = match &self.0 {
            cause if cause.contains("CaUsedAsEndEntity") => "make one with basicConstraints=CA:FALSE",
            cause if cause.contains("UnknownIssuer") => "for a private authority, set SSL_CERT_FILE",
            cause if cause.contains("certificate") => "check the server's name and its certificate",
            _ => "is `tidegate serve` running there?",
        };
        write!(out, "{}; {hint}", self.0)
    }
}

impl std::error::Error for Unreached {}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Client {
    pub fn new(url: Option<&str>, data: &DataFolder) -> Result<Self> {
        let given = url.filter(|url| !url.is_empty());
        let local = if given.is_some() { data.url().unwrap_or_default() } else { data.url()? };
        let text = given.or(local.as_deref()).unwrap_or(USUAL_URL);
        let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") });
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("{text:?} is not a server's URL, like {USUAL_URL}"))?;
        let is_loopback = matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        // The folder's token goes to no other machine, and to no other port than its server's.
        let own_port = local.as_deref().and_then(|own| Url::parse(own).ok()?.port());
        let is_local = is_loopback && own_port.is_none_or(|port| url.port() == Some(port))
            || local.as_deref() == Some(text);
        let token = match (variable("TIDEGATE_TOKEN"), variable("TIDEGATE_ADMIN_TOKEN")) {
            (None, Some(admin)) if is_local || is_loopback => Some(admin),
            (None, _) if is_local => data.token()?,
            (token, _) => token,
        };
        let token = token.with_context(|| match is_local {
            true => format!(
                "there is no token in {}; start `tidegate serve` here, name its folder with --data, or set TIDEGATE_TOKEN",
                data.token_path().display()
            ),
            false => format!("set TIDEGATE_TOKEN to a token for {url}"),
        })?;
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
        if is_local || is_loopback {
            http = http.no_proxy();
        }
        if url.scheme() == "http" {
            // Loading the system's certificates would take longer than the call.
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, url, token })
    }

    /// `path` is what follows `/v1`, one segment at a time.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    /// A call about a job, gate, route, source or node.
    pub fn about(&self, method: Method, Target { kind, name }: &Target, rest: &[&str]) -> RequestBuilder {
        self.request(method, &[&[&format!("{kind}s"), name.as_str()], rest].concat())
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| {
            let never_sent = error.is_connect();
            let cause = format!("no answer from {}: {}", self.url, anyhow::Error::from(error).root_cause());
            let hint =
                if cause.contains("invalid HTTP version") { "; if it has TLS, use https://" } else { "" };
            if never_sent { Unreached(cause).into() } else { anyhow!(cause + hint) }
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json().await {
            Ok(problem) => Err(Refused(problem).into()),
            Err(_) => bail!("{} answered {status}, and does not seem to be Tidegate", self.url),
        }
    }

    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)
            .await?
            .json()
            .await
            .with_context(|| format!("can't read the answer of {}", self.url))
    }

    pub fn address_of(&self, path: &str) -> Result<reqwest::Url> {
        Ok(self.url.join(path)?)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.call(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T> {
        self.call(self.request(Method::POST, path).json(body)).await
    }
}
