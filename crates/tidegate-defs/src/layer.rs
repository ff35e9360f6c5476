//! Limits come in layers: the definitions, a policy, an on-call's limit. Each value keeps its origin.

use std::time::Duration;

use crate::{Breaker, Limits, Name, OnFailure, OnTimeout, Rate, ReopenAt, spell_duration};

/// One gate key with its value.
#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Setting {
    Concurrency(Option<u32>),
    KeyConcurrency(Option<u32>),
    Rate(Option<Rate>),
    KeyRate(Option<Rate>),
    CostRate(Option<Rate>),
    Burst(u32),
    Ordered(bool),
    OnFailure(OnFailure),
    MaxWaiting(Option<u32>),
    KeyMaxWaiting(Option<u32>),
    Breaker(Option<Breaker>),
    KeyBreaker(Option<Breaker>),
    ReopenAt(Option<ReopenAt>),
    Reserve(u32),
    MaxWait(Duration),
    NotifyRate(Option<Rate>),
    NotifyWindow(Duration),
    Timeout(Option<Duration>),
    OnTimeout(OnTimeout),
    Blackout(Vec<Name>),
    Shift(Vec<Shift>),
}

/// Other values for a gate's keys while a calendar is on. Without `during`, it always is.
#[derive(Debug, Clone, PartialEq)]
pub struct Shift {
    pub during: Option<Name>,
    pub layer: Layer,
}

impl Shift {
    fn show(&self) -> String {
        let keys = self.layer.0.iter().map(|setting| format!(" {}={}", setting.key(), setting.value()));
        format!("{}:{}", self.during.as_deref().unwrap_or("otherwise"), keys.collect::<String>())
    }
}

impl Setting {
    pub fn key(&self) -> &'static str {
        self.into()
    }

    /// Spelled as in a definition.
    pub fn value(&self) -> String {
        fn or(value: &Option<impl ToString>, word: &str) -> String {
            value.as_ref().map_or_else(|| word.into(), ToString::to_string)
        }
        match self {
            Self::Concurrency(count)
            | Self::KeyConcurrency(count)
            | Self::MaxWaiting(count)
            | Self::KeyMaxWaiting(count) => or(count, "unlimited"),
            Self::Rate(rate) | Self::KeyRate(rate) | Self::CostRate(rate) | Self::NotifyRate(rate) => {
                or(rate, "unlimited")
            }
            Self::Burst(count) | Self::Reserve(count) => count.to_string(),
            Self::Blackout(calendars) if calendars.is_empty() => "none".into(),
            Self::Blackout(calendars) => calendars.join(","),
            Self::Shift(shifts) => {
                format!("[{}]", shifts.iter().map(Shift::show).collect::<Vec<_>>().join("; "))
            }
            Self::Ordered(ordered) => ordered.to_string(),
            Self::OnFailure(choice) => choice.to_string(),
            Self::OnTimeout(choice) => choice.to_string(),
            Self::Breaker(breaker) | Self::KeyBreaker(breaker) => or(breaker, "off"),
            Self::ReopenAt(at) => or(at, "off"),
            Self::MaxWait(duration) | Self::NotifyWindow(duration) => spell_duration(*duration),
            Self::Timeout(timeout) => or(&timeout.map(spell_duration), "never"),
        }
    }

    /// Whether it allows no more than `limits` do. `None` for a key that is not a quantity.
    pub fn tightens(&self, limits: &Limits) -> Option<bool> {
        let fewer =
            |new: &Option<u32>, old: Option<u32>| new.is_some_and(|new| old.is_none_or(|old| new <= old));
        let slower = |new: &Option<Rate>, old: Option<Rate>| {
            new.is_some_and(|new| old.is_none_or(|old| new.is_at_most(old)))
        };
        Some(match self {
            Self::Concurrency(count) => fewer(count, limits.concurrency),
            Self::KeyConcurrency(count) => fewer(count, limits.key_concurrency),
            Self::MaxWaiting(count) => fewer(count, limits.max_waiting),
            Self::KeyMaxWaiting(count) => fewer(count, limits.key_max_waiting),
            Self::Rate(rate) => slower(rate, limits.rate),
            Self::KeyRate(rate) => slower(rate, limits.key_rate),
            Self::CostRate(rate) => slower(rate, limits.cost_rate),
            Self::Burst(burst) => {
                let rate = limits.rate.or(limits.key_rate).or(limits.cost_rate);
                fewer(&Some(*burst), rate.map(|rate| limits.burst_of(rate)))
            }
            _ => return None,
        })
    }

    fn apply(&self, limits: &mut Limits) {
        match *self {
            Self::Concurrency(count) => limits.concurrency = count,
            Self::KeyConcurrency(count) => limits.key_concurrency = count,
            Self::Rate(rate) => limits.rate = rate,
            Self::KeyRate(rate) => limits.key_rate = rate,
            Self::CostRate(rate) => limits.cost_rate = rate,
            Self::Burst(burst) => limits.burst = Some(burst),
            Self::Ordered(ordered) => limits.ordered = ordered,
            Self::OnFailure(choice) => limits.on_failure = choice,
            Self::MaxWaiting(count) => limits.max_waiting = count,
            Self::KeyMaxWaiting(count) => limits.key_max_waiting = count,
            Self::Breaker(breaker) => limits.breaker = breaker,
            Self::KeyBreaker(breaker) => limits.key_breaker = breaker,
            Self::ReopenAt(at) => limits.reopen_at = at,
            Self::Reserve(count) => limits.reserve = Some(count),
            Self::MaxWait(wait) => limits.max_wait = Some(wait),
            Self::NotifyRate(rate) => limits.notify_rate = rate,
            Self::NotifyWindow(window) => limits.notify_window = Some(window),
            Self::Timeout(timeout) => limits.timeout = Some(timeout),
            Self::OnTimeout(choice) => limits.on_timeout = Some(choice),
            Self::Blackout(ref calendars) => limits.blackout = calendars.clone(),
            Self::Shift(_) => {}
        }
    }
}

/// The keys that one place sets. The others fall through to the layer below.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layer(pub Vec<Setting>);

impl Layer {
    pub fn shifts(&self) -> &[Shift] {
        let shifts = self
            .0
            .iter()
            .find_map(|each| if let Setting::Shift(shifts) = each { Some(shifts) } else { None });
        shifts.map_or(&[], Vec::as_slice)
    }

    /// Those that its blackouts and shifts name.
    pub fn calendars(&self) -> Vec<&Name> {
        let named = self.0.iter().flat_map(|setting| match setting {
            Setting::Blackout(calendars) => calendars.iter().collect(),
            Setting::Shift(shifts) => shifts
                .iter()
                .flat_map(|shift| shift.layer.calendars().into_iter().chain(&shift.during))
                .collect(),
            _ => Vec::new(),
        });
        named.collect()
    }

    /// With no layer above it.
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        self.0.iter().for_each(|setting| setting.apply(&mut limits));
        limits
    }
}

/// Layers, one over another.
#[derive(Debug, Clone)]
pub struct Stack<'a, Origin> {
    pub limits: Limits,
    /// The settings that are in force.
    pub settings: Vec<(&'a Setting, Origin)>,
}

impl<Origin> Default for Stack<'_, Origin> {
    fn default() -> Self {
        Self { limits: Limits::default(), settings: Vec::new() }
    }
}

impl<'a, Origin: Clone> Stack<'a, Origin> {
    pub fn lay(&mut self, layer: &'a Layer, origin: &Origin) {
        layer.0.iter().for_each(|setting| self.set(setting, origin));
    }

    /// Lays only the settings that allow no more than those below.
    pub fn tighten(&mut self, layer: &'a Layer, origin: &Origin) {
        for setting in &layer.0 {
            if setting.tightens(&self.limits) == Some(true) {
                self.set(setting, origin);
            }
        }
    }

    fn set(&mut self, setting: &'a Setting, origin: &Origin) {
        setting.apply(&mut self.limits);
        match self.settings.iter_mut().find(|(below, _)| below.key() == setting.key()) {
            Some(below) => *below = (setting, origin.clone()),
            None => self.settings.push((setting, origin.clone())),
        }
    }
}
