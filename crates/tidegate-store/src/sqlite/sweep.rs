//! Work between turns: folding tallies, and deleting old history a few blocks at a time.

use rusqlite::{Connection, Result, named_params, params};
use tidegate_defs::Time;

use crate::Sweep;
use crate::batch::{BLOCK, BLOCKS_PER_SWEEP};
use crate::key_filter::SEGMENT;
use crate::tally::{Folded, MERGE};

const IN_BLOCK: &str =
    "history.id BETWEEN :first AND :last AND history.state = :state AND history.id NOT IN blocking";
const KEPT_FROM: &str = "ended_at + iif(idempotency_key IS NULL, 0, :extra)";

pub(super) fn fold(connection: &Connection, folded: &Folded, now: Time) -> Result<()> {
    let sql = "INSERT OR FAIL INTO totals VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count";
    let mut add = connection.prepare_cached(sql)?;
    for ((job, state), change) in &folded.totals {
        add.execute((job.as_str(), <&str>::from(state), change))?;
    }
    let sql = format!(
        "INSERT OR FAIL INTO rollups VALUES ({}) ON CONFLICT DO UPDATE SET {}",
        ["?"; 13].join(","),
        MERGE.replace("MOST", "max")
    );
    let mut merge = connection.prepare_cached(&sql)?;
    for ((grain, at, group), sum) in &folded.rollups {
        let ([runs, tried, waited, longest_wait, ran, longest_run, last], state) =
            (sum.columns(), <&str>::from(group.state));
        let [job, user, assignment] = [&group.job, &group.user, &group.assignment].map(|name| name.as_str());
        merge.execute(params![
            grain,
            at.0,
            job,
            user,
            assignment,
            state,
            runs,
            tried,
            waited,
            longest_wait,
            ran,
            longest_run,
            last
        ])?;
    }
    for filter in &folded.filters {
        connection.prepare_cached("INSERT OR REPLACE INTO key_filters VALUES (?, ?)")?.execute(filter)?;
        // Its runs may have been swept before this fold.
        forget_filter(connection, *filter.0)?;
    }
    for horizon in Folded::horizons(now) {
        connection.prepare_cached("DELETE FROM rollups WHERE grain = ? AND at < ?")?.execute(horizon)?;
    }
    connection.prepare_cached("DELETE FROM tallies")?.execute([]).map(drop)
}

/// If its segment has no runs.
fn forget_filter(connection: &Connection, segment: u64) -> Result<()> {
    let sql = "DELETE FROM key_filters WHERE segment = ?1
        AND NOT EXISTS (SELECT 1 FROM history WHERE id BETWEEN ?2 AND ?3)
        AND NOT EXISTS (SELECT 1 FROM live WHERE id BETWEEN ?2 AND ?3)";
    let first = segment * SEGMENT;
    connection.prepare_cached(sql)?.execute((segment, first, first + SEGMENT - 1)).map(drop)
}

pub(super) fn sweep(connection: &Connection, sweep: Sweep) -> Result<bool> {
    let state = <&str>::from(sweep.state);
    let sql = "SELECT block FROM blocks INDEXED BY blocks_by_age WHERE state = ? AND oldest <= ? LIMIT ?";
    let due: Vec<u64> = connection
        .prepare_cached(sql)?
        .query_map((state, sweep.ended_before.0, BLOCKS_PER_SWEEP), |row| row.get(0))?
        .collect::<Result<_>>()?;
    let old = format!("{IN_BLOCK} AND {KEPT_FROM} <= :before");
    let belonging = |table: &str| {
        format!(
            "DELETE FROM {table} WHERE run BETWEEN :first AND :last
            AND EXISTS (SELECT 1 FROM history WHERE history.id = run AND {old})"
        )
    };
    let steps = [
        belonging("attempts"),
        belonging("logs"),
        format!(
            "DELETE FROM idempotency WHERE (job, key, run) IN
            (SELECT job, idempotency_key, id FROM history WHERE idempotency_key IS NOT NULL AND {old})"
        ),
        format!(
            "INSERT OR FAIL INTO totals SELECT job, :state, -count(*) FROM history WHERE {old} GROUP BY job
            ON CONFLICT DO UPDATE SET count = count + excluded.count"
        ),
        format!("DELETE FROM history WHERE {old}"),
    ];
    let oldest_left = format!("SELECT min({KEPT_FROM}) FROM history WHERE {IN_BLOCK}");
    for block in &due {
        let values = named_params! {
            ":before": sweep.ended_before.0,
            ":first": block * BLOCK,
            ":last": block * BLOCK + BLOCK - 1,
            ":state": state,
            ":extra": (Time::ZERO + sweep.idempotent_extra).0,
        };
        steps.iter().try_for_each(|sql| connection.prepare_cached(sql)?.execute(values).map(drop))?;
        let oldest: Option<i64> =
            connection.prepare_cached(&oldest_left)?.query_one(&values[1..], |row| row.get(0))?;
        // A block that has only blocking runs left must stay, for lists to find them.
        let sql = "UPDATE blocks SET oldest = coalesce(?, 9223372036854775807) WHERE state = ? AND block = ?";
        connection.prepare_cached(sql)?.execute((oldest, state, block))?;
        let sql = "DELETE FROM blocks WHERE state = :state AND block = :first / (:last - :first + 1)
            AND NOT EXISTS (SELECT 1 FROM history WHERE id BETWEEN :first AND :last AND state = :state)";
        connection.prepare_cached(sql)?.execute(&values[1..4])?;
        forget_filter(connection, block * BLOCK / SEGMENT)?;
    }
    Ok(due.len() == BLOCKS_PER_SWEEP)
}
