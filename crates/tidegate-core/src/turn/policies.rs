//! Limits that operators change live: policies, and limits that end by themselves.

use std::time::Duration;

use tidegate_defs::{EventKind, Layer, Name, Policy, Target, nearest, show_duration};

use super::Turn;
use crate::ids::GateId;
use crate::{Fact, Record, RecordId, Refusal, TemporaryLimit};

const MOST_POLICIES: usize = 10_000;

fn in_words(layer: &Layer) -> String {
    let settings: Vec<String> =
        layer.0.iter().map(|each| format!("{} = {}", each.key(), each.value())).collect();
    if settings.is_empty() { "no keys".into() } else { settings.join(", ") }
}

impl Turn<'_> {
    pub fn set_policy(&mut self, name: &Name, policy: Policy, user: &Name) -> Result<(), Refusal> {
        for calendar in policy.layer.calendars() {
            let defined = self.state.definitions.definitions.calendar(calendar);
            defined.map_err(|mistake| Refusal::Invalid(mistake.to_string()))?;
        }
        if !self.state.policies.contains_key(name) {
            super::configure::check_room("policies", self.state.policies.len(), MOST_POLICIES)?;
        }
        if self.state.policies.get(name) != Some(&policy) {
            let message = format!("policy {name} has {}", in_words(&policy.layer));
            self.audit(EventKind::PolicySet, format!("policy/{name}"), user, message);
            self.decide(Fact::Put(Record::Policy(name.clone(), policy)));
        }
        Ok(())
    }

    /// One that is in use stays, since deleting it would lift its limits unseen.
    pub fn delete_policy(&mut self, name: &Name, user: &Name) -> Result<(), Refusal> {
        self.check_policy(name)?;
        let attached: Vec<Target> = self.state.attached_to(name).cloned().collect();
        let (defined, gone): (Vec<_>, Vec<_>) =
            attached.into_iter().partition(|target| self.state.definitions.definitions.has(target));
        if let Some(target) = defined.into_iter().next() {
            return Err(Refusal::PolicyInUse { policy: name.clone(), target });
        }
        gone.into_iter().for_each(|target| self.decide(Fact::Removed(RecordId::Attachment(target))));
        self.audit(
            EventKind::PolicyDelete,
            format!("policy/{name}"),
            user,
            format!("policy {name} is deleted"),
        );
        self.decide(Fact::Removed(RecordId::Policy(name.clone())));
        Ok(())
    }

    /// It takes the place of the target's policy, if that has one.
    pub fn attach(&mut self, name: &Name, target: &Target, user: &Name) -> Result<(), Refusal> {
        self.check_policy(name)?;
        let id = self.limited(target)?;
        if self.state.catalog[id].policy.as_ref() != Some(name) {
            let keys = in_words(&self.state.policies[name].layer);
            self.audit(
                EventKind::PolicyAttach,
                target,
                user,
                format!("{} has policy {name}: {keys}", target.in_words()),
            );
            self.decide(Fact::Put(Record::Attachment(target.clone(), name.clone())));
        }
        Ok(())
    }

    pub fn detach(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        let id = self.limited(target)?;
        if let Some(name) = &self.state.catalog[id].policy {
            let message = format!("{} no longer has policy {name}", target.in_words());
            self.audit(EventKind::PolicyDetach, target, user, message);
            self.decide(Fact::Removed(RecordId::Attachment(target.clone())));
        }
        Ok(())
    }

    /// Each of `keys` has one key. It takes the place of an earlier limit on that key.
    pub fn limit(
        &mut self,
        target: &Target,
        keys: Vec<Policy>,
        duration: Duration,
        user: &Name,
    ) -> Result<(), Refusal> {
        let stack = self.state.stack(self.limited(target)?, false);
        let all = Layer(keys.iter().flat_map(|keys| keys.layer.0.clone()).collect());
        let mut below = stack.limits.clone();
        below.rate = below.rate.or(all.limits().rate);
        for setting in &all.0 {
            let (key, value) = (setting.key(), setting.value());
            let in_force =
                stack.settings.iter().find(|(each, _)| each.key() == key).map(|(each, _)| each.value());
            let fault = match (setting.tightens(&below), in_force) {
                (Some(true), _) => continue,
                (Some(false), Some(in_force)) => {
                    format!("{key} = {value} would loosen {}, which has {in_force}", target.in_words())
                }
                (Some(false), None) => format!("{key} = {value} would not tighten {}", target.in_words()),
                (None, _) => format!("`{key}` is not a count or a rate"),
            };
            return Err(Refusal::Invalid(format!("{fault}; a limit only tightens, so use a policy")));
        }
        let message =
            format!("{} is limited to {} for {}", target.in_words(), in_words(&all), show_duration(duration));
        self.audit(EventKind::Limit, target, user, message);
        for (keys, setting) in keys.into_iter().zip(&all.0) {
            let limit = TemporaryLimit { keys, by: user.clone(), until: self.now().steady + duration };
            self.decide(Fact::Put(Record::Limit(target.clone(), setting.key().into(), limit)));
        }
        Ok(())
    }

    pub fn lift_limits(&mut self, target: &Target, user: &Name) -> Result<(), Refusal> {
        let keys: Vec<Name> = self.state.catalog[self.limited(target)?].temporary.keys().cloned().collect();
        if !keys.is_empty() {
            let message = format!("the limits on {} of {} are lifted", keys.join(", "), target.in_words());
            self.audit(EventKind::Limit, target, user, message);
        }
        keys.into_iter().for_each(|key| self.decide(Fact::Removed(RecordId::Limit(target.clone(), key))));
        Ok(())
    }

    fn check_policy(&self, name: &Name) -> Result<(), Refusal> {
        self.state.policy(name).map(drop)
    }

    /// The gate of something that has limits.
    fn limited(&self, target: &Target) -> Result<GateId, Refusal> {
        let definitions = &self.state.definitions.definitions;
        match self.state.catalog.find_gate(target).filter(|_| definitions.layer(target).is_some()) {
            Some(id) => Ok(id),
            None if target.has_limits() => Err(Refusal::undefined(target.clone(), definitions)),
            None => Err(Refusal::Invalid(format!(
                "a {} has no limits; name a job, a gate or a route",
                target.kind
            ))),
        }
    }
}

impl crate::State {
    pub fn policy(&self, name: &Name) -> Result<&Policy, Refusal> {
        self.policies.get(name).ok_or_else(|| {
            let nearest = nearest(name, self.policies.keys().map(Name::as_str)).map(Into::into);
            Refusal::NoSuchPolicy { name: name.clone(), nearest }
        })
    }
}
