//! Jobs and gates: how they stand, and pausing them.

use tidegate_core::{GateUse, Refusal, State};
use tidegate_defs::{Name, Target};
use tidegate_store::Total;

use super::Handle;
use crate::Error;
use crate::api::{GateView, JobView, Limit, ScheduleView, Status};

impl Handle {
    pub async fn status(&self) -> Result<Status, Error> {
        let nodes = self.nodes().await?;
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").into(),
            definitions_version: self.shared.published.definitions().version,
            nodes,
            jobs: self.jobs().await?,
            gates: self.gates().await?,
        })
    }

    /// Jobs that are defined or have unfinished runs, by name.
    pub async fn jobs(&self) -> Result<Vec<JobView>, Error> {
        let jobs = self.read(|state, _| state.jobs().filter_map(|(name, _)| job_view(state, name)).collect());
        let mut jobs: Vec<JobView> = jobs.await?;
        jobs.sort_by(|left, right| left.name.cmp(&right.name));
        add_totals(&mut jobs, self.query(|reader| reader.totals(None)).await?);
        Ok(jobs)
    }

    pub async fn job(&self, name: &str) -> Result<JobView, Error> {
        let (target, name) = (Target::job(name), Name::from(name));
        let mut job = [self.view_of(target, |state, target| job_view(state, &target.name)).await?];
        add_totals(&mut job, self.query(move |reader| reader.totals(Some(&name))).await?);
        let [job] = job;
        Ok(job)
    }

    /// The shared gates, by name.
    pub async fn gates(&self) -> Result<Vec<GateView>, Error> {
        self.read(|state, _| {
            let names = state.definitions().definitions.gates.keys();
            names.filter_map(|name| gate_view(state, &Target::gate(name.clone()))).collect()
        })
        .await
    }

    /// A shared gate, or a job's own.
    pub async fn gate(&self, target: Target) -> Result<GateView, Error> {
        self.view_of(target, gate_view).await
    }

    /// Nothing more starts through it until `resume`, even after a restart.
    pub async fn pause(&self, target: Target) -> Result<(), Error> {
        self.change(move |turn, user| turn.pause(&target, user).map(|()| true)).await.map(drop)
    }

    pub async fn resume(&self, target: Target) -> Result<(), Error> {
        self.change(move |turn, user| turn.resume(&target, user).map(|()| true)).await.map(drop)
    }

    async fn view_of<T: Send + 'static>(
        &self,
        target: Target,
        view: fn(&State, &Target) -> Option<T>,
    ) -> Result<T, Error> {
        let found = self.read(move |state, _| {
            view(state, &target).ok_or_else(|| Refusal::undefined(target, &state.definitions().definitions))
        });
        Ok(found.await??)
    }
}

/// `jobs` are sorted by name.
fn add_totals(jobs: &mut [JobView], totals: Vec<Total>) {
    for Total { job, state, count } in totals {
        if let Ok(at) = jobs.binary_search_by(|view| view.name.as_str().cmp(&job)) {
            *jobs[at].counts.of(state) = count;
        }
    }
}

fn job_view(state: &State, name: &Name) -> Option<JobView> {
    let job = state.definitions().definitions.jobs.get(name);
    let names = |names: &[Name]| names.iter().map(ToString::to_string).collect();
    let schedules = job.into_iter().flat_map(|job| &job.schedules).map(|schedule| {
        let cursor = state.cursor(name, &schedule.id);
        ScheduleView {
            schedule: schedule.id.clone(),
            next: cursor.and_then(|cursor| schedule.cron.after(cursor.through)),
            skipped: cursor.map_or(0, |cursor| cursor.skipped),
        }
    });
    Some(JobView {
        name: name.to_string(),
        kind: job.map(|job| job.kind),
        counts: state.counts(name)?,
        gate: gate_view(state, &Target::job(name.clone()))?,
        gates: job.map(|job| names(&job.terms.gates)).unwrap_or_default(),
        tags: job.map(|job| names(&job.tags)).unwrap_or_default(),
        schedules: schedules.collect(),
    })
}

fn gate_view(state: &State, target: &Target) -> Option<GateView> {
    let GateUse { in_flight, lingering, waiting, pause, closed_until } = state.gate_use(target)?;
    let limits =
        state.definitions().definitions.limits(target).into_iter().flat_map(|limits| limits.entries());
    Some(GateView {
        name: target.name.to_string(),
        enabled: pause.is_none() && closed_until.is_none(),
        enabled_by_operator: pause.is_none(),
        enabled_by_guard: closed_until.is_none(),
        paused: pause,
        closed_until,
        in_flight: in_flight + lingering,
        lingering,
        waiting,
        limits: limits
            .map(|(key, value)| Limit { key: key.into(), value, origin: "definitions".into() })
            .collect(),
    })
}
