//! `status`.

use std::time::Duration;

use anyhow::Result;
use tidegate::Counts;
use tidegate::api::{Domains, GateView, JobView, NodeView, Status};
use tidegate::defs::show_duration;

use super::Options;
use crate::output::{or_blank, relative, say, table};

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

fn show(Status { version, definitions_version, nodes, jobs, gates }: &Status) -> Result<()> {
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
            [gate.name.clone(), gate.in_flight.to_string(), gate.waiting.to_string(), notes(gate).join(", ")]
        });
        table(["GATE", "IN USE", "WAITING", "NOTES"], rows)?;
    }
    Ok(())
}

fn job_row(job: &JobView) -> [String; 9] {
    let Counts { scheduled, waiting, held, running, succeeded, failed, .. } = job.counts;
    let [scheduled, waiting, held, running, succeeded, failed] =
        [scheduled, waiting, held, running, succeeded, failed].map(|count| count.to_string());
    let mut notes = notes(&job.gate);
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
    let limits = gate.limits.iter().filter_map(|limit| match (&*limit.key, &*limit.value) {
        ("on_failure", "block") => None,
        (key, "true") => Some(key.into()),
        (key, value) => Some(format!("{key}={value}")),
    });
    paused.into_iter().chain(closed).chain(limits).collect()
}
