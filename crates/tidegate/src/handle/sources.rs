//! What a source's reader asks of its node.

use std::collections::VecDeque;
use std::sync::Arc;

use tidegate_core::{Arrival, Taken};
use tidegate_defs::{EventKind, Name, Source, Target};

use super::Handle;
use crate::Error;
use crate::engine::Published;
use crate::inbox::{Deliver, Input, Write};

impl Handle {
    pub(crate) fn published(&self) -> &Published {
        &self.shared.published
    }

    pub(crate) fn remark(&self, kind: EventKind, subject: Target, message: String) {
        self.shared.inbox.remark(kind, subject, message);
    }

    pub(crate) async fn deliver(
        &self,
        source: Arc<Source>,
        arrivals: VecDeque<Arrival>,
    ) -> Result<Taken, Error> {
        self.ask(|reply| Input::Write(Write::Deliver(Box::new(Deliver { source, arrivals, reply })))).await
    }

    pub(crate) async fn is_ordered(&self, job: Name) -> Result<bool, Error> {
        self.read(move |state, _| state.is_ordered(&job)).await
    }

    pub(crate) async fn backlog_of(&self, job: Name) -> Result<Option<String>, Error> {
        self.read(move |state, _| state.backlog_of(&job).map(|refusal| refusal.to_string())).await
    }

    pub(crate) async fn seen_by(&self, source: Name) -> Result<Vec<Name>, Error> {
        self.read(move |state, _| state.seen_by(&source).cloned().collect()).await
    }

    pub(crate) async fn forget_seen(&self, source: Name, identities: Vec<Name>) -> Result<(), Error> {
        let forgotten = self.change(move |turn, _| {
            turn.forget_seen(&source, identities);
            Ok(true)
        });
        forgotten.await.map(drop)
    }
}
