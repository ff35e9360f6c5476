//! A route beside HAProxy: the same load from wrk, the same nginx behind, and one thread each.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::rig::Rig;

const LARGE_MB: u64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    Route,
    SharedRoute,
    Haproxy,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `settings` gets a free address to listen on.
fn start(
    program: &str,
    flags: &[&str],
    file: &Path,
    settings: impl FnOnce(SocketAddr) -> String,
) -> Result<(Server, SocketAddr)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    std::fs::write(file, settings(address))?;
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
    let child = Command::new(program).env("PATH", path).args(flags).arg(file).spawn();
    let mut server =
        Server(child.with_context(|| format!("can't start {program}; scripts/bench installs it"))?);
    let began = Instant::now();
    while TcpStream::connect(address).is_err() {
        ensure!(began.elapsed() < Duration::from_secs(10), "{program} does not listen");
        std::thread::sleep(Duration::from_millis(20));
    }
    // If it has ended, the port is someone else's, and must get no load.
    ensure!(server.0.try_wait()?.is_none(), "{program} has ended");
    Ok((server, address))
}

pub async fn small(front: Front, connections: u32, scale: f64) -> Result<f64> {
    requests_a_second(front, "/", connections, scale).await
}

pub async fn large(front: Front, scale: f64) -> Result<f64> {
    Ok(requests_a_second(front, "/large", 1, scale).await? * LARGE_MB as f64)
}

async fn requests_a_second(front: Front, path: &'static str, connections: u32, scale: f64) -> Result<f64> {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    std::fs::File::create(folder.path().join("large"))?.set_len(LARGE_MB * 1_000_000)?;
    let root = folder.path().display();
    let (_nginx, upstream) = start(
        "nginx",
        &["-e", "stderr", "-c"],
        &folder.path().join("nginx.conf"),
        |address| {
            format!(
            "daemon off; master_process off; pid {root}/pid; error_log stderr crit; events {{ worker_connections 4096; }}
            http {{ access_log off; keepalive_requests 100000000; sendfile on;
                server {{ listen {address}; location / {{ return 200 ok; }} location /large {{ root {root}; }} }} }}"
        )
        },
    )?;
    if front == Front::Haproxy {
        let (_haproxy, address) = start(
            "haproxy",
            &["-db", "-f"],
            &folder.path().join("haproxy.cfg"),
            |address| {
                format!(
                    "global\n nbthread 1\n maxconn 2000\nlisten app\n mode http\n timeout connect 5s\n timeout client 60s\n \
                timeout server 60s\n http-reuse always\n bind {address}\n server upstream {upstream} maxconn 64\n"
                )
            },
        )?;
        return load(address, path, connections, scale);
    }
    let limits = "concurrency = 64\nbreaker = { average_time = '3s', failure_rate = 0.5 }";
    let rest = match front {
        Front::SharedRoute => format!(
            "gates = 'app'\n[job.a]\nworker = true\ngates = 'app'\n[gate.app]\nrate = '1000000/s'\n{limits}"
        ),
        _ => limits.into(),
    };
    let node = rig
        .builder(&format!("[route.app]\npath = '/'\nupstream = 'http://{upstream}'\n{rest}"))
        .start()
        .await?;
    // The scheduler that the binary uses, with one worker.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0")?, node.handle());
    let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr())?;
    runtime.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).expect("it is in a runtime");
        tidegate_server::serve_routes(listener, handle, std::future::pending()).await;
    });
    let figure = load(address, path, connections, scale);
    runtime.shutdown_background();
    figure
}

fn load(address: SocketAddr, path: &str, connections: u32, scale: f64) -> Result<f64> {
    let arguments = [
        format!("-c{connections}"),
        format!("-d{}s", (5.0 * scale).ceil()),
        format!("http://{address}{path}"),
    ];
    let output = Command::new("wrk")
        .arg("-t1")
        .args(arguments)
        .output()
        .context("can't start wrk; scripts/bench installs it")?;
    let report = String::from_utf8(output.stdout)?;
    ensure!(
        !report.contains("Non-2xx") && !report.contains("Socket errors"),
        "some requests failed:\n{report}"
    );
    let figure = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    Ok(figure.with_context(|| format!("wrk gave no figure:\n{report}"))?.trim().parse()?)
}
