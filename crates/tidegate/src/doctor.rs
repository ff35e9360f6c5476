//! What is wrong with a setup, or will be.

mod local;

use std::time::Duration;

pub(crate) use local::local_faults;
use tidegate_core::State;
use tidegate_defs::{Definitions, Job, Kind, Name, Target, show_duration};
use tidegate_store::{Health, PostgresHealth};

use crate::api::Severity::{Error, Ok as Fine, Warning};
use crate::api::{Finding, NodeView};
use crate::cluster::Presence;

/// Turns, heartbeats and the API's four queries.
const STORE_CONNECTIONS: u64 = 6;
const LARGEST_SKEW_MS: u64 = 1000;
const OLD_TRANSACTION: Duration = Duration::from_secs(3600);
const BUSY_NODES: usize = 10;

/// With the most sessions that its server allows, if that is known.
pub(crate) struct Reached {
    pub(crate) name: Name,
    pub(crate) answer: Result<Option<u64>, String>,
}

fn or_fine(mut findings: Vec<Finding>, subject: &str, message: impl Into<String>) -> Vec<Finding> {
    findings.extend(findings.is_empty().then(|| Fine.of(subject, message, "")));
    findings
}

pub(crate) fn store(health: &Health, nodes: usize) -> Vec<Finding> {
    match health {
        Health::Sqlite { path } => {
            or_fine(local::disk(path), "store", format!("SQLite, at {}", path.display()))
        }
        Health::Postgres(health) => [postgres(health, nodes as u64), vec![replication(health)]].concat(),
    }
}

fn postgres(health: &PostgresHealth, nodes: u64) -> Vec<Finding> {
    let PostgresHealth { version, connections, max_connections, oldest_transaction, .. } = health;
    let needed = (nodes * STORE_CONNECTIONS).max(*connections);
    let found = [
        (!health.has_fsync).then(|| Error.of("store", "fsync is off, so a power cut can lose runs that were acknowledged", "set fsync = on")),
        (!health.has_autovacuum).then(|| Warning.of("store", "autovacuum is off, so the tables will bloat", "set autovacuum = on")),
        (needed * 10 > max_connections * 8).then(|| {
            let message = format!("{needed} of the server's {max_connections} connections are in use or may be; each node needs up to {STORE_CONNECTIONS}");
            Warning.of("store", message, "raise max_connections, or put PgBouncer before it")
        }),
        (*oldest_transaction > OLD_TRANSACTION).then(|| {
            let message = format!("a transaction has been open for {}, and keeps dead rows from being vacuumed", show_duration(*oldest_transaction));
            Warning.of("store", message, "find it in pg_stat_activity, and end it")
        }),
    ];
    or_fine(
        found.into_iter().flatten().collect(),
        "store",
        format!("PostgreSQL {version}, with {connections} of {max_connections} connections in use"),
    )
}

fn replication(health: &PostgresHealth) -> Finding {
    match (health.standbys, health.is_synchronous) {
        (0, _) => {
            Fine.of("replication", "the database has no standby, so its backups are all that protects it", "")
        }
        (count, true) => Fine.of("replication", format!("commits wait for a standby; {count} connected"), ""),
        (_, false) => Warning.of(
            "replication",
            "replication is asynchronous, so a failover can lose runs that were acknowledged",
            "set synchronous_standby_names",
        ),
    }
}

pub(crate) fn nodes(up: &[Presence], all: &[NodeView], is_shared: bool) -> Vec<Finding> {
    let subject = |node: &Presence| Target::node(node.capacity.name.clone());
    let skewed = up.iter().filter(|node| node.skew_ms.unsigned_abs() > LARGEST_SKEW_MS).map(|node| {
        let (by, way) = (show_duration(Duration::from_millis(node.skew_ms.unsigned_abs())), if node.skew_ms > 0 { "ahead of" } else { "behind" });
        Warning.of(subject(node), format!("its clock is {by} {way} the database's; schedules follow the database, but logs and signatures don't"), "run NTP on both")
    });
    let mut findings = if is_shared {
        or_fine(skewed.collect(), "clocks", "every node's clock is within a second of the database's")
    } else {
        Vec::new()
    };
    for node in all {
        let subject = Target::node(node.name.as_str());
        let is_replaced = up.iter().any(|each| each.capacity.name == node.name);
        findings.extend(node.silent_ms.filter(|_| !is_replaced).map(|silence| {
            Warning.of(
                &subject,
                format!("it has been silent for {}", show_duration(Duration::from_millis(silence))),
                "start it again; it is forgotten after a day",
            )
        }));
        findings.extend(node.warning.as_ref().map(|warning| Warning.of(&subject, warning, "")));
    }
    for (at, node) in up.iter().enumerate() {
        if up[..at].iter().filter(|other| other.capacity.name == node.capacity.name).count() == 1 {
            findings.push(Warning.of(
                subject(node),
                "several nodes have this name, so a pause or an assignment reaches them all",
                "give each its own with --node",
            ));
        }
    }
    findings.extend((up.len() > 2 * BUSY_NODES).then(|| {
        Warning.of(
            "nodes",
            format!("{} nodes take turns, and a domain suits about {BUSY_NODES} busy ones", up.len()),
            "use remote workers, or more domains",
        )
    }));
    let faults = up.iter().flat_map(|node| {
        node.faults.iter().map(|fault| Finding {
            message: format!("on node {}, {}", node.capacity.name, fault.message),
            ..fault.clone()
        })
    });
    findings.extend(or_fine(
        faults.collect(),
        "secrets",
        "every secret, program and folder is there, on each node that needs it",
    ));
    findings
}

pub(crate) fn jobs(state: &State, nodes: usize) -> Vec<Finding> {
    let (definitions, mut findings) = (&state.definitions().definitions, Vec::new());
    for (name, job) in &definitions.jobs {
        findings.extend(match state.nodes_for(name).as_deref() {
            // Remote workers may come at any time.
            Some([]) if job.kind != Kind::Worker => Some(Error.of(
                Target::job(name.clone()),
                "no node that is up would run it",
                "start one, or check its assignments' `nodes`, and --no-work",
            )),
            Some([only]) if nodes > 1 => Some(Warning.of(
                Target::job(name.clone()),
                format!("only node {only} would run it, so it stops when that node does"),
                "bind it to a label that several nodes have",
            )),
            _ => None,
        });
    }
    for (name, counts) in state.jobs().filter(|(name, _)| !definitions.jobs.contains_key(*name)) {
        let message = format!("it is no longer defined, and has unfinished runs ({})", counts.unfinished());
        findings.push(Warning.of(Target::job(name.clone()), message, "define it again, or cancel them"));
    }
    for name in definitions.calendars.keys().filter(|name| state.period(name).is_none()) {
        findings.push(Warning.of(
            Target::calendar(name.clone()),
            "it has no periods left",
            "add the coming ones",
        ));
    }
    findings.extend(crowding(state));
    or_fine(findings, "jobs", "every job has a place to run")
}

/// An `async` job needs a slot only for a moment, but must still get one.
fn crowding(state: &State) -> Option<Finding> {
    let definitions = &state.definitions().definitions;
    let is_limited = |job: &Job| {
        let mut gates =
            job.terms.gates.iter().cloned().map(Target::gate).chain([Target::job(job.name.clone())]);
        gates.any(|gate| {
            state
                .settings(&gate)
                .iter()
                .any(|(setting, _)| matches!(setting, tidegate_defs::Setting::Concurrency(Some(_))))
        }) || job.terms.connection.is_some()
            || definitions.assignments.values().any(|each| {
                each.matcher.matches(job, None) && each.shifts.iter().all(|shift| shift.slots.is_some())
            })
    };
    let handing = definitions.jobs.values().find(|job| job.terms.is_async && job.kind != Kind::Worker)?;
    let greedy = definitions
        .jobs
        .values()
        .find(|job| !job.terms.is_async && job.kind == Kind::Http && !is_limited(job))?;
    let message =
        format!("it has no limit, so it can take every slot that the `async` job {} needs", handing.name);
    definitions.settings.starvation_after.is_none().then(|| {
        Warning.of(
            Target::job(greedy.name.clone()),
            message,
            "give it a `concurrency`, or an assignment with `slots`",
        )
    })
}

pub(crate) fn connections(
    reached: &[Reached],
    definitions: &Definitions,
    nodes: &[Presence],
) -> Vec<Finding> {
    let judge = |Reached { name, answer }: &Reached| {
        let subject = Target::connection(name.clone());
        let total: u64 = nodes.iter().filter_map(|node| node.pools.get(name)).map(|pool| pool.max).sum();
        let its_jobs = definitions
            .jobs
            .values()
            .filter(|job| job.terms.connection.as_ref() == Some(name) && job.kind != Kind::Publish);
        let eager = its_jobs
            .filter_map(|job| Some((&job.name, job.layer.limits().concurrency?)))
            .find(|(_, limit)| u64::from(*limit) > total);
        match (answer, eager) {
            (Err(cause), _) => Error.of(subject, format!("can't connect: {cause}"), ""),
            (Ok(Some(allowed)), _) if total > *allowed => Warning.of(
                subject,
                format!("the nodes' pools may open {total} sessions, and the server allows {allowed}"),
                "lower its `max`, which is for each node",
            ),
            (_, Some((job, limit))) => Warning.of(
                subject,
                format!("job {job} may run {limit} at once, and the pools have only {total} connections"),
                "raise its `max`, or lower that `concurrency`",
            ),
            _ => Fine.of(subject, format!("it answers, and the pools may open {total} sessions"), ""),
        }
    };
    reached.iter().map(judge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_off_is_named() {
        let node = |skew_ms| Presence { skew_ms, ..Presence::default() };
        assert_eq!(nodes(&[node(900)], &[], true)[0].severity, Fine);
        assert!(nodes(&[node(-90_000)], &[], true)[0].message.starts_with("its clock is 1m30s behind"));
    }

    #[test]
    fn a_node_that_is_silent_is_named() {
        let silent = NodeView {
            name: "b".into(),
            started_at: tidegate_defs::Time(0),
            slots: 1,
            slots_in_use: 0,
            draining: false,
            labels: Vec::new(),
            paused: None,
            silent_ms: Some(90_000),
            warning: None,
        };
        let found = &nodes(&[Presence::default()], &[silent], false)[0];
        assert_eq!((&*found.subject, &*found.message), ("node/b", "it has been silent for 1m30s"));
    }

    #[test]
    fn each_weakness_of_postgres_is_one_warning() {
        let warnings = |nodes, spoil: fn(&mut PostgresHealth)| {
            let mut health = PostgresHealth {
                version: "17".into(),
                has_fsync: true,
                has_autovacuum: true,
                standbys: 1,
                is_synchronous: true,
                connections: 10,
                max_connections: 100,
                oldest_transaction: Duration::ZERO,
            };
            spoil(&mut health);
            let found = store(&Health::Postgres(health), nodes).into_iter();
            found.filter(|each| each.severity == Warning).map(|each| each.message).collect::<Vec<_>>()
        };
        assert!(warnings(13, |_| ()).is_empty());
        for (found, start) in [
            (warnings(14, |_| ()), "84 of the server's 100 connections"),
            (warnings(1, |health| health.connections = 81), "81 of the server's 100 connections"),
            (warnings(1, |health| health.has_autovacuum = false), "autovacuum is off"),
            (
                warnings(1, |health| health.oldest_transaction = 2 * OLD_TRANSACTION),
                "a transaction has been open for 2h",
            ),
            (warnings(1, |health| health.is_synchronous = false), "replication is asynchronous"),
        ] {
            assert!(matches!(&found[..], [only] if only.starts_with(start)), "{found:?}");
        }
    }
}
