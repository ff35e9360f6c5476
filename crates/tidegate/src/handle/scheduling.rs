//! Schedules and calendars.

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::Refusal;
use tidegate_defs::{
    Calendar, Json, Mistake, Moment, Name, NamedSchedule, Schedule, Target, Time, show_in, zone,
};

use super::{Handle, check_count};
use crate::api::{NewSchedule, PeriodQuery, Periods, TickQuery, Ticks};
use crate::{Error, try_blocking};

const MOST_TICKS: usize = 1000;
const MOST_PERIODS: usize = 10_000;

fn invalid(mistake: Mistake) -> Error {
    Error::invalid(mistake.to_string())
}

impl Handle {
    /// Makes or replaces a schedule that is kept beside the definitions. `apply` leaves it alone.
    pub async fn set_schedule(&self, job: &str, name: &str, mut schedule: NewSchedule) -> Result<(), Error> {
        self.catch_up().await;
        let (job, input) = (Name::from(job), std::mem::take(&mut schedule.input));
        let keys = Json::from_value(&schedule)
            .map_err(|error| Error::invalid(format!("the schedule is {error}")))?;
        let keys = keys.to_value().expect("a schedule is an object");
        let (name, current) = (name.to_owned(), self.shared.published.definitions());
        let named = try_blocking(move || {
            NamedSchedule::new(&name, keys, &input, &current.definitions).map_err(invalid)
        });
        let named = named.await?;
        self.change(move |turn, user| turn.set_schedule(&job, named, user)).await.map(drop)
    }

    pub async fn delete_schedule(&self, job: &str, name: &str) -> Result<(), Error> {
        let [job, name] = [job, name].map(Name::from);
        self.change(move |turn, user| turn.delete_schedule(&job, &name, user).map(|()| true)).await.map(drop)
    }

    /// The coming ticks of all of a job's schedules.
    pub async fn ticks(&self, job: &str, query: TickQuery) -> Result<Ticks, Error> {
        let count = check_count("count", query.count.unwrap_or(5), MOST_TICKS)?;
        let after: Option<Moment> = query.after.map(|text| text.parse()).transpose().map_err(invalid)?;
        let shown_in = query.zone.as_deref().map(zone).transpose().map_err(invalid)?;
        let job = Target::job(job);
        let found = self.read(move |state, now| {
            let schedules: Vec<Arc<Schedule>> =
                state.schedules(&job.name).map(|each| each.schedule.clone()).collect();
            match state.definitions().definitions.has(&job) {
                true => Ok((schedules, state.definitions().clone(), now.wall)),
                false => Err(Refusal::undefined(job, &state.definitions().definitions)),
            }
        });
        let (schedules, current, now) = found.await??;
        try_blocking(move || {
            let calendars = &current.definitions.calendars;
            let zone_of = |at: usize| shown_in.as_ref().unwrap_or(&schedules[at].zone);
            let first = |at: usize| {
                Some((
                    schedules[at].after(after.map_or(now, |after| after.start(zone_of(at))), calendars)?,
                    at,
                ))
            };
            let mut heads: std::collections::BTreeSet<_> = (0..schedules.len()).filter_map(first).collect();
            let ticks = std::iter::from_fn(|| {
                let (tick, at) = heads.pop_first()?;
                heads.extend(schedules[at].after(tick, calendars).map(|next| (next, at)));
                Some(show_in(tick, zone_of(at)))
            });
            Ok(Ticks { ticks: ticks.take(count).collect() })
        })
        .await
    }

    pub async fn periods(&self, calendar: &str, query: PeriodQuery) -> Result<Periods, Error> {
        self.catch_up().await;
        let definitions = &self.shared.published.definitions().definitions;
        let found = definitions.calendars.get(calendar).cloned();
        let found = found.ok_or_else(|| Refusal::undefined(Target::calendar(calendar), definitions))?;
        try_blocking(move || Periods::of(&found, query)).await
    }
}

impl Periods {
    pub fn of(calendar: &Calendar, PeriodQuery { from, to }: PeriodQuery) -> Result<Self, Error> {
        let read =
            |text: Option<String>| text.map(|text| text.parse::<Moment>()).transpose().map_err(invalid);
        let from = read(from)?.map_or_else(Time::now, |from| from.start(&calendar.zone));
        let to = read(to)?.map_or(from + Duration::from_secs(366 * 86_400), |to| to.end(&calendar.zone));
        let periods: Vec<_> = calendar.periods(from, to).take(MOST_PERIODS + 1).collect();
        if to <= from {
            return Err(Error::invalid(format!("`to` must be after `from`, which is {from}")));
        } else if periods.len() > MOST_PERIODS {
            return Err(Error::invalid(format!(
                "the span has over {MOST_PERIODS} periods; ask for a shorter one"
            )));
        }
        let zone = calendar.zone.iana_name().unwrap_or("UTC").into();
        Ok(Self { zone, periods, has_run_out: calendar.period_from(to).is_none() })
    }
}
