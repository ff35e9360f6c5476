//! A hash map that keeps its entries densely, with four-byte indexes.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// With a key for each run, the empty buckets of an ordinary map would cost more than the runs.
#[derive(Debug)]
pub(crate) struct Table<K, V> {
    entries: Vec<(K, V)>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), index: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    fn position(&self, key: &K) -> Option<usize> {
        let found = self.index.find(self.hasher.hash_one(key), |at| self.entries[*at as usize].0 == *key);
        found.map(|at| *at as usize)
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.position(key).map(|at| &self.entries[at].1)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.position(key).map(|at| &mut self.entries[at].1)
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let at = self.position(&key).unwrap_or_else(|| {
            let (hash, at) = (self.hasher.hash_one(&key), self.entries.len());
            self.entries.push((key, make()));
            self.index
                .insert_unique(hash, at as u32, |at| self.hasher.hash_one(&self.entries[*at as usize].0));
            at
        });
        &mut self.entries[at].1
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let entry =
            self.index.find_entry(self.hasher.hash_one(key), |at| self.entries[*at as usize].0 == *key);
        let (at, _) = entry.ok()?.remove();
        let (_, value) = self.entries.swap_remove(at as usize);
        if let Some((moved, _)) = self.entries.get(at as usize) {
            let was = self.entries.len() as u32;
            *self
                .index
                .find_mut(self.hasher.hash_one(moved), |at| *at == was)
                .expect("every entry is indexed") = at;
        }
        if self.entries.capacity() > 1 << 16 && self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to(self.entries.len() * 2);
            self.index
                .shrink_to(self.entries.len() * 2, |at| self.hasher.hash_one(&self.entries[*at as usize].0));
        }
        Some(value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, value)| (key, value))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
