//! Attempts that work on a pooled connection.

use std::pin::Pin;
use std::sync::Arc;

use tidegate_connect::{Confirm, Fault, Link};
use tidegate_core::{Report, Verdict};
use tidegate_defs::{Json, Name, Publish, Work};

use super::{Task, Tools, http, sql, transfer};
use crate::connections::{Lease, NodePool};

pub(super) type Interruption<'a, 'b> = Pin<&'a mut (dyn Future<Output = Report> + Send + 'b)>;

/// How the work ended. `Err` stands for a fault that came before any of it went out.
pub(super) type Ended = Result<(Report, Condition), String>;

#[derive(PartialEq)]
pub(super) enum Condition {
    Clean,
    /// The connection is broken, or in the middle of a request.
    Spoilt,
}

impl Task {
    pub(super) fn faulted(&self, fault: Fault) -> Ended {
        let (verdict, condition, message) = match fault {
            Fault::Unsent(cause) => return Err(cause),
            Fault::Broken(cause) => (Verdict::Retry, Condition::Spoilt, cause),
            Fault::Refused(cause) => (Verdict::Retry, Condition::Clean, cause),
            Fault::Invalid(cause) => (Verdict::Failed, Condition::Clean, cause),
        };
        Ok((self.report(verdict).saying(message), condition))
    }

    pub(super) fn succeeded(&self, output: &serde_json::Value) -> Report {
        Report { output: Json::from_value(output).ok(), ..self.report(Verdict::Succeeded) }
    }

    fn pool(&self, connection: &Name, tools: &Tools) -> Result<Arc<NodePool>, Report> {
        let pool = tools.published.connections.get(connection);
        pool.map_err(|fault| self.report(Verdict::Undelivered).saying(fault.to_string()))
    }

    pub(super) async fn lease_from(&self, connection: &Name, tools: &Tools) -> Result<Lease, Report> {
        self.lease(&*self.pool(connection, tools)?, std::pin::pin!(self.interruption(tools))).await
    }

    /// A run that gets no connection has not been tried.
    async fn lease(&self, pool: &NodePool, interruption: Interruption<'_, '_>) -> Result<Lease, Report> {
        let cause = tokio::select! {
            biased;
            lease = pool.lease() => match lease {
                Ok(lease) => return Ok(lease),
                Err(fault) => fault.to_string(),
            },
            _ = interruption => "the attempt ended before one was open".into(),
        };
        Err(self.report(Verdict::Undelivered).saying(format!("no connection: {cause}")))
    }
}

pub(super) async fn run(task: &Task, connection: &Name, tools: &Tools) -> Report {
    let pool = match task.pool(connection, tools) {
        Ok(pool) => pool,
        Err(report) => return report,
    };
    let (mut interruption, mut cause) = (std::pin::pin!(http::interruption(task, tools)), String::new());
    // After a server's restart, every idle connection may be dead.
    for _ in 0..=pool.max().min(1000) {
        let mut lease = match task.lease(&pool, interruption.as_mut()).await {
            Ok(lease) => lease,
            Err(report) => return report,
        };
        let ended = match &task.job.work {
            Work::Publish(message) => {
                match race(task, publish(task, message, &mut **lease, tools), interruption.as_mut()).await {
                    Ok(confirm) => {
                        lease.release();
                        let confirmed = race(task, confirm, interruption).await;
                        return confirmed.map_or_else(
                            |ended| ended.expect("it was sent").0,
                            |()| task.report(Verdict::Succeeded),
                        );
                    }
                    Err(ended) => ended,
                }
            }
            Work::Transfer(file) => {
                let copied =
                    race(task, transfer::run(task, file, &mut **lease, tools), interruption.as_mut()).await;
                copied.map_or_else(|ended| ended, |report| Ok((report, Condition::Clean)))
            }
            Work::Sql(statement) => sql::run(task, statement, &mut **lease, interruption.as_mut()).await,
            Work::Http(request) => {
                http::call(task, request, Some(&mut **lease), tools, interruption.as_mut()).await
            }
            _ => unreachable!("no other kind is given a connection here"),
        };
        match ended {
            Ok((report, Condition::Clean)) => {
                lease.release();
                return report;
            }
            Ok((report, Condition::Spoilt)) => {
                drop(lease);
                if let Work::Transfer(transfer) = &task.job.work {
                    transfer::tidy(task, transfer, &pool, tools).await;
                }
                return report;
            }
            Err(unsent) => cause = unsent,
        }
    }
    if matches!(task.job.work, Work::Transfer(_)) {
        // The server took each login, so it is up. Its port for data may be shut for good.
        return task.report(Verdict::Retry).saying(cause);
    }
    // As behind a pooler whose database is down. Nothing was sent, so no attempt is used.
    task.report(Verdict::Deferred(None))
        .saying(format!("each connection ended before it could be used: {cause}"))
}

/// For work that is dropped to stop it. What it had sent may yet take effect.
async fn race<T>(
    task: &Task,
    work: impl Future<Output = Result<T, Fault>>,
    interruption: Interruption<'_, '_>,
) -> Result<T, Ended> {
    tokio::select! {
        biased;
        done = work => done.map_err(|fault| {
            let may_be_running = matches!(fault, Fault::Broken(_));
            task.faulted(fault).map(|(report, condition)| (Report { may_be_running, ..report }, condition))
        }),
        report = interruption => Err(Ok((Report { may_be_running: true, ..report }, Condition::Spoilt))),
    }
}

async fn publish(
    task: &Task,
    publish: &Publish,
    link: &mut dyn Link,
    tools: &Tools,
) -> Result<Confirm, Fault> {
    let mut message = publish.fill(&task.context()).map_err(super::unfit)?;
    message.headers.splice(..0, task.traceparent().map(|trace| ("traceparent".into(), trace)));
    link.broker()?.publish(&message, &task.stable_id(tools)).await
}
