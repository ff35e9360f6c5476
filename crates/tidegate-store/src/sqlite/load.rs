//! What turns read: the whole state at the start, and single rows after that.

use rusqlite::{Connection, OptionalExtension, Row};
use tidegate_core::{
    Earlier, Fact, Finished, Head, Now, Payload, Phase, Progress, RunId, State, Steady, Ticket,
};
use tidegate_defs::Time;

use super::columns::Columns;
use crate::batch::{decode_record, stretches};
use crate::{Fetched, Material, Needs, StoreError, starts};

const LIVE: &str =
    "SELECT id, job, key, priority, cost, position, attempts, expires_at, phase, not_before, used FROM live";
const BLOCKING: &str = "SELECT id, job, key, priority, cost, position, attempts, NULL, 3, 0, 0
    FROM blocking CROSS JOIN history ON id = run";

pub(super) fn load(
    connection: &Connection,
    new: &mut dyn FnMut(Option<Head>) -> State,
) -> Result<State, StoreError> {
    let head =
        connection.query_one("SELECT turn, last_run, wall, steady FROM head WHERE turn > 0", [], |row| {
            let now = Now { wall: Time(row.get(2)?), steady: Steady(row.get(3)?) };
            Ok(Head { turn: row.get(0)?, last_run: row.get(1)?, now })
        });
    let mut state = new(head.optional()?);
    // Definitions first, so that the others are counted once.
    each(connection, "SELECT body FROM records ORDER BY kind <> 'definitions'", |row| {
        state.restore(&decode_record(row.text(0)?.unwrap_or_default())?);
        Ok(())
    })?;
    for sql in [LIVE, BLOCKING] {
        each(connection, sql, |row| {
            state.restore(&Fact::Submitted {
                run: row.id(0)?,
                ticket: ticket(row)?,
                payload: Payload::default(),
            });
            Ok(())
        })?;
    }
    each(connection, "SELECT body FROM starts", |row| {
        starts::decode(&row.get::<_, Vec<u8>>(0)?)?.for_each(|start| state.restore(&start));
        Ok(())
    })?;
    Ok(state)
}

fn each(
    connection: &Connection,
    sql: &str,
    mut visit: impl FnMut(&Row) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

fn ticket(row: &Row) -> rusqlite::Result<Ticket> {
    let phase = row.get(8)?;
    let phase = Phase::from_repr(phase).ok_or(rusqlite::Error::IntegralValueOutOfRange(8, phase.into()))?;
    Ok(Ticket {
        job: row.name(1)?,
        key: row.name(2)?,
        priority: row.get(3)?,
        cost: row.get(4)?,
        order: Steady(row.get(5)?),
        expires_at: row.time(7)?.unwrap_or(Time::NEVER),
        progress: Progress {
            phase,
            not_before: Time(row.get(9)?),
            attempts: row.get(6)?,
            used: row.get(10)?,
        },
    })
}

pub(super) fn fetch(connection: &Connection, needs: &Needs) -> Result<Fetched, StoreError> {
    let mut fetched = Fetched::default();
    let mut earlier = connection.prepare_cached(
        "SELECT run, coalesce(live.input, history.input), ended_at FROM idempotency
        LEFT JOIN live ON live.id = run LEFT JOIN history ON history.id = run
        WHERE idempotency.job = ? AND idempotency.key = ?",
    )?;
    for identity in &needs.identities {
        let found = earlier.query_row((identity.0.as_str(), identity.1.as_str()), |row| {
            Ok(Earlier { run: row.id(0)?, input: row.json(1)?.unwrap_or_default(), ended_at: row.time(2)? })
        });
        fetched.idempotency.extend(found.optional()?.map(|found| (identity.clone(), found)));
    }
    let mut finished = connection.prepare_cached(
        "SELECT id, job, key, priority, cost, position, attempts, NULL, 0, 0, 0, state FROM history WHERE id = ?",
    )?;
    for run in needs.finished.iter().filter(|run| i64::try_from(run.0).is_ok()) {
        let found =
            finished.query_row([run.0], |row| Ok(Finished { state: row.parsed(11)?, ticket: ticket(row)? }));
        fetched.finished.extend(found.optional()?.map(|found| (*run, found)));
    }
    Ok(fetched)
}

pub(super) fn materials(connection: &Connection, runs: &[RunId]) -> Result<Vec<Material>, StoreError> {
    let mut materials = Vec::with_capacity(runs.len());
    let mut select =
        connection.prepare_cached("SELECT scheduled_at, input FROM live WHERE id BETWEEN ? AND ?")?;
    for (first, last, _) in stretches(runs, |run| *run, |_, _| true) {
        let mut rows = select.query((first, last))?;
        while let Some(row) = rows.next()? {
            materials
                .push(Material { scheduled_at: Time(row.get(0)?), input: row.json(1)?.unwrap_or_default() });
        }
    }
    Ok(materials)
}
