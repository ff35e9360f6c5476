//! Changes to definitions, pauses and tokens.

use std::sync::Arc;

use tidegate_defs::{Definitions, Name, Target};

use super::Turn;
use crate::{Credential, Cursor, Fact, Pause, Record, RecordId, Refusal, Versioned};

impl Turn<'_> {
    /// Makes these the domain's definitions, as its next version.
    pub fn define(&mut self, definitions: Definitions, user: &Name) {
        let version = self.state.definitions.version + 1;
        let new = Arc::new(Versioned { version, definitions });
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
        facts.into_iter().for_each(|fact| self.decide(fact));
        self.audit("apply", "definitions".into(), user, format!("the definitions are now version {version}"));
    }

    pub fn pause(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        if !self.is_paused(target)? {
            self.decide(Fact::Put(Record::Pause(
                target.clone(),
                Pause { by: user.clone(), at: self.now().wall },
            )));
            self.audit("pause", target.to_string(), user, format!("{} is paused", target.in_words()));
        }
        Ok(())
    }

    /// Also reopens a gate that a deferral has closed.
    pub fn resume(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        let closure =
            Some(RecordId::Closure(target.clone(), None)).filter(|id| self.state.end_of(id).is_some());
        let pause = self.is_paused(target)?.then(|| RecordId::Pause(target.clone()));
        if pause.is_some() || closure.is_some() {
            self.audit("resume", target.to_string(), user, format!("{} is resumed", target.in_words()));
        }
        pause.into_iter().chain(closure).for_each(|id| self.decide(Fact::Removed(id)));
        Ok(())
    }

    fn is_paused(&self, target: &Target) -> Result<bool, Refusal> {
        let used = self.state.gate_use(target);
        let used =
            used.ok_or_else(|| Refusal::undefined(target.clone(), &self.state.definitions.definitions))?;
        Ok(used.pause.is_some())
    }

    pub fn add_credential(&mut self, credential: Credential, user: &Name) {
        let message = format!("{} has a new {} token", credential.user, credential.role);
        self.audit("token_create", format!("token/{}", credential.id), user, message);
        self.decide(Fact::Put(Record::Credential(Arc::new(credential))));
    }

    pub fn revoke_credential(&mut self, id: &Name, user: &Name) -> Result<(), Refusal> {
        let credential = self.state.credentials.get(id).ok_or_else(|| Refusal::NoSuchToken(id.clone()))?;
        let message = format!("a token of {} is revoked", credential.user);
        self.audit("token_revoke", format!("token/{id}"), user, message);
        self.decide(Fact::Removed(RecordId::Credential(id.clone())));
        Ok(())
    }
}
