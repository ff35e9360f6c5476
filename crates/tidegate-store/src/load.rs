//! What turns read: the whole state at the start, and single runs after that.

use std::collections::HashMap;

use tidegate_core::{
    Earlier, Fact, Finished, Head, Idempotency, Now, Opening, Outcome, Payload, Phase, Progress, RunId,
    State, Steady, Ticket,
};
use tidegate_defs::{Name, Time};

use crate::batch::decode_record;
use crate::block::BLOCK;
use crate::blocks::{Blocks, standings};
use crate::sql::{Result, Row, Snapshot, ranges};
use crate::standing::Standing;
use crate::{Fetched, Material, Needs, StoreError, attempts, events, starts};

const TICKETS: &str =
    "SELECT id, job, key, priority, cost, position, CAST(octet_length(input) AS bigint), submitter,
    expires_at, not_before FROM @runs WHERE id BETWEEN $1 AND $2";
const UNCHECKED_BYTES_AT_ONCE: usize = 64 << 20;
const BLOCKS_AT_ONCE: usize = 512;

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
    let all = Blocks::of(snapshot, 1..=u64::MAX)?;
    let mut numbers = snapshot.all("SELECT block FROM @blocks WHERE open > 0", &[], |row| row.number(0))?;
    numbers.extend(all.changed());
    numbers.sort_unstable();
    numbers.dedup();
    for numbers in numbers.chunks(BLOCKS_AT_ONCE) {
        let blocks = all.read(numbers.iter().copied())?;
        let open = ranges(blocks.values().flat_map(|block| block.open()).map(|run| run.0));
        let mut found = 0;
        snapshot.for_pairs(TICKETS, &open, &mut |row| {
            let run = row.id(0)?;
            let ticket = ticket(row, &blocks[&(run.0 / BLOCK)].get(run)?.unwrap_or_default())?;
            state.restore(&Fact::Submitted { run, ticket, payload: Payload::default() });
            found += 1;
            Ok(())
        })?;
        check_rows(found, length(&open))?;
    }
    snapshot.each("SELECT body FROM @starts ORDER BY turn", &[], &mut |row| {
        starts::decode(row.bytes(0)?).map(|starts| starts.for_each(|start| state.restore(&start)))
    })
}

fn length(ranges: &[(u64, u64)]) -> usize {
    ranges.iter().map(|(first, last)| (last - first + 1) as usize).sum()
}

/// Going on without them would lose runs unseen.
pub(crate) fn check_rows(found: usize, wanted: usize) -> Result<()> {
    let missing =
        || StoreError::Unreadable(format!("the table `runs` has {found} of {wanted} rows that it should"));
    if found == wanted { Ok(()) } else { Err(missing()) }
}

/// That of a finished run is as it would be at the head of a line that it blocks.
fn ticket(row: &dyn Row, standing: &Standing) -> Result<Ticket> {
    let submitted = (Steady(row.number(5)?), row.time(8)?.unwrap_or(Time::NEVER));
    let (order, expires_at) = standing.place.unwrap_or(submitted);
    let progress =
        standing.progress.unwrap_or(Progress { not_before: Time(row.number(9)?), ..Progress::default() });
    let has_ended = standing.end.is_some();
    Ok(Ticket {
        job: row.name(1)?,
        key: row.name(2)?,
        priority: row.number(3)?,
        cost: row.number(4)?,
        order,
        size: Ticket::size_of(row.number(6)?),
        user: row.name(7)?,
        expires_at: if has_ended { Time::NEVER } else { expires_at },
        progress: if has_ended { Progress { phase: Phase::Blocking, ..progress } } else { progress },
    })
}

/// `found` are the runs that have its identities.
pub(crate) fn fetch(
    snapshot: &dyn Snapshot,
    needs: &Needs,
    found: Vec<((Name, Name), RunId)>,
) -> Result<Fetched> {
    Ok(Fetched {
        idempotency: earlier(snapshot, found)?,
        finished: finished(snapshot, &needs.finished)?,
        openings: openings(snapshot, &needs.openings)?,
        events: events::unfed(snapshot, needs.events_after)?,
        ..Fetched::default()
    })
}

fn finished(snapshot: &dyn Snapshot, runs: &[RunId]) -> Result<HashMap<RunId, Finished>> {
    let (mut ended, mut finished, mut unchecked) = (standings(snapshot, runs)?, HashMap::new(), Vec::new());
    ended.retain(|_, standing| standing.end.is_some());
    let mut bytes = 0;
    snapshot.for_pairs(TICKETS, &ranges(ended.keys().map(|run| run.0)), &mut |row| {
        let (run, standing) = (row.id(0)?, &ended[&row.id(0)?]);
        let ticket = ticket(row, standing)?;
        let is_unchecked = standing.place.is_none() && row.time(8)? == Some(Ticket::UNCHECKED);
        if is_unchecked && !tidegate_core::is_unreadable(&ticket.user) && bytes < UNCHECKED_BYTES_AT_ONCE {
            bytes += row.number::<usize>(6)?;
            unchecked.push(run);
        }
        finished.extend(
            standing.end.map(|(state, _)| (run, Finished { state, ticket, is_unchecked, input: None })),
        );
        Ok(())
    })?;
    unchecked.sort();
    for (run, material) in
        unchecked.iter().zip(materials(snapshot, &ranges(unchecked.iter().map(|run| run.0)))?)
    {
        finished.entry(*run).and_modify(|past| past.input = Some(material.input));
    }
    Ok(finished)
}

pub(crate) fn materials(snapshot: &dyn Snapshot, runs: &[(u64, u64)]) -> Result<Vec<Material>> {
    let mut materials = Vec::with_capacity(length(runs));
    let sql = "SELECT scheduled_at, input, trace FROM @runs WHERE id BETWEEN $1 AND $2 ORDER BY id";
    snapshot.for_pairs(sql, runs, &mut |row| {
        materials.push(Material::stored(row.number(0)?, row.text(1)?.unwrap_or_default(), row.text(2)?));
        Ok(())
    })?;
    check_rows(materials.len(), length(runs)).map(|()| materials)
}

fn openings(snapshot: &dyn Snapshot, runs: &[(RunId, u32)]) -> Result<Vec<(RunId, Opening)>> {
    let tried: Vec<RunId> = runs.iter().filter(|(_, attempts)| *attempts > 0).map(|(run, _)| *run).collect();
    let (tried, mut openings) = (standings(snapshot, &tried)?, Vec::with_capacity(runs.len()));
    let sql = "SELECT id, input, scheduled_at, trace FROM @runs WHERE id BETWEEN $1 AND $2 ORDER BY id";
    snapshot.for_pairs(sql, &ranges(runs.iter().map(|(run, _)| run.0)), &mut |row| {
        let (input, scheduled_at, trace) =
            (row.json(1)?.unwrap_or_default(), Time(row.number(2)?), row.trace(3)?);
        let run = row.id(0)?;
        let (_, attempts) = runs[runs.partition_point(|(other, _)| *other < run)];
        openings.push((run, Opening { attempts, input, scheduled_at, trace, ..Opening::default() }));
        Ok(())
    })?;
    for (run, opening) in &mut openings {
        let Some(standing) = tried.get(run) else { continue };
        let mut attempts = attempts::after(snapshot, *run, standing, 0)?.into_iter().rev();
        opening.earlier =
            attempts.find_map(|each| Some((each.output?, each.outcome == Outcome::Interrupted)));
    }
    let steps: Vec<RunId> = openings.iter().flat_map(|(_, opening)| opening.earlier_runs()).collect();
    let (mut last, mut past) =
        (attempts::last(snapshot, &standings(snapshot, &steps)?, true)?, finished(snapshot, &steps)?);
    for (_, opening) in &mut openings {
        for step in opening.earlier_runs() {
            let output = last.remove(&step).and_then(|attempt| attempt.output);
            opening.finished.extend(past.remove(&step).map(|past| (step, (past, output))));
        }
    }
    Ok(openings)
}

fn earlier(snapshot: &dyn Snapshot, found: Vec<((Name, Name), RunId)>) -> Result<Idempotency> {
    let standings = standings(snapshot, &found.iter().map(|(_, run)| *run).collect::<Vec<_>>())?;
    let materials = materials(snapshot, &ranges(standings.keys().map(|run| run.0)))?;
    let runs: HashMap<_, _> =
        standings.into_iter().zip(materials).map(|((run, it), material)| (run, (it.end, material))).collect();
    let earlier = |(identity, run)| {
        let (end, material) = runs.get(&run)?;
        Some((identity, Earlier { run, input: material.input.clone(), ended_at: end.map(|(_, at)| at) }))
    };
    Ok(found.into_iter().filter_map(earlier).collect())
}
