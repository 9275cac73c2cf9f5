//! The USDT probes through which a helper reaches the eBPF programs. A hit costs a trap, so frequent events go to the
//! [ring](crate::ring), and to a probe only if a recording must act on them before the thread goes on.

use core::{
    ffi::{c_char, c_void},
    sync::atomic::{AtomicU16, Ordering},
};

/// The probe's semaphore. The kernel keeps it above zero for as long as a daemon is attached to the probe, and lowers
/// it even if the daemon is killed. The kernel finds a semaphore by its offset in the file, so it is placed in `.data`:
/// a section of nothing but zeros would take no room in the file.
#[unsafe(link_section = ".data.listeners")]
static SEMAPHORE: AtomicU16 = AtomicU16::new(0);

/// The semaphore of the probe `rprofd:synchronous`.
#[unsafe(link_section = ".data.listeners")]
static SYNCHRONOUS_SEMAPHORE: AtomicU16 = AtomicU16::new(0);

/// Returns whether any recording is attached to the probe.
pub fn is_attached() -> bool {
    SEMAPHORE.load(Ordering::SeqCst) != 0
}

/// Reports an event through the USDT probe `rprofd:helper`. What the other arguments mean depends on `event`.
#[inline(never)]
pub fn emit(event: u32, name: *const c_char, number: u64, address: *const c_void, second_name: *const c_char) {
    crate::arch::usdt_probe!("helper", SEMAPHORE, event, name, number, address, second_name);
}

/// Returns whether any recording wants the events of [`emit_synchronous`], as for a point or an experiment.
pub fn wants_synchronous_events() -> bool {
    SYNCHRONOUS_SEMAPHORE.load(Ordering::Relaxed) != 0
}

/// Like [`emit`], but through the probe `rprofd:synchronous`, to which only the recordings that need it attach.
#[inline(never)]
pub fn emit_synchronous(event: u32, name: *const c_char, number: u64, address: *const c_void, second: *const c_char) {
    crate::arch::usdt_probe!("synchronous", SYNCHRONOUS_SEMAPHORE, event, name, number, address, second);
}
