//! The listener for routes.

use std::time::Duration;

use anyhow::Result;
use tidegate::{Handle, Versioned};
use tidegate_server::Tls;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::ports::Port;
use crate::data::DataFolder;

const BIND_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Routes {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

fn has_routes(versioned: &Versioned) -> bool {
    versioned.definitions.routes.values().any(|route| route.proxy.is_some())
}

pub(super) async fn bind(address: &str, tls: Option<Tls>) -> Result<Port> {
    Port::bind(address, tls, " for routes (see --routes-listen)").await
}

impl Routes {
    /// With no `listener`, `address` is taken only once some route needs it. So nodes that have no
    /// routes can share a machine without naming a second port each.
    pub(super) async fn start(
        mut listener: Option<Port>,
        address: &'static str,
        tls: Option<Tls>,
        handle: Handle,
        data: DataFolder,
    ) -> Result<Self> {
        let mut definitions = handle.watch_definitions();
        if listener.is_none() && has_routes(&definitions.borrow()) {
            listener = Some(bind(address, tls.clone()).await?);
        }
        let announce = move |Port { url, .. }: &Port| {
            tracing::info!(target: "tidegate::http", "routes are served at {url}");
            data.set_routes_url(url)
        };
        listener.iter().try_for_each(&announce)?;
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let bound = async {
                if let Some(listener) = listener {
                    return listener;
                }
                let mut warning: Option<String> = None;
                loop {
                    drop(definitions.wait_for(|versioned| has_routes(versioned)).await);
                    match bind(address, tls.clone())
                        .await
                        .and_then(|listener| announce(&listener).map(|()| listener))
                    {
                        Ok(listener) => {
                            warning.inspect(|warning| handle.withdraw_warning(warning));
                            return listener;
                        }
                        Err(error) if warning.is_none() => {
                            handle.warn(warning.insert(format!("{error:#}")).clone())
                        }
                        Err(_) => {}
                    }
                    tokio::time::sleep(BIND_AGAIN_AFTER).await;
                }
            };
            let listener = tokio::select! {
                port = bound => port.listener,
                _ = &mut stopped => return,
            };
            tidegate_server::serve_routes(listener, handle, async { drop(stopped.await) }).await;
        });
        Ok(Self { stop, task })
    }

    /// Takes no more requests, and waits for those under way.
    pub(super) async fn drain(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}
