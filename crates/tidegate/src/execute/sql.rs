//! `sql` jobs.

use tidegate_connect::{Database, Fault, Link, Rows};
use tidegate_core::{CUT_MARK, Report, Verdict};
use tidegate_defs::{Json, MAX_JSON_BYTES, Sql};

use super::Task;
use super::pooled::{Condition, Ended, Interruption};

pub(super) async fn run(
    task: &Task,
    sql: &Sql,
    link: &mut dyn Link,
    mut interruption: Interruption<'_, '_>,
) -> Ended {
    let params = match sql
        .fill(&task.context())
        .map_err(super::unfit)
        .and_then(|params| link.database().map(|_| params))
    {
        Ok(params) => params,
        Err(fault) => return task.faulted(fault),
    };
    // A round trip first, so that a dead connection costs a job with one attempt nothing.
    let begin =
        async { if sql.transaction { link.database()?.begin(false).await } else { link.check().await } };
    tokio::select! {
        begun = begin => begun.map_err(|fault| fault.to_string())?,
        _ = &mut interruption => return Ok((task.report(Verdict::Undelivered).saying("the database did not answer"), Condition::Spoilt)),
    }
    let database = link.database().expect("it has begun");
    let result = tokio::select! {
        biased;
        result = database.run(&sql.statement, &params, MAX_JSON_BYTES - 128) => result,
        report = &mut interruption => return Ok((abort(task, database, report).await, Condition::Spoilt)),
    };
    if let Err(Fault::Broken(cause)) = result {
        return Ok((
            Report { may_be_running: true, ..task.report(Verdict::Retry).saying(cause) },
            Condition::Spoilt,
        ));
    }
    // A commit is never cancelled, so that its outcome is known.
    let patience = async {
        interruption.await;
        tokio::time::sleep(task.job.terms.stop_grace).await;
    };
    let ended = tokio::select! {
        biased;
        ended = database.end(result.is_ok()) => ended,
        () = patience => Err(Fault::Broken("the database did not answer".into())),
    };
    match (result, ended) {
        (Ok(rows), Ok(())) => Ok((succeeded(task, &rows), Condition::Clean)),
        (Ok(rows), Err(_)) if !sql.transaction => Ok((succeeded(task, &rows), Condition::Spoilt)),
        (Ok(_), Err(Fault::Broken(cause))) => {
            let report =
                task.report(Verdict::Retry).saying(format!("the commit may or may not have landed: {cause}"));
            Ok((Report { may_be_running: true, ..report }, Condition::Spoilt))
        }
        (Err(fault), Ok(())) => task.faulted(fault),
        (Err(fault), Err(_)) | (Ok(_), Err(fault)) => {
            task.faulted(fault).map(|(report, _)| (report, Condition::Spoilt))
        }
    }
}

async fn abort(task: &Task, database: &mut dyn Database, report: Report) -> Report {
    let patience = task.job.terms.stop_grace.max(std::time::Duration::from_secs(1));
    let has_stopped = matches!(tokio::time::timeout(patience, database.abort()).await, Ok(Ok(())));
    Report { may_be_running: !has_stopped, ..report }
}

fn succeeded(task: &Task, rows: &Rows) -> Report {
    let (mut objects, mut is_cut) = (rows.objects().collect::<Vec<_>>(), rows.is_cut);
    let output = loop {
        let cut = if is_cut { format!(r#","cut":"{CUT_MARK}""#) } else { String::new() };
        match Json::parse(&format!(r#"{{"count":{},"rows":[{}]{cut}}}"#, rows.count, objects.join(","))) {
            Ok(output) => break output,
            Err(_) => (objects.truncate(objects.len() / 2), is_cut = true),
        };
    };
    let message = is_cut.then(|| format!("the output keeps {} of the {} rows", objects.len(), rows.count));
    Report { output: Some(output), message, ..task.report(Verdict::Succeeded) }
}
