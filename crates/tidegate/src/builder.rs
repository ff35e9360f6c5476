//! Starting a node.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate_core::{Capacity, NodeId, Refusal};
use tidegate_defs::{Definitions, Kind, Name, Sources, Target};
use tidegate_store::{Sqlite, SqliteReader, Store};
use tokio_util::sync::CancellationToken;

use crate::engine::{Engine, Published};
use crate::execute::{Clients, Executor, Handler, Tools, erase};
use crate::inbox::Inbox;
use crate::{Attempt, Error, Failure, Handle, Node, keeper, random_bytes};

/// Made by [`Node::builder`].
#[must_use]
pub struct Builder {
    data: PathBuf,
    store: Option<PathBuf>,
    definitions: Option<Sources>,
    handlers: HashMap<Name, Handler>,
    capacity: Capacity,
}

impl Builder {
    pub(crate) fn new(data: PathBuf) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let capacity = Capacity {
            node: NodeId(u64::from_le_bytes(random_bytes())),
            name: host.to_string_lossy().into(),
            slots: 256,
            command_slots: 32,
            runs_commands: false,
            runs_http: false,
            runs_schedules: true,
            handlers: Vec::new(),
        };
        Self { data, store: None, definitions: None, handlers: HashMap::new(), capacity }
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

    /// The SQLite file. By default, `tidegate.db` in the data folder.
    pub fn sqlite(mut self, path: impl Into<PathBuf>) -> Self {
        self.store = Some(path.into());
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

    /// Submits no schedule's ticks.
    pub fn without_schedules(mut self) -> Self {
        self.capacity.runs_schedules = false;
        self
    }

    /// Opens the store and begins work, on the Tokio runtime that this is called in.
    pub async fn start(mut self) -> Result<Node, Error> {
        if self.capacity.runs_commands && !keeper::was_entered() {
            return Err(Error::Setup("to run commands, call tidegate::keeper::enter() first in main".into()));
        }
        let checked = self.definitions.take().map(|sources| Definitions::parse(&sources)).transpose()?;
        for warning in checked.iter().flat_map(|checked| &checked.warnings) {
            tracing::warn!("{}:{}: {}; {}", warning.file, warning.line, warning.cause, warning.fix);
        }
        let definitions = checked.map(|checked| checked.definitions);
        self.capacity.handlers = self.handlers.keys().cloned().collect();
        let opening = tokio::task::spawn_blocking(move || self.open(definitions));
        opening.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn open(self, definitions: Option<Definitions>) -> Result<Node, Error> {
        let Self { data, store, handlers, capacity, .. } = self;
        definitions.iter().try_for_each(|definitions| check_handlers(&capacity.handlers, definitions))?;
        let (store, reader, keepers_lock) = open_store(&data, store)?;
        let (inbox, published) = (Arc::<Inbox>::default(), Arc::<Published>::default());
        let identity = store.identity().into();
        let executor = Executor::new(Tools {
            inbox: inbox.clone(),
            handlers,
            clients: Clients::new(capacity.runs_http),
            keepers_lock,
            identity,
        });
        let mut engine =
            Engine::new(Box::new(store), capacity.clone(), inbox.clone(), published.clone(), executor)?;
        if definitions.is_none() {
            check_handlers(&capacity.handlers, &published.definitions().definitions)?;
        }
        engine.first_turn(definitions)?;

        let stopped = CancellationToken::new();
        let on_exit = stopped.clone().drop_guard();
        let thread = std::thread::Builder::new().name("tidegate-turns".into()).spawn(move || {
            let _on_exit = on_exit;
            engine.run();
        });
        thread.map_err(|error| Error::Setup(format!("can't start a thread: {error}")))?;
        Ok(Node::new(Handle::new(inbox, published, Box::new(reader), capacity), stopped))
    }
}

fn open_store(data: &Path, store: Option<PathBuf>) -> Result<(Sqlite, SqliteReader, PathBuf), Error> {
    let unusable = |error| Error::Folder { path: data.into(), error };
    DirBuilder::new().recursive(true).mode(0o700).create(data).map_err(unusable)?;
    let path = store.unwrap_or_else(|| data.join("tidegate.db"));
    let (store, reader) = Sqlite::open(&path)?;
    // The commands of a killed node are being ended by their keepers, and must not overlap a retry.
    let keepers_lock = path.canonicalize().map_err(unusable)?.with_added_extension("keepers");
    let keepers = File::options().append(true).create(true).open(&keepers_lock).map_err(unusable)?;
    if keepers.try_lock().is_err() {
        tracing::info!("waiting for the commands of the node's last start to end");
        keepers.lock().map_err(unusable)?;
    }
    Ok((store, reader, keepers_lock))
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
