//! `command` and `shell` jobs, each run by a keeper process.

mod capture;

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use capture::Capture;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use secrecy::ExposeSecret;
use tidegate_core::{Report, Verdict};
use tidegate_defs::{Command, ExitCodes, FillError, Text};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Task, Tools, secret};
use crate::keeper::{self, Exit, Notice, Orders};

pub(super) async fn run(task: &Task, command: &Command, tools: &Tools) -> Report {
    let orders = match orders(task, command, tools).await {
        Ok(orders) => orders,
        Err(report) => return report,
    };
    let mut capture = Capture::new(task.token, &tools.inbox);
    let ended = supervise(task, &orders, &mut capture).await;
    let (output, complaint) = capture.finish();
    let report = match ended {
        // A process that exits with 0 on SIGTERM has not done its work.
        Ok((_, Some(interrupted))) => interrupted,
        Ok((exit, None)) => judge(task, exit, &command.exit_codes, &complaint),
        Err(error) => {
            task.report(Verdict::Retry).saying(format!("the command's keeper process failed: {error}"))
        }
    };
    Report { output, ..report }
}

async fn orders(task: &Task, command: &Command, tools: &Tools) -> Result<Orders, Report> {
    let context = task.context();
    let unfit = |error: FillError| {
        task.report(Verdict::Failed).saying(format!("the run no longer fits its job: {error}"))
    };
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
    for (name, value) in &command.env {
        let value = match value {
            Text::Template(template) => fill(template)?,
            Text::Secret(secret) => {
                let read = secret::read(secret)
                    .await
                    .map_err(|message| task.report(Verdict::Retry).saying(message))?;
                read.expose_secret().into()
            }
        };
        env.push((name.clone(), value));
    }
    Ok(Orders {
        arguments: command.arguments.iter().map(fill).collect::<Result<_, _>>()?,
        dir: command.dir.clone(),
        user: command.user.clone(),
        env,
        input: task.material.input.as_str().into(),
        grace: task.job.terms.stop_grace,
        node: std::process::id(),
        lock: tools.keepers_lock.clone(),
    })
}

/// Returns once no process of the attempt is left, with the report of an interruption if one came.
async fn supervise(
    task: &Task,
    orders: &Orders,
    capture: &mut Capture<'_>,
) -> io::Result<(Exit, Option<Report>)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut keeper = keeper::command()?
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = keeper.stdout.take().zip(keeper.stderr.take()).expect("both were piped");
    let (notices, mut control) = UnixStream::from_std(ours)?.into_split();
    let mut line = serde_json::to_vec(orders)?;
    line.push(b'\n');
    control.write_all(&line).await?;

    let watch = async {
        let (mut notices, mut interruption) =
            (BufReader::new(notices).lines(), std::pin::pin!(task.interruption()));
        let (mut group, mut interrupted) = (None, None);
        let exit = loop {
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
                report = &mut interruption, if interrupted.is_none() => {
                    interrupted = Some(report);
                    // If this fails the keeper has gone, which the other branch sees.
                    let _ = control.write_all(keeper::STOP).await;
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
        Exit::NotStarted(cause) => (Verdict::Retry, cause),
    };
    task.report(verdict).saying(if complaint.is_empty() { what } else { format!("{what}: {complaint}") })
}
