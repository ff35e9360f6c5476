//! Work between turns: writing what a fold or a sweep has worked out.

use hashbrown::HashMap;
use rusqlite::{Connection, Result, params};
use tidegate_core::RunState;
use tidegate_defs::{Name, Time};

use crate::fold::{Folded, Written};
use crate::key_filter::SEGMENT;
use crate::sweep::Swept;
use crate::tally::MERGE;

pub(super) fn fold(connection: &Connection, folded: &Folded, now: Time) -> Result<()> {
    let mut mark = connection.prepare_cached(
        "INSERT OR FAIL INTO endings VALUES (?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET jobs = jobs | excluded.jobs, oldest = min(oldest, excluded.oldest)
        WHERE jobs | excluded.jobs <> jobs OR excluded.oldest < oldest",
    )?;
    for ((state, block), (jobs, oldest)) in &folded.endings {
        mark.execute((<&str>::from(state), block, jobs, oldest.0))?;
    }
    totals(connection, &folded.totals)?;
    rollups(connection, folded)?;
    for filter in &folded.filters {
        connection.prepare_cached("INSERT OR REPLACE INTO key_filters VALUES (?, ?)")?.execute(filter)?;
    }
    for horizon in Folded::horizons(now) {
        connection.prepare_cached("DELETE FROM rollups WHERE grain = ? AND at < ?")?.execute(horizon)?;
    }
    connection.prepare_cached("DELETE FROM tallies")?.execute([])?;
    if let Some(tally) = &folded.carried {
        let sql = "INSERT OR FAIL INTO tallies VALUES (?, 0, 0, ?, x'')";
        connection.prepare_cached(sql)?.execute((folded.through + 1, tally))?;
    }
    connection.prepare_cached("UPDATE OR FAIL head SET folded = ?")?.execute([folded.through]).map(drop)
}

pub(super) fn blocks(connection: &Connection, blocks: &[Written]) -> Result<()> {
    let mut put = connection.prepare_cached("INSERT OR REPLACE INTO blocks VALUES (?, ?, ?)")?;
    for Written { block, open, body } in blocks {
        match body {
            Some(body) => put.execute((block, open, body)),
            None => connection.prepare_cached("DELETE FROM blocks WHERE block = ?")?.execute([block]),
        }?;
    }
    Ok(())
}

fn totals(connection: &Connection, changes: &HashMap<(Name, RunState), i64>) -> Result<()> {
    let sql = "INSERT OR FAIL INTO totals VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count";
    let mut add = connection.prepare_cached(sql)?;
    changes.iter().try_for_each(|((job, state), change)| {
        add.execute((job.as_str(), <&str>::from(state), change)).map(drop)
    })
}

fn rollups(connection: &Connection, folded: &Folded) -> Result<()> {
    let (values, merge) = (["?"; 13].join(","), MERGE.replace("MOST", "max"));
    let sql = format!("INSERT OR FAIL INTO rollups VALUES ({values}) ON CONFLICT DO UPDATE SET {merge}");
    let mut merge = connection.prepare_cached(&sql)?;
    for ((grain, Time(at), group), sum) in &folded.rollups {
        let [runs, tried, waited, most_wait, ran, most_run, last] = sum.columns();
        let [job, user, seat] = [&group.job, &group.user, &group.assignment].map(|name| name.as_str());
        let state = <&str>::from(group.state);
        merge.execute(params![
            grain, at, job, user, seat, state, runs, tried, waited, most_wait, ran, most_run, last
        ])?;
    }
    Ok(())
}

pub(super) fn sweep(connection: &Connection, state: RunState, swept: &Swept) -> Result<()> {
    for (table, id) in [("runs", "id"), ("attempts", "run"), ("logs", "run")] {
        let mut delete =
            connection.prepare_cached(&format!("DELETE FROM {table} WHERE {id} BETWEEN ? AND ?"))?;
        swept.runs.iter().try_for_each(|range| delete.execute(*range).map(drop))?;
    }
    for (job, key, run) in &swept.identities {
        let sql = "DELETE FROM idempotency WHERE job = ? AND key = ? AND run = ?";
        connection.prepare_cached(sql)?.execute((job.as_str(), key.as_str(), run.0))?;
    }
    totals(connection, &swept.totals)?;
    blocks(connection, &swept.blocks)?;
    for emptied in swept.blocks.iter().filter(|each| each.body.is_none()) {
        let mut unmark = connection.prepare_cached("DELETE FROM endings WHERE state = ? AND block = ?")?;
        RunState::FINAL
            .iter()
            .try_for_each(|state| unmark.execute((<&str>::from(state), emptied.block)).map(drop))?;
    }
    let (state, this) = (<&str>::from(state), "state = ?1 AND block = ?2");
    for (block, oldest) in &swept.endings {
        match oldest {
            Some(Time(oldest)) => connection
                .prepare_cached(&format!("UPDATE OR FAIL endings SET oldest = ?3 WHERE {this}"))?
                .execute((state, block, oldest)),
            None => connection
                .prepare_cached(&format!("DELETE FROM endings WHERE {this}"))?
                .execute((state, block)),
        }?;
    }
    let sql = "DELETE FROM key_filters WHERE segment = ? AND NOT EXISTS (SELECT 1 FROM runs WHERE id BETWEEN ? AND ?)";
    for segment in &swept.segments {
        connection.prepare_cached(sql)?.execute((segment, segment * SEGMENT, (segment + 1) * SEGMENT - 1))?;
    }
    Ok(())
}
