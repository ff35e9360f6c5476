//! Changes to definitions, pauses and tokens.

use std::sync::Arc;

use tidegate_defs::{Definitions, Name, Target, TargetKind, Time};

use super::Turn;
use crate::state::{Packed, Status};
use crate::{Credential, Cursor, Fact, Pause, Phase, Progress, Record, RecordId, Refusal, Versioned};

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

    /// Also ends the deferrals that have closed it or its keys.
    pub fn resume(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        let is_paused = self.is_paused(target)?;
        let Some(id) = self.state.catalog.find_gate(target) else { return Ok(()) };
        let (state, gate) = (&*self.state, &self.state.catalog[id]);
        let mut keys: Vec<_> =
            gate.closed_keys.keys().cloned().map(Some).chain(gate.closed_until.map(|_| None)).collect();
        keys.sort();
        let mut facts = Vec::new();
        if !keys.is_empty() {
            let is_deferred = |ticket: &Packed| {
                (ticket.phase, ticket.status) == (Phase::Deferred, Status::Retrying)
                    && state.catalog[ticket.job].gates.contains(&id)
            };
            for (run, ticket) in state.tickets.range(0..=u64::MAX).filter(|(_, ticket)| is_deferred(ticket)) {
                facts.push(Fact::Updated {
                    run,
                    progress: Progress { not_before: Time::ZERO, ..ticket.progress() },
                    ending: None,
                });
            }
        }
        facts.extend(keys.into_iter().map(|key| Fact::Removed(RecordId::Closure(target.clone(), key))));
        facts.extend(is_paused.then(|| Fact::Removed(RecordId::Pause(target.clone()))));
        if !facts.is_empty() {
            self.audit("resume", target.to_string(), user, format!("{} is resumed", target.in_words()));
        }
        facts.into_iter().for_each(|fact| self.decide(fact));
        Ok(())
    }

    fn is_paused(&self, target: &Target) -> Result<bool, Refusal> {
        if target.kind == TargetKind::Node {
            return Ok(self.state.pause_of(target).is_some());
        }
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
