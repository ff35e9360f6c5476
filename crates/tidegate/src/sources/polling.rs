//! What directories and queries share: how often to look, and what has been taken already.

use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use tidegate_connect::Fault;
use tidegate_defs::Name;

use super::reader::{End, Reader};

/// The most files or rows that one look may find.
pub(super) const MOST_FOUND: usize = 100_000;
/// A folder can seem empty for a while, as when its mount has gone.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// It outlasts a fault, or a source that fails each hour would forget nothing.
#[derive(Default)]
pub(super) struct Poller {
    /// Each with the first look that has missed it since it was last there.
    seen: HashMap<Name, Option<Instant>>,
    pause: Duration,
}

impl Poller {
    /// A fault may have hidden whether the last batch was committed.
    pub(super) async fn load(&mut self, reader: &Reader) -> Result<(), End> {
        let seen = reader
            .handle
            .seen_by(reader.source.name.clone())
            .await
            .map_err(|error| Fault::Refused(error.to_string()))?;
        let with_time = |identity: Name| (identity.clone(), self.seen.get(&identity).copied().flatten());
        (self.seen, self.pause) = (seen.into_iter().map(with_time).collect(), reader.source.poll_min);
        Ok(())
    }

    pub(super) fn remember(&mut self, identities: Vec<Name>) {
        self.seen.extend(identities.into_iter().zip(std::iter::repeat(None)));
    }

    pub(super) fn seen(&self) -> impl Iterator<Item = &Name> {
        self.seen.keys()
    }

    pub(super) fn has_seen(&self, identity: &Name) -> bool {
        self.seen.contains_key(identity)
    }

    /// `present` is all that a look has found.
    pub(super) async fn forget_all_but(
        &mut self,
        present: HashSet<&Name>,
        reader: &Reader,
    ) -> Result<(), Fault> {
        let now = Instant::now();
        for (identity, missed) in &mut self.seen {
            *missed = (!present.contains(identity)).then(|| missed.unwrap_or(now));
        }
        let gone = self.seen.iter().filter(|(_, missed)| missed.is_some_and(|at| now - at > REMEMBERED_FOR));
        self.forget(gone.map(|(identity, _)| identity.clone()).collect(), reader).await
    }

    pub(super) async fn forget(&mut self, gone: Vec<Name>, reader: &Reader) -> Result<(), Fault> {
        gone.iter().for_each(|identity| _ = self.seen.remove(identity));
        if gone.is_empty() {
            return Ok(());
        }
        reader
            .handle
            .forget_seen(reader.source.name.clone(), gone)
            .await
            .map_err(|error| Fault::Refused(error.to_string()))
    }

    /// How long to wait before the next look.
    pub(super) fn next_pause(&mut self, reader: &Reader, has_found: bool) -> Duration {
        let pause = if has_found { reader.source.poll_min } else { self.pause };
        self.pause = pause.saturating_mul(2).min(reader.source.poll_max);
        pause
    }
}
