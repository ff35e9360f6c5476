//! What turns read: the whole state at the start, and runs from the history after that.

use std::collections::HashMap;

use tidegate_core::{
    Earlier, Fact, Finished, Head, Now, Payload, Phase, Progress, RunId, State, Steady, Ticket,
};
use tidegate_defs::Time;

use crate::batch::decode_record;
use crate::sql::{Result, Row, Snapshot, id_list, unreadable};
use crate::starts;

const TICKET: &str = "id, job, key, priority, cost, position, attempts, CAST(octet_length(input) AS bigint)";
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
    let phase = Phase::from_repr(row.number(9)?).ok_or_else(|| unreadable(9))?;
    Ok(Ticket {
        job: row.name(1)?,
        key: row.name(2)?,
        priority: row.number(3)?,
        cost: row.number(4)?,
        order: Steady(row.number(5)?),
        size: Ticket::size_of(row.number(7)?),
        expires_at: row.time(8)?.unwrap_or(Time::NEVER),
        progress: Progress {
            phase,
            not_before: Time(row.number(10)?),
            attempts: row.number(6)?,
            used: row.number(11)?,
        },
    })
}

pub(crate) fn finished(snapshot: &dyn Snapshot, runs: &[RunId]) -> Result<HashMap<RunId, Finished>> {
    if runs.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = format!("SELECT {TICKET}, {BLOCKING}, state FROM @history WHERE id IN ({})", id_list(runs));
    let read = |row: &dyn Row| Ok((row.id(0)?, Finished { state: row.parsed(12)?, ticket: ticket(row)? }));
    Ok(snapshot.all(&sql, &[], read)?.into_iter().collect())
}

/// From a run's id, input and end.
pub(crate) fn earlier(row: &dyn Row) -> Result<Earlier> {
    Ok(Earlier { run: row.id(0)?, input: row.json(1)?.unwrap_or_default(), ended_at: row.time(2)? })
}
