//! `transfer` jobs.

use std::time::Duration;

use serde_json::json;
use tidegate_connect::{Fault, Files, Link, Local, copy};
use tidegate_core::Report;
use tidegate_defs::Transfer;

use super::{Task, Tools};
use crate::connections::NodePool;

const TIME_TO_TIDY: Duration = Duration::from_secs(2);

/// The same for each attempt, so that one writes over what the last left.
fn temporary_name(task: &Task, tools: &Tools) -> String {
    format!(".tidegate-{}.part", task.stable_id(tools))
}

pub(super) async fn run(
    task: &Task,
    transfer: &Transfer,
    link: &mut dyn Link,
    tools: &Tools,
) -> Result<Report, Fault> {
    let (from, to) = transfer.fill(&task.context()).map_err(super::unfit)?;
    let (local, remote): (&mut dyn Files, _) =
        (&mut Local { follows_links: transfer.follows_links() }, link.files()?);
    let (origin, target) = if transfer.is_upload { (local, remote) } else { (remote, local) };
    let before =
        if transfer.delete { origin.look(&from).await.map_err(Fault::before_sending)? } else { None };
    let size = copy(origin, &from, target, &to, &temporary_name(task, tools)).await?;
    if transfer.delete {
        if origin.look(&from).await? != before {
            return Err(Fault::Refused(format!("{from} changed while it was being copied")));
        }
        origin.remove(&from).await.map_err(|fault| fault.during(format!("can't delete {from}")))?;
    }
    Ok(task.succeeded(&json!({ "path": to, "size": size })))
}

/// Removes what an attempt that broke off has left, if that can be done soon.
pub(super) async fn tidy(task: &Task, transfer: &Transfer, pool: &NodePool, tools: &Tools) {
    let Ok((_, to)) = transfer.fill(&task.context()) else { return };
    let path = to.rfind('/').map_or("", |slash| &to[..=slash]).to_owned() + &temporary_name(task, tools);
    let remove = async {
        if !transfer.is_upload {
            return Local { follows_links: false }.remove(&path).await;
        }
        let mut lease = pool.lease().await?;
        lease.files()?.remove(&path).await.map(|()| lease.release())
    };
    let _ = tokio::time::timeout(TIME_TO_TIDY, remove).await;
}
