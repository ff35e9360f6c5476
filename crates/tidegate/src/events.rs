//! Events in the log.

use tidegate_core::Event;

pub(crate) fn log(Event { id, kind, subject, run, key, user, cause, message, .. }: &Event) {
    let (run, key, user) = (run.map(|run| run.0), key.as_deref(), user.as_deref());
    let cause = cause.map(tracing::field::display);
    // Messages quote what jobs wrote, which must not forge a line of the log.
    let message = message.replace(char::is_control, " ");
    let is_good_news = kind.ends_with(".reopened")
        || ["rate.below", "limit.ended", "connection.up", "source.recovered"].contains(&kind.as_str());
    if user.is_some() || is_good_news {
        tracing::info!(target: "tidegate::event", event = %kind, %subject, user, key, cause, id, "{message}");
    } else {
        tracing::warn!(target: "tidegate::event", event = %kind, %subject, run, key, cause, id, "{message}");
    }
}
