//! The pool against a server that counts its own connections, on a virtual clock.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tidegate_pool::{Adapter, Error, Lease, Pool, Settings};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

struct Book {
    open: usize,
    /// What `open` must never pass.
    max: usize,
    connects: usize,
    checks: usize,
    is_down: bool,
    /// Connections from before a restart are dead.
    restarts: usize,
    /// In percent, for each call of the adapter.
    faults: u32,
    random: StdRng,
    broken_promises: Vec<String>,
}

#[derive(Clone)]
struct Server(Arc<Mutex<Book>>);

struct Connection {
    server: Server,
    id: usize,
    restarts: usize,
    is_mid_request: bool,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.server.0.lock().open -= 1;
    }
}

impl Server {
    fn roll(&self, below: u32) -> u32 {
        self.0.lock().random.random_range(0..below)
    }

    /// Takes a while, and then perhaps fails, hangs or panics.
    async fn answer(&self) -> Result<(), String> {
        sleep(MILLISECOND * (1 + self.roll(20))).await;
        let faults = self.0.lock().faults;
        match (self.roll(100) < faults).then(|| self.roll(3)) {
            None if self.0.lock().is_down => Err("connection refused".into()),
            None => Ok(()),
            Some(0) => Err("reset".into()),
            Some(1) => pending().await,
            Some(_) => std::panic::resume_unwind(Box::new("on purpose")),
        }
    }

    fn open(&self) -> usize {
        self.0.lock().open
    }
}

impl Adapter for Server {
    type Connection = Connection;
    type Error = String;

    async fn connect(&self) -> Result<Connection, String> {
        let connection = {
            let mut book = self.0.lock();
            (book.open, book.connects) = (book.open + 1, book.connects + 1);
            let (open, max) = (book.open, book.max);
            book.broken_promises.extend((open > max).then(|| format!("{open} connections of {max}")));
            Connection {
                server: self.clone(),
                id: book.connects,
                restarts: book.restarts,
                is_mid_request: false,
            }
        };
        self.answer().await.map(|()| connection)
    }

    async fn check(&self, connection: &mut Connection) -> Result<(), String> {
        self.0.lock().checks += 1;
        connection.is_mid_request = true;
        self.answer().await?;
        connection.is_mid_request = false;
        if connection.restarts == self.0.lock().restarts { Ok(()) } else { Err("gone".into()) }
    }

    async fn close(&self, _connection: Connection) {
        let _ = self.answer().await;
    }
}

fn start(settings: Settings, seed: u64) -> (Server, Pool<Server>) {
    let (random, broken_promises) = (StdRng::seed_from_u64(seed), Vec::new());
    let book = Book {
        open: 0,
        max: settings.max,
        connects: 0,
        checks: 0,
        is_down: false,
        restarts: 0,
        faults: 0,
        random,
        broken_promises,
    };
    let server = Server(Arc::new(Mutex::new(book)));
    (server.clone(), Pool::new("erp", server, settings))
}

async fn take(pool: &Pool<Server>, count: usize) -> Vec<Lease<Server>> {
    let mut leases = Vec::new();
    for _ in 0..count {
        leases.push(pool.get().await.unwrap());
    }
    leases
}

async fn user(server: Server, pool: Pool<Server>) {
    let Ok(mut connection) = pool.get().await else { return };
    if std::mem::replace(&mut connection.is_mid_request, true) {
        server.0.lock().broken_promises.push("a connection was lent in the middle of a request".into());
    }
    if server.answer().await.is_ok() {
        connection.is_mid_request = false;
        connection.release();
    }
}

/// Drops the user at its nth wait: as the wait begins, or once it has been woken.
async fn cancelled(user: impl Future<Output = ()>, mut waits: u32, is_woken: bool) {
    let mut user = Box::pin(user);
    poll_fn(|context| {
        if waits == 0 || user.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        waits -= 1;
        if waits == 0 && !is_woken { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

async fn ordeal(seed: u64) -> u64 {
    let (server, pool) = start(Settings::default(), seed);
    let settings = || Settings {
        max: server.roll(6) as usize,
        soft_max: server.roll(4) as usize,
        min: 0,
        idle_timeout: Some(SECOND / 5),
        max_age: Some(SECOND / 2).filter(|_| server.roll(2) == 0),
        check_after: [None, Some(Duration::ZERO), Some(10 * MILLISECOND)][server.roll(3) as usize],
        wait_timeout: SECOND / 4,
    };
    let resize = |settings: Settings| {
        pool.resize(settings);
        // Connects that were ordered under the old limit may have yet to reach the server.
        server.0.lock().max = settings.max.max(pool.stats().total());
    };
    let mut users = JoinSet::new();
    let faults = server.roll(20);
    server.0.lock().faults = faults;
    for round in 0..300 {
        if round % 60 == 0 {
            resize(settings());
        }
        let user = cancelled(user(server.clone(), pool.clone()), 1 + server.roll(5), server.roll(2) == 0);
        users.spawn(tokio::time::timeout(MILLISECOND * server.roll(400), user));
        sleep(MILLISECOND * server.roll(3) * server.roll(20)).await;
    }
    while users.join_next().await.is_some() {}
    server.0.lock().faults = 0;
    sleep(3 * SECOND).await;
    assert_eq!((pool.stats().total(), pool.stats().waiting, server.open()), (0, 0, 0), "seed {seed} leaked");
    resize(Settings { max: 5, ..Settings::default() });
    assert_eq!((take(&pool, 5).await.len(), server.open()), (5, 5));
    assert_eq!(server.0.lock().broken_promises, [""; 0], "seed {seed}");
    pool.stats().checkouts
}

#[tokio::test(start_paused = true)]
async fn no_cancellation_failure_or_panic_passes_max_or_leaks_capacity() {
    let mut checkouts = 0;
    for seed in 0..300 {
        checkouts += ordeal(seed).await;
    }
    assert!(checkouts > 300 * 30, "the ordeals are too tame: {checkouts} checkouts");
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_and_a_newcomer_does_not_jump_the_line() {
    let (_, pool) = start(Settings { max: 1, ..Settings::default() }, 0);
    let (held, order, mut users) =
        (pool.get().await.unwrap(), Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for number in 0..5 {
        let (pool, order) = (pool.clone(), order.clone());
        users.spawn(async move {
            let lease = pool.get().await.unwrap();
            order.lock().push(number);
            lease.release();
        });
        sleep(MILLISECOND).await;
    }
    held.release();
    let _last = pool.get().await.unwrap();
    assert_eq!(*order.lock(), [0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_peak_is_trimmed_to_soft_max_then_to_min_and_age_takes_the_rest() {
    let (server, pool) = start(Settings { min: 2, ..Settings::default() }, 0);
    take(&pool, 10).await.into_iter().for_each(Lease::release);
    for (seconds, open) in [(0, 10), (2, 4), (290, 4), (10, 2), (1490, 2), (10, 0)] {
        sleep(SECOND * seconds).await;
        assert_eq!(server.open(), open, "after {seconds} s more");
    }
}

#[tokio::test(start_paused = true)]
async fn a_light_steady_load_lets_the_connections_that_it_does_not_need_close() {
    let (server, pool) = start(Settings::default(), 0);
    take(&pool, 4).await.into_iter().for_each(Lease::release);
    for _ in 0..620 {
        pool.get().await.unwrap().release();
        sleep(SECOND / 2).await;
    }
    assert_eq!((server.open(), pool.stats().opened), (1, 4));
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_checked_as_set_and_replaced_if_it_fails() {
    for (check_after, checks, id) in [(Some(Duration::ZERO), 2, 2), (Some(SECOND), 1, 2), (None, 0, 1)] {
        let (server, pool) = start(Settings { check_after, ..Settings::default() }, 0);
        for _ in 0..2 {
            pool.get().await.unwrap().release();
        }
        server.0.lock().restarts += 1;
        sleep(2 * SECOND).await;
        assert_eq!(pool.get().await.unwrap().id, id);
        assert_eq!(server.0.lock().checks, checks, "{check_after:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_probed_gently_named_in_the_error_and_waited_through() {
    let (server, pool) = start(Settings::default(), 0);
    server.0.lock().is_down = true;
    let (began, mut users) = (Instant::now(), JoinSet::new());
    for _ in 0..50 {
        let pool = pool.clone();
        users.spawn(async move { pool.get().await.err().unwrap().to_string() });
    }
    let error = users.join_all().await.remove(0);
    assert!(error.starts_with("pool erp gave no connection within 30s: of at most 10, 0 in use"), "{error}");
    assert!(error.ends_with("50 waiting; the last connect failed: connection refused"), "{error}");
    assert!(began.elapsed().as_secs() == 30 && server.0.lock().connects < 25);
    let recovery = async {
        sleep(10 * SECOND).await;
        server.0.lock().is_down = false;
    };
    assert!(tokio::join!(pool.get(), recovery).0.is_ok());
    assert_eq!(pool.stats().last_failure, None);
}

#[tokio::test(start_paused = true)]
async fn resizing_takes_effect_at_once_in_both_directions() {
    let (server, pool) = start(Settings { max: 2, ..Settings::default() }, 0);
    let mut held = take(&pool, 2).await;
    let growth = async {
        sleep(SECOND).await;
        pool.resize(Settings { max: 3, ..pool.settings() });
    };
    held.push(tokio::join!(pool.get(), growth).0.unwrap());
    pool.resize(Settings { max: 1, ..pool.settings() });
    held.into_iter().for_each(Lease::release);
    sleep(SECOND / 2).await;
    assert_eq!(server.open(), 1);
    pool.resize(Settings { max_age: Some(3 * SECOND), ..pool.settings() });
    sleep(3 * SECOND).await;
    assert_eq!(server.open(), 0);
}

#[tokio::test(start_paused = true)]
async fn closing_refuses_waiters_and_waits_for_what_is_lent() {
    let (server, pool) = start(Settings { max: 1, ..Settings::default() }, 0);
    let held = pool.get().await.unwrap();
    let finish = async {
        sleep(SECOND).await;
        held.release();
    };
    let (waiter, open, ()) =
        tokio::join!(pool.get(), async { (pool.close().await, server.open()).1 }, finish);
    assert!(matches!(waiter, Err(Error::Closed(_))) && open == 0);

    let (server, pool) = start(Settings::default(), 0);
    pool.get().await.unwrap().release();
    drop(pool);
    sleep(SECOND).await;
    assert_eq!((server.open(), Arc::strong_count(&server.0)), (0, 1));
}

#[test]
fn threads_share_a_pool_and_a_lease_can_outlive_its_runtime() {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap();
    let (server, lease) = runtime.block_on(async {
        let ((server, pool), mut users) =
            (start(Settings { max: 8, ..Settings::default() }, 0), JoinSet::new());
        for number in 0..400 {
            users.spawn(cancelled(user(server.clone(), pool.clone()), 1 + number % 4, number % 3 == 0));
        }
        users.join_all().await;
        (server, take(&pool, 8).await)
    });
    drop((runtime, lease));
    assert_eq!(server.open(), 0);
    assert_eq!(server.0.lock().broken_promises, [""; 0]);
}
