//! Work between turns: writing what a fold or a sweep has worked out. Both hold the lock, or a
//! block could be written just as another node changes one of its runs.

use hashbrown::HashMap;
use tidegate_core::RunState;
use tidegate_defs::{Name, Time};
use tokio_postgres::types::Type;

use super::lock;
use super::session::{Params, Session};
use crate::Sweep;
use crate::fold::{Folded, Written};
use crate::key_filter::SEGMENT;
use crate::sql::{Result, Snapshot};
use crate::tally::{MERGE, UNFOLDED};

type Statement<'a> = (&'a str, Params<'a>);

pub(super) fn fold(session: &Session, now: Time) -> Result<()> {
    let sql = format!("SELECT turn {UNFOLDED} ORDER BY turn DESC LIMIT 1");
    if (session as &dyn Snapshot).all(&sql, &[], |_| Ok(()))?.is_empty() {
        return Ok(());
    }
    lock::begin(session)?;
    fold_all(session, now).and_then(|()| session.execute("COMMIT"))
}

fn fold_all(session: &Session, now: Time) -> Result<()> {
    let write =
        |blocks: &[Written]| session.pipeline(&[put_blocks(Params::new(session.domain), blocks)]).map(drop);
    let Some(folded) = Folded::read(session, now, write)? else { return Ok(()) };
    let (Folded { endings, filters, .. }, domain) = (&folded, || Params::new(session.domain));
    let merge = format!(
        "INSERT INTO tidegate.rollups SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
        ON CONFLICT (domain, grain, at, job, submitter, assignment, state) DO UPDATE SET {}",
        MERGE.replace("MOST", "greatest")
    );
    let bits: Vec<&[u8]> = filters.values().map(Vec::as_slice).collect();
    let mut statements = vec![
        (
            "INSERT INTO tidegate.endings AS e SELECT $1, * FROM unnest($2, $3, $4, $5) ON CONFLICT (domain, state, block)
            DO UPDATE SET jobs = e.jobs | excluded.jobs, oldest = least(e.oldest, excluded.oldest)
            WHERE e.jobs | excluded.jobs <> e.jobs OR excluded.oldest < e.oldest",
            (domain().texts(endings.keys(), |(state, _)| <&str>::from(state)))
                .integers(endings.keys(), |(_, block)| *block as i64)
                .integers(endings.values(), |(jobs, _)| *jobs)
                .integers(endings.values(), |(_, oldest)| oldest.0),
        ),
        (merge.as_str(), rollups(domain(), &folded)),
        add_totals(domain(), &folded.totals),
        (
            "INSERT INTO tidegate.key_filters SELECT $1, * FROM unnest($2, $3)
            ON CONFLICT (domain, segment) DO UPDATE SET bits = excluded.bits",
            domain().integers(filters.keys(), |segment| *segment as i64).with(bits, Type::BYTEA_ARRAY),
        ),
        (
            "DELETE FROM tidegate.tallies WHERE domain = $1 AND turn > (SELECT folded FROM tidegate.domains WHERE id = $1)",
            domain(),
        ),
        ("UPDATE tidegate.domains SET folded = $2 WHERE id = $1", domain().integer(folded.through as i64)),
    ];
    statements.extend(folded.carried.as_ref().map(|tally| {
        let params = domain().integer(folded.through as i64 + 1).with(tally, Type::BYTEA);
        ("INSERT INTO tidegate.tallies VALUES ($1, $2, 0, 0, $3, '')", params)
    }));
    let forget = "DELETE FROM tidegate.rollups WHERE domain = $1 AND grain = $2 AND at < $3";
    statements.extend(
        Folded::horizons(now).map(|(grain, before)| (forget, domain().integer(grain).integer(before))),
    );
    session.pipeline(&statements).map(drop)
}

fn rollups<'a>(params: Params<'a>, Folded { rollups, .. }: &'a Folded) -> Params<'a> {
    let spans =
        params.integers(rollups.keys(), |(grain, ..)| *grain).integers(rollups.keys(), |(_, at, _)| at.0);
    let groups = || rollups.keys().map(|(.., group)| group);
    (0..7)
        .fold(spans, |params, column| params.integers(rollups.values(), |sum| sum.columns()[column]))
        .texts(groups(), |group| group.job.as_str())
        .texts(groups(), |group| group.user.as_str())
        .texts(groups(), |group| group.assignment.as_str())
        .texts(groups(), |group| <&str>::from(group.state))
}

fn put_blocks<'a>(params: Params<'a>, blocks: &'a [Written]) -> Statement<'a> {
    let kept = || blocks.iter().filter(|each| each.body.is_some());
    let bodies: Vec<&[u8]> = blocks.iter().filter_map(|each| each.body.as_deref()).collect();
    (
        "INSERT INTO tidegate.blocks SELECT $1, * FROM unnest($2, $3, $4)
        ON CONFLICT (domain, block) DO UPDATE SET open = excluded.open, body = excluded.body",
        (params.integers(kept(), |each| each.block as i64).integers(kept(), |each| each.open))
            .with(bodies, Type::BYTEA_ARRAY),
    )
}

fn add_totals<'a>(params: Params<'a>, changes: &'a HashMap<(Name, RunState), i64>) -> Statement<'a> {
    let params = (params.texts(changes.keys(), |(job, _)| job.as_str()))
        .texts(changes.keys(), |(_, state)| <&str>::from(state))
        .integers(changes.values(), |change| *change);
    ("INSERT INTO tidegate.totals SELECT $1, * FROM unnest($2, $3, $4)", params)
}

/// The rows that one index search finds for each item of `arrays`, whose columns are `a`, `b` and `c`.
fn found(table: &str, arrays: &str, condition: &str) -> String {
    let columns = ["a", "b", "c"][..arrays.split(',').count()].join(", ");
    format!(
        "ctid = ANY (ARRAY(SELECT place FROM unnest({arrays}) w ({columns}),
        LATERAL (SELECT ctid AS place FROM tidegate.{table} WHERE domain = $1 AND {condition} OFFSET 0) t))"
    )
}

pub(super) fn sweep(session: &Session, sweep: Sweep) -> Result<bool> {
    if sweep.blocks(session)?.is_empty() {
        return Ok(false);
    }
    let domain = || Params::new(session.domain);
    lock::begin(session)?;
    fold_all(session, sweep.now)?;
    let (swept, state) = (sweep.read(session)?, <&str>::from(sweep.state));
    let delete = |table: &str, arrays: &str, condition: &str| {
        format!("DELETE FROM tidegate.{table} WHERE {}", found(table, arrays, condition))
    };
    let of_runs = [("runs", "id"), ("attempts", "run"), ("logs", "run")]
        .map(|(table, id)| delete(table, "$2, $3", &format!("{id} BETWEEN a AND b")));
    let identities = delete("idempotency", "$2, $3, $4", "job = a AND key = b AND run = c");
    let unfilter = format!(
        "segment = a AND NOT EXISTS (SELECT FROM tidegate.runs
        WHERE domain = $1 AND id BETWEEN a * {SEGMENT} AND a * {SEGMENT} + {SEGMENT} - 1 OFFSET 0)"
    );
    let (unfilter, emptied) = (delete("key_filters", "$2", &unfilter), delete("blocks", "$2", "block = a"));
    let unmark = delete("endings", "$2, $3", "(state, block) = (a, b)");
    let remark = format!(
        "INSERT INTO tidegate.endings SELECT $1, '{state}', unnest($2), 0, unnest($3)
        ON CONFLICT (domain, state, block) DO UPDATE SET oldest = excluded.oldest"
    );
    let (left, none): (Vec<_>, Vec<_>) =
        swept.endings.iter().copied().partition(|(_, oldest)| oldest.is_some());
    let gone = || swept.blocks.iter().filter(|each| each.body.is_none()).map(|each| each.block);
    let all_states = gone().flat_map(|block| RunState::FINAL.map(|state| (state, block)));
    let unmarked: Vec<_> = none.iter().map(|(block, _)| (sweep.state, *block)).chain(all_states).collect();
    let mut statements: Vec<Statement> =
        of_runs.iter().map(|sql| (&sql[..], domain().pairs(&swept.runs))).collect();
    statements.extend([
        (
            &identities[..],
            (domain().texts(&swept.identities, |(job, ..)| job.as_str()))
                .texts(&swept.identities, |(_, key, _)| key.as_str())
                .integers(&swept.identities, |(.., run)| run.0 as i64),
        ),
        add_totals(domain(), &swept.totals),
        put_blocks(domain(), &swept.blocks),
        (&emptied, domain().integers(gone(), |block| block as i64)),
        (
            &unmark,
            domain()
                .texts(&unmarked, |(state, _)| <&str>::from(state))
                .integers(&unmarked, |(_, block)| *block as i64),
        ),
        (
            &remark,
            domain().integers(&left, |(block, _)| *block as i64).integers(&left, |(_, at)| at.map(|at| at.0)),
        ),
        (&unfilter, domain().integers(&swept.segments, |segment| *segment as i64)),
        ("COMMIT", Params::default()),
    ]);
    session.pipeline(&statements).map(|_| swept.may_be_more)
}
