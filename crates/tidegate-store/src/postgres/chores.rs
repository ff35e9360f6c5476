//! Work between turns: reading what `tidegate.submit` has left, and trimming.

use tidegate_core::Submission;
use tidegate_defs::{Json, MAX_JSON_BYTES, MAX_PRIORITY, Time};

use super::lock;
use super::session::{Params, Session};
use crate::sql::{Result, Row, Snapshot};
use crate::{Mail, events};

const MAIL_AT_ONCE: usize = 5000;
const MAIL_BYTES_AT_ONCE: usize = 16 << 20;

/// From the start each time: a cursor would skip a submission whose transaction commits late.
pub(super) fn mail(session: &Session) -> Result<Vec<Mail>> {
    let sql = format!(
        "SELECT id, left(job, 200), left(key, 1000), priority, at, left(idempotency_key, 1000), submitter, left(input, {}), trace
        FROM (SELECT *, sum(size) OVER (ORDER BY id) - size AS before FROM (
            SELECT *, octet_length(input) AS size FROM @submissions ORDER BY id LIMIT {MAIL_AT_ONCE}) first) sized
        WHERE before < {MAIL_BYTES_AT_ONCE} ORDER BY id",
        MAX_JSON_BYTES + 1
    );
    (session as &dyn Snapshot).all(&sql, &[], read_mail)
}

fn read_mail(row: &dyn Row) -> Result<Mail> {
    let (text, priority) = (row.text(7)?.unwrap_or_default(), row.integer(3)?);
    let input = if text.len() > MAX_JSON_BYTES {
        Err(format!("over {MAX_JSON_BYTES} bytes"))
    } else {
        Json::parse(text).map_err(|error| error.to_string())
    };
    let fault = match (&input, priority) {
        (Err(error), _) => Some(format!("the input is {error}")),
        (_, Some(priority @ (..0 | 256..))) => {
            Some(format!("priority must be from 0 to {MAX_PRIORITY}, not {priority}"))
        }
        _ => None,
    };
    let submission = Submission {
        job: row.name(1)?,
        // What can't be read is kept as a string, for whoever looks at the failed run.
        input: input
            .or_else(|_| Json::from_value(&text[..text.floor_char_boundary(MAX_JSON_BYTES / 8)]))
            .unwrap_or_default(),
        key: row.text(2)?.map(Into::into),
        priority: priority.and_then(|priority| priority.try_into().ok()),
        at: row.time(4)?,
        idempotency_key: row.text(5)?.map(Into::into),
        // The standard has a broken one ignored.
        traceparent: row.text(8)?.and_then(|trace| trace.parse().ok()).map(Box::new),
    };
    Ok(Mail { id: row.number(0)?, submission, user: row.name(6)?, fault })
}

pub(super) fn sweep_events(session: &Session, before: Time, through: u64) -> Result<bool> {
    let Some(bound) = events::sweep_bound(session, before.0, through)? else { return Ok(false) };
    let sql = "DELETE FROM tidegate.events WHERE domain = $1 AND id < $2 AND at <= $3 RETURNING id";
    // Under the lock, so that two nodes don't delete the same rows in different orders.
    lock::begin(session)?;
    let params = Params::new(session.domain).integer(bound).integer(before.0);
    Ok(session.pipeline(&[(sql, params), ("COMMIT", Params::default())])?[0].len() == events::EVENTS_AT_ONCE)
}

/// Trims the journal to what live nodes have yet to read. One that has been silent for a minute, or
/// is ten minutes behind, loads the tables instead.
pub(super) fn tidy(session: &Session) -> Result<()> {
    let domain = session.domain;
    // DELETE, since TRUNCATE would wait for every old snapshot, and hold up every turn meanwhile.
    session.execute(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = '1s';
        DELETE FROM tidegate.journal WHERE domain = {domain} AND turn < (SELECT turn FROM tidegate.head WHERE domain = {domain})
        AND (wall < tidegate.micros(now() - interval '10 minutes') OR turn < (
            SELECT min(turn) FROM tidegate.nodes WHERE domain = {domain} AND seen_at > tidegate.micros(now() - interval '1 minute')))
        AND (SELECT pg_try_advisory_xact_lock(1416193126, {domain}));
        WITH changes AS (
            DELETE FROM tidegate.totals WHERE domain = {domain} AND (SELECT pg_try_advisory_xact_lock(1416193126, {domain}))
            AND (job, state) IN (SELECT job, state FROM tidegate.totals WHERE domain = {domain} GROUP BY job, state HAVING count(*) > 1)
            RETURNING *
        ) INSERT INTO tidegate.totals SELECT domain, job, state, sum(count) FROM changes GROUP BY domain, job, state;
        DELETE FROM tidegate.nodes WHERE domain = {domain} AND seen_at < tidegate.micros(now() - interval '1 day');
        COMMIT"
    ))
}
