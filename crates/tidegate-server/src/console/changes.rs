//! Everything that a form can do. It is one call, so one check of the role covers it all.

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tidegate::api::{Keys, NewLimit, Selection, Span, Stop};
use tidegate::defs::parse_duration;
use tidegate::{Action, Handle, RunId, RunState, Submission, Target};

use super::ROOT;
use super::parts::{given, given_key};
use super::session::Visitor;
use crate::access::Operate;
use crate::extract::Body;
use crate::pairs::{nested, read_pair};
use crate::problem::{Answer, Refused};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum What {
    Pause,
    Resume,
    PauseNodes,
    ResumeNodes,
    Stop,
    Limit,
    Lift,
    Submit,
    Chosen,
    Matching,
    CreatePolicy,
    SavePolicy,
    DeletePolicy,
    Attach,
    Detach,
}

#[derive(Deserialize)]
pub(super) struct Form {
    what: What,
    target: String,
    #[serde(default)]
    key: String,
    #[serde(default)]
    text: String,
    #[serde(default)]
    span: String,
    #[serde(default)]
    ids: Vec<RunId>,
    verb: Option<Action>,
    state: Option<RunState>,
}

#[derive(Serialize)]
pub(super) struct Done {
    message: String,
    /// The page to go to, if this one's live parts can't show the change.
    next: Option<String>,
}

fn invalid(cause: impl ToString) -> Refused {
    Refused::new(StatusCode::UNPROCESSABLE_ENTITY, cause.to_string())
}

fn target_in(text: &str) -> Result<Target, Refused> {
    text.trim().parse().map_err(invalid)
}

fn keys_in(text: &str) -> Result<Keys, Refused> {
    let pairs = text.lines().filter(|line| !line.trim().is_empty()).map(read_pair);
    Ok(nested(pairs.collect::<Result<_, _>>().map_err(invalid)?))
}

pub(super) async fn change(visitor: Visitor<Operate>, Body(form): Body<Form>) -> Answer<Done> {
    let Form { what, target, key, text, span, ids, verb, state } = form;
    let done = |message: &str| Done { message: message.into(), next: None };
    let policies = |()| Done { message: "Saved".into(), next: Some(format!("{ROOT}/policies")) };
    Ok(Json(match what {
        What::Pause => visitor.pause(target_in(&target)?).await.map(|()| done("Paused"))?,
        What::Resume => visitor.resume(target_in(&target)?).await.map(|()| done("Resumed"))?,
        What::PauseNodes => switch_nodes(&visitor, true).await.map(|()| done("Every node is paused"))?,
        What::ResumeNodes => switch_nodes(&visitor, false).await.map(|()| done("Every node is resumed"))?,
        What::Stop => {
            visitor.stop(target_in(&target)?, Stop::default()).await.map(|_| done("Asked to stop"))?
        }
        What::Lift => {
            visitor.lift_limits(target_in(&target)?).await.map(|()| done("Operators' limits are lifted"))?
        }
        What::Limit => {
            let duration =
                given(&span).map(|span| parse_duration(&span)).transpose().map_err(invalid)?.map(Span);
            let value = given(&text).ok_or_else(|| invalid("give the limit a value"))?;
            let limit = NewLimit { keys: keys_in(&format!("{key}={value}"))?, duration };
            visitor.limit(target_in(&target)?, limit).await.map(|()| done("Limited"))?
        }
        What::Submit => {
            let input = tidegate::Json::parse(given(&text).as_deref().unwrap_or("{}")).map_err(invalid)?;
            let key = given_key(&key).map(|key| key.as_str().into());
            let run = visitor
                .submit(Submission { job: target.into(), input, key, ..Submission::default() })
                .await?;
            Done { message: "Submitted".into(), next: Some(format!("{ROOT}/runs/{run}")) }
        }
        What::Chosen if ids.is_empty() => return Err(invalid("choose some runs first")),
        What::Chosen => done(&act(&visitor, verb, Selection { ids, ..Selection::default() }).await?),
        What::Matching => done(
            &act(
                &visitor,
                verb,
                Selection { job: Some(target), key: given_key(&key), state, ..Selection::default() },
            )
            .await?,
        ),
        What::CreatePolicy if visitor.policy(key.trim()).await.is_ok() => {
            return Err(invalid("a policy has that name already"));
        }
        What::CreatePolicy => policies(visitor.set_policy(key.trim(), keys_in(&text)?).await.map(drop)?),
        What::SavePolicy => policies(visitor.set_policy(&target, keys_in(&text)?).await.map(drop)?),
        What::DeletePolicy => policies(visitor.delete_policy(&target).await?),
        What::Attach => policies(visitor.attach(&target, target_in(&text)?).await?),
        What::Detach => policies(visitor.detach(target_in(&target)?).await?),
    }))
}

async fn act(handle: &Handle, action: Option<Action>, mut selection: Selection) -> Result<String, Refused> {
    let (action, mut changed) = (action.ok_or_else(|| invalid("choose an action"))?, 0);
    let mut skipped = Vec::new();
    loop {
        let page = handle.act_on(action, selection.clone()).await?;
        skipped.extend(page.skipped);
        changed += page.changed;
        selection.cursor = page.next;
        if page.next.is_none() {
            let skipped =
                skipped.first().map(|first| format!(". Skipped {}: {}", skipped.len(), first.reason));
            return Ok(format!("Runs changed: {changed}{}", skipped.unwrap_or_default()));
        }
    }
}

async fn switch_nodes(handle: &Handle, to_paused: bool) -> Result<(), tidegate::Error> {
    for node in handle.nodes().await?.into_iter().filter(|node| node.paused.is_some() != to_paused) {
        let target = Target::node(node.name.as_str());
        if to_paused { handle.pause(target).await? } else { handle.resume(target).await? }
    }
    Ok(())
}
