//! A machine that is out of something, and a store that is damaged.

use std::fs;
use std::net::TcpStream;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::{BINARY, Server, has, outcomes, until};

const JOBS: &str = "[job.a]\ncommand = ['echo', 'done']\n[job.idle]\nworker = true";

fn start_under(wrapper: &[&str]) -> Server {
    let mut server = Server::new(JOBS);
    server.wrapper = wrapper.iter().map(ToString::to_string).collect();
    server.up();
    server
}

fn set_limit(server: &Server, limit: &str) {
    assert!(
        server
            .program("prlimit")
            .args(["--pid", &server.pid().to_string(), limit])
            .status()
            .unwrap()
            .success()
    );
}

/// Submits until it is refused, and gives how many runs were acknowledged.
fn fill(server: &Server) -> u64 {
    let (run, mut count) = (json!({"job": "idle", "input": "x".repeat(100_000)}), 0);
    loop {
        match server.call("POST", "/v1/runs", &run) {
            (201, _) if count < 1000 => count += 1,
            (status, problem) => {
                assert!(status == 503 && count > 0, "{status} after {count}: {problem}");
                has(problem, "the store is unavailable");
                return count;
            }
        }
    }
}

fn await_recovery(server: &Server, acknowledged: u64) {
    until("the store", || (server.raw("", "GET", "/readyz", "").status() == 200).then_some(()));
    assert_eq!(
        (server.cli(&["submit", "a", "--wait"]), server.count("idle", "waiting")),
        ("done".into(), acknowledged)
    );
}

#[test]
fn clients_cannot_use_up_the_files_that_runs_need() {
    let server = start_under(&["prlimit", "--nofile=128"]);
    server.cli(&["submit", "a", "--at", "2s"]);
    let address = server.url.strip_prefix("http://").unwrap();
    let idle: Vec<_> = (0..140).map(|_| TcpStream::connect(address).unwrap()).collect();
    server.await_log("can't take more connections");
    std::thread::sleep(std::time::Duration::from_secs(3));
    drop(idle);
    assert_eq!(outcomes(&server.finished(1)), ["succeeded"]);
}

#[test]
fn sqlite_a_command_that_finds_no_files_keeps_its_only_attempt() {
    let server = Server::start(JOBS);
    server.get("/v1/status");
    set_limit(&server, "--nofile=3:");
    server.submit("a", json!({}));
    server.await_log("can't start a process for run 1");
    set_limit(&server, "--nofile=1024:");
    assert_eq!(server.finished(1)["output"], "done");
}

#[test]
fn sqlite_a_store_that_cannot_grow_loses_nothing() {
    let mut server = start_under(&["prlimit", "--fsize=2000000:"]);
    let acknowledged = fill(&server);
    set_limit(&server, "--fsize=unlimited:");
    await_recovery(&server, acknowledged);
    server.wrapper.clear();
    server.crash_and_restart();
    await_recovery(&server, acknowledged);
}

#[test]
fn sqlite_a_damaged_store_is_refused_and_left_alone() {
    let mut server = Server::start(JOBS);
    server.post(
        "/v1/runs/batch",
        json!({"runs": vec![json!({"job": "idle", "input": "x".repeat(300)}); 2000]}),
    );
    server.signal(Signal::SIGTERM);
    assert!(server.exit_status().success());
    server.sqlite().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let (path, whole) = (".tidegate/tidegate.db", fs::read(server.path(".tidegate/tidegate.db")).unwrap());
    let overwritten =
        [&whole[..whole.len() / 2], &[0xff; 32_768], &whole[whole.len() / 2 + 32_768..]].concat();
    for damaged in [&whole[..whole.len() / 2], &overwritten] {
        server.write(path, damaged);
        has(server.cli_error(&["serve"]), "is damaged; go back to a backup");
        assert!(fs::read(server.path(path)).unwrap() == damaged);
    }
    server.write(path, &whole);
    server.sqlite().execute_batch("DELETE FROM runs WHERE id = 7").unwrap();
    has(server.cli_error(&["serve"]), "the table `runs` has 1999 of 2000 rows");
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it where they are allowed"]
fn sqlite_a_full_disk_loses_nothing() {
    let script = "mkdir disk && mount -t tmpfs -o size=4m none disk && head -c 2000000 /dev/zero > disk/ballast || exit
        (for _ in $(seq 3000); do [ -e free ] && exec rm disk/ballast; sleep 0.05; done) &
        exec \"$@\" --store disk/tidegate.db";
    let server = start_under(&["unshare", "-Urm", "sh", "-c", script, "sh"]);
    let acknowledged = fill(&server);
    server.await_log("disk is full");
    server.write("free", "");
    until("a run to be taken", || server.output(&["submit", "a"]).status.success().then_some(()));
    await_recovery(&server, acknowledged);
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it where they are allowed"]
fn sqlite_a_read_only_store_is_refused() {
    let mut server = Server::start(JOBS);
    server.submit("idle", json!({}));
    server.kill();
    for (path, arguments) in [
        (".tidegate", ""),
        (".tidegate/tidegate.db", ""),
        (".tidegate", "--data other --store .tidegate/tidegate.db"),
    ] {
        let script = format!("mount -o bind,ro {path} {path} && exec timeout 60 {BINARY} serve {arguments}");
        let output = server.program("unshare").args(["-Urm", "sh", "-c", &script]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).to_lowercase();
        assert!(
            output.status.code() == Some(1) && said.contains(".tidegate") && said.contains("read-only"),
            "{said}"
        );
    }
    server.up();
    assert_eq!(server.count("idle", "waiting"), 1);
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it where they are allowed"]
fn as_process_one_it_leaves_no_zombie_and_stops_when_told() {
    let mut server = start_under(&["unshare", "-Urpf", "--mount-proc", "--kill-child"]);
    server.write("more.toml", "[job.family]\nshell = '(sleep 0.01 &); sleep 0.1; exit 3'\n[job.orphans]\nshell = 'sleep 300 & kill -9 $PPID; wait'");
    server.cli(&["apply", "more.toml"]);
    assert_eq!(server.finished(server.submit("family", json!({})))["error"], "exit code 3");
    has(&server.finished(server.submit("orphans", json!({})))["error"], "keeper process failed");
    let children = |pid: &str| -> String {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok()).collect()
    };
    let init = children(&server.pid().to_string()).trim().to_owned();
    until("only the node to be left", || (children(&init).split_whitespace().count() == 1).then_some(()));
    kill(Pid::from_raw(init.parse().unwrap()), Signal::SIGTERM).unwrap();
    assert!(server.exit_status().success());
}
