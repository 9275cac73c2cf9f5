//! Translates the ids that each recording chooses for itself into ids that hold for a whole profile.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use indexmap::IndexSet;

/// Gives each distinct key a profile id, counting from zero, and remembers which recorded id stands for it. A function
/// that appears in two recordings under different ids thus gets one profile id.
pub struct IdInterner<Key> {
    /// The index of a key is its profile id.
    keys: IndexSet<Key>,
    /// Profile ids by recorded id. A later recording overwrites the ids that it reuses.
    profile_ids: HashMap<u32, u32>,
}

impl<Key> Default for IdInterner<Key> {
    fn default() -> Self {
        Self { keys: IndexSet::new(), profile_ids: HashMap::new() }
    }
}

impl<Key: Eq + Hash> IdInterner<Key> {
    /// Notes that the recorded id `id` stands for `key`, and replaces `id` with the key's profile id. Returns whether
    /// the key is new to the profile.
    pub fn define(&mut self, id: &mut u32, key: Key) -> bool {
        let (index, is_new) = self.keys.insert_full(key);
        self.profile_ids.insert(*id, index as u32);
        *id = index as u32;
        is_new
    }

    /// Returns the profile id for a recorded id, or `None` if no record has defined the id.
    pub fn get(&self, recorded_id: u32) -> Option<u32> {
        self.profile_ids.get(&recorded_id).copied()
    }

    /// Returns the profile id for a recorded id. An undefined id gives `u32::MAX`, which matches no definition.
    pub fn translate(&self, recorded_id: u32) -> u32 {
        self.get(recorded_id).unwrap_or(u32::MAX)
    }

    /// Returns `counts` with each key translated from a recorded id to a profile id.
    pub fn translate_keys(&self, counts: &BTreeMap<u32, u64>) -> BTreeMap<u32, u64> {
        counts.iter().map(|(&id, &count)| (self.translate(id), count)).collect()
    }
}
