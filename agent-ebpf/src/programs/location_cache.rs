//! Remembers the module address and the unwind rule of the instructions that stack walks have met lately, which saves
//! two binary searches for each frame.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use rprofd_shared::{address::ModuleAddress, unwind::Rule, wait::mix};

use super::{maps, task::current_pid};

const ENTRIES: usize = 1 << 11;

#[repr(C)]
struct Entry {
    ip: u64,
    /// The digest of the address space in which the instruction was found.
    digest: u64,
    address: ModuleAddress,
    rule: Rule,
}

#[btf_map]
static LOCATIONS: PerCpuArray<Entry, ENTRIES> = PerCpuArray::new();

/// What `locate` returns, or has returned before, for the instruction at `ip` in the current process.
#[inline(always)]
pub fn get_or_insert(ip: u64, locate: impl FnOnce() -> Option<(ModuleAddress, Rule)>) -> Option<(ModuleAddress, Rule)> {
    let digest = maps::address_space(current_pid())?.digest;
    // SAFETY: the entry belongs to this CPU, and walks do not nest.
    let entry = unsafe { &mut *LOCATIONS.get_ptr_mut((mix(digest, ip) >> 40) as u32 % ENTRIES as u32)? };
    if entry.ip != ip || entry.digest != digest {
        (entry.address, entry.rule) = locate()?;
        (entry.ip, entry.digest) = (ip, digest);
    }
    Some((entry.address, entry.rule))
}
