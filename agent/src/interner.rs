//! Gives each distinct value an id, so that a profile holds the value once and refers to it by that id.

use std::{
    borrow::Borrow,
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
};

/// Ids count from one. The default hasher withstands keys that a target chooses; numbers of our own can use a faster one.
pub struct Interner<K, S = RandomState> {
    ids: HashMap<K, u32, S>,
    limit: usize,
}

impl<K, S: Default> Default for Interner<K, S> {
    fn default() -> Self {
        Self::with_limit(usize::MAX)
    }
}

impl<K, S: Default> Interner<K, S> {
    /// An interner that [is full](Self::is_full) with `limit` values.
    pub fn with_limit(limit: usize) -> Self {
        Self { ids: HashMap::default(), limit }
    }
}

impl<K: Eq + Hash, S: BuildHasher> Interner<K, S> {
    pub fn is_full(&self) -> bool {
        self.ids.len() >= self.limit
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<u32>
    where
        K: Borrow<Q>,
    {
        self.ids.get(key).copied()
    }

    /// Returns the id of `key`, whatever the limit. `on_new` is called with the id if the key is new.
    pub fn intern(&mut self, key: K, on_new: impl FnOnce(u32, &K)) -> u32 {
        let next_id = self.ids.len() as u32 + 1;
        *self.ids.entry(key).or_insert_with_key(|key| {
            on_new(next_id, key);
            next_id
        })
    }

    /// Like [`Self::intern`], but once the interner is full, a new key is replaced by the catch-all that `overflow` makes.
    pub fn intern_bounded(&mut self, key: K, overflow: impl FnOnce(K) -> K, on_new: impl FnOnce(u32, &K)) -> u32 {
        let overflows = self.is_full() && !self.ids.contains_key(&key);
        self.intern(if overflows { overflow(key) } else { key }, on_new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_keys_keep_their_ids_and_later_ones_share_the_catch_all() {
        let (mut interner, mut defined) = (Interner::<&str>::with_limit(2), Vec::new());
        let ids = ["a", "b", "a", "c", "d", "b"]
            .map(|key| interner.intern_bounded(key, |_| "others", |id, &key| defined.push((id, key))));
        assert_eq!(ids, [1, 2, 1, 3, 3, 2]);
        assert_eq!(defined, [(1, "a"), (2, "b"), (3, "others")]);
    }
}
