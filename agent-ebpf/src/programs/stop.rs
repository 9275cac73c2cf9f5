//! Makes the current thread stop for the daemon, which decides when the thread goes on.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{BPF_F_CURRENT_CPU, BPF_RB_FORCE_WAKEUP},
    btf_maps::{PerfEventArray, RingBuf},
    helpers::generated::{bpf_perf_event_output, bpf_send_signal_thread},
    macros::btf_map,
};
use rprofd_shared::{
    control::Control,
    hold::{self, ThreadRequest, is_for_injection},
    task::{BY_INTERRUPT, IGNORED_BY_DEFAULT, LIBC_SIGNAL, Thread},
};

use super::{
    maps,
    task::{Task, current_pid, current_tid, now},
};

/// A thread that a debugger traces cannot be held, so it asks for an injection only once in this many nanoseconds.
const RETRY_INTERVAL: u64 = 1_000_000_000;

pub const SIGCONT: u32 = 18;

/// A buffer of [`ThreadRequest`]s for each CPU.
#[btf_map]
static THREAD_REQUESTS: PerfEventArray = PerfEventArray::new();

/// The ids of threads for the tracer to interrupt. They have a ring of their own because they cannot wait behind samples.
#[btf_map]
static INTERRUPT_REQUESTS: RingBuf<u32, { 1 << 16 }> = RingBuf::new();

/// Sends a signal that stops the thread for its tracer, and that would do nothing should the tracer be gone.
/// Tells whether there was such a signal.
#[inline(always)]
pub fn request_by_signal(thread: &mut Thread, now: u64) -> bool {
    let task = Task::current();
    let is_ignored = |signal: u32| !task.blocks_signal(signal) && task.has_signal_handler(signal) == Some(false);
    let [first, second] = IGNORED_BY_DEFAULT;
    let signal = if !task.is_traced() {
        return false;
    } else if is_ignored(first) {
        first
    } else if is_ignored(second) {
        second
    } else if !task.blocks_signal(LIBC_SIGNAL) && task.has_signal_handler(LIBC_SIGNAL) == Some(true) {
        LIBC_SIGNAL
    } else {
        return false;
    };
    // SAFETY: the helper takes only a number.
    let sent = unsafe { bpf_send_signal_thread(signal) } == 0;
    if sent {
        (thread.stop_request, thread.stop_requested_at) = (signal, now);
    }
    sent
}

/// Asks the tracer for `PTRACE_INTERRUPT`, and tells whether that was safe. The interrupt lands a moment later, perhaps
/// inside a syscall, where it could cut a large transfer short. Only the syscall hook sees who makes such transfers.
#[inline(always)]
pub fn request_by_interrupt(control: &Control, thread: &mut Thread, now: u64) -> bool {
    if control.syscall_hook.is_attached.get() == 0 {
        control.syscall_hook.is_wanted.set(1);
        return false;
    }
    let is_safe = thread.does_bulk_io == 0
        || maps::address_space(current_pid()).is_some_and(|space| space.tolerates_short_io != 0);
    let sent = is_safe && INTERRUPT_REQUESTS.output(current_tid(), BPF_RB_FORCE_WAKEUP.into()).is_ok();
    if sent {
        (thread.stop_request, thread.stop_requested_at) = (BY_INTERRUPT, now);
    }
    sent
}

/// Wakes the daemon's thread on this CPU, which has real-time priority, and so runs before the current thread is back in
/// user mode. `context` is that of the running program.
#[inline(always)]
pub fn send_thread_request(context: *mut c_void, tid: u32, pid: u32, reason: u8, related: u32) {
    let user = Task::current().user_registers();
    let request = ThreadRequest { tid, pid, reason: reason.into(), related, time: now(), ip: user.ip(), sp: user.sp() };
    let (map, data) = ((&raw const THREAD_REQUESTS).cast_mut().cast(), (&raw const request).cast_mut().cast());
    // SAFETY: the helper only reads the request. The daemon hears from the kernel if there was no room for it.
    unsafe { bpf_perf_event_output(context, map, BPF_F_CURRENT_CPU, data, size_of::<ThreadRequest>() as u64) };
}

/// Makes `task`, which is about to get this CPU, stop for the persistent tracer before it is back in user mode.
#[inline(always)]
pub fn request_at_switch(context: *mut c_void, task: Task, thread: &mut Thread, now: u64) {
    (thread.stop_request, thread.stop_requested_at) = (BY_INTERRUPT, now);
    send_thread_request(context, task.tid(), task.pid(), hold::NO_HOLD, 0);
}

/// Makes sure of a stop that has been asked for by `PTRACE_INTERRUPT`, which the thread could outrun on another CPU.
/// SIGCONT stops every traced thread of the process even if it is blocked, and does nothing unless it is handled.
#[inline(always)]
pub fn stop_all_threads(thread: &Thread) {
    if thread.stop_request == BY_INTERRUPT && Task::current().has_signal_handler(SIGCONT) == Some(false) {
        // SAFETY: the helper takes only a number.
        unsafe { bpf_send_signal_thread(SIGCONT) };
    }
}

/// Makes the current thread wait for the daemon before it is back in user mode. See [`rprofd_shared::hold`] for `reason`.
#[inline(never)]
pub fn request_hold(context: *mut c_void, control: &Control, thread: &mut Thread, reason: u8) {
    let now = now();
    if control.tracer_tid.get() != 0 {
        thread.hold_reason = reason.into();
        if request_by_signal(thread, now) {
            return;
        }
        thread.stop_request = BY_INTERRUPT;
    } else if Task::current().is_traced() && is_for_injection(reason) && now - thread.stop_requested_at < RETRY_INTERVAL
    {
        return;
    }
    thread.stop_requested_at = now;
    send_thread_request(context, current_tid(), current_pid(), reason, 0);
}
