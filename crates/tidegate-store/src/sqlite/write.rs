//! Writing a batch. `OR FAIL` spares SQLite a journal for each statement: any error rolls back the
//! whole turn.

use rusqlite::{Connection, Result, params};
use tidegate_core::Head;
use tidegate_defs::Json;

use crate::batch::{Logged, encode_record, expiry};
use crate::{Batch, LOG_BYTES, events, starts};

pub(super) fn write(connection: &Connection, batch: &Batch) -> Result<()> {
    let Head { turn, last_run, now } = batch.head;
    let mut head =
        connection.prepare_cached("UPDATE OR FAIL head SET turn = ?, last_run = ?, wall = ?, steady = ?")?;
    head.execute((turn, last_run, now.wall.0, now.steady.0))?;
    submit(connection, batch)?;
    attempts(connection, batch)?;
    start(connection, batch)?;
    if let Some(Logged { first_run, last_run, tally, changes }) = batch.logged() {
        let mut insert = connection.prepare_cached("INSERT OR FAIL INTO tallies VALUES (?, ?, ?, ?, ?)")?;
        insert.execute((turn, first_run, last_run, tally, changes))?;
    }
    records(connection, batch)?;
    for event in batch.events {
        let row = (event.id, event.at.0, event.kind.as_str(), &event.subject, events::encode(event));
        connection.prepare_cached("INSERT OR FAIL INTO events VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
    }
    logs(connection, batch)
}

fn submit(connection: &Connection, batch: &Batch) -> Result<()> {
    if batch.submitted.is_empty() {
        return Ok(());
    }
    let mut insert = connection
        .prepare_cached("INSERT OR FAIL INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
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

fn attempts(connection: &Connection, batch: &Batch) -> Result<()> {
    if batch.attempts.is_empty() {
        return Ok(());
    }
    let mut insert =
        connection.prepare_cached("INSERT OR FAIL INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for (run, number, ending) in &batch.attempts {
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
