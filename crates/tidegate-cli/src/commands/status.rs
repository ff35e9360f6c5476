//! `status`.

use std::time::Duration;

use anyhow::Result;
use tidegate::Counts;
use tidegate::api::{
    AssignmentView, CalendarView, ConnectionView, Domains, GateView, JobView, Limit, NodeView, SourceState,
    SourceView, Status,
};
use tidegate::defs::show_duration;

use super::Options;
use crate::output::{count, or_blank, relative, say, table};

#[derive(clap::Args)]
pub struct Show {
    /// List every domain in the database instead
    #[arg(long)]
    all_domains: bool,
}

impl Show {
    pub async fn run(self, options: &Options) -> Result<()> {
        if !self.all_domains {
            return options.report(&options.client()?.get(&["status"]).await?, show);
        }
        options.report(&options.client()?.get(&["domains"]).await?, |Domains { domains }| {
            let rows = domains.iter().map(|domain| {
                let [nodes, unfinished, succeeded, failed] =
                    [domain.nodes, domain.unfinished, domain.succeeded, domain.failed]
                        .map(|count| count.to_string());
                [domain.name.clone(), nodes, unfinished, succeeded, failed]
            });
            table(["DOMAIN", "NODES", "UNFINISHED", "SUCCEEDED", "FAILED"], rows)
        })
    }
}

fn node_row(node: &NodeView) -> [String; 6] {
    let state = match (node.silent_ms, &node.paused) {
        (Some(silence), _) => format!("SILENT for {}", show_duration(Duration::from_millis(silence))),
        _ if node.draining => "shutting down".into(),
        (_, Some(pause)) => format!("PAUSED by {}", pause.by),
        _ => "up".into(),
    };
    let slots = format!("{} of {}", node.slots_in_use, node.slots);
    [
        node.name.clone(),
        state,
        slots,
        relative(node.started_at),
        node.labels.join(", "),
        or_blank(node.warning.as_ref()),
    ]
}

fn calendar_row(CalendarView { name, is_on, period }: &CalendarView) -> [String; 2] {
    let state = match period {
        Some(period) if *is_on => format!("on, ends {}", relative(period.end)),
        Some(period) => format!("off, begins {}", relative(period.start)),
        None => "RUN OUT: it has no periods left".into(),
    };
    [name.clone(), state]
}

fn assignment_row(view: &AssignmentView) -> [String; 4] {
    let shift = view.shift.as_deref().unwrap_or(if view.is_open { "usual" } else { "closed" });
    let change = or_blank(view.next_shift_at.map(|at| format!(", changes {}", relative(at))));
    let nodes: Vec<String> = view
        .nodes
        .iter()
        .map(|node| format!("{}: {} of {}", node.name, node.slots_in_use, node.slots))
        .collect();
    let limit = or_blank(view.awaiting_limit.map(|limit| format!(" of {limit}")));
    let nodes = if nodes.is_empty() { "NO NODE".into() } else { nodes.join(", ") };
    [view.name.clone(), format!("{shift}{change}"), format!("{}{limit}", view.awaiting), nodes]
}

fn source_row(source: &SourceView) -> [String; 6] {
    let (health, problem) = (&source.health, or_blank(source.health.problem.as_ref()));
    let state = match health.state {
        SourceState::Paused => {
            format!("PAUSED by {}", or_blank(source.paused.as_ref().map(|pause| &pause.by)))
        }
        SourceState::Unread => "NO NODE reads it".into(),
        SourceState::Connecting => "connecting".into(),
        SourceState::Reading if source.behind > 0 => format!("reading, {} behind", source.behind),
        SourceState::Reading => "reading".into(),
        SourceState::Full => format!("FULL: {problem}"),
        SourceState::Failing => format!("FAILING: {problem}"),
    };
    let reads = if source.kind == "query" {
        source.kind.clone()
    } else {
        format!("{} {}", source.kind, source.reads)
    };
    let taken = or_blank(health.last_taken_at.map(|at| format!("{}, last {}", health.taken, relative(at))));
    [source.name.clone(), source.job.clone(), reads, or_blank(source.node.as_ref()), taken, state]
}

fn pool_rows(connection: &ConnectionView) -> impl Iterator<Item = [String; 6]> {
    connection.pools.iter().map(|pool| {
        let note = or_blank(pool.failure.as_ref().map(|failure| format!("CAN'T CONNECT: {failure}")));
        let in_use = format!("{} of {}", pool.in_use, pool.max);
        [
            connection.name.clone(),
            connection.address.clone(),
            pool.node.clone(),
            in_use,
            pool.idle.to_string(),
            note,
        ]
    })
}

fn show(status: &Status) -> Result<()> {
    let Status {
        version,
        definitions_version,
        nodes,
        jobs,
        gates,
        routes,
        sources,
        connections,
        calendars,
        exclusions,
        assignments,
    } = status;
    say(format_args!("Tidegate {version}, definitions version {definitions_version}\n"))?;
    table(["NODE", "STATE", "SLOTS", "STARTED", "LABELS", "NOTES"], nodes.iter().map(node_row))?;
    if !jobs.is_empty() {
        say("")?;
        let header =
            ["JOB", "KIND", "SCHEDULED", "WAITING", "HELD", "RUNNING", "SUCCEEDED", "FAILED", "NOTES"];
        table(header, jobs.iter().map(job_row))?;
    }
    if !gates.is_empty() {
        say("")?;
        let rows = gates.iter().map(|gate| {
            let waiting = (gate.waiting + gate.queued).to_string();
            [gate.name.clone(), gate.in_flight.to_string(), waiting, average(gate), notes(gate).join(", ")]
        });
        table(["GATE", "IN USE", "WAITING", "AVERAGE", "NOTES"], rows)?;
    }
    if !routes.is_empty() {
        say("")?;
        let rows = routes.iter().map(|route| {
            let (gate, place) =
                (&route.gate, or_blank(route.host.as_ref()) + route.path.as_deref().unwrap_or("(layer)"));
            let notes: Vec<String> = notes(gate)
                .into_iter()
                .chain(route.gates.iter().map(|gate| format!("gate/{gate}")))
                .collect();
            [
                gate.name.clone(),
                place,
                gate.in_flight.to_string(),
                gate.queued.to_string(),
                average(gate),
                notes.join(", "),
            ]
        });
        table(["ROUTE", "PATH", "IN USE", "WAITING", "AVERAGE", "NOTES"], rows)?;
    }
    if !sources.is_empty() {
        say("")?;
        table(["SOURCE", "JOB", "READS", "NODE", "TAKEN", "STATE"], sources.iter().map(source_row))?;
    }
    if !connections.is_empty() {
        say("")?;
        table(
            ["CONNECTION", "ADDRESS", "NODE", "IN USE", "IDLE", "NOTES"],
            connections.iter().flat_map(pool_rows),
        )?;
    }
    if !exclusions.is_empty() {
        say("")?;
        let rows = exclusions.iter().map(|each| {
            let holders: Vec<String> =
                each.held_by.iter().map(|(job, count)| format!("{job} ({count})")).collect();
            [
                each.name.clone(),
                each.jobs.join(", ") + if each.by_key { "; by key" } else { "" },
                holders.join(", "),
            ]
        });
        table(["EXCLUSION", "JOBS", "HELD BY"], rows)?;
    }
    if !assignments.is_empty() {
        say("")?;
        table(["ASSIGNMENT", "SHIFT", "AWAITING", "SLOTS"], assignments.iter().map(assignment_row))?;
    }
    if !calendars.is_empty() {
        say("")?;
        table(["CALENDAR", "STATE"], calendars.iter().map(calendar_row))?;
    }
    for (kind, gate) in status.all_gates() {
        gate.blocked.iter().try_for_each(|blocked| {
            say(format_args!("\n{kind}/{} is blocked: {}", gate.name, blocked.message))
        })?;
    }
    Ok(())
}

fn average(gate: &GateView) -> String {
    or_blank(
        (gate.average_ms > 0.0).then(|| show_duration(Duration::from_secs_f64(gate.average_ms / 1000.0))),
    )
}

/// `view` is of a gate or a route, or of a job, which has its gate inside.
pub(super) fn show_limits(view: &serde_json::Value) -> Result<()> {
    let gate: GateView = serde_json::from_value(view.get("gate").unwrap_or(view).clone())?;
    let rows = gate.limits.iter().map(|limit| [limit.key.clone(), limit.value.clone(), origin(limit)]);
    if gate.limits.is_empty() {
        say("No limits of its own.")
    } else {
        table(["KEY", "VALUE", "ORIGIN"], rows)
    }?;
    let shared = view["gates"].as_array().into_iter().flatten().filter_map(serde_json::Value::as_str);
    shared.for_each(|gate| crate::output::note(format_args!("It also passes gate/{gate}.")));
    Ok(())
}

fn origin(limit: &Limit) -> String {
    match limit.by.as_ref().zip(limit.until) {
        Some((by, until)) => format!("limit by {by}, ends {}", relative(until)),
        None => limit.origin.clone(),
    }
}

fn job_row(job: &JobView) -> [String; 9] {
    let Counts { scheduled, waiting, held, running, succeeded, failed, .. } = job.counts;
    let [scheduled, waiting, held, running, succeeded, failed] =
        [scheduled, waiting, held, running, succeeded, failed].map(|count| count.to_string());
    let mut notes = notes(&job.gate);
    notes.extend((job.counts.awaiting > 0).then(|| format!("{} awaiting", job.counts.awaiting)));
    notes.extend(job.gates.iter().map(|gate| format!("gate/{gate}")));
    notes.extend(
        job.schedules
            .iter()
            .filter_map(|schedule| schedule.next)
            .min()
            .map(|next| format!("next tick {}", relative(next))),
    );
    notes.extend(job.kind.is_none().then(|| "no longer defined".into()));
    [
        job.name.clone(),
        or_blank(job.kind),
        scheduled,
        waiting,
        held,
        running,
        succeeded,
        failed,
        notes.join(", "),
    ]
}

fn notes(gate: &GateView) -> Vec<String> {
    let paused = gate.paused.as_ref().map(|pause| format!("PAUSED by {}", pause.by));
    let closed = gate.closed_until.map(|until| format!("deferred, opens {}", relative(until)));
    let blackout = gate.blackout_until.map(|until| format!("BLACKOUT, ends {}", relative(until)));
    let blocked = gate.blocked.as_ref().map(|blocked| format!("BLOCKED by {}", blocked.cause));
    let keys = (gate.blocked_keys > 0).then(|| format!("{} BLOCKED", count(gate.blocked_keys, "key")));
    let limits = gate.limits.iter().map(|limit| {
        let setting = match (&*limit.key, &*limit.value) {
            (key, "true") | (key @ "shift", _) => key.into(),
            (key @ ("breaker" | "key_breaker"), value) if value != "off" => key.into(),
            (key, value) => format!("{key}={value}"),
        };
        if limit.origin == "definitions" { setting } else { format!("{setting} ({})", origin(limit)) }
    });
    paused.into_iter().chain(blackout).chain(blocked).chain(keys).chain(closed).chain(limits).collect()
}
