//! Starting a node.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate_core::{Capacity, NodeId, Refusal};
use tidegate_defs::{Definitions, Kind, Name, Sources, Target, Time, check_name};
use tidegate_store::postgres::{Database, Postgres, Pulse};
use tidegate_store::{Sqlite, Store};
use tokio_util::sync::CancellationToken;

use crate::cluster::{Heart, Presence};
use crate::connections::{self, Adapters, Connections};
use crate::data::DataFolder;
use crate::engine::{Engine, Opening, Published, Restarter};
use crate::execute::{Callbacks, Clients, Executor, Handler, Tools, erase};
use crate::guard::Desk;
use crate::inbox::{Inbox, Input};
use crate::traces::{Collector, Tracer};
use crate::{
    Adapter, Attempt, Endpoint, Error, Failure, Handle, Node, blocking, keeper, random_bytes, spawn,
};

enum Place {
    Sqlite(PathBuf),
    Postgres { url: String, domain: String },
}

/// Made by [`Node::builder`].
#[must_use]
pub struct Builder {
    data: PathBuf,
    store: Place,
    callbacks: Callbacks,
    paused: bool,
    definitions: Option<Sources>,
    handlers: HashMap<Name, Handler>,
    adapters: Adapters,
    collector: Option<Collector>,
    capacity: Capacity,
    restarter: Option<Restarter>,
}

impl Builder {
    pub(crate) fn new(data: PathBuf) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let capacity = Capacity {
            labels: Vec::new(),
            node: NodeId(u64::from_le_bytes(random_bytes())),
            name: host.to_string_lossy().into(),
            slots: 256,
            command_slots: 32,
            runs_commands: false,
            runs_http: false,
            runs_connections: false,
            runs_schedules: true,
            reads_sources: false,
            handlers: Vec::new(),
        };
        let store = Place::Sqlite(data.join("tidegate.db"));
        Self {
            data,
            store,
            callbacks: Callbacks::default(),
            paused: false,
            definitions: None,
            handlers: HashMap::new(),
            adapters: Adapters::new(),
            collector: None,
            restarter: None,
            capacity,
        }
    }

    /// Makes these the domain's definitions, in place of those in the store.
    pub fn definitions(mut self, sources: Sources) -> Self {
        self.definitions = Some(sources);
        self
    }

    /// Runs the `worker` job `job` in this process. The run's input is read into the handler's
    /// second argument, and what it returns is the run's output.
    pub fn handler<Input, Output, Work>(
        mut self,
        job: impl Into<Name>,
        handler: impl Fn(Attempt, Input) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        self.handlers.insert(job.into(), erase(handler));
        self
    }

    /// Serves the connections that have `adapter = "NAME"`. `make` is called for each connect, with
    /// the secrets as they are then. A handler takes its connection with [`Attempt::connection`].
    ///
    /// ```
    /// use tidegate::{Adapter, Attempt, ExposeSecret, Node};
    /// use tokio::io::AsyncWriteExt;
    /// use tokio::net::TcpStream;
    ///
    /// struct Printer(String);
    ///
    /// impl Adapter for Printer {
    ///     type Connection = TcpStream;
    ///     type Error = std::io::Error;
    ///
    ///     async fn connect(&self) -> std::io::Result<TcpStream> {
    ///         TcpStream::connect(self.0.trim_start_matches("raw://")).await
    ///     }
    ///
    ///     async fn check(&self, stream: &mut TcpStream) -> std::io::Result<()> {
    ///         stream.take_error()?.map_or(Ok(()), Err)
    ///     }
    ///
    ///     async fn close(&self, _: TcpStream) {}
    /// }
    ///
    /// let builder = Node::builder("data")
    ///     .adapter("printer", |endpoint| Printer(endpoint.url.expose_secret().into()))
    ///     .handler("print", |attempt: Attempt, label: String| async move {
    ///         let mut printer = attempt.connection::<Printer>()?;
    ///         printer.write_all(label.as_bytes()).await?;
    ///         printer.release();
    ///         Ok(())
    ///     });
    /// ```
    pub fn adapter<A: Adapter>(
        mut self,
        name: impl Into<Name>,
        make: impl Fn(Endpoint) -> A + Send + Sync + 'static,
    ) -> Self {
        self.adapters.insert(name.into(), connections::erase(make));
        self
    }

    /// The SQLite file. By default, `tidegate.db` in the data folder.
    pub fn sqlite(mut self, path: impl Into<PathBuf>) -> Self {
        self.store = Place::Sqlite(path.into());
        self
    }

    /// Joins the nodes of a domain on PostgreSQL. The usual domain is `default`.
    pub fn postgres(mut self, url: impl Into<String>, domain: impl Into<String>) -> Self {
        self.store = Place::Postgres { url: url.into(), domain: domain.into() };
        self
    }

    /// Assignments can name the node by it.
    pub fn label(mut self, label: impl Into<Name>) -> Self {
        self.capacity.labels.push(label.into());
        self
    }

    /// Where remote systems reach the domain's API, for the callback URLs of `async` jobs. Without
    /// it, those are only paths.
    pub fn public_url(mut self, url: &str) -> Self {
        self.callbacks = Callbacks::under(url);
        self
    }

    /// Starts with the node paused, until someone resumes it.
    pub fn paused(mut self) -> Self {
        self.paused = true;
        self
    }

    /// The node's name in histories. By default, the host's.
    pub fn name(mut self, name: impl Into<Name>) -> Self {
        self.capacity.name = name.into();
        self
    }

    /// How many attempts run at once in this process. By default, 256.
    pub fn slots(mut self, slots: u32) -> Self {
        self.capacity.slots = slots;
        self
    }

    /// Also runs `command` and `shell` jobs, in up to `slots` of the node's slots. The program must
    /// call [`keeper::enter`] first.
    pub fn run_commands(mut self, slots: u32) -> Self {
        (self.capacity.runs_commands, self.capacity.command_slots) = (true, slots);
        self
    }

    /// Also runs `http` jobs.
    pub fn run_http(mut self) -> Self {
        self.capacity.runs_http = true;
        self
    }

    /// Also runs `sql`, `publish` and `transfer` jobs. Most adapters are cargo features.
    pub fn run_connections(mut self) -> Self {
        self.capacity.runs_connections = true;
        self
    }

    /// Also reads queues, topics, directories and queries.
    pub fn read_sources(mut self) -> Self {
        self.capacity.reads_sources = true;
        self
    }

    /// Sends spans for the runs that are submitted with a `traceparent`.
    pub fn export_traces(mut self, collector: Collector) -> Self {
        self.collector = Some(collector);
        self
    }

    /// Submits no schedule's ticks.
    pub fn without_schedules(mut self) -> Self {
        self.capacity.runs_schedules = false;
        self
    }

    /// What to do when a handler won't stop, under `on_timeout = "restart"` or a stop by force. It
    /// must end the process. By default the program is run again, with the same arguments and id,
    /// or exits if the node was shutting down.
    pub fn on_restart(mut self, restart: impl FnOnce() + Send + 'static) -> Self {
        self.restarter = Some(Box::new(restart));
        self
    }

    /// Opens the store and begins work, on the Tokio runtime that this is called in.
    pub async fn start(mut self) -> Result<Node, Error> {
        if self.capacity.runs_commands && !keeper::was_entered() {
            return Err(Error::Setup("to run commands, call tidegate::keeper::enter() first in main".into()));
        }
        let checked = self.definitions.take().map(|sources| Definitions::parse(&sources)).transpose()?;
        for warning in checked.iter().flat_map(|checked| &checked.warnings) {
            tracing::warn!(target: "tidegate::node", "{}:{}: {}; {}", warning.file, warning.line, warning.cause, warning.fix);
        }
        let definitions = checked.map(|checked| checked.definitions);
        self.capacity.handlers = self.handlers.keys().cloned().collect();
        let domain =
            if let Place::Postgres { domain, .. } = &self.store { Some(domain.as_str()) } else { None };
        let names = self.capacity.labels.iter().chain([&self.capacity.name]).map(Name::as_str).chain(domain);
        names.into_iter().try_for_each(check_name).map_err(|mistake| Error::Setup(mistake.to_string()))?;
        blocking(move || self.open(definitions)).await
    }

    fn open(self, definitions: Option<Definitions>) -> Result<Node, Error> {
        let Self {
            data, store, callbacks, paused, handlers, adapters, collector, capacity, restarter, ..
        } = self;
        definitions.iter().try_for_each(|definitions| check_handlers(&capacity.handlers, definitions))?;
        let (node, folder) = (capacity.node, DataFolder::open(&data, capacity.node)?);
        let (store, reader, database): (Box<dyn Store>, _, _) = match store {
            Place::Sqlite(path) => {
                Sqlite::open(&path).map(|(store, reader)| (Box::new(store) as _, reader, None))?
            }
            Place::Postgres { url, domain } => {
                let database = Database::join(&url, &domain)?;
                (Box::new(Postgres::new(database.clone(), node)), database.reader(), Some(database))
            }
        };
        let presence =
            Presence { capacity: capacity.clone(), started_at: Time::now(), ..Presence::default() };
        let inbox = Arc::<Inbox>::default();
        let to_engine = inbox.clone();
        let (desk, connections) =
            (Desk::new(move || to_engine.send(Input::Confer)), Connections::new(adapters, inbox.clone()));
        let tracer =
            collector.map(|collector| Tracer::new(collector, capacity.name.to_string())).unwrap_or_default();
        let published =
            Arc::new(Published::new(presence, desk, connections, tracer, store.identity().into()));
        let closer = Closer(inbox.clone());
        let mut heart = database
            .clone()
            .map(|database| Heart::new(Pulse::new(database, node), node, inbox.clone(), published.clone()));
        // The first beat comes before the load, so that the journal is kept for this node meanwhile.
        heart.iter_mut().try_for_each(Heart::look)?;
        let roster = published.roster();
        let predecessors =
            folder.predecessors(|node| roster.nodes.iter().any(|seen| seen.node == node && seen.is_up()));
        let ended = predecessors.clone();
        let heart = heart.map(|heart| spawn("tidegate-heart", move || heart.run(ended))).transpose()?;

        let (clients, keepers_lock) = (Clients::new(capacity.runs_http), folder.keepers_lock.clone());
        let executor = Executor::new(Tools {
            inbox: inbox.clone(),
            handlers,
            clients,
            callbacks,
            keepers_lock,
            published: published.clone(),
        });
        let mut engine = Engine::new(
            store,
            capacity.clone(),
            inbox.clone(),
            published.clone(),
            executor,
            restarter,
            database.is_some(),
        )?;
        if definitions.is_none() {
            check_handlers(&capacity.handlers, &published.definitions().definitions)?;
        }
        engine.first_turn(Opening {
            definitions,
            paused,
            predecessors: database.as_ref().map(|_| predecessors),
        })?;

        let stopped = CancellationToken::new();
        let on_exit = stopped.clone().drop_guard();
        spawn("tidegate-turns", move || {
            let _on_exit = on_exit;
            let _held = (folder, closer);
            engine.run();
            heart.map(std::thread::JoinHandle::join);
        })?;
        Ok(Node::new(Handle::new(inbox, published, reader, database, data), stopped))
    }
}

/// Ends the heartbeat if the node fails to start.
struct Closer(Arc<Inbox>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn check_handlers(handlers: &[Name], definitions: &Definitions) -> Result<(), Error> {
    handlers.iter().try_for_each(|name| match definitions.jobs.get(name) {
        Some(job) if job.kind == Kind::Worker => Ok(()),
        Some(job) => Err(Error::Setup(format!(
            "job {name} has a handler, but it is a `{}` job, not a `worker`",
            job.kind
        ))),
        None => {
            let refusal = Refusal::undefined(Target::job(name.clone()), definitions);
            Err(Error::Setup(format!("a handler is registered, but {refusal}")))
        }
    })
}
