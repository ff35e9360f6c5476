//! The handle, its leases, and the task that keeps time.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::errand::Errand;
use crate::ledger::{Answer, Ledger, Open};
use crate::{Adapter, Error, Settings, Stats};

/// A caller may not want to wait, but a connection still needs time to open for the next.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Shared<A: Adapter> {
    pub(crate) adapter: A,
    ledger: Mutex<Ledger<A::Connection>>,
    timekeeper: Notify,
    emptied: Notify,
    pub(crate) connects: watch::Sender<bool>,
    runtime: Handle,
}

impl<A: Adapter> Shared<A> {
    /// The only way that the ledger changes, so nothing that follows from a change is forgotten.
    pub(crate) fn change<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Ledger<A::Connection>, Instant) -> T,
    ) -> T {
        let (now, mut ledger) = (Instant::now(), self.ledger.lock());
        let result = change(&mut ledger, now);
        ledger.serve(now);
        // One timer serves every waiter, since a timer each would cost more than the rest of a checkout.
        if ledger.bring_alarm_forward() {
            self.timekeeper.notify_one();
        }
        if ledger.is_closed && ledger.total() == 0 {
            self.emptied.notify_waiters();
        }
        if !ledger.orders.is_empty() {
            let (orders, patience) =
                (std::mem::take(&mut ledger.orders), ledger.settings.wait_timeout.max(LEAST_PATIENCE));
            // A runtime that has stopped drops a task at once, and an errand then needs the lock.
            drop(ledger);
            orders
                .into_iter()
                .for_each(|order| drop(self.runtime.spawn(Errand::new(self.clone(), order).run(patience))));
        }
        result
    }

    async fn keep_time(self: Arc<Self>) {
        while !self.ledger.lock().is_closed {
            let alarm = self.ledger.lock().alarm;
            match alarm {
                Some(alarm) if alarm <= Instant::now() => self.change(Ledger::expire),
                Some(alarm) => drop(timeout_at(alarm, self.timekeeper.notified()).await),
                None => self.timekeeper.notified().await,
            }
        }
    }

    fn close(self: &Arc<Self>) {
        self.change(|ledger, _| ledger.is_closed = true);
        self.timekeeper.notify_one();
    }
}

/// Clones share one pool. It closes when the last of them is dropped.
pub struct Pool<A: Adapter>(Arc<Owner<A>>);

struct Owner<A: Adapter>(Arc<Shared<A>>);

impl<A: Adapter> Drop for Owner<A> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<A: Adapter> Clone for Pool<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: Adapter> Pool<A> {
    /// Opens nothing until a connection is asked for. `name` is for errors.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime. The pool's tasks run on the one that this is called in.
    pub fn new(name: impl Into<String>, adapter: A, settings: Settings) -> Self {
        let ledger = Mutex::new(Ledger::new(name.into(), settings));
        let (timekeeper, emptied, runtime) = (Notify::new(), Notify::new(), Handle::current());
        let shared = Arc::new(Shared {
            adapter,
            ledger,
            timekeeper,
            emptied,
            connects: watch::Sender::new(false),
            runtime,
        });
        tokio::spawn(shared.clone().keep_time());
        Self(Arc::new(Owner(shared)))
    }

    /// Waits its turn for a connection. Dropping the future at any point costs the pool nothing.
    pub async fn get(&self) -> Result<Lease<A>, Error> {
        let shared = &self.0.0;
        let taken = shared.change(|ledger, now| {
            ledger.take(now).ok_or_else(|| {
                let (reply, answer) = oneshot::channel();
                (ledger.join(reply, now), answer)
            })
        });
        let open = match taken {
            Ok(open) => open,
            Err((id, answer)) => {
                let mut place = Place { shared, id: Some(id), answer };
                let answer = (&mut place.answer).await.expect("a waiter is answered, or leaves");
                place.id = None;
                answer?
            }
        };
        Ok(Lease { shared: shared.clone(), open: Some(open), is_clean: false })
    }

    /// Opens one more connection although nobody waits, as soon as `max` and the pause after a
    /// failure allow. It is how to learn whether a server is back.
    pub fn probe(&self) {
        self.0.0.change(|ledger, _| ledger.wants_spare = true);
    }

    /// Changes each time that an attempt to connect ends, and is true if that failed.
    pub fn watch_connects(&self) -> watch::Receiver<bool> {
        self.0.0.connects.subscribe()
    }

    /// Takes effect at once. Under a lower `max`, connections in use are closed as they come back.
    pub fn resize(&self, settings: Settings) {
        self.0.0.change(|ledger, now| {
            ledger.settings = settings;
            ledger.expire(now);
        });
        self.0.0.timekeeper.notify_one();
    }

    /// Those in force.
    pub fn settings(&self) -> Settings {
        self.0.0.ledger.lock().settings
    }

    /// All from one instant.
    pub fn stats(&self) -> Stats {
        self.0.0.ledger.lock().stats()
    }

    /// Refuses all callers from now on, and waits until every connection is back and closed.
    pub async fn close(&self) {
        let emptied = self.0.0.emptied.notified();
        self.0.0.close();
        emptied.await;
    }
}

/// A caller's place in line.
struct Place<'a, A: Adapter> {
    shared: &'a Arc<Shared<A>>,
    /// Absent once it has had its answer.
    id: Option<u64>,
    answer: oneshot::Receiver<Answer<A::Connection>>,
}

impl<A: Adapter> Drop for Place<'_, A> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.shared.change(|ledger, now| match self.answer.try_recv() {
                // It was lent just as its caller gave up, so nobody has touched it.
                Ok(Ok(open)) => ledger.take_back(open, true, now),
                _ => ledger.leave(id),
            });
        }
    }
}

/// A connection that is lent out. Dropping it closes the connection.
#[must_use = "dropping a lease closes its connection; `release` gives it back"]
pub struct Lease<A: Adapter> {
    shared: Arc<Shared<A>>,
    open: Option<Open<A::Connection>>,
    is_clean: bool,
}

impl<A: Adapter> Lease<A> {
    /// Gives the connection back for others to use. No request or transaction may be under way on it.
    pub fn release(mut self) {
        self.is_clean = true;
    }
}

impl<A: Adapter> Drop for Lease<A> {
    fn drop(&mut self) {
        let open = self.open.take().expect("a lease has its connection until it is dropped");
        self.shared.change(|ledger, now| ledger.take_back(open, self.is_clean, now));
    }
}

impl<A: Adapter> Deref for Lease<A> {
    type Target = A::Connection;

    fn deref(&self) -> &A::Connection {
        &self.open.as_ref().expect("a lease has its connection until it is dropped").connection
    }
}

impl<A: Adapter> DerefMut for Lease<A> {
    fn deref_mut(&mut self) -> &mut A::Connection {
        &mut self.open.as_mut().expect("a lease has its connection until it is dropped").connection
    }
}
