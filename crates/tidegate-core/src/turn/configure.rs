//! Changes to definitions, schedules and tokens.

use std::sync::Arc;

use tidegate_defs::{Definitions, EventKind, Name, NamedSchedule, Target};

use super::Turn;
use crate::{Credential, Cursor, Fact, Record, RecordId, Refusal, Submission, Versioned};

const VERSIONS_REMEMBERED: usize = 100;

const MOST_SCHEDULES: usize = 100_000;
const MOST_SCHEDULE_INPUT_BYTES: usize = 64 << 10;
const MOST_TOKENS: usize = 10_000;

/// For what the API can make more and more of, and every node keeps in memory.
pub(super) fn check_room(what: &str, count: usize, most: usize) -> Result<(), Refusal> {
    let full = || Refusal::Invalid(format!("there are {most} {what}, which is the most; delete some first"));
    if count < most { Ok(()) } else { Err(full()) }
}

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
        self.keep_plans(&definitions);
        self.forget_other_rows(&definitions);
        let current = &self.state.definitions;
        let (version, last) = (current.version + 1, current.definitions.fingerprint());
        let earlier =
            std::iter::once(last).chain(current.earlier.iter().copied()).take(VERSIONS_REMEMBERED).collect();
        let new = Arc::new(Versioned { version, definitions, earlier });
        let catalog = &self.state.catalog;
        let ids =
            catalog.job_ids().flat_map(|job| catalog[job].schedules.keys().map(move |id| (job, id.clone())));
        let cursors: Vec<_> = ids.filter_map(|id| Some((self.caught_up(&id)?, id))).collect();
        self.decide(Fact::Put(Record::Definitions(new)));
        cursors.into_iter().for_each(|(cursor, id)| self.catch_up(&id, cursor));
        let (mut facts, mut broken) = (Vec::new(), Vec::new());
        for job in self.state.catalog.job_ids() {
            let name = &self.state.catalog[job].name;
            for (id, planned) in &self.state.catalog[job].schedules {
                facts.extend(match (planned.schedule(), &planned.cursor) {
                    (None, Some(_)) => Some(Fact::Removed(RecordId::Cursor(name.clone(), id.clone()))),
                    (Some(_), None) => Some(Fact::Put(Record::Cursor(
                        name.clone(),
                        id.clone(),
                        Cursor::starting(self.now().wall),
                    ))),
                    _ => None,
                });
                let mut calendars = planned.named.iter().flat_map(|named| &named.schedule.except);
                let missing =
                    calendars.find_map(|name| self.state.definitions.definitions.calendar(name).err());
                broken.extend(
                    missing.map(|mistake| (job, format!("schedule {id} has stopped: {}", mistake.cause))),
                );
            }
        }
        broken.into_iter().for_each(|(job, message)| self.announce(EventKind::ScheduleBlocked, job, message));
        let (sources, feeds) = (&self.state.definitions.definitions.sources, &self.state.feeds);
        let has_events = |name: &&Name| sources.get(*name).is_some_and(|source| source.events().is_some());
        let gone = feeds.keys().filter(|name| !has_events(name));
        facts.extend(self.state.records_of_former_sources().map(Fact::Removed));
        facts.extend(gone.map(|name| Fact::Removed(RecordId::Feed(name.clone()))));
        // A new source has missed nothing either, and doesn't hear of the change that made it.
        let (new, last) = (
            sources.keys().filter(has_events).filter(|name| !feeds.contains_key(*name)),
            self.state.last_event,
        );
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

    /// False if the job has just this schedule already.
    pub fn set_schedule(&mut self, job: &Name, named: NamedSchedule, user: &Name) -> Result<bool, Refusal> {
        let (schedule, id) = (&named.schedule, named.schedule.id.clone());
        let submission =
            Submission { job: job.clone(), input: schedule.input.clone(), ..Submission::default() };
        submission.prepare(&self.state.definitions)?;
        if schedule.input.as_str().len() > MOST_SCHEDULE_INPUT_BYTES {
            return Err(Refusal::Invalid(format!(
                "a schedule's input is over {MOST_SCHEDULE_INPUT_BYTES} bytes"
            )));
        }
        let before = self.named_schedule(job, &id);
        if before.is_some_and(|before| before.is_like(&named)) {
            return Ok(false);
        } else if schedule.after(self.now().wall, &self.state.definitions.definitions.calendars).is_none() {
            return Err(Refusal::Invalid("the schedule has no ticks from now on".into()));
        }
        if let (None, Some(id)) = (before, self.state.catalog.find_job(job)) {
            check_room("schedules of one job", self.state.catalog[id].schedules.len(), MOST_SCHEDULES)?;
        }
        let has_same_times =
            before.is_some_and(|before| before.schedule.times.to_string() == schedule.times.to_string());
        let kept = self
            .state
            .catalog
            .find_job(job)
            .filter(|_| has_same_times)
            .and_then(|job| self.caught_up(&(job, id.clone())));
        let cursor = kept.unwrap_or(Cursor::starting(self.now().wall));
        self.decide(Fact::Put(Record::Cursor(job.clone(), id.clone(), cursor)));
        let message = format!("schedule {id} of job {job} is {}", schedule.times);
        self.audit(EventKind::ScheduleSet, Target::job(job.clone()), user, message);
        self.decide(Fact::Put(Record::Schedule(job.clone(), named)));
        Ok(true)
    }

    pub fn delete_schedule(&mut self, job: &Name, name: &Name, user: &Name) -> Result<(), Refusal> {
        self.named_schedule(job, name)
            .ok_or_else(|| Refusal::NoSuchSchedule { job: job.clone(), name: name.clone() })?;
        self.audit(
            EventKind::ScheduleDelete,
            Target::job(job.clone()),
            user,
            format!("schedule {name} of job {job} is deleted"),
        );
        self.decide(Fact::Removed(RecordId::Schedule(job.clone(), name.clone())));
        self.decide(Fact::Removed(RecordId::Cursor(job.clone(), name.clone())));
        Ok(())
    }

    fn named_schedule(&self, job: &Name, name: &Name) -> Option<&NamedSchedule> {
        self.state.catalog[self.state.catalog.find_job(job)?].schedules.get(name)?.named.as_ref()
    }

    pub fn add_credential(&mut self, credential: Credential, user: &Name) -> Result<(), Refusal> {
        check_room("tokens", self.state.credentials.len(), MOST_TOKENS)?;
        let message = format!("{} has a new {} token", credential.user, credential.role);
        self.audit(EventKind::TokenCreate, format!("token/{}", credential.id), user, message);
        self.decide(Fact::Put(Record::Credential(Arc::new(credential))));
        Ok(())
    }

    pub fn revoke_credential(&mut self, id: &Name, user: &Name) -> Result<(), Refusal> {
        let credential = self.state.credentials.get(id).ok_or_else(|| Refusal::NoSuchToken(id.clone()))?;
        let message = format!("a token of {} is revoked", credential.user);
        self.audit(EventKind::TokenRevoke, format!("token/{id}"), user, message);
        self.decide(Fact::Removed(RecordId::Credential(id.clone())));
        Ok(())
    }
}
