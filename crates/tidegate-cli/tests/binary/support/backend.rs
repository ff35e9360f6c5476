//! An HTTP server that, like a real one, goes on with a call after its caller has gone.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

#[derive(Debug, Clone)]
pub struct Call {
    /// The method and target.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    /// How many calls came before it.
    pub index: usize,
}

pub enum Reply {
    Status(u16),
    /// With one header line, and a body.
    Full(u16, String, String),
    HangUp,
}

pub struct Backend {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Backend {
    pub fn start(answer: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), calls: Arc::default() };
        let (calls, answer) = (backend.calls.clone(), Arc::new(answer));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (calls, answer) = (calls.clone(), answer.clone());
                thread::spawn(move || converse(stream, &calls, &*answer));
            }
        });
        backend
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.calls.lock().len()
    }
}

fn converse(stream: TcpStream, calls: &Mutex<Vec<Call>>, answer: &dyn Fn(&Call) -> Reply) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    loop {
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let line = head.first()?.strip_suffix(" HTTP/1.1")?.to_owned();
        let pairs = head[1..].iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> =
            pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let call = {
            let mut calls = calls.lock();
            let call = Call { line, headers, body: String::from_utf8(body).unwrap(), index: calls.len() };
            calls.push(call.clone());
            call
        };
        let (status, header, body) = match answer(&call) {
            Reply::Status(status) => (status, "server: test".into(), String::new()),
            Reply::Full(status, header, body) => (status, header, body),
            Reply::HangUp => return None,
        };
        let response =
            format!("HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        (&stream).write_all(response.as_bytes()).ok()?;
    }
}
