//! Jobs, gates, routes and sources as callers see them.

use hashbrown::HashMap;
use tidegate_core::{GateUse, Origin, Refusal, ScheduleUse, State, Traffic};
use tidegate_defs::{Name, Steps, Target};

use crate::api::{
    AssignmentView, BoundNode, CalendarView, ConnectionView, ExclusionView, GateView, JobView, Limit,
    RouteView, ScheduleView, SourceHealth, SourceState, SourceView, StepView,
};
use crate::cluster::Presence;

pub(crate) struct Views<'a> {
    state: &'a State,
    /// Of every node.
    traffic: HashMap<Target, Traffic>,
    nodes: Vec<Presence>,
}

fn names(names: &[Name]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn step_views(steps: &Steps) -> Vec<StepView> {
    let views = steps.list.iter().map(|step| StepView {
        name: step.name.to_string(),
        job: step.job.to_string(),
        after: step.after.iter().map(|at| steps.list[*at].name.to_string()).collect(),
    });
    views.collect()
}

impl<'a> Views<'a> {
    pub(crate) fn new(state: &'a State, nodes: Vec<Presence>) -> Self {
        Self { state, traffic: crate::cluster::total_traffic(&nodes), nodes }
    }

    fn undefined(&self, target: Target) -> Refusal {
        Refusal::undefined(target, &self.state.definitions().definitions)
    }

    pub(crate) fn jobs(&self) -> Vec<JobView> {
        self.state.jobs().filter_map(|(name, _)| self.job(name).ok()).collect()
    }

    /// All of a job's, or the one that has this name.
    pub(crate) fn schedules(&self, job: &Name, only: Option<&Name>) -> Vec<ScheduleView> {
        let chosen =
            self.state.schedules(job).filter(|each| only.is_none_or(|name| each.schedule.id == name));
        let views = chosen.map(|ScheduleUse { schedule, is_named, next, skipped }| ScheduleView {
            name: is_named.then(|| schedule.id.to_string()),
            schedule: if is_named { schedule.times.to_string() } else { schedule.id.to_string() },
            next,
            skipped,
        });
        views.collect()
    }

    pub(crate) fn calendars(&self) -> Vec<CalendarView> {
        let views = self.state.definitions().definitions.calendars.keys().map(|name| {
            let period = self.state.period(name);
            CalendarView {
                name: name.to_string(),
                is_on: period.is_some_and(|period| period.start <= self.state.now()),
                period,
            }
        });
        views.collect()
    }

    pub(crate) fn exclusions(&self) -> Vec<ExclusionView> {
        let views =
            self.state.definitions().definitions.exclusions.iter().map(|(name, exclusion)| ExclusionView {
                name: name.to_string(),
                jobs: names(&exclusion.jobs),
                by_key: exclusion.by_key,
                held_by: self
                    .state
                    .holders_of(name)
                    .into_iter()
                    .map(|(job, count)| (job.into(), count))
                    .collect(),
            });
        views.collect()
    }

    pub(crate) fn assignments(&self) -> Vec<AssignmentView> {
        let node =
            |(name, slots_in_use, slots): (Name, _, _)| BoundNode { name: name.into(), slots, slots_in_use };
        let views = self.state.assignments().map(|each| AssignmentView {
            name: each.name.into(),
            is_open: each.shift.is_some(),
            awaiting: each.awaiting,
            awaiting_limit: each.shift.as_ref().and_then(|shift| shift.awaiting),
            shift: each.shift.and_then(|shift| shift.during).map(Into::into),
            next_shift_at: each.next_shift,
            nodes: each.nodes.into_iter().map(node).collect(),
        });
        views.collect()
    }

    pub(crate) fn job(&self, name: &Name) -> Result<JobView, Refusal> {
        let job = self.state.definitions().definitions.jobs.get(name);
        Ok(JobView {
            name: name.to_string(),
            kind: job.map(|job| job.kind),
            gate: self.gate(&Target::job(name.clone()))?,
            counts: self.state.counts(name).unwrap_or_default(),
            gates: job.map(|job| names(&job.terms.gates)).unwrap_or_default(),
            tags: job.map(|job| names(&job.tags)).unwrap_or_default(),
            schedules: self.schedules(name, None),
            connection: job.and_then(|job| job.terms.connection.clone()).map(Into::into),
            steps: job.and_then(|job| job.steps()).map(step_views).unwrap_or_default(),
        })
    }

    pub(crate) fn gates(&self) -> Vec<GateView> {
        let names = self.state.definitions().definitions.gates.keys();
        names.filter_map(|name| self.gate(&Target::gate(name.clone())).ok()).collect()
    }

    pub(crate) fn gate(&self, target: &Target) -> Result<GateView, Refusal> {
        let GateUse {
            in_flight,
            lingering,
            waiting,
            pause,
            blackout,
            closed_until,
            blocked,
            blocked_keys,
            timing,
            policy,
        } = self.state.gate_use(target).ok_or_else(|| self.undefined(target.clone()))?;
        let requests = self.traffic.get(target).cloned().unwrap_or_default();
        let limits = self.state.settings(target).into_iter().map(|(setting, origin)| {
            let (origin, by, until) = match origin {
                Origin::Definitions => ("definitions".into(), None, None),
                Origin::Shift(None) => ("shift".into(), None, None),
                Origin::Shift(Some(calendar)) => (format!("shift/{calendar}"), None, None),
                Origin::Policy(name) => (format!("policy/{name}"), None, None),
                Origin::Limit { by, until } => ("limit".into(), Some(by.into()), Some(until)),
            };
            Limit { key: setting.key().into(), value: setting.value(), origin, by, until }
        });
        let enabled_by_guard = closed_until.is_none() && blocked.is_none();
        Ok(GateView {
            name: target.name.to_string(),
            enabled: pause.is_none() && enabled_by_guard && blackout.is_none(),
            blackout_until: blackout,
            enabled_by_operator: pause.is_none(),
            enabled_by_guard,
            paused: pause,
            closed_until,
            blocked,
            blocked_keys,
            in_flight: in_flight + lingering + requests.in_flight,
            lingering,
            requests: requests.in_flight,
            waiting,
            queued: requests.queued,
            average_ms: timing.and(requests.timing).average_ms().unwrap_or(0.0),
            policy: policy.map(Into::into),
            limits: limits.collect(),
        })
    }

    pub(crate) fn routes(&self) -> Vec<RouteView> {
        self.state.definitions().definitions.routes.keys().filter_map(|name| self.route(name).ok()).collect()
    }

    pub(crate) fn route(&self, name: &Name) -> Result<RouteView, Refusal> {
        let gate = self.gate(&Target::route(name.clone()))?;
        let route = &self.state.definitions().definitions.routes[name];
        let proxy = route.proxy.as_ref();
        let host = |host: &String| if host.starts_with('.') { format!("*{host}") } else { host.clone() };
        Ok(RouteView {
            gate,
            path: proxy.map(|proxy| format!("{}/", proxy.path)),
            host: proxy.and_then(|proxy| proxy.host.as_ref().map(host)),
            upstream: proxy.map(|proxy| proxy.upstream.to_string()),
            gates: names(&route.gates),
        })
    }

    pub(crate) fn sources(&self) -> Vec<SourceView> {
        self.state
            .definitions()
            .definitions
            .sources
            .keys()
            .filter_map(|name| self.source(name).ok())
            .collect()
    }

    pub(crate) fn source(&self, name: &Name) -> Result<SourceView, Refusal> {
        let target = Target::source(name.clone());
        let source = self
            .state
            .definitions()
            .definitions
            .sources
            .get(name)
            .ok_or_else(|| self.undefined(target.clone()))?;
        let reader = self.nodes.iter().find(|node| Some(node.capacity.node) == self.state.reader_of(name));
        let mut health = reader.and_then(|node| node.sources.get(name).cloned()).unwrap_or_default();
        let ((kind, reads), paused) = (source.origin(), self.state.pause_of(&target).cloned());
        if paused.is_some() {
            health = SourceHealth { state: SourceState::Paused, problem: None, ..health };
        } else if source.events().is_some() {
            health.state = SourceState::Reading;
        }
        Ok(SourceView {
            name: name.to_string(),
            job: source.job.to_string(),
            kind: kind.into(),
            reads,
            connection: source.connection.clone().map(Into::into),
            paused,
            behind: self.state.unfed(name),
            node: reader.map(|node| node.capacity.name.to_string()),
            health,
        })
    }

    pub(crate) fn connections(&self) -> Vec<ConnectionView> {
        self.state
            .definitions()
            .definitions
            .connections
            .keys()
            .filter_map(|name| self.connection(name).ok())
            .collect()
    }

    pub(crate) fn connection(&self, name: &Name) -> Result<ConnectionView, Refusal> {
        let connection = self.state.definitions().definitions.connections.get(name);
        let address = connection.ok_or_else(|| self.undefined(Target::connection(name.clone())))?.address();
        let mut pools: Vec<_> = self.nodes.iter().filter_map(|node| node.pools.get(name).cloned()).collect();
        pools.sort_by(|left, right| left.node.cmp(&right.node));
        Ok(ConnectionView { name: name.to_string(), address, pools })
    }
}
