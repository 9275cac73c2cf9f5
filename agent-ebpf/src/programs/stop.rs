//! Makes the current thread stop for the daemon's tracer, which decides when the thread goes on.

use aya_ebpf::{
    bindings::BPF_RB_FORCE_WAKEUP, btf_maps::RingBuf, helpers::generated::bpf_send_signal_thread, macros::btf_map,
};
use rprofd_shared::task::{BY_INTERRUPT, IGNORED_BY_DEFAULT, LIBC_SIGNAL, Thread};

use super::{
    maps,
    task::{Task, current_pid, current_tid, now},
};

/// The ids of threads for the tracer to interrupt. They have a ring of their own because they cannot wait behind samples.
#[btf_map]
static INTERRUPT_REQUESTS: RingBuf<u32, { 1 << 16 }> = RingBuf::new();

/// Sends a signal that stops the thread for its tracer, and that would do nothing should the tracer be gone.
/// Tells whether there was such a signal.
#[inline(always)]
pub fn request_by_signal(thread: &mut Thread, now: u64) -> bool {
    let task = Task::current();
    let is_harmless = |signal: u32, if_handled: bool| {
        !task.blocks_signal(signal) && task.has_signal_handler(signal) == Some(if_handled)
    };
    let [first, second] = IGNORED_BY_DEFAULT;
    let signal = match () {
        () if !task.is_traced() => return false,
        () if is_harmless(first, false) => first,
        () if is_harmless(second, false) => second,
        () if is_harmless(LIBC_SIGNAL, true) => LIBC_SIGNAL,
        () => return false,
    };
    // SAFETY: the helper takes only a number.
    let sent = unsafe { bpf_send_signal_thread(signal) } == 0;
    if sent {
        (thread.stop_request, thread.stop_requested_at) = (signal, now);
    }
    sent
}

/// Asks the tracer for `PTRACE_INTERRUPT`, and tells whether that was safe. The interrupt lands a moment later, perhaps
/// inside a syscall, where it could cut a large transfer short.
#[inline(always)]
pub fn request_by_interrupt(thread: &mut Thread, now: u64) -> bool {
    let is_safe = thread.does_bulk_io == 0
        || maps::address_space(current_pid()).is_some_and(|space| space.tolerates_short_io != 0);
    let sent = is_safe && INTERRUPT_REQUESTS.output(current_tid(), BPF_RB_FORCE_WAKEUP.into()).is_ok();
    if sent {
        (thread.stop_request, thread.stop_requested_at) = (BY_INTERRUPT, now);
    }
    sent
}

/// Makes the thread wait for the daemon before it is back in user mode. `reason` is a [`Thread::hold_reason`].
#[inline(always)]
pub fn request_hold(thread: &mut Thread, reason: u8) {
    thread.hold_reason = if request_by_signal(thread, now()) { reason.into() } else { 0 };
}
