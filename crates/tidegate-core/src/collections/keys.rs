//! Each key's text, held once however many runs share it.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use tidegate_defs::Key;

use crate::ids::KeyId;

#[derive(Debug)]
pub(crate) struct Keys {
    /// The text and how many hold it. The first is the empty key, which is never freed.
    slots: Vec<(Key, u32)>,
    free: Vec<u32>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Default for Keys {
    fn default() -> Self {
        let slots = vec![(Key::default(), 0)];
        Self { slots, free: Vec::new(), index: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }
}

impl Keys {
    pub(crate) fn find(&self, text: &str) -> Option<KeyId> {
        if text.is_empty() {
            return Some(KeyId::NONE);
        }
        self.index
            .find(self.hasher.hash_one(text), |at| self.slots[*at as usize].0 == text)
            .map(|at| KeyId(*at))
    }

    pub(crate) fn text(&self, key: KeyId) -> &Key {
        &self.slots[key.0 as usize].0
    }

    pub(crate) fn acquire(&mut self, text: &Key) -> KeyId {
        let key = self.find(text).unwrap_or_else(|| {
            let at = self.free.pop().unwrap_or_else(|| {
                self.slots.push(Default::default());
                self.slots.len() as u32 - 1
            });
            self.slots[at as usize].0 = text.clone();
            let hash = |at: &u32| self.hasher.hash_one(self.slots[*at as usize].0.as_str());
            self.index.insert_unique(hash(&at), at, hash);
            KeyId(at)
        });
        self.slots[key.0 as usize].1 += 1;
        key
    }

    pub(crate) fn release(&mut self, key: KeyId) {
        let (text, holders) = &mut self.slots[key.0 as usize];
        *holders -= 1;
        if *holders == 0 && key != KeyId::NONE {
            let hash = self.hasher.hash_one(std::mem::take(text).as_str());
            self.index.find_entry(hash, |at| *at == key.0).expect("a held key is indexed").remove();
            self.free.push(key.0);
        }
    }
}
