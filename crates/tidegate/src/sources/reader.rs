//! What every source does: hand over what it finds, wait for room, try again, and say how it is.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tidegate_connect::Fault;
use tidegate_core::{Arrival, Taken};
use tidegate_defs::{EventKind, Feed, Source, Target, Time};
use tokio_util::sync::CancellationToken;

use super::polling::Poller;
use super::{broker, directory, query};
use crate::api::{SourceHealth, SourceState};
use crate::connections::{Lease, NodePool};
use crate::{Error, Handle};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
const FIRST_WAIT_FOR_ROOM: Duration = Duration::from_millis(5);
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_millis(500);
/// A fault that the next try gets past is not worth an alert.
const FAULTS_IN_SILENCE: u32 = 1;

/// Why reading has ended.
pub(super) enum End {
    Stopped,
    Failed(Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

pub(super) struct Reader {
    pub(super) source: Arc<Source>,
    pub(super) handle: Handle,
    pub(super) pool: Option<Arc<NodePool>>,
    stop: CancellationToken,
    health: SourceHealth,
    /// In a row.
    faults: u32,
}

impl Reader {
    pub(super) fn new(
        source: Arc<Source>,
        pool: Option<Arc<NodePool>>,
        handle: Handle,
        stop: CancellationToken,
    ) -> Self {
        Self { source, handle, pool, stop, health: SourceHealth::default(), faults: 0 }
    }

    pub(super) async fn run(mut self) {
        let source = self.source.clone();
        tracing::info!(target: "tidegate::source", source = source.name.as_str(), "reading");
        self.show(SourceState::Connecting, None);
        let (mut pause, mut poller, mut is_slow) = (FIRST_RETRY, Poller::default(), false);
        loop {
            let began = Instant::now();
            let read = async {
                match &source.feed {
                    Feed::Directory(folder) => directory::read(&mut self, &mut poller, folder).await,
                    Feed::Query { statement, after } => {
                        query::read(&mut self, &mut poller, statement, after.as_deref()).await
                    }
                    _ => broker::read(&mut self, &mut is_slow).await,
                }
            };
            let cause = match AssertUnwindSafe(read).catch_unwind().await {
                Ok(Err(End::Stopped)) => break,
                Ok(Err(End::Failed(fault))) => fault.to_string(),
                Err(_) => "its adapter panicked".into(),
            };
            self.fail(cause);
            pause = if began.elapsed() > 2 * SLOWEST_RETRY {
                FIRST_RETRY
            } else {
                (pause * 2).min(SLOWEST_RETRY)
            };
            if self.sleep(pause).await.is_err() {
                break;
            }
        }
        tracing::info!(target: "tidegate::source", source = source.name.as_str(), "no longer reading");
    }

    fn show(&mut self, state: SourceState, problem: Option<String>) {
        (self.health.state, self.health.problem) = (state, problem);
        self.handle.published().health.lock().insert(self.source.name.clone(), self.health.clone());
    }

    fn publish(&self, kind: EventKind, state: &str) {
        let target = Target::source(self.source.name.clone());
        self.handle.remark(kind, target.clone(), format!("{} {state}", target.in_words()));
    }

    pub(super) fn fail(&mut self, cause: String) {
        tracing::debug!(target: "tidegate::source", source = self.source.name.as_str(), cause, "failed");
        if self.faults == FAULTS_IN_SILENCE {
            self.publish(EventKind::SourceFailing, &format!("is failing: {cause}"));
        }
        self.faults = self.faults.saturating_add(1);
        self.show(SourceState::Failing, Some(cause));
    }

    pub(super) fn is_well(&mut self) {
        if std::mem::take(&mut self.faults) > FAULTS_IN_SILENCE {
            self.publish(EventKind::SourceRecovered, "is reading again");
        }
        self.show(SourceState::Reading, None);
    }

    /// For work that can be dropped at any point.
    pub(super) fn until_stopped<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, End>> + use<T, F> {
        let stop = self.stop.clone();
        async move { Ok(stop.run_until_cancelled(work).await.ok_or(End::Stopped)??) }
    }

    pub(super) async fn sleep(&self, pause: Duration) -> Result<(), End> {
        self.until_stopped(tokio::time::sleep(pause).map(Ok)).await
    }

    /// `None` for a local directory.
    pub(super) async fn lease(&self) -> Result<Option<Lease>, Fault> {
        match &self.pool {
            Some(pool) => pool.lease().await.map(Some),
            None if self.source.connection.is_none() => Ok(None),
            None => Err(Fault::Refused("its connection is no longer defined".into())),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.health.state == SourceState::Full
    }

    pub(super) async fn wait_for_room(&mut self) -> Result<(), End> {
        let refused = |error: Error| Fault::Refused(error.to_string());
        while let Some(backlog) = self.handle.backlog_of(self.source.job.clone()).await.map_err(refused)? {
            self.show(SourceState::Full, Some(backlog));
            self.sleep(LONGEST_WAIT_FOR_ROOM).await?;
        }
        Ok(())
    }

    /// Waits until at least the first is committed. Those that aren't stay in `arrivals`.
    pub(super) async fn hand_over(&mut self, arrivals: &mut VecDeque<Arrival>) -> Result<Taken, End> {
        self.hand_over_while(arrivals, || Ok(())).await
    }

    /// `may_go_on` is asked before each try.
    pub(super) async fn hand_over_while(
        &mut self,
        arrivals: &mut VecDeque<Arrival>,
        mut may_go_on: impl FnMut() -> Result<(), Fault>,
    ) -> Result<Taken, End> {
        let mut pause = FIRST_WAIT_FOR_ROOM;
        loop {
            may_go_on()?;
            let mut taken = match self.handle.deliver(self.source.clone(), arrivals.clone()).await {
                // A broker may drop a message that it has had to deliver many times. But a node that is cut
                // off lets go, since another may have become the reader.
                Err(error @ Error::Unavailable(_)) if !self.handle.published().contact.is_cut_off() => {
                    self.show(SourceState::Failing, Some(error.to_string()));
                    self.sleep(LONGEST_WAIT_FOR_ROOM).await?;
                    continue;
                }
                taken => taken.map_err(|error| Fault::Refused(error.to_string()))?,
            };
            *arrivals = std::mem::take(&mut taken.left);
            if taken.new + taken.repeats > 0 {
                let (source, new, repeats) = (self.source.name.as_str(), taken.new, taken.repeats);
                tracing::debug!(target: "tidegate::source", source, new, repeats, "took a batch");
                (self.health.taken, self.health.repeats) =
                    (self.health.taken + new as u64, self.health.repeats + repeats as u64);
                self.health.last_taken_at = Some(Time::now());
                if self.faults == 0 {
                    self.show(SourceState::Reading, None)
                }
                return Ok(taken);
            } else if taken.backlog.is_some() {
                self.show(SourceState::Full, taken.backlog);
            }
            self.sleep(pause).await?;
            pause = (pause * 2).min(LONGEST_WAIT_FOR_ROOM);
        }
    }
}
