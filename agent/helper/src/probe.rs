//! The USDT probe through which a helper reports its events to the daemon.

use core::{
    ffi::{c_char, c_void},
    sync::atomic::{AtomicU16, Ordering},
};

/// The probe's semaphore. The kernel keeps it above zero for as long as a daemon is attached to the probe, and lowers
/// it even if the daemon is killed. The kernel finds a semaphore by its offset in the file, so it is placed in `.data`:
/// a section of nothing but zeros would take no room in the file.
#[unsafe(link_section = ".data.listeners")]
static SEMAPHORE: AtomicU16 = AtomicU16::new(0);

/// Returns whether any recording is attached to the probe.
pub fn is_attached() -> bool {
    SEMAPHORE.load(Ordering::SeqCst) != 0
}

/// Reports an event through the USDT probe `rprofd:helper`. What the other arguments mean depends on `event`.
#[inline(never)]
pub fn emit(event: u32, name: *const c_char, number: u64, address: *const c_void, second_name: *const c_char) {
    crate::arch::usdt_probe!(SEMAPHORE, event, name, number, address, second_name);
}
