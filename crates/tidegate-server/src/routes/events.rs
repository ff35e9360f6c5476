//! Events, as server-sent events.

use std::time::Duration;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::IntoResponse;
use tidegate::api::EventQuery;
use tidegate::{Error, Event, EventReader};
use utoipa_axum::routes;

use super::Routes;
use crate::access::{Caller, View};
use crate::extract::Query;
use crate::problem::Refused;

/// Proxies close a connection that stays silent.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(events))
}

/// Stream events, from an id or from the latest few
#[utoipa::path(get, path = "/v1/events", tag = "events", params(EventQuery),
    responses((status = OK, content_type = "text/event-stream", body = Event)))]
async fn events(
    caller: Caller<View>,
    headers: HeaderMap,
    Query(mut query): Query<EventQuery>,
) -> Result<impl IntoResponse, Refused> {
    if let Some(last) = headers.get("last-event-id").filter(|last| !last.is_empty()) {
        let id = last.to_str().ok().and_then(|text| text.trim().parse().ok());
        query.after =
            Some(id.ok_or_else(|| {
                Refused::new(StatusCode::BAD_REQUEST, "Last-Event-ID must be an event's id")
            })?);
    }
    let reader = caller.events(query).await?;
    let position = [("tidegate-after", reader.position())];
    let pieces = futures_util::stream::try_unfold(
        (reader, caller),
        async |(mut reader, caller): (EventReader, Caller<View>)| {
            let piece = match tokio::time::timeout(KEEP_ALIVE, reader.next()).await {
                Ok(events) => events?.map(|events| events.iter().map(frame).collect()),
                Err(_) => Some(":\n\n".to_owned()),
            };
            let is_allowed = caller.is_still_allowed().await;
            Ok::<_, Error>(piece.filter(|_| is_allowed).map(|piece| (piece, (reader, caller))))
        },
    );
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, position, axum::body::Body::from_stream(pieces)))
}

fn frame(event: &Event) -> String {
    let data = serde_json::to_string(event).expect("events are plain data");
    format!("id: {}\nevent: {}\ndata: {data}\n\n", event.id, event.kind)
}
