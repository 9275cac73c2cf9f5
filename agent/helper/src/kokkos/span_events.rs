//! Reports the events that begin and end spans. They go to the ring, and to a probe for each recording that needs that.

use core::{
    ffi::c_char,
    ptr::null,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{probe, ring};

/// Whether a recording has asked for the ring, and the ring could be mapped.
static HAS_RING: AtomicBool = AtomicBool::new(false);

/// Sends the events to the ring from now on, if it can be mapped.
pub fn use_ring() {
    HAS_RING.store(ring::open(), Relaxed);
}

/// Reports an event, with the texts that Kokkos has passed to the callback. Those that the event lacks are null.
#[inline(never)]
pub fn report(event: u32, label: *const c_char, number: u64, second_label: *const c_char) {
    let is_synchronous = probe::wants_synchronous_events();
    if is_synchronous {
        probe::emit_synchronous(event, label, number, null(), second_label);
    }
    if HAS_RING.load(Relaxed) {
        // SAFETY: Kokkos passes C strings.
        unsafe {
            match (label.is_null(), number, second_label.is_null()) {
                (true, 0, true) => ring::write(event as u16, [], []),
                (_, 0, true) => ring::write(event as u16, [], [label]),
                _ => ring::write(event as u16, [number], [label, second_label]),
            }
        }
    } else if !is_synchronous {
        probe::emit(event, label, number, null(), second_label);
    }
}
