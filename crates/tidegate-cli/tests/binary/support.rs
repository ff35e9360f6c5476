//! A real server in a scratch folder, and a real backend for it to call.

mod backend;
mod live;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

pub use backend::{Backend, Reply};
pub use live::{Counted, Traffic, Wire};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate_lab::{Bouncer, Postgres};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidegate");
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Waits for something to become true. The deadline is for a hang, and measures nothing.
#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A child that ends with its test.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        until("the process to end", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub process: Option<Process>,
    pub url: String,
    pub token: String,
    pub arguments: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// A command that the server's own is given to.
    pub wrapper: Vec<String>,
    http: reqwest::blocking::Client,
    folder: TempDir,
    /// `TIDEGATE_TEST_STORE` of `postgres` or `pgbouncer` runs the same tests on those.
    database: Option<(Option<Bouncer>, Postgres)>,
}

impl Server {
    /// Not started yet.
    pub fn new(definitions: &str) -> Self {
        let store = std::env::var("TIDEGATE_TEST_STORE").ok();
        let database = store.map(|store| (store, Postgres::start()));
        let server = Self {
            database: database
                .map(|(store, server)| ((store == "pgbouncer").then(|| Bouncer::start(&server)), server)),
            process: None,
            url: String::new(),
            token: String::new(),
            arguments: vec!["tidegate.toml".into()],
            env: Vec::new(),
            wrapper: Vec::new(),
            http: reqwest::blocking::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .timeout(None)
                .build()
                .unwrap(),
            folder: tempfile::tempdir().unwrap(),
        };
        server.write("tidegate.toml", definitions);
        server
    }

    pub fn start(definitions: &str) -> Self {
        Self::start_with(definitions, &[])
    }

    pub fn start_with(definitions: &str, arguments: &[&str]) -> Self {
        let mut server = Self::new(definitions);
        server.arguments.extend(arguments.iter().map(ToString::to_string));
        server.up();
        server
    }

    /// One node of a cluster.
    pub fn node(definitions: &str, store: &str, arguments: &[&str]) -> Self {
        Self::start_with(definitions, &[&["--store", store], arguments].concat())
    }

    pub fn up(&mut self) {
        [".tidegate/url", ".tidegate/routes.url"]
            .iter()
            .for_each(|file| _ = fs::remove_file(self.path(file)));
        let log = File::options().create(true).append(true).open(self.path("server.log")).unwrap();
        let words: Vec<&str> = self.wrapper.iter().map(String::as_str).chain([BINARY, "serve"]).collect();
        let mut command = self.program(words[0]);
        command
            .args(&words[1..])
            .args(&self.arguments)
            .stdout(File::create(self.path("server.out")).unwrap());
        let mut process = Process(command.envs(self.env.clone()).stderr(log).spawn().unwrap());
        self.url = until("the server to listen", || {
            assert!(process.0.try_wait().unwrap().is_none(), "the server ended: {}", self.read("server.log"));
            Some(self.read(".tidegate/url").trim().to_owned()).filter(|url| !url.is_empty())
        });
        self.token = self.read(".tidegate/admin.token").trim().into();
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        self.process.take().unwrap().wait()
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.up();
    }

    /// How many rows of a table of the store match.
    pub fn rows(&self, table: &str, condition: &str) -> i64 {
        match &self.database {
            Some((_, server)) => server
                .sql(&format!("SELECT count(*) FROM tidegate.{table} WHERE {condition}"))
                .unwrap()
                .parse()
                .unwrap(),
            None => self
                .sqlite()
                .query_row(&format!("SELECT count(*) FROM {table} WHERE {condition}"), [], |row| row.get(0))
                .unwrap(),
        }
    }

    pub fn sqlite(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path(".tidegate/tidegate.db")).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A node may answer, or be seen to act, before it writes the line.
    #[track_caller]
    pub fn await_log(&self, part: &str) {
        until(&format!("{part:?} in the log"), || self.read("server.log").contains(part).then_some(()));
    }

    /// Runs in the server's folder, with none of the caller's settings.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let folder = PathBuf::from(BINARY).parent().unwrap().display().to_string();
        command.current_dir(&self.folder).env_clear().stdin(Stdio::null());
        command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
        if let Some((bouncer, server)) = &self.database {
            command.env(
                "TIDEGATE_STORE",
                tidegate_lab::url(bouncer.as_ref().map_or(server.port, |bouncer| bouncer.port)),
            );
        }
        command.env("TIDEGATE_LISTEN", "127.0.0.1:0").env("TZ", "UTC");
        command
    }

    pub fn output(&self, arguments: &[&str]) -> Output {
        self.program(BINARY).args(arguments).output().unwrap()
    }

    /// The command must succeed. Gives its stdout.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    /// The command must fail. Gives its stderr.
    #[track_caller]
    pub fn cli_error(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments);
        assert!(!output.status.success(), "{arguments:?} succeeded");
        String::from_utf8_lossy(&output.stderr).trim_end().into()
    }

    pub fn raw(
        &self,
        token: &str,
        method: &str,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::blocking::Response {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        request.bearer_auth(token).body(body.into()).send().unwrap()
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let response = self.raw(
            &self.token,
            method,
            path,
            if body.is_null() { String::new() } else { body.to_string() },
        );
        (response.status().as_u16(), response.json().unwrap_or_default())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, answer) = self.call("GET", path, &Value::Null);
        assert_eq!(status, 200, "{answer}");
        answer
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let (status, answer) = self.call("POST", path, &body);
        assert!(status < 300, "{answer}");
        answer
    }

    #[track_caller]
    pub fn submit(&self, job: &str, input: Value) -> u64 {
        self.post("/v1/runs", json!({"job": job, "input": input}))["id"].as_u64().unwrap()
    }

    pub fn run(&self, id: u64) -> Value {
        self.get(&format!("/v1/runs/{id}"))
    }

    #[track_caller]
    pub fn finished(&self, id: u64) -> Value {
        let run = self.get(&format!("/v1/runs/{id}?wait=120s"));
        assert!(run["finished_at"].is_string(), "{run}\n{}", self.why(id));
        run
    }

    #[track_caller]
    pub fn await_state(&self, id: u64, state: &str) -> Value {
        until(&format!("run {id} to be {state}"), || Some(self.run(id)).filter(|run| run["state"] == state))
    }

    pub fn why(&self, id: u64) -> String {
        let why = self.get(&format!("/v1/runs/{id}/why"));
        why["reasons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|reason| reason["message"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn count(&self, job: &str, state: &str) -> u64 {
        self.get(&format!("/v1/jobs/{job}"))["counts"][state].as_u64().unwrap()
    }

    /// One worker's call, with `fields` added to its name.
    pub fn work(&self, mut fields: Value) -> Value {
        fields["worker"] = "w".into();
        self.post("/v1/work", fields)
    }
}

pub fn outcomes(run: &Value) -> Vec<&str> {
    run["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["outcome"].as_str().unwrap_or("running"))
        .collect()
}

#[track_caller]
pub fn has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
