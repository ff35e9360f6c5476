//! Changes to definitions and tokens.

use std::sync::Arc;

use tidegate_defs::{Definitions, EventKind, Name};

use super::Turn;
use crate::{Credential, Cursor, Fact, Record, RecordId, Refusal, Versioned};

const VERSIONS_REMEMBERED: usize = 100;

impl Turn<'_> {
    /// Takes the definitions that a node starts with. False if they are an earlier version and
    /// other nodes are alive: a node that restarts in the middle of a deploy must not undo it.
    pub fn start_with(&mut self, definitions: Definitions, others_alive: bool) -> bool {
        let current = &self.state.definitions;
        if current.definitions.changes_to(&definitions).is_empty() {
            return true;
        } else if others_alive && current.earlier.contains(&definitions.fingerprint()) {
            return false;
        }
        self.define(definitions, &Name::const_new("startup"));
        true
    }

    /// Makes these the domain's definitions, as its next version.
    pub fn define(&mut self, definitions: Definitions, user: &Name) {
        let current = &self.state.definitions;
        let (version, last) = (current.version + 1, current.definitions.fingerprint());
        let earlier =
            std::iter::once(last).chain(current.earlier.iter().copied()).take(VERSIONS_REMEMBERED).collect();
        let new = Arc::new(Versioned { version, definitions, earlier });
        self.decide(Fact::Put(Record::Definitions(new)));
        // A new schedule starts from now: it has missed nothing.
        let cursor = Cursor { through: self.now().wall, skipped: 0 };
        let mut facts = Vec::new();
        for job in &self.state.catalog.jobs {
            let wanted: Vec<&String> =
                job.definition.iter().flat_map(|job| &job.schedules).map(|each| &each.id).collect();
            let gone = job.cursors.keys().filter(|id| !wanted.contains(id));
            facts.extend(gone.map(|id| Fact::Removed(RecordId::Cursor(job.name.clone(), id.clone()))));
            let new = wanted.into_iter().filter(|id| !job.cursors.contains_key(*id));
            facts.extend(new.map(|id| Fact::Put(Record::Cursor(job.name.clone(), id.clone(), cursor))));
        }
        let (sources, feeds) = (&self.state.definitions.definitions.sources, &self.state.feeds);
        let gone = feeds.keys().filter(|name| !sources.contains_key(*name));
        facts.extend(gone.map(|name| Fact::Removed(RecordId::Feed(name.clone()))));
        // A new source has missed nothing either, and doesn't hear of the change that made it.
        let (new, last) = (sources.keys().filter(|name| !feeds.contains_key(*name)), self.state.last_event);
        facts.extend(
            new.map(|name| Fact::Put(Record::Feed(name.clone(), last + self.events.len() as u64 + 1))),
        );
        facts.into_iter().for_each(|fact| self.decide(fact));
        self.audit(
            EventKind::Apply,
            "definitions",
            user,
            format!("the definitions are now version {version}"),
        );
    }

    pub fn add_credential(&mut self, credential: Credential, user: &Name) {
        let message = format!("{} has a new {} token", credential.user, credential.role);
        self.audit(EventKind::TokenCreate, format!("token/{}", credential.id), user, message);
        self.decide(Fact::Put(Record::Credential(Arc::new(credential))));
    }

    pub fn revoke_credential(&mut self, id: &Name, user: &Name) -> Result<(), Refusal> {
        let credential = self.state.credentials.get(id).ok_or_else(|| Refusal::NoSuchToken(id.clone()))?;
        let message = format!("a token of {} is revoked", credential.user);
        self.audit(EventKind::TokenRevoke, format!("token/{id}"), user, message);
        self.decide(Fact::Removed(RecordId::Credential(id.clone())));
        Ok(())
    }
}
