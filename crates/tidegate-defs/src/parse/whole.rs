//! What is wrong only with the definitions as a whole.

use super::field::Field;
use crate::deadlock::Waits;
use crate::{Definitions, Job, Layer, Mistake, Setting, Work};

/// `jobs` are those in the files. A deadlock of jobs that were applied earlier is told `anywhere`.
pub(super) fn check(definitions: &Definitions, jobs: &[Field], anywhere: Field) {
    let owners: std::collections::HashMap<&str, Field> =
        jobs.iter().map(|owner| (owner.key, *owner)).collect();
    let mut waits = None;
    for (name, job) in &definitions.jobs {
        let owner = owners.get(name.as_str());
        if matches!(job.work, Work::Steps(_))
            && let Some(circle) = waits.get_or_insert_with(|| Waits::new(definitions)).circle(name)
        {
            let fix =
                "a run with steps keeps its gates and exclusions until they end; leave those to the steps";
            owner
                .unwrap_or(&anywhere)
                .report_key(Mistake::new(format!("this could deadlock: {circle}"), fix));
        }
        if let Some((owner, cause)) = owner.and_then(|owner| Some((owner, never_runs(job, definitions)?))) {
            owner.warn(
                format!("job {name} can never run: {cause}"),
                "correct it, unless a policy is to open it",
            );
        }
    }
}

fn never_runs(job: &Job, definitions: &Definitions) -> Option<String> {
    let shared = job.terms.gates.iter().filter_map(|name| Some(&definitions.gates.get(name)?.layer));
    let layers: Vec<&Layer> = shared.chain([&job.layer]).collect();
    let blackouts: Vec<_> = layers.iter().flat_map(|layer| layer.limits().blackout).collect();
    for layer in layers {
        let is_closed = |settings: &Layer| settings.0.contains(&Setting::Concurrency(Some(0)));
        let opens = |shift: &&crate::Shift| {
            shift.layer.0.iter().any(|each| matches!(each, Setting::Concurrency(count) if *count != Some(0)))
        };
        // A limit of 0 with no shifts is plain to see, and may be meant.
        let mut open = layer.shifts().iter().filter(opens);
        if is_closed(layer)
            && !layer.shifts().is_empty()
            && open.all(|shift| shift.during.as_ref().is_some_and(|during| blackouts.contains(during)))
        {
            return Some("its limit is 0, and no shift opens it outside a blackout".into());
        }
    }

    let endless = blackouts
        .iter()
        .find(|name| definitions.calendars.get(*name).is_some_and(|each| each.is_always_on()));
    endless.map(|name| format!("its blackout {name} never ends"))
}
