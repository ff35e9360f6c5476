//! Writing a batch and committing it, in one round trip.

use tidegate_core::NodeId;
use tidegate_defs::Json;
use tokio_postgres::types::Type;

use super::Mark;
use super::session::{Params, Session};
use crate::batch::{Logged, encode_record, expiry};
use crate::sql::Result;
use crate::{Batch, LOG_BYTES, Material, events, journal, starts};

type Statements<'a> = Vec<(&'static str, Params<'a>)>;

const END_TURN: &str = "SELECT * FROM tidegate.end_turn($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)";

/// Gives the material of the starts. `then` is called once all is sent, before any answer has come.
pub(super) fn commit(
    session: &Session,
    batch: &Batch,
    mark: Mark,
    hint: Option<NodeId>,
    then: impl FnOnce(),
) -> Result<Vec<Material>> {
    let (domain, mut statements) = (session.domain, Statements::new());
    submit(domain, batch, &mut statements);
    attempts(domain, batch, &mut statements);
    extras(domain, batch, &mut statements);
    batch.materials(|runs| {
        let place = statements.len();
        statements.extend(
            (!batch.facts.is_empty()).then(|| (END_TURN, ending(domain, batch, mark, hint).pairs(runs))),
        );
        statements.push(("COMMIT", Params::default()));
        read_materials(&session.pipeline_then(&statements, then)?[place])
    })
}

fn ending<'a>(domain: i32, batch: &'a Batch, mark: Mark, hint: Option<NodeId>) -> Params<'a> {
    let head = batch.head;
    let numbers =
        [head.turn as i64, head.last_run as i64, head.now.wall.0, head.now.steady.0, mark.id, mark.timeline];
    let (first, last, tally, changes) = batch.logged().map_or((0, 0, None, None), |logged| {
        let Logged { first_run, last_run, tally, changes } = logged;
        (first_run as i64, last_run as i64, Some(tally), Some(changes))
    });
    (numbers.into_iter().fold(Params::new(domain), Params::integer))
        .with(journal::encode(batch.facts), Type::BYTEA)
        .with((!batch.started.is_empty()).then(|| starts::encode(&batch.started)), Type::BYTEA)
        .integers(batch.closed_turns, |turn| *turn as i64)
        .with(hint.map(|node| node.0.to_string()), Type::TEXT)
        .integer(first)
        .integer(last)
        .with(tally, Type::BYTEA)
        .with(changes, Type::BYTEA)
}

fn read_materials(rows: &[tokio_postgres::Row]) -> Result<Vec<Material>> {
    let [row, large @ ..] = rows else { return Ok(Vec::new()) };
    let (times, inputs, traces): (Vec<i64>, Vec<Option<&str>>, Vec<Option<&str>>) =
        (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    let (all, mut large) = (times.into_iter().zip(inputs).zip(traces), large.iter());
    let mut whole = |input: Option<_>| input.or_else(|| large.next()?.try_get(3).ok());
    Ok(all.map_while(|((at, input), trace)| Some(Material::stored(at, whole(input)?, trace))).collect())
}

/// Only its first value, if all are the same.
fn column<'a, R, T: PartialEq>(rows: &'a [R], each: impl Fn(&'a R) -> T) -> Vec<T> {
    let first = each(&rows[0]);
    if rows.iter().all(|row| each(row) == first) { vec![first] } else { rows.iter().map(each).collect() }
}

fn submit<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    let runs = &batch.submitted[..];
    let Some((first, ..)) = runs.first() else { return };
    // An empty array gives a column of nulls.
    let identified =
        if runs.iter().any(|(.., payload)| payload.idempotency_key.is_some()) { runs } else { &[] };
    let traced = if runs.iter().any(|(.., payload)| payload.trace.is_some()) { runs } else { &[] };
    let params = (Params::new(domain).integer(batch.head.now.wall.0).integer(first.0 as i64))
        .with(column(runs, |(_, ticket, _)| i64::from(ticket.priority)), Type::INT8_ARRAY)
        .with(column(runs, |(_, ticket, _)| i64::from(ticket.cost)), Type::INT8_ARRAY)
        .with(column(runs, |(_, ticket, _)| ticket.order.0), Type::INT8_ARRAY)
        .with(column(runs, |(_, ticket, _)| expiry(ticket)), Type::INT8_ARRAY)
        .with(column(runs, |(_, ticket, _)| ticket.progress.not_before.0), Type::INT8_ARRAY)
        .with(column(runs, |(.., payload)| payload.scheduled_at.0), Type::INT8_ARRAY)
        .with(column(runs, |(_, ticket, _)| ticket.job.as_str()), Type::TEXT_ARRAY)
        .with(column(runs, |(_, ticket, _)| ticket.key.as_str()), Type::TEXT_ARRAY)
        .with(column(runs, |(_, ticket, _)| ticket.user.as_str()), Type::TEXT_ARRAY)
        .texts(identified, |(.., payload)| payload.idempotency_key.as_deref())
        .texts(traced, |(.., payload)| payload.trace.as_ref().map(ToString::to_string))
        .texts(runs, |(.., payload)| payload.input.as_str());
    statements.push((
        "SELECT tidegate.add_runs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)",
        params,
    ));
}

fn attempts<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    if batch.attempts.is_empty() {
        return;
    }
    let endings = || batch.attempts.iter().map(|(.., ending)| *ending);
    let params = (Params::new(domain).integer(batch.head.now.wall.0))
        .integers(&batch.attempts, |(run, ..)| run.0 as i64)
        .integers(&batch.attempts, |(_, number, _)| i64::from(*number))
        .integers(endings(), |ending| ending.grant.started.wall.0)
        .texts(endings(), |ending| ending.grant.node_name.as_str())
        .texts(endings(), |ending| ending.grant.worker.as_deref())
        .texts(endings(), |ending| <&str>::from(ending.outcome))
        .texts(endings(), |ending| ending.message.as_deref())
        .texts(endings(), |ending| ending.output.as_ref().map(Json::as_str));
    statements.push((
        "INSERT INTO tidegate.attempts SELECT $1, unnest($3), unnest($4), unnest($5), $2, unnest($6), unnest($7),
        unnest($8), unnest($9), unnest($10)",
        params,
    ));
}

fn extras<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    let (records, logs) = (&batch.records, batch.logs);
    if !records.is_empty() {
        let params = (Params::new(domain).texts(records.keys(), |id| id.kind()))
            .texts(records.keys(), |id| id.name())
            .texts(records.values(), |record| record.map(encode_record));
        statements.push(("SELECT tidegate.put_records($1, $2, $3, $4)", params));
    }
    if !batch.events.is_empty() {
        let params = (Params::new(domain).integer(batch.head.now.wall.0))
            .integers(batch.events, |event| event.id as i64)
            .texts(batch.events, |event| event.kind.as_str())
            .texts(batch.events, |event| event.subject.replace('\0', ""))
            .texts(batch.events, events::encode);
        statements.push((
            "INSERT INTO tidegate.events SELECT $1, unnest($3), $2, unnest($4), unnest($5), unnest($6)",
            params,
        ));
    }
    if !logs.is_empty() {
        let attempts = || {
            Params::new(domain)
                .integers(logs, |chunk| chunk.run.0 as i64)
                .integers(logs, |chunk| i64::from(chunk.attempt))
        };
        let bytes: Vec<&[u8]> = logs.iter().map(|chunk| &chunk.bytes[..]).collect();
        statements.push((
            "INSERT INTO tidegate.logs SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5) ON CONFLICT DO NOTHING",
            attempts().integers(logs, |chunk| chunk.offset as i64).with(bytes, Type::BYTEA_ARRAY),
        ));
        statements.push((
            "DELETE FROM tidegate.logs WHERE ctid = ANY (ARRAY(SELECT place FROM unnest($2, $3, $4) w (run, attempt, kept), LATERAL (
                SELECT ctid AS place FROM tidegate.logs l WHERE (l.domain, l.run, l.attempt) = ($1, w.run, w.attempt)
                AND start < kept AND start + length(bytes) <= kept OFFSET 0) l))",
            attempts().integers(logs, |chunk| chunk.offset as i64 + chunk.bytes.len() as i64 - LOG_BYTES as i64),
        ));
    }
}
