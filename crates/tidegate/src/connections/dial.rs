//! The one adapter that every pool has. Secrets are read at each connect, so they can be rotated.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tidegate_connect::{Endpoint, Fault, Link};
use tidegate_defs::{Connection, Locator, Protocol};
use tidegate_pool::Adapter;

use super::Adapters;
use crate::secret::Secrets;

/// For a server that says nothing. The pool's own limit is `wait_timeout`, which may be never.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Dialer {
    pub(super) connection: Arc<Connection>,
    pub(super) adapters: Arc<Adapters>,
    pub(super) protocol: Arc<Mutex<Option<Protocol>>>,
    pub(super) secrets: Arc<Mutex<Secrets>>,
}

impl Dialer {
    async fn endpoint(&self, secrets: &mut Secrets) -> Result<Endpoint, String> {
        let Connection { url, password, tls, private_key, host_keys, known_hosts, .. } = &*self.connection;
        let url = match url {
            Locator::Plain(url) => url.as_str().into(),
            Locator::Secret(secret) => secrets.read(secret).await?,
        };
        let mut endpoint = Endpoint {
            url,
            tls: tls.clone(),
            host_keys: host_keys.clone(),
            known_hosts: known_hosts.clone(),
            ..Endpoint::default()
        };
        for (value, secret) in [(&mut endpoint.password, password), (&mut endpoint.private_key, private_key)]
        {
            if let Some(secret) = secret {
                *value = Some(secrets.read(secret).await?);
            }
        }
        secrets.note_basic(
            endpoint.url.expose_secret(),
            endpoint.password.as_ref().map(ExposeSecret::expose_secret),
        );
        *self.secrets.lock() = secrets.clone();
        Ok(endpoint)
    }

    async fn dial(&self, secrets: &mut Secrets) -> Result<Box<dyn Link>, Fault> {
        let endpoint = self.endpoint(secrets).await.map_err(Fault::Refused)?;
        if let Some(name) = &self.connection.adapter {
            let missing = || Fault::Refused(format!("this node has no adapter {name}"));
            return patiently(self.adapters.get(name).ok_or_else(missing)?(endpoint)).await;
        }
        *self.protocol.lock() = Protocol::of_url(endpoint.url.expose_secret()).map(|(protocol, _)| protocol);
        patiently(tidegate_connect::connect(endpoint)).await
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(|_| Err(Fault::Broken("no answer within 30s".into())))
}

impl Adapter for Dialer {
    type Connection = Box<dyn Link>;
    type Error = String;

    async fn connect(&self) -> Result<Box<dyn Link>, String> {
        let (mut secrets, connection) = (Secrets::default(), self.connection.name.as_str());
        let link = self.dial(&mut secrets).await.map_err(|fault| secrets.mask_all(&fault.to_string()));
        match &link {
            Ok(_) => tracing::debug!(target: "tidegate::pool", connection, "opened a connection"),
            Err(cause) => tracing::debug!(target: "tidegate::pool", connection, cause, "failed to connect"),
        }
        link
    }

    async fn check(&self, link: &mut Box<dyn Link>) -> Result<(), String> {
        let masked = |fault: Fault| self.secrets.lock().clone().mask_all(&fault.to_string());
        let (checked, connection) =
            (patiently(link.check()).await.map_err(masked), self.connection.name.as_str());
        match &checked {
            Ok(()) => tracing::trace!(target: "tidegate::pool", connection, "a connection passed its check"),
            Err(cause) => {
                tracing::info!(target: "tidegate::pool", connection, cause, "a connection failed its check")
            }
        }
        checked
    }

    async fn close(&self, link: Box<dyn Link>) {
        let _ = tokio::time::timeout(PATIENCE, link.close()).await;
        tracing::debug!(target: "tidegate::pool", connection = self.connection.name.as_str(), "closed a connection");
    }
}
