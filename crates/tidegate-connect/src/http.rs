//! One HTTP/1.1 connection, for a server that allows only so many.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use reqwest::Body;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use crate::{Endpoint, Fault, Link, Result, Web};

type Driver = AbortOnDropHandle<hyper::Result<()>>;

pub(crate) struct Http {
    sender: SendRequest<Body>,
    driver: Driver,
    base: Url,
    /// For requests that don't set them.
    usual: HeaderMap,
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<(SendRequest<Body>, Driver)> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(Fault::broken)?;
    Ok((sender, AbortOnDropHandle::new(tokio::spawn(connection))))
}

impl Http {
    pub(crate) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let place = endpoint.place([80, 443])?;
        let (sender, driver) = if place.is_secure {
            let name = place.host.clone().try_into().map_err(Fault::broken)?;
            start(TlsConnector::from(endpoint.tls_config().await?).connect(name, place.dial().await?).await?)
                .await?
        } else {
            start(place.dial().await?).await?
        };
        let mut usual = HeaderMap::new();
        usual.insert(
            HOST,
            place.url[Position::BeforeHost..Position::AfterPort].parse().map_err(Fault::broken)?,
        );
        usual.insert(USER_AGENT, HeaderValue::from_static(concat!("tidegate/", env!("CARGO_PKG_VERSION"))));
        if place.user.is_some() || place.password.is_some() {
            let pair = format!("{}:{}", place.user.unwrap_or_default(), place.password.unwrap_or_default());
            usual.insert(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(pair)).parse().map_err(Fault::broken)?,
            );
        }
        Ok(Self { sender, driver, base: place.url, usual })
    }

    fn target(&self, asked: &Url) -> String {
        let path = match asked.path() {
            "/" => self.base.path().into(),
            path => format!("{}{path}", self.base.path().trim_end_matches('/')),
        };
        let query: Vec<&str> = self.base.query().into_iter().chain(asked.query()).collect();
        if query.is_empty() { path } else { format!("{path}?{}", query.join("&")) }
    }
}

#[async_trait]
impl Link for Http {
    /// No request is harmless to every server, so this only sees whether it has hung up.
    async fn check(&mut self) -> Result<()> {
        self.sender.ready().await.map_err(Fault::broken)
    }

    async fn close(self: Box<Self>) {
        self.driver.abort();
        let _ = self.driver.await;
    }

    fn web(&mut self) -> Result<&mut dyn Web> {
        Ok(self)
    }
}

#[async_trait]
impl Web for Http {
    async fn send(&mut self, mut asked: reqwest::Request) -> Result<reqwest::Response> {
        let mut request = http::Request::new(asked.body_mut().take().unwrap_or_default());
        *request.uri_mut() =
            self.target(asked.url()).parse().map_err(|_| Fault::Invalid("the URL is too long".into()))?;
        (*request.method_mut(), *request.headers_mut()) = (asked.method().clone(), self.usual.clone());
        request.headers_mut().extend(std::mem::take(asked.headers_mut()));
        self.check().await.map_err(Fault::before_sending)?;
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(Body::wrap).into()),
            Err(error) if error.message().is_some() => {
                Err(Fault::broken(error.into_error()).before_sending())
            }
            Err(error) => Err(Fault::broken(error.into_error())),
        }
    }
}
