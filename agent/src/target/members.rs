//! The processes of a recording, and where each has its code mapped.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use rprofd_proto::v1::Warning;
use rprofd_shared::address::{AddressSpace, MAX_MAPPINGS, Mapping, ModuleAddress};
use zerocopy::FromZeros;

use super::{
    CodeChange, ModuleCache,
    generated::{Coverage, GeneratedCode},
    module_cache::CodeMapping,
};
use crate::{error::Result, kernel::UnwindTables, process::Process};

/// The most bytes that the names of generated code take, over all processes of a recording.
pub const MAX_GENERATED_NAME_BYTES: usize = 256 << 20;

pub struct Member {
    pub process: Arc<Process>,
    /// Whether the process still runs the client's launcher, whose code is of no interest.
    pub is_launcher: bool,
    /// Whether the process is a child of `vfork` that has yet to exec. Such a process gets no probes.
    pub shares_parent_memory: bool,
    /// In order of address.
    mappings: Vec<CodeMapping>,
    pub generated: GeneratedCode,
    pub coverage: Coverage,
}

pub struct Members {
    by_pid: BTreeMap<u32, Member>,
    /// The copy of the mappings that the stack walk in the kernel uses.
    unwind_tables: UnwindTables,
    /// The slots for generated code that no member has, with the one that has been free for longest first.
    free_slots: VecDeque<u32>,
}

impl Members {
    pub fn new(unwind_tables: UnwindTables) -> Self {
        Self { by_pid: BTreeMap::new(), unwind_tables, free_slots: (0..ModuleAddress::SLOTS).collect() }
    }

    pub fn insert(&mut self, process: Arc<Process>, is_launcher: bool, shares_parent_memory: bool) {
        // There are more slots than a recording can have processes.
        let generated = GeneratedCode::new(self.free_slots.pop_front().unwrap_or(0));
        let (mappings, coverage) = Default::default();
        let member = Member { process, is_launcher, shares_parent_memory, mappings, generated, coverage };
        self.free_slots.extend(self.by_pid.insert(member.process.pid, member).map(|former| former.generated.slot));
    }

    pub fn remove(&mut self, pid: u32) {
        self.unwind_tables.remove_address_space(pid);
        self.free_slots.extend(self.by_pid.remove(&pid).map(|member| member.generated.slot));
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
        let scan = modules.scan(&member.process);
        member.generated.follow_mappings(&member.process, modules, &scan);
        if scan.mappings == member.mappings {
            return Ok(false);
        }
        member.mappings = scan.mappings;
        if let Some(runtime) = member.mappings.iter().find_map(|mapping| modules.get(mapping.module)?.runtime()) {
            member.coverage.set_runtime(runtime, &member.process);
        }
        member.publish_mappings(&mut self.unwind_tables, modules).map(|()| true)
    }

    /// Brings the names of the generated code among `frames` up to date, for a `batch` of events of the process `pid`.
    pub fn refresh_generated_code(
        &mut self,
        modules: &mut ModuleCache,
        pid: u32,
        frames: &[ModuleAddress],
        batch: u64,
    ) -> Vec<CodeChange> {
        let Some(mut member) = self.by_pid.remove(&pid) else { return Vec::new() };
        let limit = || self.room_for_generated_names();
        let changes = member.generated.refresh(&member.process, modules, frames, batch, &limit);
        self.by_pid.insert(pid, member);
        changes
    }

    /// How many more bytes the names of generated code may take.
    pub fn room_for_generated_names(&self) -> usize {
        MAX_GENERATED_NAME_BYTES.saturating_sub(self.by_pid.values().map(|member| member.generated.size()).sum())
    }

    /// Counts a sample of the process `pid` for its [`Coverage`].
    pub fn count_sample(&mut self, pid: u32, frames: &[ModuleAddress]) {
        if let Some(member) = self.by_pid.get_mut(&pid) {
            member.coverage.count(frames, &member.generated);
        }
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
        space.slot = self.generated.slot.into();
        if let Some(python) = &self.generated.python {
            space.python = python.interpreter.layout();
        }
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
