//! `serve`.

mod init;
mod logging;
mod ports;
mod routes;
mod traces;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ports::{Port, TlsFiles};
use routes::Routes;
use tidegate::defs::parse_duration;
use tidegate::{Builder, Node, Sources};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use super::Options;
use crate::client::variable;
use crate::data::DataFolder;

const SHORTEST_ADMIN_TOKEN: usize = 16;
/// A WebSocket or an event stream never ends by itself.
const WAIT_FOR_REQUESTS: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Serve {
    /// Definitions to use in place of the stored ones: a TOML file, or a folder of them
    file: Option<PathBuf>,
    /// The store, as sqlite://PATH or postgres://USER@HOST/DATABASE [default: tidegate.db in the data folder]
    #[arg(long, env = "TIDEGATE_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
    /// The API's address; port 0 picks a free one
    #[arg(long, env = "TIDEGATE_LISTEN", default_value = "127.0.0.1:7420", value_name = "ADDR")]
    listen: String,
    /// The address for routes [default: 127.0.0.1:7421, once there is a route]
    #[arg(long, env = "TIDEGATE_ROUTES_LISTEN", value_name = "ADDR")]
    routes_listen: Option<String>,
    #[command(flatten)]
    tls: TlsFiles,
    /// This node's name [default: the host's]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The set of nodes to join, in a PostgreSQL database
    #[arg(long, env = "TIDEGATE_DOMAIN", default_value = "default", value_name = "NAME")]
    domain: String,
    /// Where remote systems reach the API, for callbacks [default: the address it listens on, or the host's name]
    #[arg(long, env = "TIDEGATE_PUBLIC_URL", value_name = "URL", value_parser = read_url)]
    public_url: Option<String>,
    /// Assignments can name the node by it; can be repeated
    #[arg(long = "label", value_name = "LABEL")]
    labels: Vec<String>,
    /// Start paused, until `tidegate resume node/NAME`
    #[arg(long)]
    paused: bool,
    /// Run no attempts here; the API, sources and remote workers are still served
    #[arg(long)]
    no_work: bool,
    /// Submit no schedule's ticks from this node
    #[arg(long)]
    no_schedules: bool,
    /// Read no queue, topic, directory or query on this node
    #[arg(long)]
    no_sources: bool,
    /// How many attempts run at once on this node
    #[arg(long, default_value_t = 256, value_name = "N")]
    slots: u32,
    /// How many of the slots may run commands
    #[arg(long, default_value_t = 32, value_name = "N")]
    command_slots: u32,
    /// After SIGTERM, how long attempts may go on before they are stopped [default: until they end]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    drain_timeout: Option<Duration>,
    #[command(flatten)]
    logging: logging::Logging,
}

impl Serve {
    pub async fn run(self, options: &Options) -> Result<()> {
        hide_secrets();
        let mut signals = Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        };
        if std::process::id() == 1 {
            std::process::exit(init::supervise(signals).await?);
        }
        self.logging.begin();
        allow_more_files();
        let (tls, data) = (self.tls.read()?, DataFolder(options.data.clone()));
        let builder = self.builder(options)?;
        let given_token = variable("TIDEGATE_ADMIN_TOKEN");
        let is_short = given_token.as_ref().is_some_and(|token| token.len() < SHORTEST_ADMIN_TOKEN);
        ensure!(!is_short, "TIDEGATE_ADMIN_TOKEN must be at least {SHORTEST_ADMIN_TOKEN} characters long");

        // With a handler, a file that reaches its size limit is an error to write, and not the node's end.
        drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
        // Before the node, so that a busy port is found before any work starts.
        let port = Port::bind(&self.listen, tls.clone(), "").await?;
        let for_routes = match &self.routes_listen {
            Some(address) => Some(routes::bind(address, tls.clone()).await?),
            None => None,
        };
        // A certificate is seldom for the loopback address, so commands on this machine have a port of their own.
        let beside = if tls.is_some() { Some(Port::bind("127.0.0.1:0", None, "").await?) } else { None };
        let node = builder.public_url(self.public_url.as_ref().unwrap_or(&port.public_url)).start().await?;

        let token = given_token.map_or_else(|| data.token_or_new(), Ok)?;
        // A node that picks a free port for the API is one of several on its machine.
        let usual = if self.listen.ends_with(":0") { "127.0.0.1:0" } else { "127.0.0.1:7421" };
        let routes = match Routes::start(
            for_routes,
            usual,
            tls.clone(),
            node.handle(),
            DataFolder(options.data.clone()),
        )
        .await
        {
            Ok(routes) => routes,
            Err(error) => {
                node.shutdown().await;
                return Err(error);
            }
        };
        let (url, is_local, local_url) =
            (port.url.clone(), port.is_local, beside.as_ref().unwrap_or(&port).url.clone());
        data.set_url(&local_url)?;
        let (api, stop) =
            (tidegate_server::Api::new(node.handle(), &token), tokio::sync::watch::Sender::new(()));
        let serve = |port: Port| {
            let mut stopped = stop.subscribe();
            tidegate_server::serve(port.listener, api.router(), async move { drop(stopped.changed().await) })
        };
        let servers: JoinSet<()> = [port].into_iter().chain(beside).map(serve).collect();
        tracing::info!(target: "tidegate::node", "Tidegate is ready at {url}");
        // A service's or a container's output is kept, and read by people who aren't admins.
        if std::io::stdout().is_terminal() || (is_local && variable("JOURNAL_STREAM").is_none()) {
            let _ = crate::output::say(format_args!("Open the console: {local_url}{}", api.console_link()));
        }
        if !is_local && tls.is_none() {
            tracing::warn!(target: "tidegate::node", "tokens cross the network in the clear; give --tls-cert and --tls-key, unless a proxy adds TLS");
        }
        if self.file.is_none() && node.definitions().await.version == 0 {
            tracing::warn!(target: "tidegate::node", "no job is defined; give `serve` a file, or run `tidegate apply FILE`");
        }

        tokio::select! {
            () = signals.next() => {}
            () = node.crashed() => bail!("the node has crashed; its runs are safe, and resume when it starts again"),
        }
        self.wind_down(&node, routes, &mut signals).await;
        node.shutdown().await;
        drop(stop);
        servers.join_all().await;
        tracing::info!(target: "tidegate::node", "stopped");
        Ok(())
    }

    fn builder(&self, options: &Options) -> Result<Builder> {
        let mut builder = Node::builder(&options.data).slots(self.slots);
        builder = self.labels.iter().fold(builder, Builder::label);
        if !self.no_work {
            builder = builder.run_commands(self.command_slots).run_http().run_connections();
        }
        if !self.no_sources {
            builder = builder.read_sources();
        }
        if self.no_schedules {
            builder = builder.without_schedules();
        }
        if let Some(collector) = traces::collector()? {
            builder = builder.export_traces(collector);
        }
        if self.paused {
            builder = builder.paused();
        }
        if let Some(file) = &self.file {
            builder = builder.definitions(Sources::read(file)?);
        }
        if let Some(name) = &self.node {
            builder = builder.name(name);
        }
        if let Some(url) = self.store.as_ref().filter(|store| is_postgres(store)) {
            return Ok(builder.postgres(url, &self.domain));
        }
        ensure!(
            self.domain == "default",
            "--domain needs --store postgres://...; a SQLite store is one domain"
        );
        if let Some(store) = &self.store {
            let path = store.strip_prefix("sqlite://").or(store.strip_prefix("sqlite:")).unwrap_or(store);
            // That is libpq's other form, and would name an empty store after a password.
            let is_settings = path == store && path.contains('=');
            ensure!(
                !path.contains("://") && !path.is_empty() && !is_settings,
                "--store must be sqlite://PATH or postgres://USER@HOST/DATABASE"
            );
            builder = builder.sqlite(path);
        }
        Ok(builder)
    }

    /// Routes are served for as long as attempts run, which gives a load balancer time to notice.
    async fn wind_down(&self, node: &Node, routes: Routes, signals: &mut Signals) {
        tracing::info!(target: "tidegate::node", "shutting down once running attempts and requests end; another signal stops them");
        let drained = async {
            node.drain().await;
            let _ =
                tokio::time::timeout(self.drain_timeout.unwrap_or(WAIT_FOR_REQUESTS), routes.drain()).await;
        };
        tokio::select! {
            () = drained => return,
            () = signals.next() => {}
            () = tokio::time::sleep(self.drain_timeout.unwrap_or(Duration::MAX)) => {}
        }
        tracing::info!(target: "tidegate::node", "stopping the running attempts");
        node.interrupt().await;
    }
}

fn read_url(text: &str) -> Result<String, &'static str> {
    let is_base = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
    };
    reqwest::Url::parse(text)
        .ok()
        .filter(is_base)
        .map(Into::into)
        .ok_or("write it like https://jobs.example.com")
}

pub(super) fn is_postgres(store: &str) -> bool {
    store.starts_with("postgres://") || store.starts_with("postgresql://")
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// The usual soft limit of 1,024 is less than the default slots and their callers can need.
fn allow_more_files() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(65_536)), hard);
    }
}

/// Commands run as the node's user, and could read its environment and memory through `/proc`.
fn hide_secrets() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_dumpable(false);
}
