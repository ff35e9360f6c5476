//! What turns read: the whole state at the start, and runs from the history after that.

use std::collections::HashMap;

use tidegate_core::{
    Earlier, Fact, Finished, Head, Now, Opening, Outcome, Payload, Phase, Progress, RunId, State, Steady,
    Ticket,
};
use tidegate_defs::Time;

use crate::batch::decode_record;
use crate::sql::{Result, Row, Snapshot, unreadable};
use crate::starts;

const TICKET: &str =
    "id, job, key, priority, cost, position, attempts, CAST(octet_length(input) AS bigint), submitter";
/// The rest of a ticket, for a run that has finished.
const BLOCKING: &str = "CAST(NULL AS bigint), CAST(3 AS bigint), CAST(0 AS bigint), CAST(0 AS bigint)";

pub(crate) fn head(snapshot: &dyn Snapshot) -> Result<Option<Head>> {
    Ok(snapshot.all("SELECT turn, last_run, wall, steady FROM @head WHERE turn > 0", &[], read_head)?.pop())
}

pub(crate) fn read_head(row: &dyn Row) -> Result<Head> {
    let now = Now { wall: Time(row.number(2)?), steady: Steady(row.number(3)?) };
    Ok(Head { turn: row.number(0)?, last_run: row.number(1)?, now })
}

pub(crate) fn fill(snapshot: &dyn Snapshot, state: &mut State) -> Result<()> {
    // Definitions first, so that the others are counted once.
    snapshot.each("SELECT body FROM @records ORDER BY kind <> 'definitions'", &[], &mut |row| {
        decode_record(row.text(0)?.unwrap_or_default()).map(|record| state.restore(&record))
    })?;
    for sql in [
        format!("SELECT {TICKET}, expires_at, phase, not_before, used FROM @live"),
        format!("SELECT {TICKET}, {BLOCKING} FROM @history WHERE id IN (SELECT run FROM @blocking)"),
    ] {
        snapshot.each(&sql, &[], &mut |row| {
            state.restore(&Fact::Submitted {
                run: row.id(0)?,
                ticket: ticket(row)?,
                payload: Payload::default(),
            });
            Ok(())
        })?;
    }
    snapshot.each("SELECT body FROM @starts ORDER BY turn", &[], &mut |row| {
        starts::decode(row.bytes(0)?).map(|starts| starts.for_each(|start| state.restore(&start)))
    })
}

fn ticket(row: &dyn Row) -> Result<Ticket> {
    let phase = Phase::from_repr(row.number(10)?).ok_or_else(|| unreadable(10))?;
    Ok(Ticket {
        job: row.name(1)?,
        key: row.name(2)?,
        priority: row.number(3)?,
        cost: row.number(4)?,
        order: Steady(row.number(5)?),
        size: Ticket::size_of(row.number(7)?),
        user: row.name(8)?,
        expires_at: row.time(9)?.unwrap_or(Time::NEVER),
        progress: Progress {
            phase,
            not_before: Time(row.number(11)?),
            attempts: row.number(6)?,
            used: row.number(12)?,
        },
    })
}

pub(crate) fn finished(snapshot: &dyn Snapshot, runs: &[RunId]) -> Result<HashMap<RunId, Finished>> {
    if runs.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = format!("SELECT {TICKET}, {BLOCKING}, state FROM @history WHERE {}", snapshot.among(runs));
    let read = |row: &dyn Row| Ok((row.id(0)?, Finished { state: row.parsed(13)?, ticket: ticket(row)? }));
    Ok(snapshot.all(&sql, &[], read)?.into_iter().collect())
}

pub(crate) fn openings(snapshot: &dyn Snapshot, runs: &[RunId]) -> Result<Vec<(RunId, Opening)>> {
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    let last = |column| {
        format!(
            "(SELECT {column} FROM @attempts WHERE run = id AND output IS NOT NULL ORDER BY number DESC LIMIT 1)"
        )
    };
    let (output, outcome, ids) = (last("output"), last("outcome"), snapshot.among(runs));
    let sql = format!("SELECT id, input, scheduled_at, {output}, {outcome}, trace FROM @live WHERE {ids}");
    let mut openings = snapshot.all(&sql, &[], |row| {
        let was_interrupted = row.text(4)? == Some(Outcome::Interrupted.into());
        let (input, scheduled_at) = (row.json(1)?.unwrap_or_default(), Time(row.number(2)?));
        let earlier = row.json(3)?.map(|output| (output, was_interrupted));
        Ok((
            row.id(0)?,
            Opening { input, scheduled_at, trace: row.trace(5)?, earlier, finished: HashMap::new() },
        ))
    })?;
    for (_, opening) in &mut openings {
        for (step, past) in finished(snapshot, &opening.earlier_runs())? {
            let output =
                snapshot
                    .all("SELECT output FROM @history WHERE id = $1", &[step.0.into()], |row| row.json(0))?;
            opening.finished.insert(step, (past, output.into_iter().flatten().next()));
        }
    }
    Ok(openings)
}

/// From a run's id, input and end.
pub(crate) fn earlier(row: &dyn Row) -> Result<Earlier> {
    Ok(Earlier { run: row.id(0)?, input: row.json(1)?.unwrap_or_default(), ended_at: row.time(2)? })
}
