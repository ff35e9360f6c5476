//! How jobs, gates, routes and sources stand.

use tidegate_core::Refusal;
use tidegate_defs::{Name, Target};
use tidegate_store::Total;

use super::Handle;
use crate::Error;
use crate::api::{ConnectionView, GateView, JobView, RouteView, ScheduleView, SourceView, Status};
use crate::cluster::Presence;
use crate::views::Views;

impl Handle {
    /// Every node, job, gate, route, source and connection.
    pub async fn status(&self) -> Result<Status, Error> {
        let (nodes, jobs) = (self.nodes().await?, self.jobs().await?);
        let definitions_version = self.shared.published.definitions().version;
        self.view(move |views| {
            Ok(Status {
                version: env!("CARGO_PKG_VERSION").into(),
                definitions_version,
                nodes,
                jobs,
                gates: views.gates(),
                routes: views.routes(),
                sources: views.sources(),
                connections: views.connections(),
                calendars: views.calendars(),
                exclusions: views.exclusions(),
                assignments: views.assignments(),
            })
        })
        .await
    }

    /// Jobs that are defined or have unfinished runs, by name.
    pub async fn jobs(&self) -> Result<Vec<JobView>, Error> {
        let mut jobs = self.view(|views| Ok(views.jobs())).await?;
        jobs.sort_by(|left, right| left.name.cmp(&right.name));
        add_totals(&mut jobs, self.query(|reader| reader.totals(None)).await?);
        Ok(jobs)
    }

    pub async fn job(&self, name: &str) -> Result<JobView, Error> {
        let [name, same] = [name, name].map(Name::from);
        let mut job = [self.view(move |views| views.job(&name)).await?];
        add_totals(&mut job, self.query(move |reader| reader.totals(Some(&same))).await?);
        let [job] = job;
        Ok(job)
    }

    /// One that was made through the API.
    pub async fn schedule(&self, job: &str, name: &str) -> Result<ScheduleView, Error> {
        let [job, name] = [job, name].map(Name::from);
        self.view(move |views| {
            views.schedules(&job, Some(&name)).pop().ok_or(Refusal::NoSuchSchedule { job, name })
        })
        .await
    }

    /// The shared gates, by name.
    pub async fn gates(&self) -> Result<Vec<GateView>, Error> {
        self.view(|views| Ok(views.gates())).await
    }

    /// A shared gate, or a job's or route's own.
    pub async fn gate(&self, target: Target) -> Result<GateView, Error> {
        self.view(move |views| views.gate(&target)).await
    }

    pub async fn routes(&self) -> Result<Vec<RouteView>, Error> {
        self.view(|views| Ok(views.routes())).await
    }

    pub async fn route(&self, name: &str) -> Result<RouteView, Error> {
        let name = Name::from(name);
        self.view(move |views| views.route(&name)).await
    }

    pub async fn sources(&self) -> Result<Vec<SourceView>, Error> {
        self.view(|views| Ok(views.sources())).await
    }

    pub async fn source(&self, name: &str) -> Result<SourceView, Error> {
        let name = Name::from(name);
        self.view(move |views| views.source(&name)).await
    }

    pub async fn connections(&self) -> Result<Vec<ConnectionView>, Error> {
        self.view(|views| Ok(views.connections())).await
    }

    pub async fn connection(&self, name: &str) -> Result<ConnectionView, Error> {
        let name = Name::from(name);
        self.view(move |views| views.connection(&name)).await
    }

    pub(super) fn presences(&self) -> Vec<Presence> {
        self.shared.published.presences()
    }

    async fn view<T: Send + 'static>(
        &self,
        view: impl FnOnce(&Views) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Error> {
        let nodes = self.presences();
        Ok(self.read(move |state, now| view(&Views::new(state.at(now), nodes))).await??)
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
