//! Rust handlers in a program that embeds the library.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tidegate::api::Run;
use tidegate::{Action, Attempt, Builder, Failure, Node, Outcome, RunState, Sources, Submission};
use tokio::sync::Notify;

const PATIENCE: Duration = Duration::from_secs(120);

fn builder(data: &TempDir, keys: &str) -> Builder {
    Node::builder(data.path())
        .definitions(Sources::text(format!("[job.a]\nworker = true\nbackoff = '0s'\n{keys}")))
}

async fn run(node: &Node, input: impl serde::Serialize) -> Run {
    node.wait(node.submit(Submission::new("a", &input).unwrap()).await.unwrap(), PATIENCE).await.unwrap()
}

fn outcomes(run: &Run) -> Vec<Outcome> {
    run.attempts.iter().filter_map(|attempt| attempt.outcome).collect()
}

#[tokio::test]
async fn each_kind_of_failure_has_its_effect() {
    let data = TempDir::new().unwrap();
    let handler = async |attempt: Attempt, how: String| match &*how {
        "error" => Ok("x".parse::<u32>()?),
        "fatal" => Err(Failure::Fatal("no use".into())),
        "panic" => panic!("it broke"),
        _ if attempt.number < 5 => Err(Failure::Defer(Duration::from_millis(1))),
        _ => Ok(attempt.number),
    };
    let node = builder(&data, "attempts = 2").handler("a", handler).start().await.unwrap();
    for (how, attempts, error) in [
        ("error", 2, "invalid digit found in string"),
        ("fatal", 1, "no use"),
        ("panic", 2, "panicked: it broke"),
    ] {
        let run = run(&node, how).await;
        assert_eq!(
            (run.state, run.attempts.len(), run.error.as_deref()),
            (RunState::Failed, attempts, Some(error))
        );
    }
    assert_eq!(run(&node, "defer").await.output.unwrap().as_str(), "5");
    let unfit = run(&node, 7).await;
    assert!(
        unfit.attempts.len() == 1 && unfit.error.unwrap().starts_with("the input does not fit the handler")
    );
}

#[tokio::test]
async fn a_handler_is_asked_to_stop_and_then_dropped() {
    let data = TempDir::new().unwrap();
    let handler = async |attempt: Attempt, listens: bool| {
        if !listens {
            std::future::pending::<()>().await;
        }
        attempt.stopping().await;
        Err::<(), _>("stopped".into())
    };
    let node = builder(&data, "attempts = 1\ntimeout = '20ms'\nstop_grace = '20ms'")
        .handler("a", handler)
        .start()
        .await
        .unwrap();
    for listens in [true, false] {
        assert_eq!(outcomes(&run(&node, listens).await), [Outcome::TimedOut]);
    }
}

#[tokio::test]
async fn a_cancelled_handler_keeps_its_slot_until_it_returns() {
    let (data, tidied) = (TempDir::new().unwrap(), Arc::new(Notify::new()));
    let signal = tidied.clone();
    let handler = move |attempt: Attempt, (): ()| {
        let tidied = signal.clone();
        async move {
            attempt.stopping().await;
            tidied.notified().await;
            Err::<(), _>("stopped".into())
        }
    };
    let node =
        builder(&data, "concurrency = 1\nstop_grace = '1h'").handler("a", handler).start().await.unwrap();
    let ids = node.submit_batch(vec![Submission::new("a", &()).unwrap(); 2]).await.unwrap();
    assert_eq!(node.act(Action::Cancel, ids[0]).await.unwrap().state, RunState::Running);
    assert_eq!(node.why(ids[1]).await.unwrap().reasons[0].message, "job a is full: 1 of 1 in use");
    tidied.notify_one();
    assert_eq!(outcomes(&node.wait(ids[0], PATIENCE).await.unwrap()), [Outcome::Cancelled]);
    assert_eq!(node.run(ids[1]).await.unwrap().state, RunState::Running);
}

#[tokio::test]
async fn a_caller_that_gives_up_does_not_undo_its_turn() {
    let data = TempDir::new().unwrap();
    let node = builder(&data, "").start().await.unwrap();
    for _ in 0..100 {
        let _ = futures_util::FutureExt::now_or_never(node.submit(Submission::new("a", &()).unwrap()));
    }
    node.shutdown().await;
    let node = builder(&data, "").start().await.unwrap();
    assert_eq!(node.job("a").await.unwrap().counts.waiting, 100);
}

#[tokio::test]
async fn a_program_runs_only_what_it_asks_for() {
    let data = TempDir::new().unwrap();
    let keys = "[job.command]\ncommand = ['true']";
    let noop = async |_: Attempt, (): ()| Ok(());
    for (builder, cause) in [
        (builder(&data, keys).handler("comand", noop), "there is no job comand; did you mean command?"),
        (builder(&data, keys).handler("command", noop), "it is a `command` job, not a `worker`"),
        (builder(&data, keys).run_commands(1), "call tidegate::keeper::enter()"),
    ] {
        let error = builder.start().await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let node = builder(&data, keys).start().await.unwrap();
    let id = node.submit(Submission::new("command", &()).unwrap()).await.unwrap();
    assert_eq!(
        node.why(id).await.unwrap().reasons[0].message,
        "no node that is up runs job command; one started with --no-work runs none"
    );
}

#[tokio::test]
async fn a_handler_of_an_async_job_only_hands_over() {
    use tidegate::api::{Callback, CallbackState};
    let (data, (sender, mut urls)) = (TempDir::new().unwrap(), tokio::sync::mpsc::unbounded_channel());
    let handler = move |attempt: Attempt, (): ()| {
        std::future::ready(sender.send(attempt.callback_url).map_err(Failure::from))
    };
    let node = builder(&data, "async = true")
        .public_url("https://jobs.test")
        .handler("a", handler)
        .start()
        .await
        .unwrap();
    let run = node.submit(Submission::new("a", &()).unwrap()).await.unwrap();
    let url = urls.recv().await.unwrap().unwrap();
    while node.run(run).await.unwrap().state != RunState::Awaiting {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let callback = Callback {
        state: CallbackState::Succeeded,
        output: tidegate::Json::parse("7").unwrap(),
        error: None,
    };
    let token = url.strip_prefix("https://jobs.test/v1/callbacks/").unwrap();
    assert!(node.call_back(token, callback).await.unwrap().accepted);
    assert_eq!(node.wait(run, PATIENCE).await.unwrap().output.unwrap().as_str(), "7");
}
