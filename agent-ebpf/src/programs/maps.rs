//! The maps, with accessors that hand out references.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, HashMap, LruHashMap, RingBuf},
    helpers::generated::{
        bpf_ktime_get_ns, bpf_ringbuf_output, bpf_ringbuf_query, bpf_ringbuf_reserve, bpf_ringbuf_submit,
    },
    macros::btf_map,
};
use rprofd_shared::{
    control::Control,
    event::{Header, OpenCall},
    kokkos::OpenLabels,
    place::{AddressSpace, MAX_BOUNDARIES, MAX_ROWS},
    probe::Key,
    task::{MAX_PROCESSES, MAX_THREADS, Thread},
};

use super::task::{Task, current_tid};

const MMAPABLE: usize = BPF_F_MMAPABLE as usize;
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
const RING: usize = 1 << 24;

#[btf_map]
static CONTROL: Array<Control, 1, MMAPABLE> = Array::new();
/// Unwind rows, then the selection table.
#[btf_map]
pub static TABLES: Array<u64, { MAX_ROWS + MAX_BOUNDARIES }, MMAPABLE> = Array::new();
#[btf_map]
pub static THREADS: HashMap<u32, Thread, MAX_THREADS> = HashMap::new();
#[btf_map]
pub static SPACES: HashMap<u32, AddressSpace, MAX_PROCESSES, ON_DEMAND> = HashMap::new();
/// The action for each key of a keyed probe and, in the high half, the bit of a selected label.
#[btf_map]
pub static KEYS: HashMap<Key, u64, 1024> = HashMap::new();
/// By process outside the recording, how long our threads slept until it woke them.
#[btf_map]
pub static OUTSIDERS: LruHashMap<u32, u64, 1024> = LruHashMap::new();
/// By process.
#[btf_map]
pub static LABELS: LruHashMap<u32, OpenLabels, MAX_PROCESSES> = LruHashMap::new();
/// By thread, and by the stack pointer with which the call will return.
#[btf_map]
pub static CALLS: LruHashMap<[u64; 2], OpenCall, MAX_THREADS> = LruHashMap::new();
/// By process and dispatch table: the OpenCL drivers that have the helper, or cannot have it.
#[btf_map]
pub static DRIVERS: HashMap<[u64; 2], u8, { 4 * MAX_PROCESSES }, ON_DEMAND> = HashMap::new();
#[btf_map]
static EVENTS: RingBuf<Header, RING> = RingBuf::new();
/// Threads for the tracer to interrupt. They have a ring of their own because they cannot wait behind samples.
#[btf_map]
pub static INTERRUPTS: RingBuf<u32, { 1 << 16 }> = RingBuf::new();

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

/// The state of `task`, if it belongs to the recording. Every task of the host comes through here, so those that are
/// not traced are dropped without so much as a call.
#[inline(always)]
pub fn thread(task: Task) -> Option<&'static mut Thread> {
    if !task.is_traced() {
        return None;
    }
    // SAFETY: the entry outlives the program. Only the thread's own CPU writes it while it runs, and only its
    // waker, under the scheduler's locks, while it does not.
    THREADS.get_ptr_mut(task.tid()).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
pub fn space(pid: u32) -> Option<&'static AddressSpace> {
    // SAFETY: a replaced entry is freed only after running programs have finished.
    unsafe { SPACES.get(pid) }
}

/// Where the call returns to whose return probe the stack walk has run into.
#[inline(always)]
pub fn return_address(sp: u64) -> Option<u64> {
    // SAFETY: the entry outlives the program.
    unsafe { CALLS.get([current_tid().into(), sp]) }.map(|call| call.return_address)
}

/// The current thread's call that has returned with `sp`.
#[inline(always)]
pub fn take_call(sp: u64) -> Option<OpenCall> {
    let key = [current_tid().into(), sp];
    // SAFETY: the entry outlives the program.
    let call = unsafe { CALLS.get(key) }.copied();
    let _ = CALLS.remove(key);
    call
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn ring() -> *mut core::ffi::c_void {
    (&raw const EVENTS).cast_mut().cast()
}

/// The daemon collects events that are not `urgent` in its own time, unless they pile up.
#[inline(always)]
fn wakeup(urgent: bool) -> u64 {
    // SAFETY: the helper only reads the ring's counters.
    let waiting = || unsafe { bpf_ringbuf_query(ring(), BPF_RB_AVAIL_DATA.into()) } as usize;
    // Waking it at every event of a flood would cost more than the event.
    if urgent || (waiting() + 1024) % (RING / 16) < 1024 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

/// Sends an event that is too large for the stack. `fill` finds in it what earlier events have left.
#[inline(always)]
pub fn send_in_place<T>(control: &Control, fill: impl FnOnce(&mut T)) {
    // SAFETY: the space is ours until it is submitted, and events consist of integers.
    unsafe {
        match bpf_ringbuf_reserve(ring(), size_of::<T>() as u64, 0).cast::<T>().as_mut() {
            Some(event) => {
                fill(event);
                bpf_ringbuf_submit((&raw mut *event).cast(), wakeup(false));
            }
            None => drop(control.counters.ring_full.add(1)),
        }
    }
}

/// Sends the first `len` bytes of `event`.
#[inline(always)]
pub fn send<T>(control: &Control, event: &T, len: usize, urgent: bool) -> bool {
    let (flags, data) = (wakeup(urgent), (&raw const *event).cast_mut().cast());
    // SAFETY: the helper only reads, and no further than the end of `event`.
    let sent = unsafe { bpf_ringbuf_output(ring(), data, len.min(size_of::<T>()) as u64, flags) } == 0;
    if !sent {
        control.counters.ring_full.add(1);
    }
    sent
}
