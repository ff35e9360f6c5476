//! Retention: deleting old history, a few blocks at a time.

use rusqlite::{Connection, Result, named_params};
use tidegate_defs::Time;

use super::write::add_to_total;
use crate::Sweep;
use crate::batch::BLOCK;

/// More than a turn finishes, so that sweeping between turns keeps up.
const BLOCKS_PER_SWEEP: usize = 64;

const IN_BLOCK: &str = "history.id BETWEEN :first AND :last AND history.job = :job AND state = :state
    AND history.id NOT IN blocking";
const KEPT_FROM: &str = "ended_at + iif(idempotency_key IS NULL, 0, :extra)";

pub(super) fn sweep(connection: &Connection, sweep: Sweep) -> Result<bool> {
    let state = <&str>::from(sweep.state);
    let sql =
        "SELECT block, job FROM blocks INDEXED BY blocks_by_age WHERE state = ? AND oldest <= ? LIMIT ?";
    let due: Vec<(u64, String)> = connection
        .prepare_cached(sql)?
        .query_map((state, sweep.ended_before.0, BLOCKS_PER_SWEEP), |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_>>()?;
    let extra = (Time::ZERO + sweep.idempotent_extra).0;
    let old = format!("{IN_BLOCK} AND {KEPT_FROM} <= :before");
    let belonging = |table: &str| {
        format!(
            "DELETE FROM {table} WHERE run BETWEEN :first AND :last
            AND EXISTS (SELECT 1 FROM history WHERE history.id = run AND {old})"
        )
    };
    let keys = format!(
        "DELETE FROM idempotency WHERE (job, key, run) IN
        (SELECT job, idempotency_key, id FROM history WHERE idempotency_key IS NOT NULL AND {old})"
    );
    let deletes =
        [belonging("attempts"), belonging("logs"), keys, format!("DELETE FROM history WHERE {old}")];
    let oldest_left = format!("SELECT min({KEPT_FROM}) FROM history WHERE {IN_BLOCK}");
    for (block, job) in &due {
        let (first, last) = (block * BLOCK, block * BLOCK + BLOCK - 1);
        let values = named_params! {
            ":before": sweep.ended_before.0, ":first": first, ":last": last, ":job": job, ":state": state, ":extra": extra,
        };
        let mut runs_deleted = 0;
        for sql in &deletes {
            runs_deleted = connection.prepare_cached(sql)?.execute(values)?;
        }
        add_to_total(connection, job, state, -(runs_deleted as i64))?;
        match connection
            .prepare_cached(&oldest_left)?
            .query_one(&values[1..], |row| row.get::<_, Option<i64>>(0))?
        {
            Some(oldest) => connection
                .prepare_cached("UPDATE blocks SET oldest = ? WHERE state = ? AND block = ? AND job = ?")?
                .execute((oldest, state, block, job)),
            None => connection
                .prepare_cached("DELETE FROM blocks WHERE state = ? AND block = ? AND job = ?")?
                .execute((state, block, job)),
        }?;
    }
    Ok(due.len() == BLOCKS_PER_SWEEP)
}
