//! What a command writes: its live log, its output, and its last complaint.

use std::time::Duration;

use tidegate_core::Token;
use tidegate_defs::{Json, MAX_JSON_BYTES};
use tidegate_store::{LOG_BYTES, LogChunk};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout};
use tokio::time::{Instant, sleep_until};

use crate::execute::output::Tail;
use crate::inbox::{Inbox, Write};
use crate::secret::Secrets;

/// Bounds what a chatty command costs the store: one log's worth each time.
const FLUSH_EVERY: Duration = Duration::from_millis(200);
/// A process outside the attempt may have been handed a pipe, and never close it.
const WAIT_FOR_PIPES: Duration = Duration::from_secs(1);
const COMPLAINT_BYTES: usize = 1000;
const READ_BYTES: usize = 16 << 10;

pub(super) struct Capture<'a> {
    token: Token,
    inbox: &'a Inbox,
    unflushed: Tail,
    stdout: (Tail, Secrets),
    stderr: (Tail, Secrets),
}

impl<'a> Capture<'a> {
    pub(super) fn new(token: Token, inbox: &'a Inbox, secrets: Secrets) -> Self {
        let (unflushed, stdout, stderr) =
            (Tail::new(LOG_BYTES), Tail::new(MAX_JSON_BYTES), Tail::new(COMPLAINT_BYTES));
        Self { token, inbox, unflushed, stdout: (stdout, secrets.clone()), stderr: (stderr, secrets) }
    }

    /// Reads both pipes while `work` goes on, and then to their ends.
    pub(super) async fn during<T>(
        &mut self,
        pipes: (ChildStdout, ChildStderr),
        work: impl Future<Output = T>,
    ) -> T {
        let (mut reading, mut work) = (std::pin::pin!(self.read(pipes)), std::pin::pin!(work));
        tokio::select! {
            () = &mut reading => work.await,
            result = &mut work => {
                let _ = tokio::time::timeout(WAIT_FOR_PIPES, reading).await;
                result
            }
        }
    }

    async fn read(&mut self, (mut stdout, mut stderr): (ChildStdout, ChildStderr)) {
        let (mut out, mut err) = (vec![0; READ_BYTES], vec![0; READ_BYTES]);
        let (mut out_open, mut err_open, mut flush_at) = (true, true, Instant::now());
        while out_open || err_open {
            if self.unflushed.is_empty() {
                flush_at = flush_at.max(Instant::now() + FLUSH_EVERY / 4);
            }
            tokio::select! {
                biased;
                () = sleep_until(flush_at), if !self.unflushed.is_empty() => {
                    self.flush();
                    flush_at = Instant::now() + FLUSH_EVERY;
                }
                read = stdout.read(&mut out), if out_open => out_open = keep(read, &out, &mut self.stdout, &mut self.unflushed),
                read = stderr.read(&mut err), if err_open => err_open = keep(read, &err, &mut self.stderr, &mut self.unflushed),
            }
        }
    }

    fn flush(&mut self) {
        if !self.unflushed.is_empty() {
            let (offset, bytes) = self.unflushed.take();
            self.inbox.write(Write::Log(LogChunk {
                run: self.token.run,
                attempt: self.token.attempt,
                offset,
                bytes,
            }));
        }
    }

    /// Sends the rest of the log ahead of the result. Gives the output, and the end of stderr.
    pub(super) fn finish(mut self) -> (Option<Json>, String) {
        self.flush();
        (self.stdout.0.into_json(false).0, String::from_utf8_lossy(&self.stderr.0.take().1).trim().into())
    }
}

/// False once the pipe has ended.
fn keep(
    read: std::io::Result<usize>,
    buffer: &[u8],
    (stream, secrets): &mut (Tail, Secrets),
    log: &mut Tail,
) -> bool {
    let bytes = &buffer[..read.unwrap_or(0)];
    let masked = secrets.mask(bytes);
    stream.push(&masked);
    log.push(&masked);
    !bytes.is_empty()
}
