//! The ring buffer that carries events to the daemon.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    btf_maps::RingBuf,
    helpers::generated::{bpf_ringbuf_output, bpf_ringbuf_query, bpf_ringbuf_reserve, bpf_ringbuf_submit},
    macros::btf_map,
};
use rprofd_shared::{
    control::Control,
    event::{Header, KernelEvent},
};

use super::task::current_pid;

const RING_BYTES: usize = 1 << 24;
/// The rest of the ring is kept for urgent events, so that a flood cannot hide a fork, an exec or an exit.
const ORDINARY_LIMIT: usize = RING_BYTES - RING_BYTES / 32;

#[btf_map]
static EVENTS: RingBuf<Header, RING_BYTES> = RingBuf::new();

/// The header for an event of type `T` in the current process.
#[inline(always)]
pub fn header<T: KernelEvent>() -> Header {
    Header { kind: T::KIND, pid: current_pid() }
}

#[inline(always)]
fn ring() -> *mut core::ffi::c_void {
    (&raw const EVENTS).cast_mut().cast()
}

/// The bytes of the ring that the daemon has yet to take.
#[inline(always)]
fn backlog() -> usize {
    // SAFETY: the helper only reads the ring's counters.
    (unsafe { bpf_ringbuf_query(ring(), BPF_RB_AVAIL_DATA.into()) }) as usize
}

/// Whether the daemon is keeping up, so that there is room for large events which it can do without.
#[inline(always)]
pub fn has_room_to_spare() -> bool {
    backlog() < RING_BYTES / 8
}

/// The flag that says whether an event wakes the daemon. Waking the daemon for every event of a flood would cost more
/// than the events, so an event that is not `urgent` does so only when another sixteenth of the ring has filled.
#[inline(always)]
fn wakeup_flag(urgent: bool, backlog: usize) -> u64 {
    if urgent || (backlog + 1024) % (RING_BYTES / 16) < 1024 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

/// Sends an event that is too large for the stack. The memory that `fill` is given holds whatever earlier events left.
#[inline(always)]
pub fn send_in_place<T>(control: &Control, fill: impl FnOnce(&mut T)) {
    let backlog = backlog();
    if backlog > ORDINARY_LIMIT {
        control.losses.ring_full.add(1);
        return;
    }
    // SAFETY: the space is ours until it is submitted, and events consist of integers.
    unsafe {
        match bpf_ringbuf_reserve(ring(), size_of::<T>() as u64, 0).cast::<T>().as_mut() {
            Some(event) => {
                fill(event);
                bpf_ringbuf_submit((&raw mut *event).cast(), wakeup_flag(false, backlog));
            }
            None => _ = control.losses.ring_full.add(1),
        }
    }
}

/// Sends the first `len` bytes of `event`, and tells whether the ring had room.
#[inline(always)]
pub fn send_prefix<T>(control: &Control, event: &T, len: usize, urgent: bool) -> bool {
    let backlog = backlog();
    let (flags, data) = (wakeup_flag(urgent, backlog), (&raw const *event).cast_mut().cast());
    // SAFETY: the helper only reads, and no further than the end of `event`.
    let sent = (urgent || backlog <= ORDINARY_LIMIT)
        && unsafe { bpf_ringbuf_output(ring(), data, len.min(size_of::<T>()) as u64, flags) } == 0;
    if !sent {
        control.losses.ring_full.add(1);
    }
    sent
}

/// Sends `event`, and tells whether the ring had room.
#[inline(always)]
pub fn send<T>(control: &Control, event: &T, urgent: bool) -> bool {
    send_prefix(control, event, size_of::<T>(), urgent)
}
