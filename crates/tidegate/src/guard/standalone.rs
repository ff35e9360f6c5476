//! Guards with no node and no store. The same core decides, and nothing is kept.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidegate_core::{Capacity, Head, Now, Refusal, State, Turn};
use tidegate_defs::{Definitions, Name, Sources, Target, Time, check_name};

use super::{Desk, Guard};
use crate::api::{GateView, RouteView};
use crate::cluster::Presence;
use crate::views::Views;
use crate::{Error, events, random_bytes};

/// The routes and gates of some definitions, guarded within this process. Events go to `tracing`.
#[derive(Clone)]
pub struct Guards {
    desk: Arc<Desk>,
    domain: Arc<Mutex<Domain>>,
}

struct Domain {
    state: State,
    began: (Now, Instant),
}

impl Domain {
    fn now(&self) -> Now {
        Now { wall: Time::now(), steady: self.began.0.steady + self.began.1.elapsed() }
    }

    /// With no store, a turn holds as soon as it is decided.
    fn turn<T>(&mut self, desk: &Desk, inputs: impl FnOnce(&mut Turn) -> T) -> T {
        let now = self.now();
        desk.confer(&mut self.state, now);
        let mut turn = self.state.turn(now);
        let result = inputs(&mut turn);
        turn.finish().events.iter().for_each(events::log);
        desk.confer(&mut self.state, now);
        result
    }
}

impl Guard {
    /// A guard that stands alone. `keys` are a route's gate keys and `fallback`, in TOML.
    pub fn new(name: &str, keys: &str) -> Result<Self, Error> {
        check_name(name).map_err(|mistake| Error::Setup(mistake.to_string()))?;
        Guards::new(&Sources::text(format!("[route.\"{name}\"]\nlayer = true\n{keys}")))?.guard(name)
    }
}

impl Guards {
    /// Jobs and sources in the definitions are checked, and do nothing.
    pub fn new(sources: &Sources) -> Result<Self, Error> {
        let Definitions { gates, routes, .. } = Definitions::parse(sources)?.definitions;
        let mut definitions = Definitions::default();
        (definitions.gates, definitions.routes) = (gates, routes);
        let (head, (nudge, nudges)) = (Head::first(Time::now()), mpsc::channel());
        let state = State::new(
            head,
            head.now,
            Capacity { name: "local".into(), ..Capacity::default() },
            random_bytes(),
        );
        let (desk, mut domain) =
            (Desk::new(move || _ = nudge.send(())), Domain { state, began: (head.now, Instant::now()) });
        let mut turn = domain.state.turn(head.now);
        turn.start_with(definitions, false);
        drop(turn.finish());
        let guards = Self { desk, domain: Arc::new(Mutex::new(domain)) };
        let (desk, domain) = (Arc::downgrade(&guards.desk), guards.domain.clone());
        crate::spawn("tidegate-guard", move || keep_time(&desk, &domain, &nudges))?;
        Ok(guards)
    }

    /// For a `[route.NAME]` of the definitions.
    pub fn guard(&self, route: &str) -> Result<Guard, Error> {
        self.route(route)?;
        let guard = self.desk.guard(&route.into());
        self.domain.lock().turn(&self.desk, |_| ());
        Ok(guard)
    }

    /// By name.
    /// Its use, and the limits in force.
    pub fn routes(&self) -> Vec<RouteView> {
        Views::new(&self.domain.lock().state, self.presence()).routes()
    }

    pub fn route(&self, name: &str) -> Result<RouteView, Error> {
        Ok(Views::new(&self.domain.lock().state, self.presence()).route(&name.into())?)
    }

    /// Its use, and the limits in force.
    pub fn gate(&self, target: &Target) -> Result<GateView, Error> {
        Ok(Views::new(&self.domain.lock().state, self.presence()).gate(target)?)
    }

    /// Refuses its requests until `resume`. The log names `user`.
    pub fn pause(&self, target: &Target, user: &str) -> Result<(), Error> {
        self.change(|turn| turn.pause(target, &Name::from(user)))
    }

    /// Also closes its breaker, and clears its samples.
    pub fn resume(&self, target: &Target, user: &str) -> Result<(), Error> {
        self.change(|turn| turn.resume(target, &Name::from(user)))
    }

    fn presence(&self) -> Vec<Presence> {
        vec![Presence { traffic: self.desk.traffic(Duration::MAX), ..Presence::default() }]
    }

    fn change(&self, change: impl FnOnce(&mut Turn) -> Result<(), Refusal>) -> Result<(), Error> {
        Ok(self.domain.lock().turn(&self.desk, change)?)
    }
}

/// Ends when the last guard has been dropped.
fn keep_time(desk: &Weak<Desk>, domain: &Mutex<Domain>, nudges: &mpsc::Receiver<()>) {
    let mut patience = Duration::ZERO;
    while nudges.recv_timeout(patience) != Err(RecvTimeoutError::Disconnected)
        && let Some(desk) = desk.upgrade()
    {
        let mut domain = domain.lock();
        domain.turn(&desk, |_| ());
        // Another thread's turn may set an alarm, and doesn't say so.
        patience =
            domain.state.next_turn(domain.now()).unwrap_or(Duration::MAX).min(Duration::from_millis(250));
    }
}
