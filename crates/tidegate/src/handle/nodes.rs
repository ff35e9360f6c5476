//! The domain's nodes, the database's domains, and backups.

use std::path::PathBuf;
use std::time::Duration;

use tidegate_core::{Refusal, State};
use tidegate_defs::{Target, nearest};
use tidegate_store::postgres::DomainRow;

use super::Handle;
use crate::api::{DomainView, NodeView};
use crate::cluster::Presence;
use crate::{Error, blocking};

impl Handle {
    /// By name. A node that ended without a shutdown is listed for a day.
    pub async fn nodes(&self) -> Result<Vec<NodeView>, Error> {
        let (own, roster) = (self.shared.published.presence(), self.shared.published.roster());
        self.read(move |state, _| {
            let others = roster.nodes.iter().filter(|seen| seen.node != own.capacity.node);
            let others = others.filter_map(|seen| {
                Some(view(state, seen.presence.as_ref()?, (!seen.is_up()).then_some(seen.age)))
            });
            let mut nodes: Vec<NodeView> = others.chain([view(state, &own, None)]).collect();
            nodes.sort_by(|left, right| (&left.name, left.started_at).cmp(&(&right.name, right.started_at)));
            nodes
        })
        .await
    }

    /// The latest to start of the nodes with this name.
    pub async fn node(&self, name: &str) -> Result<NodeView, Error> {
        let mut nodes = self.nodes().await?;
        match nodes.iter().rposition(|node| node.name == name) {
            Some(place) => Ok(nodes.swap_remove(place)),
            None => {
                let nearest = nearest(name, nodes.iter().map(|node| node.name.as_str())).map(Into::into);
                Err(Refusal::Undefined { target: Target::node(name), nearest }.into())
            }
        }
    }

    /// Every domain in the node's PostgreSQL database.
    pub async fn domains(&self) -> Result<Vec<DomainView>, Error> {
        let database = self
            .shared
            .database
            .clone()
            .ok_or_else(|| Error::invalid("a SQLite store has only one domain"))?;
        let view = |DomainRow { name, nodes, unfinished, succeeded, failed }| DomainView {
            name: name.into(),
            nodes,
            unfinished,
            succeeded,
            failed,
        };
        Ok(blocking(move || database.domains()).await?.into_iter().map(view).collect())
    }

    /// Writes the domain as it is now to a new SQLite file, which a node can serve.
    pub async fn back_up(&self, file: PathBuf) -> Result<(), Error> {
        if file.exists() {
            return Err(Error::invalid(format!("{} exists, and was left as it is", file.display())));
        }
        self.query(move |reader| reader.back_up(&file)).await?;
        // A store that can't be written is the one most in need of a backup.
        let _ = self
            .change(|turn, user| {
                turn.audit(tidegate_defs::EventKind::Backup, "store", user, "a backup is taken".into());
                Ok(true)
            })
            .await;
        Ok(())
    }

    /// Room for large temporary files.
    pub fn data_folder(&self) -> &std::path::Path {
        &self.shared.data
    }
}

fn view(state: &State, presence: &Presence, silence: Option<Duration>) -> NodeView {
    let capacity = &presence.capacity;
    NodeView {
        name: capacity.name.to_string(),
        labels: presence.capacity.labels.iter().map(ToString::to_string).collect(),
        started_at: presence.started_at,
        slots: capacity.slots,
        slots_in_use: state.slots_in_use(capacity.node),
        draining: presence.draining,
        paused: state.pause_of(&Target::node(capacity.name.clone())).cloned(),
        silent_ms: silence.map(|silence| silence.as_millis() as u64),
        warning: (!presence.warnings.is_empty()).then(|| presence.warnings.join("; ")),
    }
}
