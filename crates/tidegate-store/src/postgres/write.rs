//! Writing a batch and committing it, in one round trip.

use tidegate_core::{Ending, NodeId, RunId};
use tidegate_defs::Json;
use tokio_postgres::types::Type;

use super::Mark;
use super::session::{Params, Session};
use crate::batch::{Finish, encode_record, expiry, stretches};
use crate::sql::Result;
use crate::{Batch, LOG_BYTES, Material, events, journal, starts};

type Statements<'a> = Vec<(&'static str, Params<'a>)>;

const MATERIALS: &str = "SELECT * FROM tidegate.materials($1, $2, $3)";

pub(super) fn commit(
    session: &Session,
    batch: &Batch,
    mark: Mark,
    hint: Option<NodeId>,
) -> Result<Vec<Material>> {
    let (domain, mut statements) = (session.domain, Statements::new());
    reopen(domain, batch, &mut statements);
    submit(domain, batch, &mut statements);
    update(domain, batch, &mut statements);
    finish(domain, batch, &mut statements);
    extras(domain, batch, &mut statements);
    if !batch.facts.is_empty() {
        let head = batch.head;
        let numbers = [
            head.turn as i64,
            head.last_run as i64,
            head.now.wall.0,
            head.now.steady.0,
            mark.id,
            mark.timeline,
        ];
        let params = (numbers.into_iter().fold(Params::new(domain), Params::integer))
            .with(journal::encode(batch.facts), Type::BYTEA)
            .with((!batch.started.is_empty()).then(|| starts::encode(&batch.started)), Type::BYTEA)
            .integers(batch.closed_turns, |turn| *turn as i64)
            .with(hint.map(|node| node.0.to_string()), Type::TEXT)
            .with(batch.tally.encode(), Type::BYTEA);
        statements
            .push(("SELECT tidegate.end_turn($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)", params));
    }
    batch.materials(|runs| {
        let place = statements.len();
        statements.extend((!runs.is_empty()).then(|| (MATERIALS, ranges(domain, runs))));
        statements.push(("COMMIT", Params::default()));
        read_materials(&session.pipeline(&statements)?[place])
    })
}

/// For a batch that landed, but whose answer didn't come.
pub(super) fn materials_again(session: &Session, batch: &Batch) -> Result<Vec<Material>> {
    batch.materials(|runs| read_materials(&session.query(MATERIALS, &ranges(session.domain, runs))?))
}

fn ranges(domain: i32, runs: &[RunId]) -> Params<'static> {
    let ranges: Vec<_> = stretches(runs, |run| *run, |_, _| true).collect();
    Params::new(domain).integers(&ranges, |range| range.0 as i64).integers(&ranges, |range| range.1 as i64)
}

fn read_materials(rows: &[tokio_postgres::Row]) -> Result<Vec<Material>> {
    rows.iter().map(|row| Material::read(row)).collect()
}

fn reopen<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    if batch.discarded.is_empty() && batch.replayed.is_empty() {
        return;
    }
    let all = || {
        Params::new(domain)
            .integers(batch.discarded.iter().chain(batch.replayed.iter().map(|(run, _)| run)), |run| {
                run.0 as i64
            })
    };
    statements.push(("DELETE FROM tidegate.blocking WHERE domain = $1 AND run = ANY ($2)", all()));
    statements.push((
        "INSERT INTO tidegate.attempts SELECT domain, id, attempts, started_at, ended_at, node, worker, outcome, message, output
        FROM tidegate.history WHERE domain = $1 AND id = ANY ($2) AND outcome IS NOT NULL",
        all(),
    ));
    statements.push((
        "UPDATE tidegate.history SET state = 'cancelled', ended_at = $2, started_at = NULL, node = NULL, worker = NULL,
        outcome = NULL, message = NULL, output = NULL WHERE domain = $1 AND id = ANY ($3)",
        Params::new(domain).integer(batch.head.now.wall.0).integers(&batch.discarded, |run| run.0 as i64),
    ));
    let replayed = || Params::new(domain).integers(&batch.replayed, |(run, _)| run.0 as i64);
    statements.push((
        "INSERT INTO tidegate.live SELECT domain, id, priority, cost, w.position, attempts, w.expires_at, 0, 0, 0,
        submitted_at, scheduled_at, job, key, submitter, idempotency_key, NULL, input
        FROM unnest($2, $3, $4) w (run, position, expires_at),
        LATERAL (SELECT * FROM tidegate.history WHERE domain = $1 AND id = w.run OFFSET 0) h",
        replayed().integers(&batch.replayed, |(_, ticket)| ticket.order.0).integers(&batch.replayed, |(_, ticket)| expiry(ticket)),
    ));
    statements.push(("DELETE FROM tidegate.history WHERE domain = $1 AND id = ANY ($2)", replayed()));
}

fn submit<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    let runs = &batch.submitted[..];
    let Some((first, ..)) = runs.first() else { return };
    // An empty array gives a column of nulls.
    let identified =
        if runs.iter().any(|(.., payload)| payload.idempotency_key.is_some()) { runs } else { &[] };
    let traced = if runs.iter().any(|(.., payload)| payload.trace.is_some()) { runs } else { &[] };
    let params = (Params::new(domain).integer(batch.head.now.wall.0).integer(first.0 as i64))
        .integers(runs, |(_, ticket, _)| i64::from(ticket.priority))
        .integers(runs, |(_, ticket, _)| i64::from(ticket.cost))
        .integers(runs, |(_, ticket, _)| ticket.order.0)
        .integers(runs, |(_, ticket, _)| expiry(ticket))
        .integers(runs, |(_, ticket, _)| ticket.progress.not_before.0)
        .integers(runs, |(.., payload)| payload.scheduled_at.0)
        .texts(runs, |(_, ticket, _)| ticket.job.as_str())
        .texts(runs, |(_, ticket, _)| ticket.key.as_str())
        .texts(runs, |(_, ticket, _)| ticket.user.as_str())
        .texts(identified, |(.., payload)| payload.idempotency_key.as_deref())
        .texts(traced, |(.., payload)| payload.trace.as_ref().map(ToString::to_string))
        .texts(runs, |(.., payload)| payload.input.as_str());
    statements.push((
        "SELECT tidegate.add_runs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)",
        params,
    ));
}

fn update<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    let (updated, retried) = (&batch.updated, &batch.retried);
    if !updated.is_empty() {
        let params = (Params::new(domain).integers(updated.keys(), |run| run.0 as i64))
            .integers(updated.values(), |progress| progress.phase as i64)
            .integers(updated.values(), |progress| progress.not_before.0)
            .integers(updated.values(), |progress| i64::from(progress.attempts))
            .integers(updated.values(), |progress| i64::from(progress.used));
        statements.push(("SELECT tidegate.update_runs($1, $2, $3, $4, $5, $6)", params));
    }
    if !retried.is_empty() {
        let params = (Params::new(domain).integer(batch.head.now.wall.0))
            .integers(retried, |(run, ..)| run.0 as i64)
            .integers(retried, |(_, number, _)| i64::from(*number));
        statements.push((
            "INSERT INTO tidegate.attempts SELECT $1, unnest($3), unnest($4), unnest($5), $2, unnest($6), unnest($7),
            unnest($8), unnest($9), unnest($10)",
            with_endings(params, retried.iter().map(|(.., ending)| Some(*ending))),
        ));
    }
}

fn with_endings<'a>(
    params: Params<'a>,
    endings: impl Iterator<Item = Option<&'a Ending>> + Clone,
) -> Params<'a> {
    (params.integers(endings.clone(), |ending| Some(ending?.grant.started.wall.0)))
        .texts(endings.clone(), |ending| Some(ending?.grant.node_name.as_str()))
        .texts(endings.clone(), |ending| ending?.grant.worker.as_deref())
        .texts(endings.clone(), |ending| Some(<&str>::from(ending?.outcome)))
        .texts(endings.clone(), |ending| ending?.message.as_deref())
        .texts(endings, |ending| ending?.output.as_ref().map(Json::as_str))
}

fn finish<'a>(domain: i32, batch: &'a Batch, statements: &mut Statements<'a>) {
    if batch.blocks.is_empty() {
        return;
    }
    let alike: Vec<_> = stretches(&batch.finished, |each| each.run, Finish::is_like).collect();
    let params = (Params::new(domain).integer(batch.head.now.wall.0))
        .integers(&alike, |(first, ..)| *first as i64)
        .integers(&alike, |(_, last, _)| *last as i64)
        .integers(&alike, |(.., finish)| i64::from(finish.attempts))
        .texts(&alike, |(.., finish)| <&str>::from(finish.state));
    let params = with_endings(params, alike.iter().map(|(.., finish)| finish.ending))
        .texts(batch.blocks.keys(), |(state, _)| <&str>::from(state))
        .integers(batch.blocks.keys(), |(_, number)| *number as i64)
        .integers(batch.blocks.values(), |jobs| *jobs);
    let sql = "SELECT tidegate.finish_runs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";
    statements.push((sql, params));
    if batch.finished.iter().any(|finish| finish.blocks) {
        let blocking = Params::new(domain)
            .integers(batch.finished.iter().filter(|finish| finish.blocks), |finish| finish.run.0 as i64);
        statements.push(("INSERT INTO tidegate.blocking SELECT $1, unnest($2)", blocking));
    }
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
