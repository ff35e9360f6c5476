//! Policies, and limits that end by themselves.

use std::time::Duration;

use tidegate_core::{Refusal, State};
use tidegate_defs::{Mistake, Name, Policy, Target, check_name};

use super::Handle;
use crate::Error;
use crate::api::{Keys, NewLimit, PolicyView};

const USUAL_LIMIT: Duration = Duration::from_secs(3600);

fn invalid(mistake: Mistake) -> Refusal {
    Refusal::Invalid(mistake.to_string())
}

fn view(state: &State, name: &Name, policy: &Policy) -> PolicyView {
    let mut attached: Vec<String> = state.attached_to(name).map(ToString::to_string).collect();
    attached.sort();
    PolicyView { name: name.to_string(), keys: policy.keys(), attached }
}

impl Handle {
    /// By name.
    pub async fn policies(&self) -> Result<Vec<PolicyView>, Error> {
        self.read(|state, _| state.policies().map(|(name, policy)| view(state, name, policy)).collect()).await
    }

    pub async fn policy(&self, name: &str) -> Result<PolicyView, Error> {
        let name = Name::from(name);
        Ok(self.read(move |state, _| state.policy(&name).map(|policy| view(state, &name, policy))).await??)
    }

    /// Makes the policy, or gives it just these keys. It takes effect wherever it is attached.
    pub async fn set_policy(&self, name: &str, keys: Keys) -> Result<PolicyView, Error> {
        self.write_policy(name, keys, false).await
    }

    /// As `set_policy`, but keeps the keys that aren't given. A null takes a key out.
    pub async fn update_policy(&self, name: &str, keys: Keys) -> Result<PolicyView, Error> {
        self.write_policy(name, keys, true).await
    }

    async fn write_policy(&self, name: &str, keys: Keys, keeps_others: bool) -> Result<PolicyView, Error> {
        check_name(name).map_err(invalid)?;
        let owned = Name::from(name);
        let written = self.change(move |turn, user| {
            let base = turn.state().policy(&owned).ok().filter(|_| keeps_others).cloned().unwrap_or_default();
            turn.set_policy(&owned, base.patched(&keys).map_err(invalid)?, user)?;
            Ok(true)
        });
        written.await?;
        self.policy(name).await
    }

    /// Refused while it is attached.
    pub async fn delete_policy(&self, name: &str) -> Result<(), Error> {
        let name = Name::from(name);
        self.change(move |turn, user| turn.delete_policy(&name, user).map(|()| true)).await.map(drop)
    }

    /// A job, gate or route has one policy at most, so this replaces any other.
    pub async fn attach(&self, policy: &str, target: Target) -> Result<(), Error> {
        let policy = Name::from(policy);
        self.change(move |turn, user| turn.attach(&policy, &target, user).map(|()| true)).await.map(drop)
    }

    /// The definitions' limits apply again.
    pub async fn detach(&self, target: Target) -> Result<(), Error> {
        self.change(move |turn, user| turn.detach(&target, user).map(|()| true)).await.map(drop)
    }

    /// Tightens some counts or rates for a while.
    pub async fn limit(&self, target: Target, NewLimit { keys, duration }: NewLimit) -> Result<(), Error> {
        let duration = duration.map_or(USUAL_LIMIT, |span| span.0);
        let alone = |pair| Policy::default().patched(&Keys::from_iter([pair])).map_err(invalid);
        let keys: Vec<Policy> = keys.into_iter().map(alone).collect::<Result<_, _>>()?;
        if keys.is_empty() || keys.iter().any(|each| each.layer.0.is_empty()) {
            return Err(Error::invalid("a limit needs keys with values, like concurrency = 5"));
        } else if duration.is_zero() || duration > 366 * 24 * USUAL_LIMIT {
            return Err(Error::invalid("a limit must last for some time, and for at most a year"));
        }
        self.change(move |turn, user| turn.limit(&target, keys, duration, user).map(|()| true))
            .await
            .map(drop)
    }

    /// Ends the target's limits early.
    pub async fn lift_limits(&self, target: Target) -> Result<(), Error> {
        self.change(move |turn, user| turn.lift_limits(&target, user).map(|()| true)).await.map(drop)
    }
}
