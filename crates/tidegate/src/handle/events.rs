//! Reading events, and following them.

use tidegate_core::Event;
use tidegate_defs::EventFilter;
use tokio::sync::watch;

use super::{Handle, MAX_BATCH, check_count};
use crate::Error;
use crate::api::{EventPage, EventPageQuery, EventQuery};

const USUAL_LAST: usize = 100;
const PAGE: usize = 1000;
const SEARCHED: u64 = 50_000;
const MOST_PATTERNS: usize = 100;

/// The domain's events, a few at a time, oldest first.
pub struct EventReader {
    handle: Handle,
    filter: EventFilter,
    /// Read, and not yet given.
    first: Vec<Event>,
    after: u64,
    /// The last to give, for a reader that doesn't follow.
    end: Option<u64>,
    latest: watch::Receiver<Option<u64>>,
}

fn filter(types: Option<String>, subjects: Option<String>) -> Result<EventFilter, Error> {
    let patterns = |list: Option<String>, read: fn(&str) -> Result<String, _>| {
        let all: Vec<&str> = list.iter().flat_map(|list| list.split(',')).collect();
        check_count("the number of patterns", all.len(), MOST_PATTERNS)?;
        all.into_iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map_err(|mistake: tidegate_defs::Mistake| Error::invalid(mistake.to_string()))
    };
    Ok(EventFilter {
        types: patterns(types, EventFilter::read_type)?,
        subjects: patterns(subjects, EventFilter::read_subject)?,
    })
}

impl Handle {
    /// Looks through a bounded number of events, so it is quick however rare they are.
    pub async fn event_page(
        &self,
        EventPageQuery { types, subjects, limit, cursor }: EventPageQuery,
    ) -> Result<EventPage, Error> {
        let (filter, limit) =
            (filter(types, subjects)?, check_count("limit", limit.unwrap_or(50), PAGE)?.max(1));
        let before = cursor.unwrap_or(u64::MAX).min(self.read(|state, _| state.last_event()).await? + 1);
        self.query(move |reader| {
            let before = reader.event_before(before)?.map_or(0, |id| id + 1);
            let after = before.saturating_sub(SEARCHED + 1);
            let mut events = reader.events_between(&filter, after, before, limit)?;
            let next = match events.len() == limit {
                true => Some(events[0].id),
                false => reader.event_before(after + 1)?.map(|id| id + 1),
            };
            events.reverse();
            Ok(EventPage { events, next })
        })
        .await
    }

    /// Reads stored events in order, and by default then follows new ones.
    ///
    /// ```no_run
    /// # async fn page(node: tidegate::Handle) -> Result<(), tidegate::Error> {
    /// let query = tidegate::api::EventQuery { types: Some("run.failed,gate.*".into()), ..Default::default() };
    /// let mut reader = node.events(query).await?;
    /// while let Some(events) = reader.next().await? {
    ///     events.iter().for_each(|event| println!("{}: {}", event.subject, event.message));
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn events(
        &self,
        EventQuery { after, last, types, subjects, follow }: EventQuery,
    ) -> Result<EventReader, Error> {
        let (filter, last) =
            (filter(types, subjects)?, check_count("last", last.unwrap_or(USUAL_LAST), MAX_BATCH)?);
        let newest = self.read(|state, _| state.last_event()).await?;
        let wanted = filter.clone();
        let first = if after.is_some() {
            Vec::new()
        } else {
            self.query(move |reader| reader.events(&wanted, None, last)).await?
        };
        Ok(EventReader {
            handle: self.clone(),
            filter,
            // An id from another store would hide all that comes before it is reached.
            after: after
                .map_or(first.last().map_or(newest, |event| event.id.max(newest)), |after| after.min(newest)),
            first,
            end: (follow == Some(false)).then_some(newest),
            latest: self.shared.published.last_event.subscribe(),
        })
    }
}

impl EventReader {
    /// The id to resume after, once the events that were there at the start have been given.
    pub fn position(&self) -> u64 {
        self.after
    }

    /// The next events, or `None` at the end. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        if !self.first.is_empty() {
            return Ok(Some(std::mem::take(&mut self.first)));
        }
        while self.end.is_none_or(|end| self.after < end) {
            let after = self.after;
            let is_news = |latest: &Option<u64>| latest.is_none_or(|latest| latest > after);
            let Some(latest) = self.latest.wait_for(is_news).await.ok().and_then(|latest| *latest) else {
                break;
            };
            let filter = self.filter.clone();
            let mut events =
                self.handle.query(move |reader| reader.events(&filter, Some(after), PAGE)).await?;
            // The store may be ahead of this node, which has yet to act on the rest.
            events.retain(|event| event.id <= latest);
            let read = events.last().map_or(0, |last| last.id);
            self.after = if events.len() == PAGE { read } else { read.max(latest) };
            if !events.is_empty() {
                return Ok(Some(events));
            }
        }
        Ok(None)
    }
}
