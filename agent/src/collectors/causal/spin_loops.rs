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

    /// The second part of the selection table, which tells the eBPF sampler where the loops are, and which addresses
    /// outside them belong to `probes`.
    pub fn table_entries(&self, probes: &BTreeSet<ModuleAddress>) -> Vec<u64> {
        let loops = self.loops.iter().map(|(&start, &end)| (start, end, FrameClass::SPIN_LOOP));
        let probes = probes.iter().filter(|&&address| !self.is_known(address));
        let probes = probes.map(|&address| (address, ModuleAddress(address.0 + 1), FrameClass::PROBE));
        let mut ranges: Vec<_> = loops.chain(probes).collect();
        ranges.sort_by_key(|&(start, ..)| start);
        let mut table: Vec<u64> = Vec::new();
        for (start, end, class) in ranges {
            let (start, end) = (instruction_key(start), instruction_key(end));
            while table.pop_if(|last| *last >= FrameClass::OutOfScope.entry_from(start)).is_some() {}
            table.extend([class.entry_from(start), FrameClass::OutOfScope.entry_from(end)]);
        }
        table
    }
}
