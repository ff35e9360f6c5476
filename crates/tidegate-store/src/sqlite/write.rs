//! Writing a batch. `OR FAIL` spares SQLite a journal for each statement: any error rolls back the
//! whole turn.

use rusqlite::{Connection, Result, params};
use tidegate_core::{Head, Progress, RunId, Ticket};
use tidegate_defs::{Json, Time};

use crate::batch::{Finish, encode_record, expiry, stretches};
use crate::{Batch, LOG_BYTES, events, starts};

pub(super) fn write(connection: &Connection, batch: &Batch) -> Result<()> {
    let Head { turn, last_run, now } = batch.head;
    let mut head =
        connection.prepare_cached("UPDATE OR FAIL head SET turn = ?, last_run = ?, wall = ?, steady = ?")?;
    head.execute((turn, last_run, now.wall.0, now.steady.0))?;
    for run in &batch.discarded {
        discard(connection, *run, now.wall)?;
    }
    for (run, ticket) in &batch.replayed {
        replay(connection, *run, ticket)?;
    }
    submit(connection, batch)?;
    update(connection, batch)?;
    finish(connection, batch)?;
    start(connection, batch)?;
    index(connection, batch)?;
    records(connection, batch)?;
    for event in batch.events {
        let row = (event.id, event.at.0, event.kind.as_str(), &event.subject, events::encode(event));
        connection.prepare_cached("INSERT OR FAIL INTO events VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
    }
    logs(connection, batch)
}

/// Takes a finished run out of its ordered lines, and moves its last attempt in with the others.
fn reopen(connection: &Connection, run: RunId) -> Result<()> {
    connection.prepare_cached("DELETE FROM blocking WHERE run = ?")?.execute([run.0])?;
    let sql = "INSERT OR FAIL INTO attempts
        SELECT id, attempts, started_at, ended_at, node, worker, outcome, message, output
        FROM history WHERE id = ? AND outcome IS NOT NULL";
    connection.prepare_cached(sql)?.execute([run.0]).map(drop)
}

fn discard(connection: &Connection, run: RunId, now: Time) -> Result<()> {
    reopen(connection, run)?;
    let sql = "UPDATE OR FAIL history SET state = 'cancelled', ended_at = ?,
        started_at = NULL, node = NULL, worker = NULL, outcome = NULL, message = NULL, output = NULL WHERE id = ?";
    connection.prepare_cached(sql)?.execute((now.0, run.0)).map(drop)
}

fn replay(connection: &Connection, run: RunId, ticket: &Ticket) -> Result<()> {
    reopen(connection, run)?;
    let sql = "INSERT OR FAIL INTO live SELECT id, job, key, priority, cost, ?, attempts, ?, 0, 0, 0,
        submitted_at, scheduled_at, submitter, idempotency_key, NULL, input FROM history WHERE id = ?";
    connection.prepare_cached(sql)?.execute((ticket.order.0, expiry(ticket), run.0))?;
    connection.prepare_cached("DELETE FROM history WHERE id = ?")?.execute([run.0]).map(drop)
}

fn submit(connection: &Connection, batch: &Batch) -> Result<()> {
    if batch.submitted.is_empty() {
        return Ok(());
    }
    let mut insert = connection.prepare_cached(
        "INSERT OR FAIL INTO live VALUES (?, ?, ?, ?, ?, ?, 0, ?, 0, ?, 0, ?, ?, ?, ?, ?, ?)",
    )?;
    for (run, ticket, payload) in &batch.submitted {
        insert.execute(params![
            run.0,
            ticket.job.as_str(),
            ticket.key.as_str(),
            ticket.priority,
            ticket.cost,
            ticket.order.0,
            expiry(ticket),
            ticket.progress.not_before.0,
            batch.head.now.wall.0,
            payload.scheduled_at.0,
            ticket.user.as_str(),
            payload.idempotency_key.as_deref(),
            payload.trace.as_ref().map(ToString::to_string),
            payload.input.as_str(),
        ])?;
        if let Some(key) = &payload.idempotency_key {
            let mut claim =
                connection.prepare_cached("INSERT OR REPLACE INTO idempotency VALUES (?, ?, ?)")?;
            claim.execute((ticket.job.as_str(), key.as_str(), run.0))?;
        }
    }
    Ok(())
}

fn update(connection: &Connection, batch: &Batch) -> Result<()> {
    if batch.updated.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE OR FAIL live SET phase = ?, not_before = ?, attempts = ?, used = ? WHERE id = ?";
    let mut update = connection.prepare_cached(sql)?;
    for (run, Progress { phase, not_before, attempts, used }) in &batch.updated {
        update.execute((*phase as u8, not_before.0, attempts, used, run.0))?;
    }
    let mut insert =
        connection.prepare_cached("INSERT OR FAIL INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for (run, number, ending) in &batch.retried {
        insert.execute(params![
            run.0,
            number,
            ending.grant.started.wall.0,
            batch.head.now.wall.0,
            ending.grant.node_name.as_str(),
            ending.grant.worker.as_deref(),
            <&str>::from(ending.outcome),
            ending.message,
            ending.output.as_ref().map(Json::as_str),
        ])?;
    }
    Ok(())
}

fn finish(connection: &Connection, batch: &Batch) -> Result<()> {
    if batch.finished.is_empty() {
        return Ok(());
    }
    let mut copy = connection.prepare_cached(
        "INSERT OR FAIL INTO history SELECT id, job, key, priority, cost, position, ?,
        submitted_at, scheduled_at, submitter, idempotency_key, ?, ?, ?, ?, ?, ?, ?, ?, input
        FROM live WHERE id BETWEEN ? AND ?",
    )?;
    for (first, last, Finish { state, attempts, ending, .. }) in
        stretches(&batch.finished, |each| each.run, Finish::is_like)
    {
        copy.execute(params![
            attempts,
            <&str>::from(state),
            batch.head.now.wall.0,
            ending.map(|ending| ending.grant.started.wall.0),
            ending.map(|ending| ending.grant.node_name.as_str()),
            ending.and_then(|ending| ending.grant.worker.as_deref()),
            ending.map(|ending| <&str>::from(ending.outcome)),
            ending.and_then(|ending| ending.message.as_deref()),
            ending.and_then(|ending| ending.output.as_ref()).map(Json::as_str),
            first,
            last,
        ])?;
    }
    let mut delete = connection.prepare_cached("DELETE FROM live WHERE id BETWEEN ? AND ?")?;
    for (first, last, _) in stretches(&batch.finished, |each| each.run, |_, _| true) {
        delete.execute((first, last))?;
    }
    for finish in batch.finished.iter().filter(|finish| finish.blocks) {
        connection.prepare_cached("INSERT OR FAIL INTO blocking VALUES (?)")?.execute([finish.run.0])?;
    }
    Ok(())
}

fn start(connection: &Connection, batch: &Batch) -> Result<()> {
    for turn in batch.closed_turns {
        connection.prepare_cached("DELETE FROM starts WHERE turn = ?")?.execute([turn])?;
    }
    if !batch.started.is_empty() {
        let mut insert = connection.prepare_cached("INSERT OR FAIL INTO starts VALUES (?, ?)")?;
        insert.execute((batch.head.turn, starts::encode(&batch.started)))?;
    }
    Ok(())
}

fn index(connection: &Connection, batch: &Batch) -> Result<()> {
    if let Some(tally) = batch.tally.encode() {
        connection
            .prepare_cached("INSERT OR FAIL INTO tallies VALUES (?, ?)")?
            .execute((batch.head.turn, tally))?;
    }
    if batch.blocks.is_empty() {
        return Ok(());
    }
    let mut block = connection.prepare_cached(
        "INSERT OR FAIL INTO blocks VALUES (?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET jobs = jobs | excluded.jobs, oldest = min(oldest, excluded.oldest)
        WHERE jobs | excluded.jobs <> jobs OR excluded.oldest < oldest",
    )?;
    for ((state, number), jobs) in &batch.blocks {
        block.execute((<&str>::from(state), number, jobs, batch.head.now.wall.0))?;
    }
    Ok(())
}

fn records(connection: &Connection, batch: &Batch) -> Result<()> {
    for (id, record) in &batch.records {
        let (kind, name) = (id.kind(), id.name());
        match record {
            Some(record) => connection
                .prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?, ?)")?
                .execute((kind, name, encode_record(record))),
            None => connection
                .prepare_cached("DELETE FROM records WHERE kind = ? AND name = ?")?
                .execute((kind, name)),
        }?;
    }
    Ok(())
}

fn logs(connection: &Connection, batch: &Batch) -> Result<()> {
    for chunk in batch.logs {
        let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO logs VALUES (?, ?, ?, ?)")?;
        insert.execute((chunk.run.0, chunk.attempt, chunk.offset, &chunk.bytes))?;
        if let Some(keep_from) = (chunk.offset + chunk.bytes.len() as u64).checked_sub(LOG_BYTES as u64) {
            let sql = "DELETE FROM logs WHERE run = ?1 AND attempt = ?2 AND start < ?3 AND start + length(bytes) <= ?3";
            connection.prepare_cached(sql)?.execute((chunk.run.0, chunk.attempt, keep_from))?;
        }
    }
    Ok(())
}
