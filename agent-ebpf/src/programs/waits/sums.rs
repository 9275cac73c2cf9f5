//! Adds a wait that has ended to the sums, and sends some waits one by one for a timeline.

use aya_ebpf::{bindings::BPF_NOEXIST, btf_maps::HashMap, macros::btf_map};
use rprofd_shared::{
    Word,
    control::Control,
    event::{Header, KernelEvent, WaitEnded},
    histogram::bucket_of,
    wait::{LONG_WAIT, MAX_WAIT_KEYS, ThreadWait, WaitKey, WaitSum, cause},
};

use crate::programs::{events, maps::NO_PREALLOC, task::now};

type Sums = HashMap<WaitKey, WaitSum, MAX_WAIT_KEYS, NO_PREALLOC>;

#[btf_map]
static WAIT_SUMS_0: Sums = HashMap::new();
#[btf_map]
static WAIT_SUMS_1: Sums = HashMap::new();

/// Ends the open wait, if there is one, of a thread that gets a CPU.
#[inline(never)]
pub fn end_wait(control: &Control, wait: &mut ThreadWait, tid: u32) {
    if wait.since != 0 {
        let real_time = now();
        let (blocked_ns, queued_ns) = wait.durations(control.between.time_inside(real_time));
        let mut event = WaitEnded {
            header: Header { kind: WaitEnded::KIND, pid: wait.key.pid },
            key: wait.key_with_waker(blocked_ns),
            tid,
            waker_tid: wait.wake_up.tid,
            time: real_time,
            blocked_ns,
            queued_ns,
        };
        let is_counted = blocked_ns + queued_ns != 0 || !control.between.is_outside();
        if is_counted {
            send_if_room(control, &event);
            if event.key.cause != cause::RUN_QUEUE {
                add(control, &mut event.key, blocked_ns, wait.weight);
            }
            if queued_ns != 0 && control.waits.is_sampled.get() == 0 {
                add(control, &mut event.key.for_run_queue(), queued_ns, 1);
            }
        }
    }
    (wait.since, wait.wake_up.at) = (0, 0);
}

#[inline(always)]
fn send_if_room(control: &Control, event: &WaitEnded) {
    let is_long = event.blocked_ns + event.queued_ns >= LONG_WAIT;
    let reserve = if is_long { control.waits.timeline_reserve.get() } else { 0 };
    if control.waits.timeline_room.get().wrapping_add(reserve) as i64 > 0 {
        control.waits.timeline_room.add(u64::MAX);
        events::send(control, event, false);
    }
}

/// Adds a wait of `ns` that stands for `weight` waits.
#[inline(never)]
pub fn add(control: &Control, key: &mut WaitKey, ns: u64, weight: u64) {
    key.bucket = bucket_of(ns);
    let sum = WaitSum { count: weight, total_ns: weight * ns };
    let is_added = match control.waits.table.get() {
        0 => add_to(&WAIT_SUMS_0, key, sum),
        _ => add_to(&WAIT_SUMS_1, key, sum),
    };
    if !is_added {
        control.waits.lost_waits.add(1);
    }
}

#[inline(always)]
fn add_to(sums: &Sums, key: &WaitKey, sum: WaitSum) -> bool {
    let add_to_entry = || {
        // SAFETY: the entry outlives the program, and consists of two aligned words.
        let entry = sums.get_ptr(key).map(|sum| unsafe { &*sum.cast::<[Word; 2]>() });
        entry.inspect(|[count, total_ns]| _ = (count.add(sum.count), total_ns.add(sum.total_ns))).is_some()
    };
    // Another CPU may insert the same key at the same moment.
    add_to_entry() || sums.insert(key, sum, BPF_NOEXIST.into()).is_ok() || add_to_entry()
}
