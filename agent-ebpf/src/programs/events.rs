//! The ring buffer that carries events to the daemon.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    btf_maps::{ArrayOfMaps, RingBuf},
    helpers::generated::{bpf_ringbuf_output, bpf_ringbuf_query, bpf_ringbuf_reserve, bpf_ringbuf_submit},
    macros::btf_map,
};
use rprofd_shared::{
    arch::PAGE_SIZE,
    control::Control,
    event::{Header, KernelEvent, MAX_RING_BYTES},
};

use super::task::current_pid;

/// The ring with which a recording starts. The daemon may make it smaller than this.
#[btf_map]
static EVENTS: RingBuf<Header, MAX_RING_BYTES> = RingBuf::new();
/// The ring that takes the place of a small one which has begun to fill. Its size here is only that of a template.
#[btf_map]
static LARGER_EVENTS: ArrayOfMaps<RingBuf<Header, PAGE_SIZE>, 1> = ArrayOfMaps::new();

/// The header for an event of type `T` in the current process.
#[inline(always)]
pub fn header<T: KernelEvent>() -> Header {
    Header { kind: T::KIND, pid: current_pid() }
}

/// The ring that events now go to, and its state.
struct Ring {
    map: *mut core::ffi::c_void,
    /// A power of two.
    bytes: u64,
    /// The bytes that the daemon has yet to take.
    backlog: u64,
}

impl Ring {
    #[inline(always)]
    fn current() -> Self {
        let map = match LARGER_EVENTS.get(0) {
            Some(larger) => (&raw const *larger).cast_mut().cast(),
            None => (&raw const EVENTS).cast_mut().cast(),
        };
        // SAFETY: the helper only reads the ring's counters.
        let query = |what: u32| unsafe { bpf_ringbuf_query(map, what.into()) };
        Self { map, bytes: query(BPF_RB_RING_SIZE), backlog: query(BPF_RB_AVAIL_DATA) }
    }

    /// The last part of the ring is kept for urgent events, so that a flood cannot hide a fork, an exec or an exit.
    #[inline(always)]
    fn has_room_for_ordinary_event(&self) -> bool {
        self.backlog <= self.bytes - self.bytes / 32
    }

    /// The flag that says whether an event of `len` bytes wakes the daemon. Waking the daemon for every event of a flood
    /// would cost more than the events, so one that is not `urgent` does so only if it fills another sixteenth of the ring.
    #[inline(always)]
    fn wakeup_flag(&self, urgent: bool, len: usize) -> u64 {
        let margin = len as u64 + 1024;
        let fills_a_sixteenth = (self.backlog + margin) & (self.bytes / 16).wrapping_sub(1) < margin;
        if urgent || fills_a_sixteenth { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
    }
}

/// Whether the daemon is keeping up, so that there is room for large events which it can do without.
#[inline(always)]
pub fn has_room_to_spare() -> bool {
    let ring = Ring::current();
    ring.backlog < ring.bytes / 8
}

/// Sends an event that is too large for the stack. The memory that `fill` is given holds whatever earlier events left.
#[inline(always)]
pub fn send_in_place<T>(control: &Control, fill: impl FnOnce(&mut T)) {
    let ring = Ring::current();
    if !ring.has_room_for_ordinary_event() {
        control.losses.ring_full.add(1);
        return;
    }
    let flags = ring.wakeup_flag(false, size_of::<T>());
    // SAFETY: the space is ours until it is submitted, and events consist of integers.
    unsafe {
        match bpf_ringbuf_reserve(ring.map, size_of::<T>() as u64, 0).cast::<T>().as_mut() {
            Some(event) => {
                fill(event);
                bpf_ringbuf_submit((&raw mut *event).cast(), flags);
            }
            None => _ = control.losses.ring_full.add(1),
        }
    }
}

/// Sends the first `len` bytes of `event`, and tells whether the ring had room.
#[inline(always)]
pub fn send_prefix<T>(control: &Control, event: &T, len: usize, urgent: bool) -> bool {
    let ring = Ring::current();
    let (flags, data) = (ring.wakeup_flag(urgent, len), (&raw const *event).cast_mut().cast());
    // SAFETY: the helper only reads, and no further than the end of `event`.
    let sent = (urgent || ring.has_room_for_ordinary_event())
        && unsafe { bpf_ringbuf_output(ring.map, data, len.min(size_of::<T>()) as u64, flags) } == 0;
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
