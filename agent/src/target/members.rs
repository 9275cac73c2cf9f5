//! The processes of a recording, and where each has its code mapped.

use std::{collections::BTreeMap, sync::Arc};

use rprofd_proto::v1::Warning;
use rprofd_shared::address::{AddressSpace, MAX_MAPPINGS, Mapping, ModuleAddress};
use zerocopy::FromZeros;

use super::{ModuleCache, module_cache::CodeMapping};
use crate::{error::Result, kernel::UnwindTables, process::Process};

pub struct Member {
    pub process: Arc<Process>,
    /// Whether the process still runs the client's launcher, whose code is of no interest.
    pub is_launcher: bool,
    /// Whether the process is a child of `vfork` that has yet to exec. Such a process gets no probes.
    pub shares_parent_memory: bool,
    /// In order of address.
    mappings: Vec<CodeMapping>,
}

pub struct Members {
    by_pid: BTreeMap<u32, Member>,
    /// The copy of the mappings that the stack walk in the kernel uses.
    unwind_tables: UnwindTables,
}

impl Members {
    pub fn new(unwind_tables: UnwindTables) -> Self {
        Self { by_pid: BTreeMap::new(), unwind_tables }
    }

    pub fn insert(&mut self, process: Arc<Process>, is_launcher: bool, shares_parent_memory: bool) {
        self.by_pid.insert(process.pid, Member { process, is_launcher, shares_parent_memory, mappings: Vec::new() });
    }

    pub fn remove(&mut self, pid: u32) {
        self.unwind_tables.remove_address_space(pid);
        self.by_pid.remove(&pid);
    }

    pub fn get(&self, pid: u32) -> Option<&Member> {
        self.by_pid.get(&pid)
    }

    pub fn processes(&self) -> impl ExactSizeIterator<Item = &Arc<Process>> {
        self.by_pid.values().map(|member| &member.process)
    }

    /// The processes that have `module` mapped, each with the module's load bias there.
    pub fn using(&self, module: u32) -> impl Iterator<Item = (&Arc<Process>, u64)> {
        self.by_pid.values().filter_map(move |member| Some((&member.process, member.mapping_of(module)?.bias)))
    }

    /// Reads the mappings of `pid` again, and tells whether they have changed.
    pub fn rescan(&mut self, modules: &mut ModuleCache, pid: u32) -> Result<bool> {
        let Some(member) = self.by_pid.get_mut(&pid).filter(|member| !member.is_launcher) else { return Ok(false) };
        let mappings = modules.scan(&member.process);
        if mappings == member.mappings {
            return Ok(false);
        }
        member.mappings = mappings;
        member.publish_mappings(&mut self.unwind_tables, modules).map(|()| true)
    }

    /// The module address of the code at `address` in the process `pid`.
    pub fn module_address(&self, pid: u32, address: u64) -> ModuleAddress {
        self.get(pid).map_or(ModuleAddress::UNKNOWN, |member| member.module_address(address))
    }

    /// Whether the stack walk has been given all that there is to know of a module's frames.
    pub fn can_unwind(&self, module: u32) -> bool {
        module == 0 || self.unwind_tables.rows_of(module).is_some()
    }

    /// Gives the stack walk the unwind rows of a module. Returns a warning if there is no room for them.
    pub fn load_unwind_rows(&mut self, modules: &ModuleCache, id: u32) -> Result<Option<Warning>> {
        let Some(module) = modules.get(id) else { return Ok(None) };
        let had_room = self.unwind_tables.store_rows(id, &module.unwind_rows());
        for member in self.by_pid.values().filter(|member| member.mapping_of(id).is_some()) {
            member.publish_mappings(&mut self.unwind_tables, modules)?;
        }
        let message =
            || format!("there is no room for the unwind table of {}, so its callers may be missed", module.name());
        Ok((!had_room).then(|| Warning::new("unwind_table_full", message())))
    }
}

impl Member {
    pub fn code_mappings(&self) -> &[CodeMapping] {
        &self.mappings
    }

    /// The id of each module that the process has mapped, with its load bias.
    pub fn modules(&self) -> impl Iterator<Item = (u32, u64)> {
        self.mappings.iter().map(|mapping| (mapping.module, mapping.bias))
    }

    /// The modules whose code is next below and next above an address, each with its load bias.
    pub fn modules_around(&self, address: u64) -> impl Iterator<Item = (u32, u64)> {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        self.mappings[after.saturating_sub(1)..].iter().take(2).map(|mapping| (mapping.module, mapping.bias))
    }

    /// The module address of the code at `address` in the process.
    pub fn module_address(&self, address: u64) -> ModuleAddress {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        match self.mappings[..after].last().filter(|mapping| mapping.addresses.contains(&address)) {
            Some(mapping) => ModuleAddress::new(mapping.module, address.wrapping_sub(mapping.bias) as u32),
            None => ModuleAddress::UNKNOWN,
        }
    }

    fn mapping_of(&self, module: u32) -> Option<&CodeMapping> {
        self.mappings.iter().find(|mapping| mapping.module == module)
    }

    pub fn has_too_many_mappings(&self) -> bool {
        self.mappings.len() > MAX_MAPPINGS
    }

    fn publish_mappings(&self, tables: &mut UnwindTables, modules: &ModuleCache) -> Result<()> {
        let mut space = AddressSpace::new_zeroed();
        for (slot, &CodeMapping { ref addresses, bias, module, .. }) in space.mappings.iter_mut().zip(&self.mappings) {
            let (first_row, rows) = tables.rows_of(module).unwrap_or_default();
            *slot =
                Mapping { start: addresses.start, end: addresses.end, bias, module: module.into(), first_row, rows };
            space.len += 1;
            space.tolerates_short_io |= u64::from(modules.get(module).is_some_and(|module| module.is_go()));
        }
        tables.store_address_space(self.process.pid, &space)
    }
}
