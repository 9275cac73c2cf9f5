//! The processes of a recording, and what the sampler is told about their code.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use rprofd_proto::v1::Warning;
use rprofd_shared::place::{AddressSpace, MAX_MAPPINGS, Mapping, Place};
use zerocopy::FromZeros;

use crate::{
    error::Result,
    kernel::Kernel,
    target::{CodeMapping, Library, Process},
};

pub struct Member {
    pub process: Arc<Process>,
    /// It still runs the client's launcher, whose code is of no interest.
    pub is_launcher: bool,
    mappings: Vec<CodeMapping>,
}

#[derive(Default)]
pub struct Members {
    all: BTreeMap<u32, Member>,
    /// By module: its first unwind row and their number. They are made when a stack first reaches the module.
    rows: HashMap<u32, (u32, u32)>,
}

impl Members {
    pub fn insert(&mut self, process: Arc<Process>, is_launcher: bool) {
        self.all.insert(process.pid, Member { process, is_launcher, mappings: Vec::new() });
    }

    pub fn remove(&mut self, kernel: &mut Kernel, pid: u32) -> Option<Member> {
        kernel.forget_space(pid);
        self.all.remove(&pid)
    }

    pub fn get(&self, pid: u32) -> Option<&Member> {
        self.all.get(&pid)
    }

    pub fn processes(&self) -> impl ExactSizeIterator<Item = &Arc<Process>> {
        self.all.values().map(|member| &member.process)
    }

    /// The processes that have `module` mapped, each with the bias of its addresses there.
    pub fn using(&self, module: u32) -> impl Iterator<Item = (&Arc<Process>, u64)> {
        self.all.values().filter_map(move |member| Some((&member.process, member.mapping_of(module)?.bias)))
    }

    /// Reads the mappings of `pid` again, and tells whether they have changed.
    pub fn rescan(&mut self, kernel: &mut Kernel, library: &mut Library, pid: u32) -> Result<bool> {
        let Some(member) = self.all.get_mut(&pid).filter(|member| !member.is_launcher) else { return Ok(false) };
        let mappings = library.scan(&member.process);
        if mappings == member.mappings {
            return Ok(false);
        }
        member.mappings = mappings;
        member.publish(kernel, library, &self.rows).map(|()| true)
    }

    pub fn place_of(&self, pid: u32, address: u64) -> Place {
        self.get(pid).map_or(Place::UNKNOWN, |member| member.place_of(address))
    }

    pub fn can_unwind(&self, module: u32) -> bool {
        module == 0 || self.rows.contains_key(&module)
    }

    /// Gives the sampler the unwind rows of a module.
    pub fn teach_unwinding(&mut self, kernel: &mut Kernel, library: &Library, number: u32) -> Result<Option<Warning>> {
        let Some(module) = library.get(number) else { return Ok(None) };
        let rows = module.unwind_rows();
        let first = kernel.store_rows(&rows);
        self.rows.insert(number, first.map_or((0, 0), |first| (first, rows.len() as u32)));
        self.all
            .values()
            .filter(|member| member.mapping_of(number).is_some())
            .try_for_each(|member| member.publish(kernel, library, &self.rows))?;
        let message =
            || format!("there is no room for the unwind table of {}, so its callers may be missed", module.name());
        Ok(first.is_none().then(|| Warning::new("unwind_table_full", message())))
    }
}

impl Member {
    /// Each module that it has mapped, with the bias of its addresses.
    pub fn modules(&self) -> impl Iterator<Item = (u32, u64)> {
        self.mappings.iter().map(|mapping| (mapping.module, mapping.bias))
    }

    /// The modules whose code is next below and next above an address, each with its bias.
    pub fn modules_around(&self, address: u64) -> impl Iterator<Item = (u32, u64)> {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        self.mappings[after.saturating_sub(1)..].iter().take(2).map(|mapping| (mapping.module, mapping.bias))
    }

    /// What the code at an address of the process is in every process.
    pub fn place_of(&self, address: u64) -> Place {
        let after = self.mappings.partition_point(|mapping| mapping.addresses.start <= address);
        let mapping = self.mappings[..after].last().filter(|mapping| mapping.addresses.contains(&address));
        mapping.map_or(Place::UNKNOWN, |mapping| Place::new(mapping.module, address.wrapping_sub(mapping.bias) as u32))
    }

    fn mapping_of(&self, module: u32) -> Option<&CodeMapping> {
        self.mappings.iter().find(|mapping| mapping.module == module)
    }

    pub fn has_too_many_mappings(&self) -> bool {
        self.mappings.len() > MAX_MAPPINGS
    }

    fn publish(&self, kernel: &mut Kernel, library: &Library, rows: &HashMap<u32, (u32, u32)>) -> Result<()> {
        let mut space = AddressSpace::new_zeroed();
        for (slot, &CodeMapping { ref addresses, bias, module }) in space.mappings.iter_mut().zip(&self.mappings) {
            let (first_row, rows) = rows.get(&module).copied().unwrap_or_default();
            *slot =
                Mapping { start: addresses.start, end: addresses.end, bias, module: module.into(), first_row, rows };
            space.len += 1;
            space.interruptible |= u64::from(library.get(module).is_some_and(|module| module.is_go()));
        }
        kernel.store_space(self.process.pid, &space)
    }
}
