//! The spin-wait loops that samples have landed in, in any module. Time there is waiting, not work.

use std::collections::{BTreeMap, HashSet};

use rprofd_shared::place::{Class, Place};

use crate::target::Library;

#[derive(Default)]
pub struct Spins {
    /// From each loop's start to its end.
    loops: BTreeMap<Place, Place>,
    /// The starts of the functions that have been searched.
    searched: HashSet<Place>,
}

impl Spins {
    pub fn contain(&mut self, library: &Library, place: Place) -> bool {
        let at = |address: u64| Place::new(place.module(), address as u32);
        if let Some(module) = library.get(place.module())
            && let Some(function) = module.function_at(place.address().into())
            && self.searched.insert(at(function.addresses.start))
        {
            self.loops.extend(module.spin_loops(&function).into_iter().map(|spin| (at(spin.start), at(spin.end))));
        }
        self.loops.range(..=place).next_back().is_some_and(|(_, &end)| place < end)
    }

    /// The end of the selection table.
    pub fn table(&self) -> Vec<u64> {
        let mut table: Vec<u64> = Vec::new();
        for (&start, &end) in &self.loops {
            let entry = Class::Selected.from(start.among_spins());
            while table.pop_if(|last| *last >= Class::Transparent.from(start.among_spins())).is_some() {}
            table.extend([entry, Class::Transparent.from(end.among_spins())]);
        }
        table
    }
}
