//! Places the Kokkos Views whose allocations the helper reports. Kokkos reports the address of a View's header, with the
//! size of the data behind that header.

use std::os::unix::fs::FileExt;

use rprofd_shared::event::{AllocationStack, KokkosEvent};
use rustc_hash::FxHashMap;

use super::{
    definitions::Object,
    headers::{VIEW_HEADER_BYTES, view_header_bytes},
};
use crate::{
    collector::c_string,
    target::{Targets, ViewSites, view_name},
};

/// The label of memory that a program takes straight from a memory space, which gets no header.
const RAW_LABEL: &str = "[unlabeled]";

#[derive(Default)]
pub struct Views {
    sites: ViewSites,
    /// The size of a header in each process in which a valid one has been found.
    header_bytes: FxHashMap<u32, u64>,
}

fn read_header_bytes(targets: &Targets, event: &KokkosEvent) -> Option<u64> {
    let process = &targets.members.get(event.header.pid)?.process;
    let memory = process.memory().ok()?;
    targets.caller.authorise(process).ok()?;
    view_header_bytes(event.address, event.size, &|address| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
    })
}

impl Views {
    pub fn add_stack(&mut self, targets: &Targets, stack: &AllocationStack) {
        self.sites.add_stack(targets, stack);
    }

    /// The address of the data that `event` allocates or frees.
    pub fn data_address(&self, event: &KokkosEvent) -> u64 {
        let header_bytes = self.header_bytes.get(&event.header.pid).copied().unwrap_or(VIEW_HEADER_BYTES[0]);
        event.address.saturating_add(if c_string(&event.label) == RAW_LABEL { 0 } else { header_bytes })
    }

    /// The object that `event` allocates, and the address of its data.
    pub fn allocate(&mut self, targets: &Targets, event: &KokkosEvent) -> (Object, u64) {
        if !self.header_bytes.contains_key(&event.header.pid) {
            self.header_bytes.extend(read_header_bytes(targets, event).map(|bytes| (event.header.pid, bytes)));
        }
        let site = self.sites.take(event);
        let name = view_name(&c_string(&event.label), &site);
        (Object { bytes: event.size, site, ..Object::new("view", name) }, self.data_address(event))
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.header_bytes.remove(&pid);
    }
}
