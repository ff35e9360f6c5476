//! `command` and `shell` jobs, each run by a keeper process.

mod capture;

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use capture::Capture;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use secrecy::ExposeSecret;
use tidegate_core::{Report, Urgency, Verdict};
use tidegate_defs::{Command, ExitCodes, FillError, Text};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;

use super::{Task, Tools};
use crate::cluster::ENDED;
use crate::keeper::{self, Exit, Notice, Orders};
use crate::secret::Secrets;

const SPAWN_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn run(task: &Task, command: &Command, tools: &Tools) -> Report {
    let (mut interruption, mut secrets) = (std::pin::pin!(task.interruption(tools)), task.secrets());
    let orders = tokio::select! {
        orders = orders(task, command, tools, &mut secrets) => orders,
        report = &mut interruption => Err(report),
    };
    let orders = match orders {
        Ok(orders) => orders,
        Err(report) => return report,
    };
    let keeper = match spawn_keeper() {
        Ok(keeper) => keeper,
        // The node is out of files, processes or memory. That must not use up an attempt.
        Err(error) => {
            tracing::warn!(target: "tidegate::run", "can't start a process for run {}: {error}", task.token.run);
            let _ = tokio::time::timeout(SPAWN_AGAIN_AFTER, interruption).await;
            return task
                .report(Verdict::Undelivered)
                .saying(format!("the node can't start a process: {error}"));
        }
    };
    let mut capture = Capture::new(task.token, &tools.inbox, secrets);
    let ended = supervise(task, tools, keeper, &orders, interruption, &mut capture).await;
    let (output, complaint) = capture.finish();
    let report = match ended {
        // A job that sets `linger` has calls that outlast its processes.
        Ok((Exit::Stopped, interrupted)) => {
            Report { may_be_running: true, ..interrupted.unwrap_or_else(|| task.cut_off()) }
        }
        Ok((exit, _)) => judge(task, exit, &command.exit_codes, &complaint),
        Err(error) => {
            task.report(Verdict::Retry).saying(format!("the command's keeper process failed: {error}"))
        }
    };
    Report { output, ..report }
}

async fn orders(
    task: &Task,
    command: &Command,
    tools: &Tools,
    secrets: &mut Secrets,
) -> Result<Orders, Report> {
    let context = task.context();
    let unfit = |error: FillError| task.report(Verdict::Failed).saying(super::unfit(error).to_string());
    let fill = |template| Command::fill(template, &context).map_err(unfit);
    let is_inherited = |name: &str| {
        matches!(name, "PATH" | "LANG" | "LANGUAGE")
            || name.starts_with("LC_")
            || name == "HOME" && command.user.is_none()
    };
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut env: Vec<(String, String)> = inherited.filter(|(name, _)| is_inherited(name)).collect();
    env.push(("TIDEGATE_RUN_ID".into(), task.token.run.to_string()));
    env.push(("TIDEGATE_ATTEMPT".into(), task.token.attempt.to_string()));
    env.extend(task.callback_url.clone().map(|url| ("TIDEGATE_CALLBACK_URL".into(), url)));
    env.extend(task.traceparent().map(|trace| ("TRACEPARENT".into(), trace)));
    for (name, value) in &command.env {
        let value = match value {
            Text::Template(template) => fill(template)?,
            Text::Secret(secret) => {
                let read = secrets
                    .read(secret)
                    .await
                    .map_err(|message| task.report(Verdict::Retry).saying(message))?;
                read.expose_secret().into()
            }
        };
        env.push((name.clone(), value));
    }
    Ok(Orders {
        arguments: command.fill_arguments(&context).map_err(unfit)?,
        dir: command.dir.clone(),
        user: command.user.clone(),
        env,
        input: task.material.input.as_str().into(),
        grace: task.job.terms.stop_grace,
        node: std::process::id(),
        lock: tools.keepers_lock.clone(),
        lease: task.lease_deadline(tools, ENDED),
    })
}

/// It starts nothing until it has its orders.
fn spawn_keeper() -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let keeper = keeper::command()?
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    Ok((keeper, UnixStream::from_std(ours)?))
}

/// Returns once no process of the attempt is left, with the report of an interruption if one came.
async fn supervise(
    task: &Task,
    tools: &Tools,
    (mut keeper, socket): (Child, UnixStream),
    orders: &Orders,
    mut interruption: impl Future<Output = Report> + Unpin,
    capture: &mut Capture<'_>,
) -> io::Result<(Exit, Option<Report>)> {
    let pipes = keeper.stdout.take().zip(keeper.stderr.take()).expect("both were piped");
    let (notices, mut control) = socket.into_split();
    let mut line = serde_json::to_vec(orders)?;
    line.push(b'\n');
    control.write_all(&line).await?;

    let watch = async {
        let mut notices = BufReader::new(notices).lines();
        let renew_every = task.job.terms.lost_after.unwrap_or_default() / 20;
        let (mut group, mut interrupted) = (None, None);
        let mut urgencies = [Urgency::Ask, Urgency::Insist, Urgency::Force].into_iter().peekable();
        let exit = loop {
            let next = urgencies.peek().copied().filter(|_| interrupted.is_some());
            tokio::select! {
                biased;
                line = notices.next_line() => match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                    Some(Notice::Started(leader)) => group = Some(Pid::from_raw(leader)),
                    Some(Notice::Ended(exit)) => break Ok(exit),
                    None => {
                        let _ = group.map(|group| killpg(group, Signal::SIGKILL));
                        break Err(io::Error::other("it was killed"));
                    }
                },
                report = &mut interruption, if interrupted.is_none() => interrupted = Some(report),
                () = task.stop.reaches(next.unwrap_or(Urgency::Force)), if next.is_some() => {
                    let order = urgencies.next().map_or(keeper::KILL, |urgency| match urgency {
                        Urgency::Ask => keeper::ASK,
                        Urgency::Insist => keeper::STOP,
                        Urgency::Force => keeper::KILL,
                    });
                    // If this fails the keeper has gone, which the other branch sees.
                    let _ = control.write_all(format!("{order}\n").as_bytes()).await;
                }
                () = tokio::time::sleep(renew_every), if orders.lease.is_some() => {
                    let until = task.lease_deadline(tools, ENDED).unwrap_or_default();
                    let _ = control.write_all(format!("{}\n", until.as_micros()).as_bytes()).await;
                }
            }
        };
        keeper.wait().await?;
        Ok((exit?, interrupted))
    };
    capture.during(pipes, watch).await
}

fn judge(task: &Task, exit: Exit, codes: &ExitCodes, complaint: &str) -> Report {
    let listed = |list: &[u8], code: i32| list.iter().any(|listed| i32::from(*listed) == code);
    let (verdict, what) = match exit {
        Exit::Code(0) => return task.report(Verdict::Succeeded),
        Exit::Code(code) if listed(&codes.warning, code) => (Verdict::Succeeded, format!("exit code {code}")),
        Exit::Code(code) if listed(&codes.fatal, code) => (Verdict::Failed, format!("exit code {code}")),
        Exit::Code(code) => (Verdict::Retry, format!("exit code {code}")),
        Exit::Signal(name) => (Verdict::Retry, format!("killed by {name}")),
        Exit::Stopped => (Verdict::Stopped, "stopped".into()),
        Exit::NotStarted(cause) => (Verdict::Retry, cause),
    };
    task.report(verdict).saying(if complaint.is_empty() { what } else { format!("{what}: {complaint}") })
}
