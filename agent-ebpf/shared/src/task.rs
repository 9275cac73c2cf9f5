//! What the programs keep for each thread of a recording, and what they need to know of the kernel's own tasks.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::clock::Clock;

/// Threads alive at once in one recording.
pub const MAX_THREADS: usize = 1 << 15;
/// Processes alive at once in one recording.
pub const MAX_PROCESSES: usize = 1 << 12;

/// Signals that do nothing unless they are handled: SIGURG and SIGWINCH.
pub const IGNORED_BY_DEFAULT: [u32; 2] = [23, 28];
/// C libraries keep this signal to themselves and never let it be blocked. Their handler disregards one that the
/// process did not send itself.
pub const LIBC_SIGNAL: u32 = 33;
/// In [`Thread::asked`]: no signal would do, so the tracer was asked to interrupt the thread.
pub const BY_INTERRUPT: u32 = 255;

/// Times are in nanoseconds of the monotonic clock; zero means "not now".
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Thread {
    pub clock: Clock,
    /// When it last went to sleep of its own accord. Outlasts the syscall only if that was interrupted.
    pub slept_at: u64,
    /// Since when it has been waiting for a CPU.
    pub queued_at: u64,
    /// Since when we have kept it from running.
    pub held_at: u64,
    /// When a stop was last asked for.
    pub asked_at: u64,
    /// When it last woke, or was woken by, a thread of the recording.
    pub synced_at: u64,
    /// Where in its routine it is; see [`crate::clock::Stretch`].
    pub stretch: u64,
    /// Until it runs again: the `local` of the thread that woke it.
    pub waker_local: u64,
    /// The caller of `operator new` or `mmap`, until the allocation is made.
    pub allocation_site: u64,
    /// Syscalls finished.
    pub syscalls: u64,
    /// The syscall in which it last slept, as the value that `syscalls` has after it. Zero if that was outside one.
    pub slept_in: u64,
    /// By index of latency point, modulo 64: it has begun a request; it ended one before that.
    pub has_begun: u64,
    pub ended_first: u64,
    /// The signal sent to stop it, or [`BY_INTERRUPT`]. Cleared when it runs again.
    pub asked: u32,
    /// What it is doing off the CPU: one of the constants below.
    pub state: u32,
    /// Interrupt handlers now running on top of it.
    pub interrupts: u32,
    /// Times it has lately woken, or been woken by, a thread of the recording, in units of [`Self::ONE_SYNC`].
    pub syncs: u32,
    /// Non-zero once it has moved a block of data so large that an interruption could cut one short.
    pub bulk_io: u32,
    /// Non-zero if the stop that was asked for is to hand it to the recording.
    pub summoned: u32,
}

impl Thread {
    pub const RUNNABLE: u32 = 0;
    pub const ASLEEP: u32 = 1;
    pub const STOPPED: u32 = 2;
    pub const ONE_SYNC: u32 = 256;
}

/// Byte offsets in the running kernel's structures, from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Offsets {
    pub tid: u32,
    pub pid: u32,
    pub ptrace: u32,
    pub blocked: u32,
    pub sighand: u32,
    /// Of the array of actions in `sighand_struct`.
    pub actions: u32,
    pub action_size: u32,
    /// Of the handler in one action.
    pub handler: u32,
}
