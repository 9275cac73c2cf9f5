//! Tracks which named regions each process is inside, so that an experiment can select a region.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    btf_maps::{HashMap, LruHashMap},
    macros::btf_map,
};
use rprofd_shared::{
    control::Control,
    event::NewKernelName,
    probe::Key,
    region::{MAX_KERNELS, OpenRegions},
    task::MAX_PROCESSES,
};

use super::{events, task::current_pid};

/// The number of each kernel, by its name.
#[btf_map]
static KERNEL_NUMBERS: HashMap<Key, u32, MAX_KERNELS> = HashMap::new();

/// By process.
#[btf_map]
static OPEN_REGIONS: LruHashMap<u32, OpenRegions, MAX_PROCESSES> = LruHashMap::new();

/// The state of a process that is in no region. It is too large for the stack of a program.
static NO_REGIONS: OpenRegions = OpenRegions::NONE;

#[inline(always)]
fn tracks_any(control: &Control) -> bool {
    control.tracked_regions.get() | control.next_kernel_number.get() != 0
}

/// The number of the kernel whose name is in `new`. A name that is new is reported to the daemon. Zero if kernels are not
/// tracked, or there are too many.
#[inline(always)]
pub fn kernel_number(control: &Control, new: &mut NewKernelName) -> u32 {
    if control.next_kernel_number.get() == 0 {
        return 0;
    }
    let name = &new.key;
    // SAFETY: the entry outlives the program.
    if let Some(&number) = unsafe { KERNEL_NUMBERS.get(name) } {
        return number;
    }
    let number = control.next_kernel_number.add(1) as u32;
    if KERNEL_NUMBERS.insert(name, number, BPF_NOEXIST.into()).is_err() {
        return 0;
    }
    (new.header, new.number) = (events::header::<NewKernelName>(), number.into());
    events::send(control, new, true);
    number
}

/// The open regions of the current process, for a runtime's probe to change. `None` if no region is tracked.
#[inline(never)]
pub fn of_current_process(control: &Control) -> Option<&'static mut OpenRegions> {
    if !tracks_any(control) {
        return None;
    }
    let pid = current_pid();
    if OPEN_REGIONS.get_ptr_mut(pid).is_none() {
        OPEN_REGIONS.insert(pid, &NO_REGIONS, 0).ok()?;
    }
    // SAFETY: the entry outlives the program, and every index into it is bounded whatever another thread writes.
    OPEN_REGIONS.get_ptr_mut(pid).map(|regions| unsafe { &mut *regions })
}

/// The tracked regions that the current process is inside.
#[inline(always)]
pub fn open_mask(control: &Control) -> u64 {
    if !tracks_any(control) {
        return 0;
    }
    // SAFETY: the entry outlives the program.
    unsafe { OPEN_REGIONS.get(current_pid()) }.map_or(0, |regions| regions.mask())
}
