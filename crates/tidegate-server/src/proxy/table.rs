//! Which route a request is for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use hyper::header::HeaderValue;
use parking_lot::{Mutex, RwLock};
use tidegate::defs::{Proxy, Route};
use tidegate::guard::Guard;
use tidegate::{Handle, Name, Routing, Versioned};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::upstream::Upstream;

/// A backend that is down fails every request, and one line says as much as thousands.
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Entry {
    pub(super) proxy: Proxy,
    pub(super) guard: Guard,
    pub(super) upstream: Upstream,
    /// The upstream's path differs from the route's.
    pub(super) is_moved: bool,
    /// For `X-Forwarded-Prefix`, if the route takes anything off the path.
    pub(super) prefix: Option<HeaderValue>,
    pub(super) tasks: TaskTracker,
    complained: Mutex<Option<Instant>>,
}

impl Entry {
    pub(super) fn complain(&self, cause: &dyn std::fmt::Display) {
        let mut last = self.complained.lock();
        if last.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!(target: "tidegate::http", "route {}: {}: {cause}", self.guard.route(), self.proxy.upstream);
        }
    }
}

#[derive(Default)]
struct Table {
    definitions: Arc<Versioned>,
    by_path: HashMap<Name, Vec<Arc<Entry>>>,
    longest_path: usize,
}

pub(super) struct Router {
    definitions: watch::Receiver<Arc<Versioned>>,
    table: RwLock<Table>,
    routing: Routing,
    pub(super) tasks: TaskTracker,
}

impl Router {
    pub(super) fn new(handle: &Handle, tasks: TaskTracker) -> Self {
        Self {
            definitions: handle.watch_definitions(),
            table: RwLock::default(),
            routing: handle.routing(),
            tasks,
        }
    }

    /// By the definitions in force now, so that a route works as soon as `apply` has answered.
    pub(super) fn find(&self, host: &str, path: &str) -> Option<Arc<Entry>> {
        let mut table = self.table.read();
        if !Arc::ptr_eq(&table.definitions, &self.definitions.borrow()) {
            drop(table);
            self.rebuild();
            table = self.table.read();
        }
        let ends = path
            .match_indices('/')
            .map(|(at, _)| at)
            .chain([path.len()])
            .take_while(|at| *at <= table.longest_path);
        let entries = ends.filter_map(|end| table.by_path.get(&path[..end])).flatten();
        let matching = entries.filter(|entry| entry.proxy.rest_of(host, path).is_some());
        matching.max_by_key(|entry| entry.proxy.precedence()).cloned()
    }

    pub(super) fn close_idle(&self) {
        self.table.read().by_path.values().flatten().for_each(|entry| entry.upstream.close_idle());
    }

    fn rebuild(&self) {
        let mut table = self.table.write();
        let definitions = self.definitions.borrow().clone();
        let mut by_path = HashMap::<Name, Vec<Arc<Entry>>>::new();
        for Route { name, proxy, .. } in definitions.definitions.routes.values().map(|route| &**route) {
            let Some(proxy) = proxy else { continue };
            // One that hasn't changed keeps its connections.
            let old = table.by_path.get(proxy.path.as_str()).into_iter().flatten();
            let entry = old
                .into_iter()
                .find(|old| old.guard.route() == name && old.proxy == *proxy)
                .cloned()
                .unwrap_or_else(|| {
                    let is_moved = proxy.path != proxy.upstream.path().trim_end_matches('/');
                    Arc::new(Entry {
                        proxy: proxy.clone(),
                        guard: self.routing.guard(name),
                        upstream: Upstream::new(proxy),
                        is_moved,
                        prefix: proxy.path.parse().ok().filter(|_| is_moved && !proxy.path.is_empty()),
                        tasks: self.tasks.clone(),
                        complained: Mutex::default(),
                    })
                });
            by_path.entry(proxy.path.as_str().into()).or_default().push(entry);
        }
        let longest_path = by_path.keys().map(Name::len).max().unwrap_or(0);
        *table = Table { definitions, by_path, longest_path };
    }
}
