//! Tracks which named regions each process is inside, so that an experiment can select a region.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use rprofd_shared::{control::Control, region::OpenRegions, task::MAX_PROCESSES};

use super::task::current_pid;

/// By process.
#[btf_map]
static OPEN_REGIONS: LruHashMap<u32, OpenRegions, MAX_PROCESSES> = LruHashMap::new();

/// The open regions of the current process, for a runtime's probe to change. `None` if no region is tracked.
#[inline(never)]
pub fn of_current_process(control: &Control) -> Option<&'static mut OpenRegions> {
    if control.tracked_regions.get() == 0 {
        return None;
    }
    let pid = current_pid();
    if OPEN_REGIONS.get_ptr_mut(pid).is_none() {
        OPEN_REGIONS.insert(pid, OpenRegions::default(), 0).ok()?;
    }
    // SAFETY: the entry outlives the program, and every index into it is bounded whatever another thread writes.
    OPEN_REGIONS.get_ptr_mut(pid).map(|regions| unsafe { &mut *regions })
}

/// The bits of the tracked regions that the current process is inside.
#[inline(always)]
pub fn open_mask(control: &Control) -> u64 {
    if control.tracked_regions.get() == 0 {
        return 0;
    }
    // SAFETY: the entry outlives the program.
    unsafe { OPEN_REGIONS.get(current_pid()) }.map_or(0, |regions| regions.mask().into())
}
