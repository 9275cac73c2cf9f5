//! The spin-wait loops that samples have landed in, in any module. Time in such a loop is waiting, not work.

use std::collections::{BTreeMap, HashSet};

use rprofd_shared::{
    address::ModuleAddress,
    selection::{FrameClass, spin_loop_key},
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
        self.loops.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// The entries that tell the eBPF sampler where the loops are. They go at the end of the selection table.
    pub fn table_entries(&self) -> Vec<u64> {
        let mut table: Vec<u64> = Vec::new();
        for (&start, &end) in &self.loops {
            let (start, end) = (spin_loop_key(start), spin_loop_key(end));
            while table.pop_if(|last| *last >= FrameClass::OutOfScope.entry_from(start)).is_some() {}
            table.extend([FrameClass::Selected.entry_from(start), FrameClass::OutOfScope.entry_from(end)]);
        }
        table
    }
}
