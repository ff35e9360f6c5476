//! The processes: three nodes, each behind a proxy of its own, their database, and other servers.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tidegate_lab::{FileProtocol, FileServer, Mariadb, Mosquitto, Postgres, Proxy, Rabbitmq, url};

use crate::world::{Ports, TOKEN};

pub const LOST_AFTER: Duration = Duration::from_secs(4);

pub struct Node {
    command: Command,
    process: Option<Child>,
    log: PathBuf,
    pub proxy: Proxy,
}

impl Node {
    fn new(binary: &Path, folder: &Path, index: usize, ports: Ports, database: u16) -> Self {
        let (proxy, name, mut command) = (Proxy::to(database), format!("n{index}"), Command::new(binary));
        command.current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("TIDEGATE_ADMIN_TOKEN", TOKEN).env("NODE", &name);
        command.args([
            "serve",
            "tidegate.toml",
            "--node",
            &name,
            "--data",
            &name,
            "--store",
            &url(proxy.port),
        ]);
        command.args([
            format!("--listen=127.0.0.1:{}", ports.api),
            format!("--routes-listen=127.0.0.1:{}", ports.routes),
        ]);
        command.args(["--drain-timeout", "1s", "--label", if index < 2 { "big" } else { "small" }]);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Self { command, process: None, log: folder.join(format!("{name}.log")), proxy }
    }

    /// Returns once it is ready.
    pub fn start(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let (began, before) = (Instant::now(), log.metadata()?.len() as usize);
        let process =
            self.process.insert(self.command.stderr(log).spawn().context("can't start the binary")?);
        loop {
            let said = fs::read_to_string(&self.log)?.split_off(before);
            if said.contains("Tidegate is ready") {
                return Ok(());
            }
            ensure!(
                process.try_wait()?.is_none() && began.elapsed().as_secs() < 120,
                "a node did not start: {said}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.process.as_ref().context("it is down")?.id().cast_signed()), signal)?)
    }

    pub fn end(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let status = self.process.take().context("it is down")?.wait()?;
        ensure!(signal == Signal::SIGKILL || status.success(), "a node's shutdown ended with {status}");
        Ok(())
    }

    /// An error if it has ended by itself.
    pub fn megabytes(&mut self) -> Result<f64> {
        let process = self.process.as_mut().context("it is down")?;
        ensure!(process.try_wait()?.is_none(), "a node has ended by itself: see {}", self.log.display());
        let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("this needs Linux")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.end(Signal::SIGKILL);
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub database: Postgres,
    _others: (Postgres, Mariadb, Mosquitto, Rabbitmq, FileServer),
}

impl Cluster {
    pub fn start(binary: &Path, folder: &Path, ports: [Ports; 3], backend: &str) -> Result<Self> {
        let (database, target) = (Postgres::start(), Postgres::start());
        let (broker, files) = (Mosquitto::start(), FileServer::start(FileProtocol::Ftp));
        target.sql("CREATE TABLE outbox (n bigint PRIMARY KEY)").map_err(|error| anyhow!(error))?;
        files.make_folder("inbox");
        let (mariadb, queues) = (Mariadb::start(), Rabbitmq::start());
        mariadb.sql("CREATE TABLE app.outbox (n bigint PRIMARY KEY)");
        queues.declare("chaos");
        let definitions = (definitions().replace("BACKEND", backend))
            .replace("BROKER", &format!("mqtt://127.0.0.1:{}", broker.port))
            .replace("DATABASE", &url(target.port))
            .replace("MARIADB", &format!("mysql://app@localhost:{}/app", mariadb.port))
            .replace("QUEUES", &queues.url())
            .replace("FILES", &format!("ftp://127.0.0.1:{}/", files.port));
        fs::write(folder.join("tidegate.toml"), definitions)?;
        fs::write(folder.join("payload.json"), "{}")?;
        fs::write(folder.join("password"), "s3cret/word")?;
        let mut nodes: Vec<Node> =
            (0..3).map(|index| Node::new(binary, folder, index, ports[index], database.port)).collect();
        nodes.iter_mut().try_for_each(Node::start)?;
        Ok(Self { nodes, database, _others: (target, mariadb, broker, queues, files) })
    }

    pub fn follow_database(&self) {
        self.nodes.iter().for_each(|node| node.proxy.retarget(self.database.port));
    }
}

fn definitions() -> String {
    let complete = |table: &str| match table {
        _ if !table.contains("[job.") || table.contains("steps = ") => format!("{table}\n\n"),
        _ => {
            let attempts = if table.contains("attempts = ") { "" } else { "attempts = 1000\n" };
            format!("{table}\n{attempts}lost_after = '{LOST_AFTER:?}'\nlinger = '1s'\nbackoff = '50ms'\n\n")
        }
    };
    include_str!("definitions.toml").trim_end().split("\n\n").map(complete).collect()
}
