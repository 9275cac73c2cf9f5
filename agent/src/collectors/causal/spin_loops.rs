//! The spin-wait loops that samples have landed in, in any module. Time in such a loop is waiting, not work.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rprofd_shared::{
    address::ModuleAddress,
    selection::{FrameClass, instruction_key},
};

use crate::target::ModuleCache;

#[derive(Default)]
pub struct SpinLoops {
    /// The end of each loop, by its start.
    loops: BTreeMap<ModuleAddress, ModuleAddress>,
    /// The starts of the functions that have been searched for loops.
    searched: HashSet<ModuleAddress>,
}

impl SpinLoops {
    /// Whether `address` is in a spin-wait loop. The function around it is searched for loops the first time.
    pub fn contains(&mut self, modules: &ModuleCache, address: ModuleAddress) -> bool {
        let in_module = |in_file: u64| ModuleAddress::new(address.module(), in_file as u32);
        if let Some(module) = modules.get(address.module())
            && let Some(function) = module.function_at(address.address().into())
            && self.searched.insert(in_module(function.addresses.start))
        {
            let loops = module.spin_loops(&function);
            self.loops.extend(loops.into_iter().map(|spin| (in_module(spin.start), in_module(spin.end))));
        }
        self.is_known(address)
    }

    /// Whether `address` is in one of the loops that have been found.
    fn is_known(&self, address: ModuleAddress) -> bool {
        self.loops.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// The entries of the instruction table, which tells the eBPF sampler where the loops are, and which addresses
    /// outside them belong to `probes`.
    pub fn table_entries(&self, probes: &BTreeSet<ModuleAddress>) -> Vec<u64> {
        let loops = self.loops.iter().map(|(&start, &end)| (start, end, FrameClass::SPIN_LOOP));
        let probes = probes.iter().filter(|&&address| !self.is_known(address));
        let probes = probes.map(|&address| (address, ModuleAddress(address.0 + 1), FrameClass::PROBE));
        let mut ranges: Vec<_> = loops.chain(probes).collect();
        ranges.sort_by_key(|&(start, ..)| start);
        // Without a first entry, the last class of the selection table would apply up to the first range.
        let mut table = vec![FrameClass::OutOfScope.entry_from(instruction_key(ModuleAddress(0)))];
        for (start, end, class) in ranges {
            let (start, end) = (instruction_key(start), instruction_key(end));
            while table.pop_if(|last| *last >= FrameClass::OutOfScope.entry_from(start)).is_some() {}
            table.extend([class.entry_from(start), FrameClass::OutOfScope.entry_from(end)]);
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_gives_no_class_to_code_outside_the_loops_and_the_probes() {
        let at = |address| ModuleAddress::new(2, address);
        let loops = SpinLoops { loops: [(at(20), at(30))].into(), ..SpinLoops::default() };
        let mut table = vec![FrameClass::NotSelected.entry_from(at(0))];
        table.extend(loops.table_entries(&[10, 11, 25].map(at).into()));
        let class = |address| {
            let key = FrameClass::search_key(instruction_key(at(address)));
            FrameClass::of_entry(table[table.partition_point(|&entry| entry <= key) - 1])
        };
        assert_eq!([9, 12, 30].map(class), [FrameClass::OutOfScope; 3]);
        assert_eq!([10, 11].map(class), [FrameClass::PROBE; 2]);
        assert_eq!([20, 25, 29].map(class), [FrameClass::SPIN_LOOP; 3]);
    }
}
