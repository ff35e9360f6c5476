//! Live requests, and a backend that counts them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::{Backend, Reply, Server, until};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// With names in lower case.
    pub head: String,
    pub body: String,
}

/// One connection, written by hand.
pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn to(address: &str) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    pub fn get(&mut self, path: &str) -> &mut Self {
        self.send(&format!("GET {path} HTTP/1.1\r\nhost: shop.test\r\n\r\n"))
    }

    pub fn head(&mut self) -> String {
        let lines = self.0.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        lines.map(|line| line + "\n").collect()
    }

    pub fn take(&mut self, count: usize) -> String {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// All that comes until the other side hangs up.
    pub fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = self.0.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn answer(&mut self) -> Answer {
        let head = self.head();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let body = self.take(length.map_or(0, |length| length.parse().unwrap()));
        Answer { status: head.get(9..12).map_or(0, |status| status.parse().unwrap()), head, body }
    }
}

impl Server {
    /// Without its scheme.
    pub fn routes(&self) -> String {
        until("the routes' listener", || {
            Some(self.read(".tidegate/routes.url").trim().strip_prefix("http://")?.into())
        })
    }

    pub fn wire(&self) -> Wire {
        Wire::to(&self.routes())
    }

    pub fn fetch(&self, path: &str) -> Answer {
        self.wire().get(path).answer()
    }

    /// A request whose answer has not been read.
    pub fn begin(&self, path: &str) -> Wire {
        let mut wire = self.wire();
        wire.get(path);
        wire
    }

    /// `path` is like `routes/erp`.
    #[track_caller]
    pub fn await_field(&self, path: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{field} of {path} to be {value}"), || {
            (self.get(&format!("/v1/{path}"))[field] == value).then_some(())
        });
    }

    /// A request waits only so long for its node's first share, whatever its `max_wait`.
    pub fn await_shares(&self) {
        // Once the proxy answers, it has asked for them. The second read comes after that turn.
        self.wire().send("nonsense\r\n\r\n").answer();
        (0..2).for_each(|_| _ = self.get("/v1/routes"));
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.cli(&["events", "--json", "-n", "10000", "--type", kind]);
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn await_events(&self, kind: &str, count: usize) -> Vec<Value> {
        until(&format!("{count} of {kind}"), || {
            Some(self.events(kind)).filter(|events| events.len() >= count)
        })
    }
}

#[derive(Default)]
pub struct Book {
    pub running: usize,
    pub most: usize,
    pub starts: Vec<Instant>,
    /// How many more calls to `/hold` may end.
    pub released: usize,
}

/// A backend that answers `/hold` when it is released, `/sleep/MS` after a while, and `/status/N`.
pub struct Counted {
    pub backend: Backend,
    pub book: Arc<Mutex<Book>>,
}

impl Counted {
    pub fn start() -> Self {
        Self::with(|_, _| None)
    }

    /// `special` gets each call's line and body first, and may take its time.
    pub fn with(special: impl Fn(&str, &str) -> Option<u16> + Send + Sync + 'static) -> Self {
        let book = Arc::<Mutex<Book>>::default();
        let shared = book.clone();
        let backend = Backend::start(move |call| {
            let mut book = shared.lock();
            book.running += 1;
            book.most = book.most.max(book.running);
            book.starts.push(Instant::now());
            drop(book);
            let number = |word| {
                call.line.split_once(word).map(|(_, number): (_, &str)| number.parse::<u16>().unwrap())
            };
            let status = special(&call.line, &call.body).or(number("/status/")).unwrap_or(200);
            thread::sleep(Duration::from_millis(number("/sleep/").unwrap_or(0).into()));
            // Not past the end of its test, which drops the other reference.
            while call.line.ends_with("/hold")
                && Arc::strong_count(&shared) > 1
                && !Self::take_release(&shared)
            {
                thread::sleep(Duration::from_millis(2));
            }
            shared.lock().running -= 1;
            Reply::Full(status, "server: test".into(), "fine".into())
        });
        Self { backend, book }
    }

    fn take_release(book: &Mutex<Book>) -> bool {
        let mut book = book.lock();
        book.released.checked_sub(1).map(|left| book.released = left).is_some()
    }

    pub fn release(&self, count: usize) {
        self.book.lock().released += count;
    }

    #[track_caller]
    pub fn await_running(&self, count: usize) {
        until(&format!("{count} calls at the backend"), || (self.book.lock().running == count).then_some(()));
    }

    pub fn most(&self) -> usize {
        self.book.lock().most
    }

    /// The definitions with `URL` filled in.
    pub fn fill(&self, definitions: &str) -> String {
        definitions.replace("URL", &self.backend.url)
    }
}

/// Clients that each send one request after another, until this is dropped or for two minutes.
pub struct Traffic {
    is_over: Arc<AtomicBool>,
    statuses: Arc<Mutex<BTreeMap<u16, usize>>>,
    clients: Vec<JoinHandle<()>>,
}

impl Traffic {
    pub fn start(server: &Server, path: &'static str, clients: usize) -> Self {
        let (is_over, statuses) = (Arc::<AtomicBool>::default(), Arc::<Mutex<BTreeMap<_, _>>>::default());
        let client = |_| {
            let (is_over, statuses, mut wire, began) =
                (is_over.clone(), statuses.clone(), server.wire(), Instant::now());
            thread::spawn(move || {
                while !is_over.load(Ordering::Relaxed) && began.elapsed() < Duration::from_secs(120) {
                    let status = wire.get(path).answer().status;
                    *statuses.lock().entry(status).or_default() += 1;
                    thread::sleep(Duration::from_millis(if status == 200 { 0 } else { 10 }));
                }
            })
        };
        let clients = (0..clients).map(client).collect();
        Self { is_over, statuses, clients }
    }

    pub fn count(&self, status: u16) -> usize {
        self.statuses.lock().get(&status).copied().unwrap_or(0)
    }

    #[track_caller]
    pub fn await_more(&self, status: u16, more: usize) {
        let enough = self.count(status) + more;
        until(&format!("{more} more of {status}"), || (self.count(status) >= enough).then_some(()));
    }

    /// Gives the statuses that were seen.
    pub fn finish(mut self) -> Vec<u16> {
        self.is_over.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        self.statuses.lock().keys().copied().collect()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}
