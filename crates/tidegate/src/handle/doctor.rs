//! Gathering what the doctor looks at.

use std::time::Duration;

use futures_util::StreamExt;
use tidegate_defs::Name;

use super::Handle;
use crate::Error;
use crate::api::Diagnosis;
use crate::doctor::{self, Reached};

const TIME_TO_CONNECT: Duration = Duration::from_secs(5);

impl Handle {
    /// Looks for what is wrong with the setup, or will be. It tries each connection from this node.
    pub async fn doctor(&self) -> Result<Diagnosis, Error> {
        let (health, views) = (self.query(|reader| reader.health()).await?, self.nodes().await?);
        let (current, own) = (self.shared.published.definitions(), self.shared.published.presence().capacity);
        self.look_for_faults().await;
        let nodes = self.presences();

        let mut findings = doctor::store(&health, nodes.len());
        findings.extend(doctor::nodes(&nodes, &views, self.shared.database.is_some()));
        let count = nodes.len();
        findings.extend(self.read(move |state, _| doctor::jobs(state, count)).await?);
        let names: Vec<Name> =
            current.definitions.connections.keys().filter(|_| own.runs_connections).cloned().collect();
        let tries = futures_util::stream::iter(names).map(|name| self.reach(name)).buffered(32);
        findings.extend(doctor::connections(&tries.collect::<Vec<_>>().await, &current.definitions, &nodes));
        findings.sort_by_key(|finding| finding.severity);
        Ok(Diagnosis { findings })
    }

    async fn look_for_faults(&self) {
        let (current, own) = (self.shared.published.definitions(), self.shared.published.presence().capacity);
        let name = own.name.clone();
        let jobs = self.read(move |state, _| {
            let is_here = |job: &&Name| state.nodes_for(job).is_some_and(|nodes| nodes.contains(&&name));
            state.definitions().definitions.jobs.keys().filter(is_here).cloned().collect::<Vec<_>>()
        });
        let Ok(jobs) = jobs.await else { return };
        let faults = crate::blocking(move || doctor::local_faults(&current.definitions, &jobs, &own)).await;
        self.shared.published.change_presence(|presence| presence.faults = faults);
    }

    /// So that another node's doctor knows of this one's.
    pub(crate) async fn watch_for_faults(self) {
        let mut definitions = self.shared.published.watch_definitions();
        while self.shared.database.is_some() {
            self.look_for_faults().await;
            let _ = tokio::time::timeout(Duration::from_secs(60), definitions.changed()).await;
        }
    }

    async fn reach(&self, name: Name) -> Reached {
        let asking = async {
            let pool = self.shared.published.connections.get(&name)?;
            if pool.is_full() {
                return Ok(None);
            }
            let mut lease = pool.lease().await?;
            let allowed = match lease.database() {
                Ok(database) => database.most_sessions().await?,
                Err(_) => None,
            };
            lease.release();
            Ok::<_, tidegate_connect::Fault>(allowed)
        };
        let answer = tokio::time::timeout(TIME_TO_CONNECT, asking).await;
        Reached {
            answer: answer.map_or(Err("no answer within 5s".into()), |answer| {
                answer.map_err(|fault| fault.to_string())
            }),
            name,
        }
    }
}
