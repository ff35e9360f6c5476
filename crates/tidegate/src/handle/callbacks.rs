//! Hearing from the remote systems that `async` jobs hand their work to.

use tidegate_core::{Refusal, Report, Token, Verdict};

use super::Handle;
use crate::Error;
use crate::api::{Callback, CallbackState, CalledBack};

impl Handle {
    /// Refuses a token that no attempt of an `async` job was given.
    pub async fn check_callback(&self, token: &str) -> Result<(), Error> {
        let token = read(token)?;
        Ok(self
            .read(move |state, _| state.is_callback(&token))
            .await?
            .then_some(())
            .ok_or(Refusal::NoSuchCallback)?)
    }

    /// Ends the attempt that was given this token. A repeat is no error, and changes nothing.
    pub async fn call_back(
        &self,
        token: &str,
        Callback { state, output, error }: Callback,
    ) -> Result<CalledBack, Error> {
        let (verdict, usual) = match state {
            CallbackState::Succeeded => (Verdict::Succeeded, None),
            CallbackState::Retry => (Verdict::Retry, Some("the callback asked for another attempt")),
            CallbackState::Failed => {
                (Verdict::Failed, Some("the callback reported a failure, with no `error`"))
            }
        };
        let (token, output) = (read(token)?, Some(output).filter(|output| !output.is_null()));
        let report =
            Report { output, message: error.or(usual.map(Into::into)), ..Report::new(token, verdict) };
        Ok(CalledBack { run: token.run, accepted: self.change(|turn, _| turn.call_back(report)).await? })
    }
}

fn read(token: &str) -> Result<Token, Refusal> {
    token.parse().map_err(|()| Refusal::NoSuchCallback)
}
