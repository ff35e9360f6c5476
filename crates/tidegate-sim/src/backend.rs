//! The work that is really running. A call goes on after its caller has given up, and a worker
//! after its node has died.

use std::time::Duration;

use tidegate_core::{Report, Start, Token, Verdict};

use crate::dice::Dice;
use crate::rules::{Job, Kind, LEASE};
use crate::{MILLISECOND, Micros, SECOND};

#[derive(Debug)]
pub(crate) struct Work {
    pub(crate) key: String,
    /// As the job was when the work began.
    pub(crate) job: Job,
    token: Token,
    /// The node that started it.
    node: usize,
    ends_at: Micros,
    /// When its holder will speak, and what it will say.
    report: Option<(Micros, Report)>,
    /// When a remote worker last heard that the attempt is still its own.
    renewed_at: Micros,
}

#[derive(Default)]
pub(crate) struct Backend {
    work: Vec<Work>,
    /// Nearly everything fails until then.
    pub(crate) sick_until: Micros,
}

impl Work {
    /// Its holder stops waiting at `at`. Only a call outlives that, and by no more than `linger`.
    fn give_up(&mut self, at: Micros, verdict: Verdict) {
        if self.report.as_ref().is_some_and(|(planned, _)| *planned > at) {
            let may_be_running = self.job.kind == Kind::Http;
            self.report = Some((at, Report { may_be_running, ..Report::new(self.token, verdict) }));
            self.ends_at = self.ends_at.min(at + self.job.linger);
        }
    }

    fn abandon(&mut self, at: Micros) {
        (self.report, self.ends_at) = (None, self.ends_at.min(at + self.job.linger));
    }

    /// A remote worker can report to any node.
    fn reports_to(&self, node: usize) -> bool {
        self.node == node || self.job.kind == Kind::Remote
    }

    fn is_renewing(&self) -> bool {
        self.job.kind == Kind::Remote && self.report.is_some()
    }
}

impl Backend {
    pub(crate) fn begin(
        &mut self,
        start: &Start,
        node: usize,
        job: &Job,
        now: Micros,
        dice: &mut Dice,
        calm: bool,
    ) {
        let longest = if calm {
            20 * MILLISECOND
        } else {
            dice.pick(&[MILLISECOND, 100 * MILLISECOND, 400 * MILLISECOND, 5 * SECOND])
        };
        let ends_at = now + dice.within(1..longest);
        let verdict = match dice.within(0..100) {
            _ if calm => Verdict::Succeeded,
            0..95 if self.is_sick(now) => Verdict::Retry,
            0..18 => Verdict::Retry,
            18..22 => Verdict::Failed,
            22..28 => {
                Verdict::Deferred(dice.maybe(70, &[Duration::from_millis(300), Duration::from_secs(2)]))
            }
            _ => Verdict::Succeeded,
        };
        let report = Some((ends_at, Report::new(start.token, verdict)));
        let mut work = Work {
            key: start.key.to_string(),
            job: job.clone(),
            token: start.token,
            node,
            ends_at,
            report,
            renewed_at: now,
        };
        match job.timeout {
            _ if job.kind == Kind::Remote && !calm && dice.percent(6) => work.abandon(now),
            Some(timeout) if job.kind != Kind::Remote => work.give_up(now + timeout, Verdict::TimedOut),
            _ => {}
        }
        self.work.push(work);
    }

    pub(crate) fn is_sick(&self, now: Micros) -> bool {
        now < self.sick_until
    }

    pub(crate) fn running(&self, now: Micros) -> impl Iterator<Item = &Work> {
        self.work
            .iter()
            .filter(move |work| work.ends_at > now && (!work.is_renewing() || now < work.renewed_at + LEASE))
    }

    /// Some remote workers take no notice.
    pub(crate) fn stop(&mut self, token: Token, now: Micros, dice: &mut Dice) {
        let Some(work) = self.work.iter_mut().find(|work| work.token == token) else { return };
        match work.job.kind {
            Kind::Http => work.give_up(now, Verdict::Stopped),
            Kind::Remote if dice.percent(30) => {}
            Kind::Remote => work.give_up(now + dice.within(1..50 * MILLISECOND), Verdict::Retry),
            _ => work.give_up(now + dice.within(1..50 * MILLISECOND), Verdict::Stopped),
        }
    }

    fn inside(&mut self, node: usize) -> impl Iterator<Item = &mut Work> {
        self.work.iter_mut().filter(move |work| work.node == node && work.job.kind != Kind::Remote)
    }

    pub(crate) fn node_died(&mut self, node: usize, now: Micros) {
        self.inside(node).for_each(|work| work.abandon(now));
    }

    /// A node that is not being heard stops its own work.
    pub(crate) fn fence(&mut self, node: usize, at: Micros) {
        self.inside(node).for_each(|work| work.give_up(at, Verdict::Stopped));
    }

    pub(crate) fn next_event(&self, node: usize) -> Option<Micros> {
        let renewals =
            self.work.iter().filter(|work| work.is_renewing()).map(|work| work.renewed_at + LEASE / 3);
        let reports = self
            .work
            .iter()
            .filter(|work| work.reports_to(node))
            .filter_map(|work| Some(work.report.as_ref()?.0));
        reports.chain(renewals).min()
    }

    pub(crate) fn take_reports(&mut self, node: usize, now: Micros) -> Vec<Report> {
        // A worker that could not renew in time has stopped by itself.
        for work in self
            .work
            .iter_mut()
            .filter(|work| work.is_renewing() && work.renewed_at + LEASE <= now.min(work.ends_at))
        {
            work.abandon(work.renewed_at + LEASE);
        }
        let due = self
            .work
            .iter_mut()
            .filter(|work| work.reports_to(node))
            .filter_map(|work| work.report.take_if(|(at, _)| *at <= now));
        let reports = due.map(|(_, report)| report).collect();
        self.work.retain(|work| work.report.is_some() || work.ends_at > now);
        reports
    }

    pub(crate) fn renewals(&self, now: Micros) -> Vec<Token> {
        let due = self.work.iter().filter(|work| work.is_renewing() && work.renewed_at + LEASE / 3 <= now);
        due.map(|work| work.token).collect()
    }

    pub(crate) fn answer_renewal(&mut self, token: Token, accepted: bool, now: Micros) {
        match self.work.iter_mut().find(|work| work.token == token) {
            Some(work) if accepted => work.renewed_at = now,
            Some(work) => work.abandon(now),
            None => {}
        }
    }
}
