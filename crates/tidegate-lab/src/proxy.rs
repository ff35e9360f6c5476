//! A TCP proxy that can cut, stall and delay.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// Connections are closed, and new ones too.
    Cut,
    /// Connections stay open, and nothing passes.
    Stall,
    /// Added to each round trip.
    Delay(Duration),
    /// The next request with this text is cut off in the middle of it, and its connection hangs.
    StallWithin(&'static str),
    /// The next request with this text loses its client at once, and reaches the server later.
    DeliverLate(&'static str),
}

struct Shared {
    target: u16,
    fault: Fault,
    streams: Vec<TcpStream>,
    is_dropped: bool,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
        let shared = Arc::new(Mutex::new(Shared {
            target,
            fault: Fault::None,
            streams: Vec::new(),
            is_dropped: false,
        }));
        let proxy = Self { port: listener.local_addr().expect("it is bound").port(), shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().is_dropped) {
                connect(&client, &shared);
            }
        });
        proxy
    }

    pub fn set(&self, fault: Fault) {
        let mut shared = self.shared.lock();
        shared.fault = fault;
        if fault == Fault::Cut {
            shared.streams.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        }
    }

    /// A fault that waits for a text goes back to `None` once it has struck.
    pub fn fault(&self) -> Fault {
        self.shared.lock().fault
    }

    pub fn retarget(&self, target: u16) {
        self.shared.lock().target = target;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Fault::Cut);
        self.shared.lock().is_dropped = true;
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn connect(client: &TcpStream, shared: &Arc<Mutex<Shared>>) -> Option<()> {
    let mut state = Some(shared.lock()).filter(|state| state.fault != Fault::Cut)?;
    let server = TcpStream::connect(("127.0.0.1", state.target)).ok()?;
    for (from, to, is_request) in [(client, &server, true), (&server, client, false)] {
        from.set_nodelay(true).ok()?;
        state.streams.push(from.try_clone().ok()?);
        let (from, to, shared) = (from.try_clone().ok()?, to.try_clone().ok()?, shared.clone());
        thread::spawn(move || carry(&from, to, is_request, &shared));
    }
    Some(())
}

fn carry(mut from: &TcpStream, mut to: TcpStream, is_request: bool, shared: &Mutex<Shared>) {
    // A thread of its own sends, so that delays overlap as they do on a wire.
    let (send, due) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        for (at, bytes) in due {
            thread::sleep(at.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
    let (mut buffer, mut is_hung) = (vec![0; 1 << 16], false);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        while shared.lock().fault == Fault::Stall {
            thread::sleep(Duration::from_millis(5));
        }
        let (mut bytes, mut delay) = (if is_hung { &[] } else { &buffer[..length] }, Duration::ZERO);
        let find =
            |text: &str| memchr::memmem::find(&buffer[..length], text.as_bytes()).filter(|_| is_request);
        let mut state = shared.lock();
        match state.fault {
            Fault::Delay(round_trip) if is_request => delay = round_trip,
            Fault::StallWithin(text) if let Some(at) = find(text) => {
                (bytes, is_hung, state.fault) = (&buffer[..at], true, Fault::None)
            }
            Fault::DeliverLate(text) if find(text).is_some() => {
                (delay, state.fault) = (Duration::from_millis(300), Fault::None);
                let _ = from.shutdown(Shutdown::Write);
            }
            _ => {}
        }
        let _ = send.send((Instant::now() + delay, bytes.into()));
    }
    // A hung connection stays open at the server, even once its client has given up.
    while is_hung && !shared.lock().is_dropped {
        thread::sleep(Duration::from_millis(20));
    }
}
