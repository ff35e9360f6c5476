//! Reading stored events.

use tidegate_core::Event;
use tidegate_defs::EventFilter;

use crate::sql::{Result, Snapshot, Value};
use crate::{Reader, StoreError};

/// How many events a turn feeds to sources, and how many one sweep deletes.
pub(crate) const EVENTS_AT_ONCE: usize = 5000;

pub(crate) fn encode(event: &Event) -> String {
    serde_json::to_string(event).expect("events are plain data")
}

/// The first `limit` after an id, or with no id the last `limit`. Oldest first.
pub(crate) fn read(
    snapshot: &dyn Snapshot,
    filter: &EventFilter,
    after: Option<u64>,
    limit: usize,
) -> Result<Vec<Event>> {
    read_between(snapshot, filter, after.unwrap_or(0), u64::MAX, after.is_none(), limit)
}

fn read_between(
    snapshot: &dyn Snapshot,
    filter: &EventFilter,
    after: u64,
    before: u64,
    takes_last: bool,
    limit: usize,
) -> Result<Vec<Event>> {
    let mut values = vec![Value::from(after), before.into()];
    let mut any_of = |column: &str, patterns| {
        let tests = <&[String]>::into_iter(patterns).map(|pattern: &String| {
            let start = pattern.strip_suffix('*');
            values.push(Value::Text(Some(start.unwrap_or(pattern))));
            match start {
                Some(start) => format!("substr({column}, 1, {}) = ${}", start.chars().count(), values.len()),
                None => format!("{column} = ${}", values.len()),
            }
        });
        Some(tests.collect::<Vec<_>>().join(" OR "))
            .filter(|tests| !tests.is_empty())
            .unwrap_or("1 = 1".into())
    };
    let (types, subjects) = (any_of("type", &filter.types), any_of("subject", &filter.subjects));
    let order = if takes_last { "DESC" } else { "ASC" };
    let sql = format!(
        "SELECT body FROM @events WHERE id > $1 AND id < $2 AND ({types}) AND ({subjects}) ORDER BY id {order} LIMIT {limit}"
    );
    let mut events: Vec<Event> = snapshot.all(&sql, &values, |row| {
        serde_json::from_str(row.text(0)?.unwrap_or_default())
            .map_err(|error| StoreError::Unreadable(format!("an event: {error}")))
    })?;
    events.sort_by_key(|event| event.id);
    Ok(events)
}

/// For sources: the events after an id, and whether they are all.
pub(crate) fn unfed(snapshot: &dyn Snapshot, after: Option<u64>) -> Result<Option<(u64, Vec<Event>, bool)>> {
    let Some(after) = after else { return Ok(None) };
    let events = read(snapshot, &EventFilter::default(), Some(after), EVENTS_AT_ONCE)?;
    let is_all = events.len() < EVENTS_AT_ONCE;
    Ok(Some((after, events, is_all)))
}

/// The id below which one sweep deletes, if the oldest event is from before `time`.
pub(crate) fn sweep_bound(snapshot: &dyn Snapshot, time: i64, through: u64) -> Result<Option<i64>> {
    let first = snapshot.all("SELECT id, at FROM @events ORDER BY id LIMIT 1", &[], |row| {
        Ok((row.number::<i64>(0)?, row.number::<i64>(1)?))
    })?;
    Ok(first.first().filter(|(_, at)| *at <= time).and_then(|(id, _)| {
        Some((id + EVENTS_AT_ONCE as i64).min(through as i64 + 1)).filter(|bound| bound > id)
    }))
}

impl Reader {
    /// The id of the last event below `before`. Ids have a gap after a failover.
    pub fn event_before(&self, before: u64) -> Result<Option<u64>> {
        let sql = "SELECT id FROM @events WHERE id < $1 ORDER BY id DESC LIMIT 1";
        self.read(|snapshot| Ok(snapshot.all(sql, &[before.into()], |row| row.number(0))?.pop()))
    }
    /// The last `limit` between two ids. Oldest first.
    pub fn events_between(
        &self,
        filter: &EventFilter,
        after: u64,
        before: u64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        self.read(|snapshot| read_between(snapshot, filter, after, before, true, limit))
    }

    /// The first `limit` after an id, or with no id the last `limit`. Oldest first.
    pub fn events(&self, filter: &EventFilter, after: Option<u64>, limit: usize) -> Result<Vec<Event>> {
        self.read(|snapshot| read(snapshot, filter, after, limit))
    }
}
