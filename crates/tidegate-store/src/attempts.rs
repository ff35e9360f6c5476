//! Reading attempts that have ended. Each is a row, or else brief enough to be in its run's standing.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use tidegate_core::RunId;
use tidegate_defs::Time;

use crate::AttemptRow;
use crate::sql::{Result, Row, Snapshot};
use crate::standing::Standing;

const COLUMNS: &str = "run, number, started_at, ended_at, node, worker, outcome, message";

/// Those numbered above `number`, oldest first.
pub(crate) fn after(
    snapshot: &dyn Snapshot,
    run: RunId,
    standing: &Standing,
    number: u32,
) -> Result<Vec<AttemptRow>> {
    let mut all: Vec<AttemptRow> = standing.briefs().filter(|brief| brief.number > number).collect();
    if all.len() as u32 + number < standing.attempts() {
        let sql = format!("SELECT {COLUMNS}, output FROM @attempts WHERE run = $1 AND number > $2");
        all.extend(snapshot.all(&sql, &[run.0.into(), u64::from(number).into()], read)?);
        all.sort_by_key(|attempt| attempt.number);
    }
    Ok(all)
}

/// The last of each run that has had one.
pub(crate) fn last(
    snapshot: &dyn Snapshot,
    runs: &BTreeMap<RunId, Standing>,
    with_outputs: bool,
) -> Result<HashMap<RunId, AttemptRow>> {
    let mut found: HashMap<_, _> =
        runs.iter().filter_map(|(run, it)| Some((*run, it.last_brief()?))).collect();
    let missing = runs.iter().filter(|(run, standing)| standing.attempts() > 0 && !found.contains_key(*run));
    let missing: Vec<_> = missing.map(|(run, standing)| (run.0, standing.attempts().into())).collect();
    let output = if with_outputs { "output" } else { "CAST(NULL AS text)" };
    let sql = format!("SELECT {COLUMNS}, {output} FROM @attempts WHERE run = $1 AND number = $2");
    snapshot.for_pairs(&sql, &missing, &mut |row| {
        found.insert(row.id(0)?, read(row)?);
        Ok(())
    })?;
    Ok(found)
}

fn read(row: &dyn Row) -> Result<AttemptRow> {
    Ok(AttemptRow {
        number: row.number(1)?,
        started_at: Time(row.number(2)?),
        ended_at: Time(row.number(3)?),
        node: row.name(4)?,
        worker: row.text(5)?.map(Into::into),
        outcome: row.parsed(6)?,
        message: row.text(7)?.map(Into::into),
        output: row.json(8)?,
    })
}
