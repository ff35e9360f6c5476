//! An adapter that a program adds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tidegate::{Adapter, Attempt, ExposeSecret, Node, RunState, Sources, Submission};

#[derive(Default)]
struct Counts {
    opened: AtomicU32,
    open: AtomicU32,
    most: AtomicU32,
}

struct Mainframe(Arc<Counts>, String);

impl Adapter for Mainframe {
    type Connection = (u32, String);
    type Error = String;

    async fn connect(&self) -> Result<(u32, String), String> {
        let number = self.0.opened.fetch_add(1, SeqCst);
        assert!(number > 0, "the first connect panics");
        self.0.most.fetch_max(self.0.open.fetch_add(1, SeqCst) + 1, SeqCst);
        Ok((number, self.1.clone()))
    }

    async fn check(&self, _: &mut (u32, String)) -> Result<(), String> {
        Ok(())
    }

    async fn close(&self, _: (u32, String)) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_fails_its_attempt_and_closes_its_connection_and_no_more() {
    let (data, counts) = (tempfile::tempdir().unwrap(), Arc::<Counts>::default());
    let (definitions, shared) = (
        "[connection.big]\nadapter = 'mainframe'\nurl = 'mq://big'\nmax = 2\n[job.a]\nworker = true\nconnection = 'big'\nattempts = 1",
        counts.clone(),
    );
    let node = Node::builder(data.path())
        .definitions(Sources::text(definitions))
        .adapter("mainframe", move |endpoint| Mainframe(shared.clone(), endpoint.url.expose_secret().into()))
        .handler("a", |attempt: Attempt, number: u32| async move {
            let connection = attempt.connection::<Mainframe>()?;
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert!(!number.is_multiple_of(10), "a fault in the map");
            let url = connection.1.clone();
            connection.release();
            Ok(url)
        })
        .start()
        .await
        .unwrap();
    let ids = node
        .submit_batch((0..100).map(|number| Submission::new("a", &number).unwrap()).collect())
        .await
        .unwrap();
    for (number, id) in ids.into_iter().enumerate() {
        let run = node.wait(id, Duration::from_secs(120)).await.unwrap();
        let expected = if number % 10 == 0 {
            (RunState::Failed, None)
        } else {
            (RunState::Succeeded, Some("\"mq://big\"".into()))
        };
        assert_eq!((run.state, run.output.map(|output| output.to_string())), expected);
    }
    node.shutdown().await;
    assert_eq!((counts.most.load(SeqCst), counts.open.load(SeqCst)), (2, 0));
    assert!((12..=13).contains(&counts.opened.load(SeqCst)));
}
