//! One HTTP connection. The client shares the machine with the server, so it must cost little.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::TcpStream;

use crate::rig::TOKEN;

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(server: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(server).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn post(&mut self, path: &'static str, body: &impl Serialize) -> Result<Bytes> {
        let request = http::Request::post(path)
            .header("host", "localhost")
            .header("authorization", format!("Bearer {TOKEN}"));
        self.0.ready().await?;
        let response = self.0.send_request(request.body(serde_json::to_vec(body)?.into())?).await?;
        let status = response.status();
        let body = response.into_body().collect().await?.to_bytes();
        ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}
