//! Gives the same number to things of the same name in different recordings.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

pub struct Numbering<Name> {
    by_name: HashMap<Name, u32>,
    /// From the numbers of the present recording.
    by_id: HashMap<u32, u32>,
}

impl<Name> Default for Numbering<Name> {
    fn default() -> Self {
        Self { by_name: HashMap::new(), by_id: HashMap::new() }
    }
}

impl<Name: Eq + Hash> Numbering<Name> {
    /// Renumbers a definition, and tells whether its name is new.
    pub fn define(&mut self, id: &mut u32, name: Name) -> bool {
        let next = self.by_name.len() as u32;
        let number = *self.by_name.entry(name).or_insert(next);
        self.by_id.insert(std::mem::replace(id, number), number);
        number == next
    }

    pub fn get(&self, id: u32) -> Option<u32> {
        self.by_id.get(&id).copied()
    }

    pub fn of(&self, id: u32) -> u32 {
        self.get(id).unwrap_or(u32::MAX)
    }

    pub fn of_keys(&self, counts: &BTreeMap<u32, u64>) -> BTreeMap<u32, u64> {
        counts.iter().map(|(&id, &count)| (self.of(id), count)).collect()
    }
}
