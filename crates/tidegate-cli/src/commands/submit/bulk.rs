//! `submit --file`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidegate::api::{Batch, Ids};
use tidegate::{Json, MAX_BATCH, RunId, RunState, Submission};

use crate::client::{Client, Refused};
use crate::commands::Options;
use crate::output::{count, progress, say};

const BATCH_BYTES: usize = 8 << 20;

struct Line {
    number: usize,
    input: Json,
}

pub(super) async fn submit(file: &Path, each: &Submission, wait: bool, options: &Options) -> Result<()> {
    let client = options.client()?;
    let lines = read(file).with_context(|| format!("nothing was submitted from {}", file.display()))?;
    let batches = batches(&lines, each);
    // One batch is all or none by itself. Several are checked first, so that a bad line stops them all.
    if batches.len() > 1 {
        let bar = progress("checking", Some(lines.len() as u64));
        for (first, batch) in &batches {
            send(&client, batch, *first, each, true).await.context("nothing was submitted")?;
            bar.inc(batch.len() as u64);
        }
    }
    let (bar, mut ids) = (progress("submitting", Some(lines.len() as u64)), Vec::new());
    for (first, batch) in &batches {
        let sent = send(&client, batch, *first, each, false).await;
        // Only a refusal is certain. With no answer, the batch may have been committed.
        let was_refused = sent
            .as_ref()
            .is_err_and(|error| error.downcast_ref().is_some_and(|Refused(problem)| problem.status < 500));
        let (from, to) = (batch[0].number, batch[batch.len() - 1].number);
        ids.extend(sent.with_context(|| match first {
            _ if !was_refused => {
                format!("lines {from} to {to} may or may not have been submitted, and no later one was; --idempotency-key makes a repeat safe")
            }
            0 => "nothing was submitted".into(),
            _ => format!("only the {} before line {from} were submitted", count(*first, "run")),
        })?);
        bar.inc(batch.len() as u64);
    }
    drop(bar);
    let ids = Ids { ids };
    options.report(&ids, |Ids { ids }| match &ids[..] {
        [first, .., last] => say(format_args!("Submitted {} runs, from {first} to {last}.", ids.len())),
        _ => say(format_args!("Submitted run {}.", ids[0])),
    })?;
    if wait { wait_for_all(&client, &ids.ids).await } else { Ok(()) }
}

fn read(file: &Path) -> Result<Vec<Line>> {
    let mut bytes = Vec::new();
    match file == Path::new("-") {
        true => io::stdin().read_to_end(&mut bytes),
        false => File::open(file)?.read_to_end(&mut bytes),
    }?;
    let text = tidegate::defs::decode(&bytes)
        .map_err(|line| anyhow!("line {line} is not UTF-8; save the file as UTF-8"))?;
    let numbered = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let read = |(line, number): (&str, usize)| match Json::parse(line) {
        Ok(input) => Ok(Line { number, input }),
        Err(error) => {
            let cause = error.to_string().replace("line 1 column", "column");
            Err(anyhow!("line {number}: {cause}; each line must hold one whole JSON value"))
        }
    };
    let lines: Vec<Line> = numbered.map(read).collect::<Result<_>>()?;
    ensure!(!lines.is_empty(), "it has no lines");
    Ok(lines)
}

/// Each with the number of runs before it.
fn batches<'a>(lines: &'a [Line], each: &Submission) -> Vec<(usize, &'a [Line])> {
    let overhead = serde_json::to_string(each).map_or(0, |text| text.len());
    let (mut batches, mut first, mut bytes) = (Vec::new(), 0, 0);
    for (index, line) in lines.iter().enumerate() {
        bytes += overhead + line.input.as_str().len();
        if index + 1 - first == MAX_BATCH || bytes >= BATCH_BYTES || index + 1 == lines.len() {
            batches.push((first, &lines[first..=index]));
            (first, bytes) = (index + 1, 0);
        }
    }
    batches
}

async fn send(
    client: &Client,
    lines: &[Line],
    before: usize,
    each: &Submission,
    dry_run: bool,
) -> Result<Vec<RunId>> {
    let runs = lines.iter().zip(before + 1..).map(|(line, place)| Submission {
        input: line.input.clone(),
        idempotency_key: each.idempotency_key.as_ref().map(|key| format!("{key}:{place}").into()),
        ..each.clone()
    });
    let answer: Result<Ids> = client.post(&["runs", "batch"], &Batch { runs: runs.collect(), dry_run }).await;
    answer.map(|answer| answer.ids).map_err(|mut error| {
        if let Some(Refused(problem)) = error.downcast_mut()
            && let Some((line, (_, cause))) =
                problem.index.and_then(|index| lines.get(index)).zip(problem.detail.split_once(": "))
        {
            problem.detail = format!("line {}: {cause}", line.number);
        }
        error
    })
}

async fn wait_for_all(client: &Client, ids: &[RunId]) -> Result<()> {
    let (bar, mut unsuccessful) = (progress("running", Some(ids.len() as u64)), Vec::<&RunId>::new());
    for id in ids {
        unsuccessful.extend((super::finished(client, *id).await?.state != RunState::Succeeded).then_some(id));
        bar.inc(1);
    }
    match unsuccessful.first() {
        Some(first) => bail!("{} did not succeed; the first is {first}", count(unsuccessful.len(), "run")),
        None => Ok(()),
    }
}
