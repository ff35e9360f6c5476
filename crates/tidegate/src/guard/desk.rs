//! The core's guard behind a lock, with a clock and wakers. All of a node's routes share one, so
//! that a request takes all of its gates at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidegate_core::{Now, PathId, State, Steady, Traffic, Versioned, WaiterId};
use tidegate_defs::{Name, Target};
use tokio::sync::Notify;

use super::Guard;

pub(crate) struct Desk {
    inner: Mutex<Inner>,
    /// The state has been asked to confer, and hasn't yet.
    is_nudged: AtomicBool,
    nudge: Box<dyn Fn() + Send + Sync>,
}

pub(super) struct Inner {
    pub(super) guard: tidegate_core::Guard,
    pub(super) clock: Clock,
    pub(super) wakers: HashMap<WaiterId, Waker>,
    pub(super) definitions: Arc<Versioned>,
    posts: HashMap<PathId, Weak<Post>>,
}

/// What all of the guards of one route share.
pub(super) struct Post {
    pub(super) desk: Arc<Desk>,
    pub(super) route: Name,
    pub(super) path: PathId,
    pub(super) cut: Arc<Notify>,
}

/// The domain's steady clock, from one reading of it.
pub(super) struct Clock(Steady, Instant);

impl Clock {
    pub(super) fn at(&self, instant: Instant) -> Steady {
        self.0 + instant.saturating_duration_since(self.1)
    }

    pub(super) fn now(&self) -> Steady {
        self.at(Instant::now())
    }

    pub(super) fn instant(&self, at: Steady) -> Instant {
        self.1 + at.since(self.0)
    }
}

impl Desk {
    /// `nudge` must lead to a call of `confer`, and must not block.
    pub(crate) fn new(nudge: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (guard, wakers, definitions, posts) = Default::default();
        let inner = Inner { guard, clock: Clock(Steady(0), Instant::now()), wakers, definitions, posts };
        Arc::new(Self { inner: Mutex::new(inner), is_nudged: AtomicBool::new(false), nudge: Box::new(nudge) })
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Inner) -> T) -> T {
        let mut inner = self.inner.lock();
        let result = work(&mut inner);
        let (woken, has_news) = (inner.guard.take_woken(), inner.guard.has_news());
        let wakers: Vec<Waker> = woken.iter().filter_map(|waiter| inner.wakers.remove(waiter)).collect();
        drop(inner);
        wakers.into_iter().for_each(Waker::wake);
        if has_news && !self.is_nudged.swap(true, Ordering::AcqRel) {
            (self.nudge)();
        }
        result
    }

    /// `state` must hold only what has been committed.
    pub(crate) fn confer(&self, state: &mut State, now: Now) {
        if !self.is_nudged.swap(false, Ordering::AcqRel) && !state.must_confer(now) {
            return;
        }
        let cut: Vec<Arc<Post>> = self.with(|inner| {
            if inner.clock.now() < now.steady {
                inner.clock = Clock(now.steady, Instant::now());
            }
            state.confer(&mut inner.guard, now);
            inner.definitions = state.definitions().clone();
            inner.guard.take_cuts().iter().filter_map(|path| inner.posts.get(path)?.upgrade()).collect()
        });
        cut.iter().for_each(|post| post.cut.notify_waiters());
    }

    pub(crate) fn guard(self: &Arc<Self>, route: &Name) -> Guard {
        self.with(|inner| {
            let path = inner.guard.serve_route(route);
            let post = inner.posts.get(&path).and_then(Weak::upgrade);
            let post = post.unwrap_or_else(|| {
                Arc::new(Post { desk: self.clone(), route: route.clone(), path, cut: Arc::default() })
            });
            inner.posts.insert(path, Arc::downgrade(&post));
            Guard(post)
        })
    }

    pub(crate) fn serve_proxied(&self) {
        self.with(|inner| inner.guard.serve_proxied(&inner.definitions.definitions));
    }

    pub(crate) fn heartbeat_was_heard(&self, sent_at: Instant) {
        self.with(|inner| {
            let now = inner.clock.now();
            // Until the state is loaded there is no clock, and no share.
            if inner.clock.0 > Steady(0) {
                inner.guard.heartbeat_was_heard(Steady(now.0 - sent_at.elapsed().as_micros() as i64), now);
            }
        });
    }

    pub(crate) fn set_alone(&self, is_alone: bool) {
        self.with(|inner| inner.guard.set_alone(is_alone, inner.clock.now()));
    }

    pub(crate) fn close(&self) {
        self.with(|inner| inner.guard.close(inner.clock.now()));
    }

    pub(crate) fn traffic(&self) -> Vec<(Target, Traffic)> {
        self.with(|inner| inner.guard.traffic().map(|(target, traffic)| (target.clone(), traffic)).collect())
    }
}
