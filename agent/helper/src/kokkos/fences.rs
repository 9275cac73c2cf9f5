//! Decides which kernels get a fence, in place of Kokkos.
//!
//! By default Kokkos runs a global fence before each callback of a kernel or a region. From Kokkos 4.4 that fence takes
//! a mutex which every running host kernel holds, so a region inside a kernel deadlocks. A host kernel has ended when
//! its launch returns, and needs no fence. So the helper turns Kokkos's fences off, and fences only around the kernels
//! that run asynchronously.

use core::{
    mem::transmute,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use crate::probe;

/// A device id has the type of its back end from this bit up.
const DEVICE_TYPE_SHIFT: u32 = 24;
// The types of the back ends whose kernels have ended when their launch returns.
const SERIAL: u32 = 0;
const OPENMP: u32 = 1;
const THREADS: u32 = 6;

// The ids that the helper gives to kernels. A kernel that began before the helper was installed has the id zero.
const SYNCHRONOUS_KERNEL: u64 = 1;
const ASYNCHRONOUS_KERNEL: u64 = 2;

/// The address of Kokkos's function for a fence, while the helper decides on fences. Otherwise zero.
static FENCE: AtomicUsize = AtomicUsize::new(0);
/// The address of Kokkos's flag for fences, if the helper has cleared it and is to set it again. Otherwise zero.
static CLEARED_FLAG: AtomicUsize = AtomicUsize::new(0);
/// How many synchronous kernels are running, on all threads.
static SYNCHRONOUS_KERNELS: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `address` must be that of Kokkos's flag `requires_global_fencing`.
unsafe fn flag_at<'a>(address: usize) -> &'a AtomicBool {
    // SAFETY: the flag is a static `bool`.
    unsafe { AtomicBool::from_ptr(address as *mut bool) }
}

/// Has the helper call `fence` around asynchronous kernels.
pub fn use_function(fence: usize) {
    FENCE.store(fence, SeqCst);
}

/// Turns Kokkos's fences off, if both addresses are known. No other tool may be installed, since it might need them.
pub fn take_over(kokkos: &crate::KokkosArguments) {
    if kokkos.fencing_flag != 0 && kokkos.fence != 0 {
        use_function(kokkos.fence);
        // SAFETY: the daemon has found the flag.
        if unsafe { flag_at(kokkos.fencing_flag) }.swap(false, SeqCst) {
            CLEARED_FLAG.store(kokkos.fencing_flag, SeqCst);
        }
    }
}

/// Undoes [`take_over`].
pub fn hand_back() {
    use_function(0);
    SYNCHRONOUS_KERNELS.store(0, SeqCst);
    let flag = CLEARED_FLAG.swap(0, SeqCst);
    if flag != 0 {
        // SAFETY: `take_over` has stored the address of the flag.
        unsafe { flag_at(flag) }.store(true, SeqCst);
    }
}

/// Whether Kokkos may fence before a callback.
pub fn are_left_to_kokkos(kokkos: &crate::KokkosArguments) -> bool {
    // SAFETY: the daemon has found the flag.
    kokkos.fencing_flag == 0 || unsafe { flag_at(kokkos.fencing_flag) }.load(SeqCst)
}

/// Waits for all kernels, unless a synchronous one is running, which may be the caller.
fn fence() {
    let fence = FENCE.load(SeqCst);
    if fence != 0 && probe::is_attached() && SYNCHRONOUS_KERNELS.load(SeqCst) == 0 {
        // SAFETY: Kokkos or the daemon has given the address of this function, which ignores its device id.
        (unsafe { transmute::<usize, extern "C" fn(u32)>(fence) })(0);
    }
}

/// Call this before a kernel's start is reported. `id` is what Kokkos will pass at the kernel's end.
#[inline(never)]
pub fn before_kernel(device: u32, id: &mut u64) {
    if FENCE.load(SeqCst) == 0 {
        return;
    }
    if matches!(device >> DEVICE_TYPE_SHIFT, SERIAL | OPENMP | THREADS) {
        SYNCHRONOUS_KERNELS.fetch_add(1, SeqCst);
        *id = SYNCHRONOUS_KERNEL;
    } else {
        fence();
        *id = ASYNCHRONOUS_KERNEL;
    }
}

/// Call this before a kernel's end is reported.
#[inline(never)]
pub fn after_kernel(id: u64) {
    match id {
        SYNCHRONOUS_KERNEL => _ = SYNCHRONOUS_KERNELS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)),
        ASYNCHRONOUS_KERNEL => fence(),
        _ => {}
    }
}
