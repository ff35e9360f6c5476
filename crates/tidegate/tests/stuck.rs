//! Handlers that are asked to stop, and those that won't.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tidegate::api::{EventQuery, Span, Stop};
use tidegate::{Attempt, Failure, Node, Outcome, RunId, RunState, Sources, Submission, Target};

const PATIENCE: Duration = Duration::from_secs(120);

async fn outcomes(node: &Node, run: RunId) -> Vec<Outcome> {
    node.run(run).await.unwrap().attempts.iter().filter_map(|attempt| attempt.outcome).collect()
}

async fn start(data: &Path, keys: &str) -> Node {
    let handler = async |attempt: Attempt, how: String| {
        match &*how {
            _ if attempt.number > 1 => return Ok(()),
            "polite" => attempt.stopping().await,
            "deaf" => std::future::pending().await,
            // These two never yield, so only the handler itself can end them.
            "polls" => tokio::task::block_in_place(|| {
                while !attempt.is_stopping() {
                    std::thread::sleep(Duration::from_millis(5))
                }
            }),
            _ => tokio::task::block_in_place(|| std::thread::sleep(PATIENCE)),
        }
        Err(Failure::Retry("stopped".into()))
    };
    let common = "worker = true\nbackoff = '0s'\nstop_grace = '50ms'";
    let definitions = Sources::text(format!("[job.a]\n{common}\n{keys}\n[job.b]\n{common}"));
    Node::builder(data)
        .definitions(definitions)
        .handler("a", handler)
        .handler("b", handler)
        .start()
        .await
        .unwrap()
}

async fn submit(node: &Node, job: &str, how: &str) -> RunId {
    node.submit(Submission::new(job, how).unwrap()).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_asks_handlers_and_force_drops_them() {
    let data = tempfile::tempdir().unwrap();
    let node = start(data.path(), "").await;
    let runs = [
        submit(&node, "a", "polite").await,
        submit(&node, "a", "polls").await,
        submit(&node, "a", "deaf").await,
    ];
    let stop = async |force, wait| {
        node.stop(Target::job("a"), Stop { force, wait: Some(Span(wait)) }).await.unwrap().attempts
    };
    let two_end = async { while stop(false, Duration::from_millis(100)).await > 1 {} };
    tokio::time::timeout(PATIENCE, two_end).await.unwrap();
    assert_eq!([stop(false, Duration::from_secs(1)).await, stop(true, PATIENCE).await], [1, 0]);
    node.resume(Target::job("a")).await.unwrap();
    for run in runs {
        node.wait(run, PATIENCE).await.unwrap();
        assert_eq!(outcomes(&node, run).await, [Outcome::Interrupted, Outcome::Succeeded]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_blocks_its_thread_still_sees_its_timeout() {
    let data = tempfile::tempdir().unwrap();
    let node = start(data.path(), "timeout = '200ms'").await;
    let run = node.wait(submit(&node, "a", "polls").await, PATIENCE).await.unwrap();
    assert_eq!(outcomes(&node, run.id).await, [Outcome::TimedOut, Outcome::Succeeded]);
}

/// Runs the test again as a program of its own, which a restart can replace. Gives its folder there.
fn in_own_process(test: &str) -> Option<String> {
    let folder = std::env::var("STUCK_DATA").ok();
    if folder.is_none() {
        let (data, mut command) =
            (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
        let output = command.args(["--exact", test]).env("STUCK_DATA", data.path()).output().unwrap();
        assert!(
            output.status.success() && data.path().join("checked").exists(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
    }
    folder
}

/// In the first process it gets a handler stuck, and in the second it checks what became of that.
async fn restarts(test: &str, keys: &str, is_forced: bool) {
    let Some(folder) = in_own_process(test) else { return };
    let node = start(folder.as_ref(), keys).await;
    if node.run(RunId(1)).await.is_err() {
        submit(&node, "b", "polite").await;
        submit(&node, "a", "stuck").await;
        if is_forced {
            tokio::time::sleep(Duration::from_millis(500)).await;
            node.stop(Target::job("a"), Stop { force: true, wait: None }).await.unwrap();
        }
        tokio::time::sleep(PATIENCE / 2).await;
        panic!("the node did not restart");
    }
    node.wait(RunId(1), PATIENCE).await.unwrap();
    assert_eq!(outcomes(&node, RunId(1)).await, [Outcome::Interrupted, Outcome::Succeeded]);
    let stuck = node.wait(RunId(2), if is_forced { Duration::ZERO } else { PATIENCE }).await.unwrap();
    assert_eq!(stuck.attempts[0].outcome, Some(Outcome::Lost));
    assert_eq!(stuck.state, if is_forced { RunState::Waiting } else { RunState::Succeeded });
    let events = node.events(EventQuery::default()).await.unwrap().next().await.unwrap().unwrap();
    let kinds: Vec<&str> = events.iter().map(|event| &*event.kind).collect();
    assert_eq!(
        kinds,
        ["operator.apply", if is_forced { "operator.stop" } else { "run.timeout" }, "node.restarting"]
    );
    std::fs::write(Path::new(&folder).join("checked"), "").unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_restarts_the_node() {
    restarts("a_timeout_restarts_the_node", "timeout = '3s'\non_timeout = 'restart'", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_by_force_restarts_the_node_and_the_job_stays_stopped() {
    restarts("a_stop_by_force_restarts_the_node_and_the_job_stays_stopped", "", true).await;
}
