//! Carrying out the ledger's orders. Each reports when it is dropped, so no panic, deadline or
//! shutdown of the runtime leaves a count behind.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::Adapter;
use crate::ledger::{Open, Order};
use crate::pool::Shared;

enum Progress<C> {
    Connect(Result<C, String>),
    Check(Open<C>, bool),
    Close(Option<C>),
}

pub(crate) struct Errand<A: Adapter> {
    shared: Arc<Shared<A>>,
    /// Holds the failure until there is a success.
    progress: Progress<A::Connection>,
}

impl<A: Adapter> Errand<A> {
    pub(crate) fn new(shared: Arc<Shared<A>>, order: Order<A::Connection>) -> Self {
        let progress = match order {
            Order::Connect => Progress::Connect(Err("the adapter panicked".into())),
            Order::Check(open) => Progress::Check(open, false),
            Order::Close(connection) => Progress::Close(Some(connection)),
        };
        Self { shared, progress }
    }

    pub(crate) async fn run(mut self, patience: Duration) {
        let adapter = &self.shared.adapter;
        match &mut self.progress {
            Progress::Connect(result) => {
                *result = match timeout(patience, adapter.connect()).await {
                    Ok(connected) => connected.map_err(|error| error.to_string()),
                    Err(_) => Err(format!("no answer within {patience:?}")),
                };
            }
            Progress::Check(open, has_passed) => {
                *has_passed =
                    matches!(timeout(patience, adapter.check(&mut open.connection)).await, Ok(Ok(())));
            }
            Progress::Close(connection) => {
                let closing = adapter.close(connection.take().expect("an errand runs once"));
                // Past the deadline it is dropped, which is all that can be done.
                let _ = timeout(patience, closing).await;
            }
        }
    }
}

impl<A: Adapter> Drop for Errand<A> {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.progress, Progress::Close(None)) {
            Progress::Connect(result) => {
                let has_failed = result.is_err();
                self.shared.change(|ledger, now| ledger.connected(result, now));
                self.shared.connects.send_replace(has_failed);
            }
            Progress::Check(open, has_passed) => {
                self.shared.change(|ledger, now| ledger.checked(open, has_passed, now))
            }
            Progress::Close(connection) => {
                drop(connection);
                self.shared.change(|ledger, _| ledger.closed());
            }
        }
    }
}
