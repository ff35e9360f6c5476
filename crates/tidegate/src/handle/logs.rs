//! Reading what a command wrote.

use std::time::Duration;

use tidegate_core::RunId;

use super::Handle;
use crate::Error;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A run's log, a piece at a time.
pub struct LogReader {
    handle: Handle,
    run: RunId,
    attempt: u32,
    offset: u64,
    follow: bool,
    /// No attempt was asked for, so following goes on through retries.
    moves_on: bool,
    ended: bool,
}

impl Handle {
    /// The log of one attempt, by default the latest. With `follow` it goes on as more is written.
    pub async fn log(&self, run: RunId, attempt: Option<u32>, follow: bool) -> Result<LogReader, Error> {
        let latest = self.summary(run).await?.attempt_count.max(1);
        if let Some(attempt) = attempt.filter(|attempt| !(1..=latest).contains(attempt)) {
            return Err(Error::invalid(format!("run {run} has no attempt {attempt}")));
        }
        let moves_on = attempt.is_none();
        Ok(LogReader {
            handle: self.clone(),
            run,
            attempt: attempt.unwrap_or(latest),
            offset: 0,
            follow,
            moves_on,
            ended: false,
        })
    }
}

impl LogReader {
    /// The next bytes, or `None` at the end. A line in brackets marks a gap or a new attempt.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let run = self.run;
        while !self.ended {
            // Asked first: an attempt's log is whole by the time that it has ended.
            let live = self
                .handle
                .read(move |state, _| state.live(run))
                .await?
                .filter(|live| !live.state.is_final());
            let bytes = self.read_new().await?;
            self.ended = !self.follow;
            if !bytes.is_empty() {
                return Ok(Some(bytes));
            }
            let (over, started) = match live {
                Some(live) => {
                    let over = live.ticket.progress.attempts;
                    (over >= self.attempt, over + u32::from(live.attempt.is_some()))
                }
                None => {
                    self.ended = true;
                    (true, self.handle.summary(run).await?.attempt_count)
                }
            };
            if self.follow && self.moves_on && over && started > self.attempt {
                (self.attempt, self.offset, self.ended) = (self.attempt + 1, 0, false);
                return Ok(Some(format!("[attempt {}]\n", self.attempt).into()));
            }
            self.ended |= over && !self.moves_on;
            if !self.ended {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
        Ok(None)
    }

    async fn read_new(&mut self) -> Result<Vec<u8>, Error> {
        let Self { run, attempt, offset, .. } = *self;
        let mut bytes = Vec::new();
        for chunk in self.handle.query(move |reader| reader.log(run, attempt, offset)).await? {
            if chunk.offset > self.offset {
                bytes.extend(format!("[{} bytes were not kept]\n", chunk.offset - self.offset).bytes());
            }
            self.offset = chunk.offset + chunk.bytes.len() as u64;
            bytes.extend(chunk.bytes);
        }
        Ok(bytes)
    }
}
