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

pub(super) struct Poller {
    /// Each with when it was last there.
    seen: HashMap<Name, Instant>,
    pause: Duration,
}

impl Poller {
    pub(super) async fn new(reader: &Reader) -> Result<Self, End> {
        let seen = reader
            .handle
            .seen_by(reader.source.name.clone())
            .await
            .map_err(|error| Fault::Refused(error.to_string()))?;
        let mut poller = Self { seen: HashMap::new(), pause: reader.source.poll_min };
        poller.remember(seen);
        Ok(poller)
    }

    pub(super) fn remember(&mut self, identities: Vec<Name>) {
        self.seen.extend(identities.into_iter().zip(std::iter::repeat(Instant::now())));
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
        self.seen.iter_mut().filter(|(identity, _)| present.contains(identity)).for_each(|(_, at)| *at = now);
        let gone = self.seen.iter().filter(|(_, at)| now - **at > REMEMBERED_FOR);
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
