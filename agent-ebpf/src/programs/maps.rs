//! The maps, with accessors that hand out references.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, HashMap, LruHashMap, RingBuf},
    helpers::generated::{bpf_ktime_get_ns, bpf_ringbuf_output},
    macros::btf_map,
};
use rprofd_shared::{
    control::Control,
    event::Header,
    place::{AddressSpace, MAX_BOUNDARIES, MAX_ROWS},
    probe::Key,
    task::{MAX_PROCESSES, MAX_THREADS, Thread},
};

use super::task::Task;

const MMAPABLE: usize = BPF_F_MMAPABLE as usize;
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
static CONTROL: Array<Control, 1, MMAPABLE> = Array::new();
/// Unwind rows, then the selection table.
#[btf_map]
pub static TABLES: Array<u64, { MAX_ROWS + MAX_BOUNDARIES }, MMAPABLE> = Array::new();
#[btf_map]
pub static THREADS: HashMap<u32, Thread, MAX_THREADS> = HashMap::new();
#[btf_map]
pub static SPACES: HashMap<u32, AddressSpace, MAX_PROCESSES, ON_DEMAND> = HashMap::new();
/// The action for each key of a keyed probe.
#[btf_map]
pub static KEYS: HashMap<Key, u64, 1024> = HashMap::new();
/// By process outside the recording, how long our threads slept until it woke them.
#[btf_map]
pub static OUTSIDERS: LruHashMap<u32, u64, 1024> = LruHashMap::new();
#[btf_map]
static EVENTS: RingBuf<Header, { 1 << 23 }> = RingBuf::new();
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

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

/// Sends the first `len` bytes of `event`. The daemon collects events that are not `urgent` in its own time.
#[inline(always)]
pub fn send<T>(control: &Control, event: &T, len: usize, urgent: bool) -> bool {
    let flags = if urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let (ring, data) = ((&raw const EVENTS).cast_mut().cast(), (&raw const *event).cast_mut().cast());
    // SAFETY: the helper only reads, and no further than the end of `event`.
    let sent = unsafe { bpf_ringbuf_output(ring, data, len.min(size_of::<T>()) as u64, flags.into()) } == 0;
    if !sent {
        control.counters.ring_full.add(1);
    }
    sent
}
