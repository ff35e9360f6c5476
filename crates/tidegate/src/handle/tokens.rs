//! API tokens.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tidegate_core::{Credential, Refusal, Role};
use tidegate_defs::{Name, Target, Time};

use super::{Handle, check_label};
use crate::api::{Created, NewToken, TokenInfo};
use crate::{Error, random_bytes};

/// Tokens are long and random, so a fast hash is enough, and comparing hashes leaks nothing.
pub fn token_hash(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Handle {
    /// A new secret in the form that tokens have.
    pub fn new_secret() -> String {
        format!("tg_{}", hex::encode(random_bytes::<24>()))
    }

    /// The answer is the only place where the token can be read, since the store keeps its hash.
    pub async fn create_token(&self, NewToken { user, role, jobs }: NewToken) -> Result<Created, Error> {
        if !jobs.is_empty() && !matches!(role, Role::Submitter | Role::Worker) {
            return Err(Error::invalid("only a submitter or a worker can be limited to some jobs"));
        }
        self.catch_up().await;
        let definitions = &self.shared.published.definitions().definitions;
        if let Some(job) = jobs.iter().find(|job| !definitions.jobs.contains_key(job.as_str())) {
            return Err(Refusal::undefined(Target::job(job), definitions).into());
        }
        let token = Self::new_secret();
        let credential = Credential {
            id: hex::encode(random_bytes::<6>()).into(),
            hash: token_hash(&token),
            user: check_label("user", &user)?,
            role,
            jobs: jobs.into_iter().map(Into::into).collect(),
            created_at: Time::now(),
        };
        let info = TokenInfo::from(&credential);
        let added = self.change(|turn, user| turn.add_credential(credential, user).map(|()| true));
        added.await.map(|_| Created { token, info })
    }

    /// Oldest first.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        let mut tokens: Vec<TokenInfo> =
            self.read(|state, _| state.credentials().map(|each| (&**each).into()).collect()).await?;
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    }

    pub async fn revoke_token(&self, id: &str) -> Result<(), Error> {
        let id = Name::from(id);
        self.change(move |turn, user| turn.revoke_credential(&id, user).map(|()| true)).await.map(drop)
    }

    /// The stored token with this [`token_hash`].
    pub async fn credential(&self, hash: &[u8; 32]) -> Option<Arc<Credential>> {
        if let Some(known) = self.shared.published.credential(hash) {
            return Some(known);
        }
        self.catch_up().await;
        self.shared.published.credential(hash)
    }
}
