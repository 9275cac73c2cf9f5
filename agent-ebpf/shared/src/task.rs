//! What the eBPF programs keep for each thread of a recording, and what they need to know of the kernel's own tasks.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{clock::ThreadClock, device_clock::DeviceRole};

/// The most threads that are alive at once in one recording.
pub const MAX_THREADS: usize = 1 << 15;
/// The most processes that are alive at once in one recording.
pub const MAX_PROCESSES: usize = 1 << 12;

/// Signals that do nothing unless they are handled: SIGURG and SIGWINCH.
pub const IGNORED_BY_DEFAULT: [u32; 2] = [23, 28];
/// A signal that C libraries keep to themselves and never let be blocked. Their handler disregards an instance that
/// the process did not send itself.
pub const LIBC_SIGNAL: u32 = 33;
/// The value of [`Thread::stop_request`] when no signal was safe to send, so the tracer is to use `PTRACE_INTERRUPT`.
pub const BY_INTERRUPT: u32 = 255;

/// The state of one thread. Times are in nanoseconds of the monotonic clock, and zero where they do not apply.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Thread {
    pub clock: ThreadClock,
    /// When the thread last went to sleep of its own accord. The end of the syscall clears this, unless the syscall
    /// was interrupted.
    pub slept_at: u64,
    /// Since when the thread has been waiting for a CPU.
    pub queued_at: u64,
    /// Since when the daemon has kept the thread from running, by a stop or by taking its CPU.
    pub delayed_since: u64,
    /// When a stop was last requested.
    pub stop_requested_at: u64,
    /// When the thread last woke, or was woken by, a thread of the recording.
    pub last_sync_at: u64,
    /// The key of the [`crate::clock::Segment`] that the thread is in.
    pub segment: u64,
    /// From a wake-up until the thread runs: the local delay of the thread that woke it.
    pub waker_delay: u64,
    /// The place of the thread's latest selected wait, as a segment key, and of the latest that was its own.
    pub selected_wait_site: u64,
    pub own_wait_site: u64,
    /// Non-zero if the thread's latest sleep was for the global lock of a Python interpreter.
    pub waits_for_gil: u64,
    /// What rations the [sampling](crate::wait::sampling_weight) of the thread's waits, and of its requests.
    pub wait_budget: u64,
    pub request_budget: u64,
    /// The caller of `operator new` or `mmap`, until the allocation is made.
    pub allocation_site: u64,
    /// The number of syscalls that the thread has finished while the syscall hook was attached.
    pub syscall_count: u64,
    /// The syscall in which the thread last slept, as the value that `syscall_count` has after it. Zero if the sleep
    /// was outside a syscall.
    pub slept_in_syscall: u64,
    /// A bit for each latency point, by its index modulo 64: the thread has begun a request.
    pub has_begun_request: u64,
    /// A bit for each latency point, by its index modulo 64: the thread ended a request before it first began one.
    pub ended_request_first: u64,
    pub device_role: DeviceRole,
    /// The signal that was sent to stop the thread, or [`BY_INTERRUPT`]. Cleared when the thread runs again.
    pub stop_request: u32,
    /// [`Self::RUNNABLE`], [`Self::ASLEEP`] or [`Self::STOPPED`].
    pub state: u32,
    /// The number of interrupt handlers that are now running on top of the thread.
    pub interrupt_depth: u32,
    /// How often the thread has lately woken, or been woken by, a thread of the recording, in units of
    /// [`Self::ONE_SYNC`]. The count decays with each sample.
    pub recent_syncs: u32,
    /// Non-zero once the thread has transferred a block of data so large that an interruption could cut one short.
    pub does_bulk_io: u32,
    /// If the requested stop is a hold and not a pause, its [reason](crate::hold). Otherwise zero.
    pub hold_reason: u32,
    /// Non-zero from a wake-up until the thread runs, if the cause was a signal that has no handler.
    pub was_woken_by_unhandled_signal: u16,
    /// Non-zero from a wake-up until the thread runs, if the thread would not have slept had the speedup been real.
    pub is_sleep_avoidable: u16,
    /// Non-zero if the thread's CPU went idle when the thread last left it.
    pub left_cpu_idle: u16,
    /// Non-zero if the thread's latest selected wait was for a disk or a page.
    pub waits_for_device: u16,
    /// The id of the thread's process. It guards against a thread id that has passed to a task outside the recording.
    pub pid: u64,
}

impl Thread {
    pub const RUNNABLE: u32 = 0;
    pub const ASLEEP: u32 = 1;
    /// In a ptrace stop.
    pub const STOPPED: u32 = 2;
    /// What one wake-up adds to [`Self::recent_syncs`], which is a fixed-point number.
    pub const ONE_SYNC: u32 = 256;

    #[inline(always)]
    pub fn is_in_device_call(&self) -> bool {
        self.clock.device_call_since != 0
    }

    /// Whether the thread's time is for now that of a [device](crate::device_clock): it runs commands or is in a call.
    #[inline(always)]
    pub fn is_on_device_time(&self) -> bool {
        self.is_in_device_call() || self.device_role.is_device()
    }
}

/// Byte offsets in the running kernel's structures, from its BTF. Those with no comment are in `task_struct`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Offsets {
    pub tid: u32,
    pub pid: u32,
    pub ptrace: u32,
    pub blocked: u32,
    /// The set of signals that are pending for the thread.
    pub pending: u32,
    /// The set of signals that are pending for the process, in `signal_struct`.
    pub shared_pending: u32,
    pub sighand: u32,
    pub signal: u32,
    pub mm: u32,
    pub exit_code: u32,
    /// The task's state, or zero if the tracepoint `sched_switch` has that as an argument.
    pub state_at_switch: u32,
    /// The thread pointer in user space.
    pub thread_pointer: u32,
    /// The count of live threads in `signal_struct`.
    pub live_threads: u32,
    /// The array of signal actions in `sighand_struct`.
    pub actions: u32,
    pub action_size: u32,
    /// The handler in one signal action.
    pub handler: u32,
}
