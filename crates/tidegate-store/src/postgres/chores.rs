//! Work between turns: reading what `tidegate.submit` has left, retention, and trimming.

use tidegate_core::Submission;
use tidegate_defs::{Json, MAX_JSON_BYTES, MAX_PRIORITY, Time};

use tokio_postgres::types::Type;

use super::lock;
use super::session::{Params, Session};
use crate::batch::{BLOCK, BLOCKS_PER_SWEEP};
use crate::key_filter::SEGMENT;
use crate::sql::{Result, Row, Snapshot};
use crate::tally::{Folded, MERGE};
use crate::{Mail, Sweep, events};

const MAIL_AT_ONCE: usize = 5000;
const MAIL_BYTES_AT_ONCE: usize = 16 << 20;

/// From the start each time: a cursor would skip a submission whose transaction commits late.
pub(super) fn mail(session: &Session) -> Result<Vec<Mail>> {
    let sql = format!(
        "SELECT id, left(job, 200), left(key, 1000), priority, at, left(idempotency_key, 1000), submitter, left(input, {})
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
        traceparent: None,
    };
    Ok(Mail { id: row.number(0)?, submission, user: row.name(6)?, fault })
}

pub(super) fn sweep(session: &Session, sweep: Sweep) -> Result<bool> {
    let (state, before, extra) =
        (<&str>::from(sweep.state), sweep.ended_before.0, (Time::ZERO + sweep.idempotent_extra).0);
    let due = format!(
        "SELECT block FROM @blocks WHERE state = '{state}' AND oldest <= {before} LIMIT {BLOCKS_PER_SWEEP}"
    );
    let blocks = (session as &dyn Snapshot).all(&due, &[], |row| row.number::<i64>(0))?;
    if blocks.is_empty() {
        return Ok(false);
    }
    let kept_from = format!("ended_at + CASE WHEN idempotency_key IS NULL THEN 0 ELSE {extra} END");
    let in_block = format!(
        "FROM tidegate.history h WHERE domain = $1 AND id BETWEEN block * {BLOCK} AND block * {BLOCK} + {BLOCK} - 1 AND h.state = '{state}'"
    );
    let blocks_line = "EXISTS (SELECT FROM tidegate.blocking WHERE domain = $1 AND run = id OFFSET 0)";
    let of_gone = |table: &str, matching: &str, which: &str| {
        format!(
            "old_{table} AS (DELETE FROM tidegate.{table} WHERE ctid = ANY (ARRAY(SELECT place FROM gone, LATERAL (
                SELECT ctid AS place FROM tidegate.{table} t WHERE domain = $1 AND run = id {matching} OFFSET 0) t WHERE {which})))"
        )
    };
    let delete = format!(
        "WITH gone AS (
            DELETE FROM tidegate.history WHERE ctid = ANY (ARRAY(SELECT place FROM unnest($2) block, LATERAL (
                SELECT ctid AS place {in_block} AND {kept_from} <= {before} AND (h.state <> 'failed' OR NOT {blocks_line}) OFFSET 0) h))
            RETURNING id, job, idempotency_key, attempts > 1 OR outcome IS NULL AS has_attempts
        ), {}, {},
        old_logs AS (DELETE FROM tidegate.logs WHERE ctid = ANY (ARRAY(SELECT place FROM unnest($2) block, LATERAL (
            SELECT ctid AS place FROM tidegate.logs WHERE domain = $1 AND run BETWEEN block * {BLOCK} AND block * {BLOCK} + {BLOCK} - 1
            AND run IN (SELECT id FROM gone) IS TRUE OFFSET 0) l)))
        INSERT INTO tidegate.totals SELECT $1, job, '{state}', -count(*) FROM gone GROUP BY job",
        of_gone("attempts", "", "has_attempts"),
        of_gone("idempotency", "AND t.job = gone.job AND t.key = idempotency_key", "idempotency_key IS NOT NULL"),
    );
    let these = format!("domain = $1 AND state = '{state}' AND block = ANY ($2)");
    // A block that has only blocking runs left must stay, for lists to find them.
    let forget =
        format!("DELETE FROM tidegate.blocks WHERE {these} AND NOT EXISTS (SELECT {in_block} OFFSET 0)");
    let postpone = format!(
        "UPDATE tidegate.blocks SET oldest = coalesce((SELECT min({kept_from}) {in_block} AND NOT {blocks_line}), {}) WHERE {these}",
        i64::MAX
    );
    let unfilter = forget_filters(&format!("ARRAY(SELECT unnest($2) * {BLOCK} / {SEGMENT})"));
    // Under the lock, or a run could go just as another node replays it.
    lock::take(session, "SELECT tidegate.lock($1)", &Params::new(session.domain))?;
    let params = || Params::new(session.domain).integers(&blocks, |block| *block);
    session.pipeline(&[
        (&delete, params()),
        (&forget, params()),
        (&postpone, params()),
        (&unfilter, params()),
        ("COMMIT", Params::default()),
    ])?;
    Ok(blocks.len() == BLOCKS_PER_SWEEP)
}

pub(super) fn fold(session: &Session, now: Time) -> Result<()> {
    if (session as &dyn Snapshot)
        .all("SELECT turn FROM @tallies ORDER BY turn DESC LIMIT 1", &[], |_| Ok(()))?
        .is_empty()
    {
        return Ok(());
    }
    let domain = || Params::new(session.domain);
    lock::take(session, "SELECT tidegate.lock($1)", &domain())?;
    let Folded { totals, rollups, filters } = &Folded::read(session)?;
    let spans =
        domain().integers(rollups.keys(), |(grain, ..)| *grain).integers(rollups.keys(), |(_, at, _)| at.0);
    let sums =
        (0..7).fold(spans, |params, column| params.integers(rollups.values(), |sum| sum.columns()[column]));
    let groups = rollups.keys().map(|(.., group)| group);
    let sums = (sums
        .texts(groups.clone(), |group| group.job.as_str())
        .texts(groups.clone(), |group| group.user.as_str()))
    .texts(groups.clone(), |group| group.assignment.as_str())
    .texts(groups, |group| <&str>::from(group.state));
    let merge = format!(
        "INSERT INTO tidegate.rollups SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
        ON CONFLICT (domain, grain, at, job, submitter, assignment, state) DO UPDATE SET {}",
        MERGE.replace("MOST", "greatest")
    );
    let changes = (domain()
        .texts(totals.keys(), |(job, _)| job.as_str())
        .texts(totals.keys(), |(_, state)| <&str>::from(state)))
    .integers(totals.values(), |change| *change);
    let bits: Vec<&[u8]> = filters.values().map(Vec::as_slice).collect();
    let unfilter = forget_filters("$2");
    let mut statements = vec![
        (merge.as_str(), sums),
        ("INSERT INTO tidegate.totals SELECT $1, * FROM unnest($2, $3, $4)", changes),
        (
            "INSERT INTO tidegate.key_filters SELECT $1, * FROM unnest($2, $3) ON CONFLICT (domain, segment) DO UPDATE SET bits = excluded.bits",
            domain().integers(filters.keys(), |segment| *segment as i64).with(bits, Type::BYTEA_ARRAY),
        ),
        // Their runs may have been swept before this fold.
        (&unfilter, domain().integers(filters.keys(), |segment| *segment as i64)),
        ("DELETE FROM tidegate.tallies WHERE domain = $1", domain()),
    ];
    let forget = "DELETE FROM tidegate.rollups WHERE domain = $1 AND grain = $2 AND at < $3";
    statements.extend(
        Folded::horizons(now).map(|(grain, before)| (forget, domain().integer(grain).integer(before))),
    );
    statements.push(("COMMIT", Params::default()));
    session.pipeline(&statements).map(drop)
}

/// Deletes the filters of those of the `segments` that have no runs.
fn forget_filters(segments: &str) -> String {
    let [history, live] = ["history", "live"].map(|table| {
        format!(
            "NOT EXISTS (SELECT FROM tidegate.{table} WHERE domain = $1
            AND id BETWEEN segment * {SEGMENT} AND segment * {SEGMENT} + {SEGMENT} - 1 OFFSET 0)"
        )
    });
    format!(
        "DELETE FROM tidegate.key_filters WHERE domain = $1 AND segment = ANY ({segments}) AND {history} AND {live}"
    )
}

pub(super) fn sweep_events(session: &Session, before: Time, through: u64) -> Result<bool> {
    let Some(bound) = events::sweep_bound(session, before.0, through)? else { return Ok(false) };
    let sql = "DELETE FROM tidegate.events WHERE domain = $1 AND id < $2 AND at <= $3 RETURNING id";
    // Under the lock, so that two nodes don't delete the same rows in different orders.
    lock::take(session, "SELECT tidegate.lock($1)", &Params::new(session.domain))?;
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
