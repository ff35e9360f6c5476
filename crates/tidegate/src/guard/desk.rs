//! The core's guard behind a lock, with a clock and wakers. All of a node's routes share one, so
//! that a request takes all of its gates at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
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
    /// By route.
    refusals: HashMap<Name, u64>,
}

impl Inner {
    pub(super) fn count(&mut self, route: &Name, refused: super::Refused) -> super::Refused {
        *self.refusals.entry_ref(route).or_default() += 1;
        refused
    }
}

/// What all of the guards of one route share.
pub(super) struct Post {
    pub(super) desk: Arc<Desk>,
    pub(super) route: Name,
    pub(super) path: PathId,
    pub(super) cut: Arc<Notify>,
}

/// The domain's steady clock, by how far it is from this machine's. It has none until the state is loaded.
pub(super) struct Clock(Option<i64>);

/// This machine's clock, in microseconds. It is read outside the lock, and cheaper than an `Instant`.
#[derive(Clone, Copy)]
pub(super) struct Reading(i64);

impl Reading {
    pub(super) fn now() -> Self {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        Self(time.tv_sec * 1_000_000 + time.tv_nsec / 1000)
    }
}

impl Clock {
    pub(super) fn at(&self, reading: Reading) -> Steady {
        Steady(reading.0 + self.0.unwrap_or(0))
    }

    pub(super) fn now(&self) -> Steady {
        self.at(Reading::now())
    }
}

impl Desk {
    /// `nudge` must lead to a call of `confer`, and must not block.
    pub(crate) fn new(nudge: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (guard, wakers, definitions, posts, refusals) = Default::default();
        let inner = Inner { guard, clock: Clock(None), wakers, definitions, posts, refusals };
        Arc::new(Self { inner: Mutex::new(inner), is_nudged: AtomicBool::new(false), nudge: Box::new(nudge) })
    }

    #[inline]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Inner) -> T) -> T {
        let mut inner = self.inner.lock();
        let result = work(&mut inner);
        if inner.guard.has_woken() || inner.guard.has_news() {
            self.tell_others(inner);
        }
        result
    }

    #[inline(never)]
    fn tell_others(&self, mut inner: MutexGuard<Inner>) {
        let (woken, has_news) = (inner.guard.take_woken(), inner.guard.has_news());
        let wakers: Vec<Waker> = woken.iter().filter_map(|waiter| inner.wakers.remove(waiter)).collect();
        drop(inner);
        wakers.into_iter().for_each(Waker::wake);
        if has_news && !self.is_nudged.swap(true, Ordering::AcqRel) {
            (self.nudge)();
        }
    }

    /// `state` must hold only what has been committed.
    pub(crate) fn confer(&self, state: &mut State, now: Now) {
        if !self.is_nudged.swap(false, Ordering::AcqRel) && !state.must_confer(now) {
            return;
        }
        let cut: Vec<Arc<Post>> = self.with(|inner| {
            inner.clock.0 = inner.clock.0.max(Some(now.steady.0 - Reading::now().0));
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
            if inner.clock.0.is_some() {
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

    pub(crate) fn refusals(&self) -> HashMap<Name, u64> {
        self.inner.lock().refusals.clone()
    }

    /// With the timings of gates that have answered `within` so long.
    pub(crate) fn traffic(&self, within: Duration) -> Vec<(Target, Traffic)> {
        self.with(|inner| {
            inner
                .guard
                .traffic(Steady(
                    inner.clock.now().0.saturating_sub(within.as_micros().try_into().unwrap_or(i64::MAX)),
                ))
                .map(|(target, traffic)| (target.clone(), traffic))
                .collect()
        })
    }
}
